//! The stock classes of Transformers that hold an encoder and one head, and their keys in
//! `config.json`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::config::Config;

const SEQUENCE_CLASS: &str = "ForSequenceClassification";
const TOKEN_CLASS: &str = "ForTokenClassification";
const LABELS_SHOWN: usize = 4;

/// What gets a label.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// A text or a pair, as in `…ForSequenceClassification`.
    Sequence,
    /// A token, as in `…ForTokenClassification`.
    Token,
}

/// The class that an encoder with one head is written as.
#[derive(Clone)]
pub struct Export {
    /// The end of the class's name, such as `ForSequenceClassification`.
    class_suffix: &'static str,
    /// What its `config.json` has beside the encoder's keys.
    settings: Vec<(&'static str, Value)>,
}

impl Export {
    /// The keys that describe a head. Those of a checkpoint's earlier head must not stay.
    const KEYS: [&str; 5] = [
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

    /// The `config.json` of this class around the encoder of `config`.
    pub(crate) fn config_json(&self, config: &Config) -> Map<String, Value> {
        let mut keys = config.to_json(self.class_suffix);
        keys.retain(|key, _| !Self::KEYS.contains(&key.as_str()));
        if self.settings.is_empty() {
            keys.retain(|key, _| !["id2label", "label2id"].contains(&key.as_str()));
        }
        keys.extend(self.settings.iter().map(|(key, value)| ((*key).into(), value.clone())));
        keys
    }

    /// A classifier of texts or pairs. Transformers takes the loss from `problem_type`.
    pub fn sequence(labels: &[impl AsRef<str>], problem_type: &str) -> Self {
        let mut export = Self::with_labels(SEQUENCE_CLASS, labels);
        export.settings.push(("problem_type", json!(problem_type)));
        export
    }

    /// The encoder alone, as in `BertModel`.
    pub(crate) fn encoder() -> Self {
        Self { class_suffix: "Model", settings: Vec::new() }
    }

    /// A classifier of tokens.
    pub fn token(labels: &[String]) -> Self {
        Self::with_labels(TOKEN_CLASS, labels)
    }

    /// A regressor, whose one output is called `label`.
    pub fn regression(label: &str) -> Self {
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

    /// If it gives one score to a text or a pair: how that score follows from its outputs. A head
    /// for "no" and "yes" gives one too, which is the difference of their logits.
    pub fn as_one_score(&self) -> Option<OutputMap> {
        let terms = match (self.unit, self.output, self.labels.len()) {
            (Unit::Sequence, _, 1) => vec![(0, 1.0)],
            (Unit::Sequence, Output::Softmax, 2) => {
                let [no, yes] = no_and_yes(&self.labels)?;
                vec![(yes, 1.0), (no, -1.0)]
            }
            _ => return None,
        };
        Some(OutputMap { stored_outputs: self.labels.len(), outputs: vec![terms] })
    }

    /// Words for the finetuned head of a checkpoint, of whatever class. `None` if it has none.
    pub fn describe(config: &Config) -> Option<String> {
        let Ok(Some(Self { unit, labels, output })) = Self::of(config) else {
            let class = config.other.get("architectures")?[0].as_str()?;
            let (_, task) = class.rsplit_once("For")?;
            let is_pretraining =
                ["MaskedLM", "PreTraining", "NextSentencePrediction"].contains(&task);
            return (!is_pretraining).then(|| format!("head of a {class}"));
        };
        let shown = labels.iter().take(LABELS_SHOWN).map(|label| format!("\"{label:.40}\""));
        let more = (labels.len() > LABELS_SHOWN).then(|| "...".into());
        let shown = Vec::from_iter(shown.chain(more)).join(", ");
        Some(match (unit, output, labels.len()) {
            (Unit::Token, _, count) => format!("head for {count} tags ({shown})"),
            (_, Output::Value, _) => format!("head for regression ({shown})"),
            (_, _, 1) => "head for one score".into(),
            (_, _, count) => format!("head for {count} labels ({shown})"),
        })
    }
}

/// How a head's outputs follow from those of a stored classifier.
#[derive(Clone)]
pub struct OutputMap {
    /// How many outputs the stored classifier has.
    pub stored_outputs: usize,
    /// Each of the head's outputs is a sum of stored ones, given by their indices and factors.
    pub outputs: Vec<Vec<(usize, f32)>>,
}

impl OutputMap {
    /// `stored` has a row of weights, or one number, for each stored output.
    pub fn apply(&self, stored: &[f32]) -> Vec<f32> {
        let width = stored.len() / self.stored_outputs;
        let rows = self.outputs.iter().flat_map(|terms| {
            (0..width).map(move |column| {
                let term = |&(row, factor): &(usize, f32)| factor * stored[row * width + column];
                terms.iter().map(term).sum::<f32>()
            })
        });
        rows.collect()
    }
}

/// If the labels are two that mean "no" and "yes": their indices, in that order.
pub fn no_and_yes(labels: &[String]) -> Option<[usize; 2]> {
    const SPELLINGS: [[&str; 2]; 6] = [
        ["0", "1"],
        ["label0", "label1"],
        ["false", "true"],
        ["no", "yes"],
        ["irrelevant", "relevant"],
        ["notrelevant", "relevant"],
    ];
    let bare = |label: &String| label.to_lowercase().replace(['_', ' '], "");
    let [first, second] = labels else { return None };
    let labels = [bare(first), bare(second)];
    [[0, 1], [1, 0]].into_iter().find(|order| SPELLINGS.contains(&order.map(|at| &*labels[at])))
}

fn in_order_of_id(id2label: &Value) -> Option<Vec<String>> {
    let mut names = BTreeMap::new();
    for (id, name) in id2label.as_object()? {
        let name = name.as_str().map_or_else(|| name.to_string(), Into::into);
        names.insert(id.parse::<usize>().ok()?, name);
    }
    names.keys().copied().eq(0..names.len()).then(|| names.into_values().collect())
}
