//! The texts that a command is given, as arguments or on standard input.

use std::io::{BufRead, IsTerminal, Read};

use clap::Args;
use tokenizer::{Encoded, Loss};
use toolkit::console::{self, count};
use toolkit::{At, Error, Result};

use crate::Loaded;

const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Args)]
pub struct Texts {
    /// The texts; with none, or "-", each line of standard input
    #[arg(value_name = "TEXT")]
    pub texts: Vec<String>,
}

#[derive(Default)]
pub struct Text {
    /// From 1: its line, or its place among the arguments.
    pub line: usize,
    pub text: String,
    /// With `[CLS]` and `[SEP]`.
    pub ids: Vec<u32>,
    pub loss: Loss,
}

impl Text {
    fn label(&self) -> String {
        let start: String = self.text.chars().take(40).collect();
        let more = if start.len() < self.text.len() { "…" } else { "" };
        format!("line {}, \"{start}{more}\",", self.line)
    }

    /// An error that says where the text is and how it starts.
    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(format!("{} {cause}", self.label()))
    }

    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }

    /// Fails if the text has no token, or more than the model has positions.
    pub fn require_scorable(&self, loaded: &Loaded) -> Result<()> {
        if self.ids.len() == 2 {
            return Err(self.error("has no token to score").help("leave it out"));
        }
        self.require_fit(loaded)
    }

    /// Fails if the text is longer than the model's positions.
    pub fn require_fit(&self, Loaded { model, .. }: &Loaded) -> Result<()> {
        let length = self.ids.len();
        let positions = model.config.max_length();
        if length <= positions {
            return Ok(());
        }
        let cause = format!("has {length} tokens, but the model has {positions} positions");
        Err(self.error(cause).help("cut it into shorter texts"))
    }
}

impl Texts {
    pub fn are_on_standard_input(&self) -> bool {
        self.texts == ["-"] || (self.texts.is_empty() && !std::io::stdin().is_terminal())
    }

    /// Every text, and every line as it arrives, even a blank one.
    pub fn stream(&self) -> Box<dyn Iterator<Item = Result<String>> + Send> {
        if self.are_on_standard_input() {
            return Box::new(standard_input());
        }
        Box::new(self.texts.clone().into_iter().map(Ok))
    }

    /// All of them at once.
    pub fn read(&self) -> Result<Vec<String>> {
        let texts: Vec<_> = self.stream().collect::<Result<_>>()?;
        if texts.iter().all(|text| text.trim().is_empty()) { Err(no_text()) } else { Ok(texts) }
    }

    /// The same as tokens, however many.
    pub fn encode_all(&self, loaded: &Loaded) -> Result<Vec<Text>> {
        encode(self.read()?.into_iter().zip(1..), loaded)
    }

    /// The texts without the blank lines of standard input, and how many of those came before the
    /// last text.
    pub fn encode(&self, loaded: &Loaded) -> Result<(Vec<Text>, usize)> {
        let mut texts = self.encode_all(loaded)?;
        texts.retain(|text| !(text.is_blank() && self.are_on_standard_input()));
        let skipped = texts.last().map_or(0, |last| last.line) - texts.len();
        Ok((texts, skipped))
    }
}

/// Each text comes with its line.
pub fn encode(
    texts: impl Iterator<Item = (String, usize)>,
    Loaded { tokenizer, .. }: &Loaded,
) -> Result<Vec<Text>> {
    let mut encoder = tokenizer.encoder();
    let encode = |(text, line): (String, usize)| {
        let Encoded { ids, loss, .. } = tokenizer.encode_prompt(&mut encoder, &text)?;
        Ok(Text { line, text, ids, loss })
    };
    let texts = texts.map(encode).collect::<Result<Vec<_>>>()?;
    warn_of_losses(&texts);
    Ok(texts)
}

pub fn no_text() -> Error {
    Error::new("there is no text").help("give texts as arguments, or one a line on standard input")
}

/// Its lines. A carriage return ends one only if no line feed does.
fn standard_input() -> impl Iterator<Item = Result<String>> + Send {
    let read = |number: u64| -> Result<Vec<String>> {
        let error = |cause: &str| Error::at("standard input", cause).line(number);
        let mut bytes = Vec::new();
        std::io::stdin()
            .lock()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut bytes)
            .at("standard input")?;
        if bytes.len() as u64 == MAX_LINE_BYTES {
            let cause = format!("a line is longer than {} MiB", MAX_LINE_BYTES >> 20);
            return Err(error(&cause).help("give one text a line"));
        }
        let line = String::from_utf8(bytes)
            .map_err(|_| error("not UTF-8 text").help("give the texts in UTF-8"))?;
        let line = if number == 1 { line.trim_start_matches('\u{feff}') } else { &line };
        if number == 1 && !line.ends_with('\n') {
            return Ok(line.split_terminator('\r').map(Into::into).collect());
        }
        Ok(line.lines().map(Into::into).collect())
    };
    let reads = (1..).map(read).take_while(|lines| !lines.as_ref().is_ok_and(Vec::is_empty));
    reads.flat_map(|lines| match lines {
        Ok(lines) => lines.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    })
}

/// A model finds one unknown token likelier than the word that it stands for.
fn warn_of_losses(texts: &[Text]) {
    let affected = Vec::from_iter(texts.iter().filter(|text| text.loss.total() > 0));
    if let Some(first) = affected.first() {
        console::warn(format_args!(
            "{} text(s) have unknown tokens, so the model does not see all of them. In {} {}",
            count(affected.len()),
            first.label(),
            first.loss.describe(first.text.chars().count() as u64),
        ));
    }
}
