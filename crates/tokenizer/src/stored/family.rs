//! The tokenizer classes of the supported model families, which an export keeps.

use serde_json::{Map, Value};

use super::TokenizerJson;
use super::class::stated_class;
use super::json::steps;

/// A tokenizer class of Transformers that has behaviour and defaults of its own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    Bert,
    DistilBert,
    Roberta,
    XlmRoberta,
    Camembert,
}

/// Each family with its class and its `model_type`.
const FAMILIES: [(Family, &str, &str); 5] = [
    (Family::Bert, "BertTokenizer", "bert"),
    (Family::DistilBert, "DistilBertTokenizer", "distilbert"),
    (Family::Roberta, "RobertaTokenizer", "roberta"),
    (Family::XlmRoberta, "XLMRobertaTokenizer", "xlm-roberta"),
    (Family::Camembert, "CamembertTokenizer", "camembert"),
];
/// `XLMRobertaTokenizer` takes this for the id of unknown text, whatever the file says.
const XLM_ROBERTA_UNK_ID: u32 = 3;

impl Family {
    /// By the class that a file states, or else by the type of the `model`, which is `config.json`.
    pub(super) fn of(settings: &Map<String, Value>, model: &Map<String, Value>) -> Option<Self> {
        let stated = stated_class(settings, model).map(|name| name.trim_end_matches("Fast"));
        let found = FAMILIES.into_iter().find(|&(_, class, model_type)| match stated {
            Some(stated) => stated == class,
            None => model.get("model_type").is_some_and(|own| own == model_type),
        });
        found.map(|(family, ..)| family)
    }

    pub(crate) fn class_name(self) -> &'static str {
        FAMILIES.into_iter().find(|own| own.0 == self).expect("every family is listed").1
    }

    /// Whether it has `<s>` and `</s>` as `bos_token` and `eos_token`, and gives no token types.
    pub(crate) fn is_like_roberta(self) -> bool {
        !matches!(self, Self::Bert | Self::DistilBert)
    }

    /// Whether the class builds the pipeline of `json`. Transformers 5 takes only the vocabulary
    /// from that file, so under this class any other pipeline would give other ids.
    pub(crate) fn builds(self, json: &TokenizerJson) -> bool {
        let normalizers = steps(&json.normalizer, "normalizers");
        match self {
            Self::Bert | Self::DistilBert => {
                json.rules().is_some_and(|rules| rules.beyond_bert().is_none())
            }
            Self::Roberta => {
                normalizers.is_empty()
                    && json.byte_level_prefix_space().is_some()
                    && json.pre_tokenizer["use_regex"] != false
            }
            Self::XlmRoberta | Self::Camembert => {
                // Converters differ in how they drop repeated spaces, as the class always does.
                let is_sentencepieces = |step: &&Value| {
                    matches!(step["type"].as_str(), Some("Precompiled" | "Strip"))
                        || step["pattern"]["Regex"] == " {2,}"
                };
                let splits_at_spaces = |step: &&Value| {
                    matches!(step["type"].as_str(), Some("WhitespaceSplit" | "Metaspace"))
                };
                json.is_unigram()
                    && (self == Self::Camembert || json.unk_id() == Some(XLM_ROBERTA_UNK_ID))
                    && json.metaspace_prefix_space().is_some()
                    && normalizers.iter().all(is_sentencepieces)
                    && steps(&json.pre_tokenizer, "pretokenizers").iter().all(splits_at_spaces)
            }
        }
    }
}
