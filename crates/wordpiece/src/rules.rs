//! How text is normalized before it is cut into words, and how `tokenizer.json` spells that.

use std::borrow::Cow;

use serde_json::{Value, json};

/// Every `from` becomes `to`.
#[derive(Clone, Debug, PartialEq)]
pub struct Replacement {
    /// The text to find.
    pub from: String,
    /// What to put in its place.
    pub to: String,
}

/// Plain replacements, then `tokenizers`' `BertNormalizer`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    /// Applied in order, before anything else. None holds a line feed.
    pub replacements: Vec<Replacement>,
    /// Delete control and format characters.
    pub clean_text: bool,
    /// Make each CJK ideograph a word.
    pub split_ideographs: bool,
    /// Decompose, and delete nonspacing marks.
    pub strip_accents: bool,
    /// Lowercase.
    pub lowercase: bool,
}

impl Rules {
    /// BERT's rules.
    pub fn bert(lowercase: bool, strip_accents: bool) -> Self {
        let replacements = Vec::new();
        Self { replacements, clean_text: true, split_ideographs: true, strip_accents, lowercase }
    }

    pub(crate) fn replace<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replacements.iter().fold(text.into(), |text: Cow<str>, Replacement { from, to }| {
            if text.contains(from) { text.replace(from, to).into() } else { text }
        })
    }

    /// `None` for a normalizer that these rules cannot express.
    pub(crate) fn from_json(normalizer: &Value) -> Option<Self> {
        let steps = match normalizer["type"].as_str()? {
            "Sequence" => normalizer["normalizers"].as_array()?,
            _ => std::slice::from_ref(normalizer),
        };
        let (bert, before) =
            steps.split_last().filter(|(last, _)| last["type"] == "BertNormalizer")?;
        let replacement = |step: &Value| {
            let (from, to) = (step["pattern"]["String"].as_str()?, step["content"].as_str()?);
            let is_plain = !from.is_empty() && !from.contains('\n') && !to.contains('\n');
            (step["type"] == "Replace" && is_plain)
                .then(|| Replacement { from: from.into(), to: to.into() })
        };
        let lowercase = bert["lowercase"].as_bool()?;
        Some(Self {
            replacements: before.iter().map(replacement).collect::<Option<_>>()?,
            clean_text: bert["clean_text"].as_bool()?,
            split_ideographs: bert["handle_chinese_chars"].as_bool()?,
            strip_accents: bert["strip_accents"].as_bool().unwrap_or(lowercase),
            lowercase,
        })
    }

    pub(crate) fn to_json(&self) -> Value {
        let bert = json!({
            "type": "BertNormalizer",
            "clean_text": self.clean_text,
            "handle_chinese_chars": self.split_ideographs,
            "strip_accents": self.strip_accents,
            "lowercase": self.lowercase,
        });
        if self.replacements.is_empty() {
            return bert;
        }
        let replacements = self.replacements.iter().map(|Replacement { from, to }| {
            json!({ "type": "Replace", "pattern": { "String": from }, "content": to })
        });
        json!({ "type": "Sequence", "normalizers": replacements.chain([bert]).collect::<Vec<_>>() })
    }
}
