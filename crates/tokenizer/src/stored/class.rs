//! The class that Transformers loads a tokenizer with, and how that would differ from its files.

use std::path::Path;

use serde_json::{Map, Value};

use super::{Family, Files, SWITCHES, Settings, TokenizerJson};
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
/// Those of them that go on with BERT's WordPiece once they have the words.
const SPLIT_THEN_WORDPIECE: [&str; 2] = ["BertJapanese", "RoFormer"];

const SPLIT_FIRST: &str = "split your text into words with that class's own tool; then, in a copy \
    of the folder, set tokenizer_class to BertTokenizer and tokenize_chinese_chars to false";
/// The remedy for a tokenizer that no setting makes readable.
pub const USE_ANOTHER_MODEL: &str = "no setting makes this tokenizer readable: use this model \
    in Transformers, or start from one with another tokenizer, such as \
    FacebookAI/xlm-roberta-base";
pub(super) const SAVE_AS_JSON: &str = "load it with Transformers' AutoTokenizer and call \
    save_pretrained; if that writes no tokenizer.json, bertsmith cannot use this tokenizer";

/// A tokenizer class whose ids we cannot give.
pub struct ForeignClass<'a> {
    /// The file that names it.
    pub file: &'a Path,
    /// What it is, in words.
    pub cause: String,
    /// What the user can do.
    pub remedy: &'static str,
}

/// The class that the settings name, or else the `model`, which is `config.json`.
pub(super) fn stated_class<'a>(
    settings: &'a Map<String, Value>,
    model: &'a Map<String, Value>,
) -> Option<&'a str> {
    [settings, model].into_iter().find_map(|file| file.get("tokenizer_class")?.as_str())
}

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
        let Some(name) = stated_class(settings, model) else {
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
    /// Whether Transformers would tokenize with code that we do not have.
    pub fn foreign_class<'a>(&self, files: &'a Files) -> Option<ForeignClass<'a>> {
        let (name, remedy) = match &self.class {
            Class::WithOwnCode(name) if self.is_wordpiece_after_splitting(name) => {
                (name, SPLIT_FIRST)
            }
            Class::WithOwnCode(name) => (name, USE_ANOTHER_MODEL),
            Class::Other(name) if files.json.is_none() => (name, SAVE_AS_JSON),
            _ => return None,
        };
        let stating = files.config.as_ref().filter(|_| self.value("tokenizer_class").is_some());
        let file = stating.or(files.model_config.as_ref())?;
        let splitter =
            self.keys["word_tokenizer_type"].as_str().map(|tool| format!(" with {tool}"));
        let splitter = splitter.unwrap_or_default();
        let cause = format!(
            "the tokenizer is a {name}{splitter}, which we do not implement, so the ids would not be the model's"
        );
        Some(ForeignClass { file: &file.label, cause, remedy })
    }

    /// Whether a class of this name differs from BERT's only in how it finds words.
    fn is_wordpiece_after_splitting(&self, name: &str) -> bool {
        SPLIT_THEN_WORDPIECE.iter().any(|family| name.starts_with(family))
            && self.value("subword_tokenizer_type").is_none_or(|kind| kind == "wordpiece")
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

    /// A warning if Transformers 5 would put its class's pipeline in place of another in `json`.
    pub fn replaces_pipeline(&self, json: &TokenizerJson) -> Option<String> {
        let owner = match self.family.filter(|family| family.is_like_roberta()) {
            Some(family) if !family.builds(json) => family.class_name(),
            None if matches!(self.class, Class::LikeBert) && json.rules().is_none() => "BERT",
            _ => return None,
        };
        Some(format!(
            "this pipeline is not {owner}'s, and Transformers 5 puts {owner}'s in its place unless \
             tokenizer_class is PreTrainedTokenizerFast"
        ))
    }

    /// A warning if one of Transformers 4 and 5 goes by the `add_prefix_space` of the settings, and
    /// the other by a different one in `json`.
    pub fn splits_versions(&self, json: &TokenizerJson) -> Option<String> {
        let stated = self.switch("add_prefix_space")?;
        let (in_file, version) = match self.family {
            Some(Family::Roberta) => return None,
            Some(Family::XlmRoberta | Family::Camembert) => (json.metaspace_prefix_space()?, 5),
            _ => (json.byte_level_prefix_space()?, 4),
        };
        (stated != in_file).then(|| {
            format!(
                "add_prefix_space is {in_file} here, which we go by, but Transformers {version} goes \
                 by the {stated} in tokenizer_config.json; make the two files agree"
            )
        })
    }
}
