//! What a tokenizer passes on to its exports, so that Transformers treats them like the source.

use hashbrown::HashSet;
use serde_json::{Map, Value, json};

use crate::stored::{Family, Settings, TokenizerJson};
use crate::{Special, Tokenizer};

/// Keys of `tokenizer_config.json` that steer Transformers, and are passed on as they are.
const PASSED_ON: [&str; 10] = [
    "add_prefix_space",
    "clean_up_tokenization_spaces",
    "do_basic_tokenize",
    "errors",
    "model_input_names",
    "never_split",
    "padding_side",
    "split_special_tokens",
    "trim_offsets",
    "truncation_side",
];

/// The part of the source's settings that `tokenizer.json` cannot hold.
#[derive(Clone, Default)]
pub(crate) struct Inherited {
    /// The source's class, if it gives the ids that we give.
    pub(crate) family: Option<Family>,
    /// Entries for `tokenizer_config.json`.
    pub(crate) settings: Map<String, Value>,
    /// Special tokens beside the five roles, by keys such as `bos_token`.
    pub(crate) named_tokens: Vec<(String, String)>,
    /// Those of `additional_special_tokens`.
    pub(crate) additional_tokens: Vec<String>,
}

impl Inherited {
    /// `tokenizer` was loaded under `settings`, from `json` or else from a list of tokens.
    pub(crate) fn new(
        tokenizer: &Tokenizer,
        settings: &Settings,
        json: Option<&TokenizerJson>,
    ) -> Self {
        let is_a_token = |name: &str| tokenizer.tokens.iter().any(|token| token == name);
        let mut named = Vec::from_iter(
            settings
                .named_tokens()
                .filter(|(key, token)| !Special::KEYS.all().contains(&key) && is_a_token(token)),
        );
        let mut family = settings.family.filter(|family| match json {
            Some(json) => family.builds(json),
            None => !family.is_like_roberta(),
        });
        if settings.family.is_some_and(Family::is_like_roberta) {
            let defaults =
                [("bos_token", Special::ROBERTA.cls), ("eos_token", Special::ROBERTA.sep)];
            for (key, default) in defaults {
                if named.iter().any(|&(own, _)| own == key) {
                    continue;
                }
                if tokenizer.special_ids.iter().any(|&id| tokenizer.token(id) == default) {
                    named.push((key, default));
                } else {
                    // The class would add that token, with an id that the model lacks.
                    family = None;
                }
            }
        }

        let stated = PASSED_ON.into_iter().filter_map(|key| Some((key, settings.value(key)?)));
        let mut passed_on = Map::from_iter(stated.map(|(key, value)| (key.into(), value.clone())));
        // Where the key is absent, Transformers would replace the file's value by its own default.
        let is_unusual = |json: &&TokenizerJson| match family {
            Some(Family::XlmRoberta | Family::Camembert) => {
                json.metaspace_prefix_space() == Some(false)
            }
            _ => json.byte_level_prefix_space() == Some(true),
        };
        if let Some(json) = json.filter(is_unusual) {
            let in_file = json.byte_level_prefix_space().unwrap_or(false);
            passed_on.entry("add_prefix_space").or_insert(json!(in_file));
        }
        if let Some(rules) = json.and_then(TokenizerJson::rules).filter(|_| family.is_some()) {
            passed_on.extend(rules.switches());
        }

        let special = tokenizer.special_ids.iter().map(|&id| tokenizer.token(id));
        let mut unlisted = HashSet::<&str>::from_iter(special);
        let additional = settings.extra_special_tokens().into_iter();
        let additional = additional.filter(|token| unlisted.remove(token));
        Self {
            family,
            settings: passed_on,
            named_tokens: named
                .into_iter()
                .map(|(key, token)| (key.into(), token.into()))
                .collect(),
            additional_tokens: additional.map(String::from).collect(),
        }
    }
}
