//! The command line, whose settings are also what the manifest records.

use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, ValueEnum};
use corpus_reader::Reading;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokenizer::{Form, Replacement, Rules};
use toolkit::{Threads, parse};

use crate::size::{Budget, Size};

/// Train a WordPiece vocabulary, or extend or trim one of any kind
#[derive(Parser)]
#[command(name = "vocab-train", version)]
#[command(after_help = "Example:\n  vocab-train work/split/train.txt --output-dir work/vocab \
                        --vocab-size 30000 --cased")]
pub struct Cli {
    /// Files or folders of text, CSV, TSV, JSON Lines or Parquet, plain or compressed
    #[arg(value_name = "INPUT", required = true)]
    pub(crate) inputs: Vec<PathBuf>,

    /// Where to write the tokenizer
    #[arg(long, value_name = "DIR")]
    pub(crate) output_dir: PathBuf,

    /// Add the corpus's frequent words to this tokenizer, keeping its ids and its normalization
    #[arg(long, value_name = "TOKENIZER", conflicts_with_all = ["cased", "strip_accents", "keep_ideographs"])]
    pub(crate) extend: Option<PathBuf>,

    /// Keep only this tokenizer's tokens that the corpus needs, and small pieces for other text
    #[arg(long, value_name = "TOKENIZER")]
    #[arg(conflicts_with_all = ["extend", "add_words", "cased", "strip_accents", "normalize", "keep_joiners", "keep_ideographs", "replace", "word_delimiter"])]
    pub(crate) trim: Option<PathBuf>,

    /// A file of words that each get a token, however rare they are
    #[arg(long, value_name = "FILE")]
    pub(crate) add_words: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) threads: Threads,

    #[command(flatten)]
    pub(crate) settings: Settings,
}

#[derive(Args, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Settings {
    /// The number of tokens, with the five special ones and any that --extend brings; auto
    /// chooses for a new vocabulary, and trims to at most 32,768, with new words if the language is foreign to
    /// the tokenizer [default with --trim, or with --extend and --add-words: as many as those need]
    #[arg(long, value_name = "N|auto", value_parser = Size::parse)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) vocab_size: Option<Size>,

    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) budget: Budget,

    /// Keep capital letters
    #[arg(long)]
    pub(crate) cased: bool,

    /// Remove accents, as Google's uncased models do; this damages many languages
    #[arg(long, value_name = "true|false", action = ArgAction::Set, default_value_t = false)]
    #[arg(hide_possible_values = true)]
    pub(crate) strip_accents: bool,

    /// Bring text into this Unicode form first, here and wherever the tokenizer is used [default:
    /// nfc for a new vocabulary; with --extend, the base's]
    #[arg(long, value_enum, value_name = "FORM")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) normalize: Option<FormName>,

    /// Keep the zero-width joiners that Persian, Sinhala and other languages spell with
    #[arg(long)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) keep_joiners: bool,

    /// Do not make each CJK ideograph a word, for text that arrives split into words
    #[arg(long)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) keep_ideographs: bool,

    /// Replace text before it is lowercased or split, here and wherever the tokenizer is used; repeatable
    #[arg(long, value_name = "FROM=TO", value_parser = replacement, allow_hyphen_values = true)]
    pub(crate) replace: Vec<(String, String)>,

    /// A character that separates words like a space, for text that arrives split into words;
    /// type it, or give its code, such as U+200B
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub(crate) word_delimiter: Option<char>,

    /// The most distinct words to hold in memory; past it the rarest are pruned
    #[arg(long, value_name = "N", default_value_t = 2_000_000)]
    #[arg(value_parser = parse::within(100_usize, 1_000_000_000))]
    pub(crate) max_words: usize,

    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum FormName {
    /// Composed, as most text is
    Nfc,
    /// Decomposed
    Nfd,
    /// Composed, with ligatures, wide letters and the like made plain
    Nfkc,
    /// As it is written, as in Google's BERT
    None,
}

impl Cli {
    /// The flag that names the base tokenizer, which is also its name among the manifest's inputs.
    pub(crate) fn base_flag(&self) -> &'static str {
        if self.trim.is_some() { "trim" } else { "extend" }
    }
}

impl Settings {
    /// The size, if it is given as a number.
    pub(crate) fn tokens(&self) -> Option<usize> {
        self.vocab_size?.tokens()
    }

    /// `rules`, with all that these settings add to them.
    pub(crate) fn added_to(&self, mut rules: Rules) -> Rules {
        rules.form = match self.normalize {
            Some(FormName::Nfc) => Some(Form::Nfc),
            Some(FormName::Nfd) => Some(Form::Nfd),
            Some(FormName::Nfkc) => Some(Form::Nfkc),
            Some(FormName::None) => None,
            None => rules.form,
        };
        rules.split_ideographs &= !self.keep_ideographs;
        if self.keep_joiners {
            (rules.clean_text, rules.keep_joiners) = (false, true);
        }
        let mut pairs = self.replace.clone();
        if rules.lowercase {
            // Replacing comes before lowercasing, which would turn Ş into the ş that was to go.
            let capitals = self.replace.iter().filter(|(from, _)| from.chars().count() == 1);
            let capitals = capitals.map(|(from, to)| (from.to_uppercase(), to.clone()));
            pairs.extend(capitals.filter(|(capital, _)| {
                let is_given = |text: &str| self.replace.iter().any(|(from, _)| from == text);
                !is_given(capital) && is_given(&capital.to_lowercase())
            }));
        }
        pairs.extend(self.word_delimiter.map(|delimiter| (delimiter.into(), " ".into())));
        rules.replacements.extend(pairs.into_iter().map(|(from, to)| Replacement { from, to }));
        rules
    }
}

/// FROM is at least one character, so `==x` replaces the equals sign.
fn replacement(text: &str) -> Result<(String, String), &'static str> {
    let equals = text.match_indices('=').find(|(at, _)| *at > 0);
    let (at, _) = equals.filter(|_| !text.contains(['\n', '\r'])).ok_or("expected FROM=TO")?;
    Ok((text[..at].into(), text[at + 1..].into()))
}

fn delimiter(text: &str) -> Result<char, &'static str> {
    let by_number = || char::from_u32(u32::from_str_radix(text.strip_prefix("U+")?, 16).ok()?);
    let character = text.parse().ok().or_else(by_number);
    character
        .filter(|c| !['\n', '\r'].contains(c))
        .ok_or("expected one character, or its code as in U+200B")
}
