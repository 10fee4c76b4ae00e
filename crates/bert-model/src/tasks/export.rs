//! The stock classes of Transformers that hold an encoder and one head, and their keys in
//! `config.json`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::Unit;
use crate::Config;

const SEQUENCE_CLASS: &str = "ForSequenceClassification";
const TOKEN_CLASS: &str = "ForTokenClassification";

/// The class that a task is written as.
pub struct Export {
    /// The end of the class's name, such as `ForSequenceClassification`.
    pub(crate) class_suffix: &'static str,
    /// What its `config.json` has beside the encoder's keys.
    pub(crate) settings: Vec<(&'static str, Value)>,
}

impl Export {
    /// The keys that describe a head. Those of a checkpoint's earlier head must not stay.
    pub(crate) const KEYS: [&str; 5] = [
        "num_labels",
        "_num_labels",
        "problem_type",
        "sentence_transformers",
        "sbert_ce_default_activation_function",
    ];

    fn with_labels(class_suffix: &'static str, labels: &[impl AsRef<str>]) -> Self {
        let labels = || labels.iter().map(AsRef::as_ref).enumerate();
        let id2label = Map::from_iter(labels().map(|(id, name)| (id.to_string(), json!(name))));
        let label2id = Map::from_iter(labels().map(|(id, name)| (name.into(), json!(id))));
        let settings = vec![("id2label", id2label.into()), ("label2id", label2id.into())];
        Self { class_suffix, settings }
    }

    /// Transformers takes the loss from `problem_type`.
    pub(super) fn sequence(labels: &[impl AsRef<str>], problem_type: &str) -> Self {
        let mut export = Self::with_labels(SEQUENCE_CLASS, labels);
        export.settings.push(("problem_type", json!(problem_type)));
        export
    }

    pub(super) fn token(labels: &[String]) -> Self {
        Self::with_labels(TOKEN_CLASS, labels)
    }

    pub(super) fn regression(label: &str) -> Self {
        let mut export = Self::sequence(&[label], "regression");
        // `CrossEncoder` of sentence-transformers would put a sigmoid on the score. It reads the
        // first key from release 4 on, and the second before.
        let identity = "torch.nn.modules.linear.Identity";
        export.settings.extend([
            ("sentence_transformers", json!({ "activation_fn": identity })),
            ("sbert_ce_default_activation_function", json!(identity)),
        ]);
        export
    }
}

/// The head of a finetuned checkpoint, as its `config.json` describes it.
pub struct StockHead {
    /// What it gives labels to.
    pub unit: Unit,
    /// `id2label`, in the order of the ids.
    pub labels: Vec<String>,
    /// What its logits mean.
    pub output: Output,
}

/// What `pipeline` makes of a head's logits.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// One class is right.
    Softmax,
    /// Each class is right or wrong on its own.
    Sigmoid,
    /// The logit is the number that is predicted.
    Value,
}

impl StockHead {
    /// `None` unless the config is a classifier's.
    pub fn of(config: &Config) -> Result<Option<Self>, String> {
        let key = |name: &str| config.other.get(name).unwrap_or(&Value::Null);
        let unit = match key("architectures")[0].as_str() {
            Some(class) if class.ends_with(SEQUENCE_CLASS) => Unit::Sequence,
            Some(class) if class.ends_with(TOKEN_CLASS) => Unit::Token,
            _ => return Ok(None),
        };
        let labels = match key("id2label") {
            // Transformers leaves its default labels out of the file.
            Value::Null => {
                let count = key("num_labels").as_u64().unwrap_or(2).min(1 << 20);
                (0..count).map(|id| format!("LABEL_{id}")).collect()
            }
            id2label => in_order_of_id(id2label).ok_or("id2label must name each id from 0 on")?,
        };
        let output = match key("problem_type").as_str() {
            _ if labels.is_empty() => return Err("the head has no label".into()),
            _ if unit == Unit::Token => Output::Softmax,
            Some("regression") => Output::Value,
            Some("multi_label_classification") => Output::Sigmoid,
            _ if labels.len() == 1 => Output::Sigmoid,
            _ => Output::Softmax,
        };
        Ok(Some(Self { unit, labels, output }))
    }
}

fn in_order_of_id(id2label: &Value) -> Option<Vec<String>> {
    let mut names = BTreeMap::new();
    for (id, name) in id2label.as_object()? {
        let name = name.as_str().map_or_else(|| name.to_string(), Into::into);
        names.insert(id.parse::<usize>().ok()?, name);
    }
    names.keys().copied().eq(0..names.len()).then(|| names.into_values().collect())
}
