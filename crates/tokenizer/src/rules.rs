//! How text is normalized before it is cut into words, and how `tokenizer.json` spells that.

use std::borrow::Cow;

use serde_json::{Value, json};

use crate::stored::SWITCHES;
use crate::{Form, runs};

/// What is still deleted when joiners are kept: controls, the soft hyphen, marks of direction, other
/// characters of no width, and private use. It is a list, since regex engines differ on categories.
const STRAY: [(char, char); 13] = [
    ('\0', '\u{8}'),
    ('\u{b}', '\u{c}'),
    ('\u{e}', '\u{1f}'),
    ('\u{7f}', '\u{9f}'),
    ('\u{ad}', '\u{ad}'),
    ('\u{61c}', '\u{61c}'),
    ('\u{200b}', '\u{200b}'),
    ('\u{200e}', '\u{200f}'),
    ('\u{202a}', '\u{202e}'),
    ('\u{2060}', '\u{206f}'),
    ('\u{e000}', '\u{f8ff}'),
    ('\u{feff}', '\u{feff}'),
    ('\u{fff9}', '\u{fffd}'),
];

pub(crate) fn is_stray(c: char) -> bool {
    STRAY.iter().any(|&(first, last)| (first..=last).contains(&c))
}

/// The step of a normalizer that deletes [`STRAY`].
fn stray_step() -> Value {
    let ranges =
        STRAY.map(|(first, last)| format!("\\x{{{:X}}}-\\x{{{:X}}}", first as u32, last as u32));
    json!({ "type": "Replace", "pattern": { "Regex": format!("[{}]", ranges.concat()) }, "content": "" })
}

/// Every `from` becomes `to`.
#[derive(Clone, Debug, PartialEq)]
pub struct Replacement {
    /// The text to find.
    pub from: String,
    /// What to put in its place.
    pub to: String,
}

/// A normalization form, plain replacements, and then `tokenizers`' `BertNormalizer`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    /// Applied before anything else.
    pub form: Option<Form>,
    /// Applied in order. None holds a line feed.
    pub replacements: Vec<Replacement>,
    /// Delete control and format characters.
    pub clean_text: bool,
    /// In place of that, delete only those that no language spells with.
    pub keep_joiners: bool,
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
        Self {
            form: None,
            replacements: Vec::new(),
            clean_text: true,
            keep_joiners: false,
            split_ideographs: true,
            strip_accents,
            lowercase,
        }
    }

    /// What Transformers' `BertTokenizer` loses of these rules, in words. It builds its normalizer
    /// from three switches, and ignores the one in `tokenizer.json`.
    pub fn beyond_bert(&self) -> Option<String> {
        let parts = [
            (self.form.is_some(), "the normalization form"),
            (!self.replacements.is_empty(), "the replacements"),
            (!self.clean_text, "the keeping of joiners"),
        ];
        let lost = Vec::from_iter(parts.into_iter().filter(|part| part.0).map(|part| part.1));
        (!lost.is_empty()).then(|| lost.join(" and "))
    }

    /// The entries of `tokenizer_config.json` from which `BertTokenizer` builds its normalizer.
    pub(crate) fn switches(&self) -> impl Iterator<Item = (String, Value)> + use<> {
        let values = [self.lowercase, self.strip_accents, self.split_ideographs];
        SWITCHES.into_iter().zip(values).map(|(key, value)| (key.into(), value.into()))
    }

    /// Whether the form and the replacements can be applied to each run of a text alone. That costs
    /// next to nothing, since runs are cached.
    pub(crate) fn stay_within_runs(&self) -> bool {
        let texts = self.replacements.iter().flat_map(|Replacement { from, to }| [from, to]);
        matches!(self.form, None | Some(Form::Nfc))
            && !texts.flat_map(|text| text.bytes()).any(runs::ends_run)
    }

    /// Applies the steps that come before BERT's normalizer.
    pub(crate) fn prepare<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replace(self.form.map_or(text.into(), |form| form.apply(text)))
    }

    /// Applies the replacements.
    pub(crate) fn replace<'a>(&self, text: Cow<'a, str>) -> Cow<'a, str> {
        self.replacements.iter().fold(text, |text: Cow<str>, Replacement { from, to }| {
            if text.contains(from) { text.replace(from, to).into() } else { text }
        })
    }

    /// `None` for a normalizer that these rules cannot express.
    pub(crate) fn from_json(normalizer: &Value) -> Option<Self> {
        let steps = match normalizer["type"].as_str()? {
            "Sequence" => normalizer["normalizers"].as_array()?,
            _ => std::slice::from_ref(normalizer),
        };
        let (bert, mut before) =
            steps.split_last().filter(|(last, _)| last["type"] == "BertNormalizer")?;
        let form = before.first().and_then(|step| Form::named(step["type"].as_str()?));
        before = &before[usize::from(form.is_some())..];
        let keep_joiners = before.last() == Some(&stray_step());
        before = &before[..before.len() - usize::from(keep_joiners)];
        let replacement = |step: &Value| {
            let (from, to) = (step["pattern"]["String"].as_str()?, step["content"].as_str()?);
            let is_plain = !from.is_empty() && !from.contains('\n') && !to.contains('\n');
            (step["type"] == "Replace" && is_plain)
                .then(|| Replacement { from: from.into(), to: to.into() })
        };
        let lowercase = bert["lowercase"].as_bool()?;
        Some(Self {
            form,
            keep_joiners,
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
        let mut steps = Vec::from_iter(self.form.map(|form| json!({ "type": form.name() })));
        steps.extend(self.replacements.iter().map(|Replacement { from, to }| {
            json!({ "type": "Replace", "pattern": { "String": from }, "content": to })
        }));
        steps.extend(self.keep_joiners.then(stray_step));
        if steps.is_empty() {
            return bert;
        }
        steps.push(bert);
        json!({ "type": "Sequence", "normalizers": steps })
    }
}
