//! The READING flags, which every tool that takes a corpus shares.

use clap::{Args, ValueEnum};
use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How to read the inputs.
#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[command(next_help_heading = "Reading")]
pub struct Reading {
    /// What the files are, whatever they are called [default: by their extensions]
    #[arg(long, value_enum, value_name = "FORMAT")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) input_format: Option<Format>,

    /// The table column or JSON field that holds the text; an index from 0 for a table without
    /// a header
    #[arg(long, value_name = "NAME|INDEX", default_value = "text")]
    pub(crate) text_column: String,

    /// A table's separator, or "tab" [default: the one of , ; and tab that fits]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub(crate) delimiter: Option<char>,

    /// Take a table's quotation marks as text, as in TSV that was written without quoting
    #[arg(long)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) no_quoting: bool,

    /// What counts as one document in plain text; in a table it is always a row
    #[arg(long, value_enum, default_value = "line")]
    pub(crate) document: Unit,

    /// The encoding of files without a byte order mark, such as windows-1252 [default: UTF-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub(crate) encoding: Option<String>,

    /// Drop and count lines and rows that are malformed, instead of stopping
    #[arg(long)]
    pub(crate) skip_invalid: bool,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    /// Plain text, cut into documents by --document
    Text,
    /// A table with commas or semicolons
    Csv,
    /// A table with tabs
    Tsv,
    /// A JSON object on each line
    Jsonl,
    /// A Parquet table
    Parquet,
    /// Articles between `<doc>` and `</doc>`, as WikiExtractor writes them
    Wikiextractor,
    /// A number, a tab and a sentence on each line, as in the Leipzig corpora
    Leipzig,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Unit {
    /// Each line
    Line,
    /// The lines between blank lines
    Paragraph,
    /// A whole file
    File,
}

impl Default for Reading {
    fn default() -> Self {
        Self {
            input_format: None,
            text_column: "text".into(),
            delimiter: None,
            no_quoting: false,
            document: Unit::Line,
            encoding: None,
            skip_invalid: false,
        }
    }
}

impl Reading {
    /// For files that come with a corpus but need not be stored as it is.
    pub fn for_other_files(&self) -> Self {
        Self {
            text_column: self.text_column.clone(),
            skip_invalid: self.skip_invalid,
            ..Self::default()
        }
    }
}

pub(crate) fn delimiter(text: &str) -> Result<char, &'static str> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok('\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte.into()),
        _ => Err("expected one ASCII character, or \"tab\""),
    }
}

pub(crate) fn encoding(label: &str) -> Result<String, &'static str> {
    // Python's spellings too: utf_16_le, utf-8-sig, latin-1.
    let dashed = label.to_lowercase().replace('_', "-").replace("-sig", "").replace("16-", "16");
    let spellings = [label, &dashed, &dashed.replace('-', "")];
    let named =
        spellings.iter().find_map(|name| Encoding::for_label_no_replacement(name.as_bytes()));
    named
        .map(|encoding| encoding.name().into())
        .ok_or("expected a name such as utf-16le, windows-1252, latin1, iso-8859-2 or shift_jis")
}
