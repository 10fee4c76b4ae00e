//! Changes to a tokenizer's vocabulary, made on its `tokenizer.json` so that all else stays.

mod extension;

use std::path::Path;

use hashbrown::HashMap;
use serde_json::{Value, json};
use toolkit::Result;

pub use self::extension::Extension;
use crate::Tokenizer;
use crate::stored::{File, Files};

/// BPE's merges, first to last: the two parts, and what they become.
fn merges(model: &Value) -> impl Iterator<Item = (&str, &str, String)> {
    let prefix = model["continuing_subword_prefix"].as_str().unwrap_or_default();
    model["merges"].as_array().into_iter().flatten().filter_map(move |pair| {
        let (left, right) = (pair[0].as_str()?, pair[1].as_str()?);
        Some((left, right, [left, right.strip_prefix(prefix).unwrap_or(right)].concat()))
    })
}

/// Gives the special tokens of a post-processor their new ids.
fn renumber_template(processor: &mut Value, ids: &HashMap<&str, u32>) {
    let new_id = |token: &Value| json!(token.as_str().and_then(|token| ids.get(token)));
    for (key, value) in processor.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "cls" | "sep" => value[1] = new_id(&value[0]),
            "special_tokens" => {
                for (_, special) in value.as_object_mut().into_iter().flatten() {
                    special["ids"] =
                        special["tokens"].as_array().into_iter().flatten().map(new_id).collect();
                }
            }
            "processors" => value
                .as_array_mut()
                .into_iter()
                .flatten()
                .for_each(|own| renumber_template(own, ids)),
            _ => {}
        }
    }
}

impl Tokenizer {
    fn to_value(&self) -> Value {
        serde_json::from_str(&self.json_with(&[])).expect("we wrote it")
    }

    /// An edited `tokenizer.json`, under this tokenizer's settings. `file` is for messages.
    fn edited(&self, file: &Path, json: &Value) -> Result<Self> {
        let stored =
            |json: &Value| Some(File { label: file.into(), bytes: json.to_string().into_bytes() });
        let (json, config) = (stored(json), stored(&self.config(None)));
        Self::from_files(&Files { json, config, ..Files::default() })
    }

    /// For each token, the ids of the tokens that BPE merges to form it.
    pub fn merged_from(&self) -> Vec<Vec<u32>> {
        let ids: HashMap<&str, u32> = self.tokens.iter().map(String::as_str).zip(0..).collect();
        let mut parts = vec![Vec::new(); self.tokens.len()];
        for (left, right, whole) in merges(&self.to_value()["model"]) {
            parts[ids[whole.as_str()] as usize].extend([ids[left], ids[right]]);
        }
        parts
    }

    /// This tokenizer with only the tokens that are kept, in their order. All special tokens must be kept.
    pub fn trimmed(&self, file: &Path, is_kept: &[bool]) -> Result<Self> {
        let kept = self.tokens.iter().zip(is_kept).filter(|(_, is_kept)| **is_kept);
        let ids: HashMap<&str, u32> = kept.map(|(token, _)| token.as_str()).zip(0..).collect();
        let has = |token: &Value| token.as_str().is_some_and(|token| ids.contains_key(token));
        // Unigram may list a piece twice, so its entries go by their places.
        let mut next_id = 0_u32..;
        let new_ids = Vec::from_iter(is_kept.iter().map(|&is| is.then(|| next_id.next())));
        let mut json = self.to_value();
        renumber_template(&mut json["post_processor"], &ids);
        if let Some(added) = json["added_tokens"].as_array_mut() {
            added.retain(|token| has(&token["content"]));
            for token in added {
                token["id"] = json!(token["content"].as_str().map(|content| ids[content]));
            }
        }
        let model = &mut json["model"];
        if let Some(unknown) = model["unk_id"].as_u64() {
            model["unk_id"] = json!(new_ids.get(unknown as usize));
        }
        if model["merges"].is_array() {
            let whole = merges(model).filter(|(left, right, whole)| {
                [*left, *right, whole].iter().all(|token| ids.contains_key(token))
            });
            model["merges"] = whole.map(|(left, right, _)| json!([left, right])).collect();
        }
        match &mut model["vocab"] {
            Value::Array(scored) => {
                let mut is_kept = is_kept.iter();
                scored.retain(|_| is_kept.next() == Some(&true));
            }
            Value::Object(by_token) => by_token.retain(|token, id| {
                ids.get(token.as_str()).inspect(|&&new| *id = new.into()).is_some()
            }),
            _ => unreachable!("a vocabulary is a list or a map"),
        }
        self.edited(file, &json)
    }
}
