//! The class that Transformers loads a tokenizer with, and how that would differ from its files.

use std::path::Path;

use serde_json::{Map, Value};

use super::{Files, SWITCHES, Settings, TokenizerJson};
use crate::Rules;

/// These build BERT's pipeline from the settings, and take only the tokens from `tokenizer.json`.
const LIKE_BERT: [&str; 17] = [
    "Bert",
    "ConvBert",
    "DPRContextEncoder",
    "DPRQuestionEncoder",
    "DPRReader",
    "DistilBert",
    "Electra",
    "Funnel",
    "LayoutLM",
    "LayoutLMv2",
    "Lxmert",
    "MPNet",
    "MobileBert",
    "Realm",
    "RetriBert",
    "Splinter",
    "SqueezeBert",
];
/// Model types that have no tokenizer class of their own, and take BERT's.
const WITH_BERTS_CLASS: [&str; 9] = [
    "bros",
    "chinese_clip",
    "ernie",
    "megatron-bert",
    "nezha",
    "nomic_bert",
    "qdqbert",
    "vilt",
    "visual_bert",
];
/// These find words in Python, which no `tokenizer.json` describes.
const WITH_OWN_CODE: [&str; 6] =
    ["BertJapanese", "Bertweet", "CpmAnt", "Phobert", "RoCBert", "RoFormer"];

pub(super) enum Class {
    /// Nothing says, as for a vocabulary on its own.
    Unstated,
    LikeBert,
    /// It takes `tokenizer.json` as it is.
    General,
    /// A class of this name, which a `tokenizer.json` would describe.
    Other(String),
    WithOwnCode(String),
}

impl Class {
    /// `model` is `config.json`. With settings and no model, people name `BertTokenizer` themselves.
    pub(super) fn of(
        settings: &Map<String, Value>,
        model: &Map<String, Value>,
        has_config: bool,
    ) -> Self {
        let stated =
            [settings, model].into_iter().find_map(|file| file.get("tokenizer_class")?.as_str());
        let Some(name) = stated else {
            let Some(model_type) = model.get("model_type").and_then(Value::as_str) else {
                return if has_config { Self::LikeBert } else { Self::Unstated };
            };
            let is_its = |family: &&str| family.eq_ignore_ascii_case(&model_type.replace('_', ""));
            return match WITH_OWN_CODE.into_iter().find(is_its) {
                Some(family) => Self::WithOwnCode(format!("{family}Tokenizer")),
                None if LIKE_BERT.iter().any(is_its) || WITH_BERTS_CLASS.contains(&model_type) => {
                    Self::LikeBert
                }
                None => Self::Unstated,
            };
        };
        let family = name.split("Tokenizer").next().unwrap_or_default();
        match family {
            "" | "PreTrained" => Self::General,
            _ if LIKE_BERT.contains(&family) => Self::LikeBert,
            _ if WITH_OWN_CODE.contains(&family) || settings.contains_key("auto_map") => {
                Self::WithOwnCode(name.into())
            }
            _ => Self::Other(name.into()),
        }
    }
}

impl Settings {
    /// What to do about a [`Settings::foreign_class`].
    pub const FOREIGN_CLASS_REMEDY: &str = "split your text into words with that class's own tool; \
        then, in a copy of the folder, set tokenizer_class to BertTokenizer and \
        tokenize_chinese_chars to false";

    /// If Transformers would tokenize with code that we do not have: the file that says so, and
    /// that in words.
    pub fn foreign_class<'a>(&self, files: &'a Files) -> Option<(&'a Path, String)> {
        let name = match &self.class {
            Class::WithOwnCode(name) => name,
            Class::Other(name) if files.json.is_none() => name,
            _ => return None,
        };
        let file = files.config.as_ref().or(files.model_config.as_ref())?;
        let splitter =
            self.keys["word_tokenizer_type"].as_str().map(|tool| format!(" with {tool}"));
        let splitter = splitter.unwrap_or_default();
        Some((
            &file.label,
            format!(
                "the tokenizer is a {name}{splitter}, which we do not implement, so the ids would not be the model's"
            ),
        ))
    }

    pub(crate) fn is_general_class(&self) -> bool {
        matches!(self.class, Class::General)
    }

    /// Each way in which Transformers would normalize otherwise than `rules`, in words. Each ends
    /// with the value in `rules`, for the caller to say where that is from.
    pub fn overrides(&self, rules: &Rules) -> Vec<String> {
        let is_bert = matches!(self.class, Class::LikeBert);
        let own = [rules.lowercase, rules.strip_accents, rules.split_ideographs];
        let defaults = [true, rules.lowercase, true];
        let mut differences = Vec::new();
        for ((key, own), default) in SWITCHES.into_iter().zip(own).zip(defaults) {
            match self.switch(key) {
                Some(stated) if stated != own => {
                    differences.push(format!("{key} is set to {stated}, but is {own}"))
                }
                None if is_bert && default != own => {
                    differences.push(format!(
                        "{key} is not set, and so is {default} in Transformers, but is {own}"
                    ));
                }
                _ => {}
            }
        }
        if let Some(lost) = rules.beyond_bert().filter(|_| is_bert) {
            differences.push(format!(
                "unless tokenizer_class is PreTrainedTokenizerFast, Transformers ignores {lost}"
            ));
        }
        differences
    }

    /// A warning if Transformers 5 would put BERT's pipeline in place of another in `json`.
    pub fn replaces_pipeline(&self, json: &TokenizerJson) -> Option<&'static str> {
        (matches!(self.class, Class::LikeBert) && json.rules().is_none()).then_some(
            "this pipeline is not BERT's, and Transformers 5 puts BERT's in its place unless \
             tokenizer_class is PreTrainedTokenizerFast",
        )
    }
}
