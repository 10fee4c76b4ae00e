//! The texts that `fill-mask` and `score` are given.

use std::io::IsTerminal;

use clap::Args;
use toolkit::{At, Error, Result};

use crate::using::Loaded;

#[derive(Args)]
pub(crate) struct Texts {
    /// The texts; with none, or "-", each line of standard input
    #[arg(value_name = "TEXT")]
    pub(crate) texts: Vec<String>,
}

pub(crate) struct Text {
    pub(crate) text: String,
    /// With `[CLS]` and `[SEP]`.
    pub(crate) ids: Vec<u32>,
}

impl Text {
    /// An error that shows how the text starts.
    pub(crate) fn error(&self, cause: impl std::fmt::Display) -> Error {
        let start: String = self.text.chars().take(40).collect();
        let more = if start.len() < self.text.len() { "…" } else { "" };
        Error::new(format!("\"{start}{more}\" {cause}"))
    }
}

impl Texts {
    pub(crate) fn encode(&self, Loaded { model, tokenizer, .. }: &Loaded) -> Result<Vec<Text>> {
        let mut texts = self.texts.clone();
        if texts == ["-"] || (texts.is_empty() && !std::io::stdin().is_terminal()) {
            let input = std::io::read_to_string(std::io::stdin()).at("standard input");
            let input = input.map_err(|error| error.help("give the texts in UTF-8"))?;
            texts = input
                .trim_start_matches('\u{feff}')
                .split(['\n', '\r'])
                .filter(|line| !line.trim().is_empty())
                .map(Into::into)
                .collect();
        }
        if texts.is_empty() {
            return Err(Error::new("there is no text")
                .help("give texts as arguments, or one a line on standard input"));
        }
        let (mut encoder, positions) = (tokenizer.encoder(), model.config.max_position_embeddings);
        let encode = |text: String| {
            let text = Text { ids: tokenizer.encode_prompt(&mut encoder, &text)?, text };
            match text.ids.len() {
                length if length > positions => Err(text
                    .error(format!("has {length} tokens, but the model has {positions} positions"))
                    .help("cut it into shorter texts")),
                _ => Ok(text),
            }
        };
        texts.into_iter().map(encode).collect()
    }
}
