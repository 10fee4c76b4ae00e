//! Whether a finetuned checkpoint's head fits a task, so that training can go on from it.

use std::collections::BTreeMap;

use bert_model::tasks::{Output, StockHead, Unit, no_and_yes};
use bert_model::{HEADS_FILE, OutputMap};
use toolkit::{At, Result, console};

use super::data::{Data, folded};
use super::flags::TaskKind;
use crate::model_args::Checkpoint;

const RENAMINGS_SHOWN: usize = 4;

/// The checkpoint's head as one for the task.
pub(super) struct KeptHead {
    /// The task's labels, in the order of the checkpoint's outputs.
    pub(super) labels: Vec<String>,
    pub(super) map: OutputMap,
    /// Whether it needs no change: it has these very labels, and its values are on their scale.
    pub(super) is_unchanged: bool,
    /// How its outputs are read, in words.
    changes: Vec<String>,
}

impl KeptHead {
    /// Also says what becomes of the checkpoint's head. Without `adapts`, only one that needs no
    /// change is kept. `has_modest_values` is whether a trained head can learn them as they are.
    pub(super) fn of(
        checkpoint: &Checkpoint,
        data: &Data,
        adapts: bool,
        has_modest_values: bool,
    ) -> Result<Option<Self>> {
        let stored = StockHead::of(&checkpoint.config).at(checkpoint.repository.name())?;
        let kept = stored.and_then(|head| match (data.task, head.unit) {
            (TaskKind::Regression, _) => Self::for_values(&head, &data.labels, has_modest_values),
            (TaskKind::Tokens, Unit::Token) => Self::for_classes(&head, &data.labels),
            (TaskKind::Classification, Unit::Sequence) => {
                Self::for_classes(&head, &data.labels).or(Self::for_no_and_yes(&head, &data.labels))
            }
            _ => None,
        });
        let kept = kept.filter(|kept| adapts || kept.is_unchanged);
        match &kept {
            Some(Self { changes, .. }) => console::note(format_args!(
                "model: it has a head for these labels, which training goes on from{}",
                String::from_iter(changes.iter().map(|change| format!("; {change}")))
            )),
            None => warn_of_replaced_head(checkpoint, data)?,
        }
        Ok(kept)
    }

    fn for_values(head: &StockHead, labels: &[String], has_modest_values: bool) -> Option<Self> {
        let is_unchanged =
            head.output == Output::Value && head.labels == labels && has_modest_values;
        let change = (!is_unchanged).then(|| "its score is brought to the labels' scale".into());
        Some(Self {
            labels: labels.into(),
            map: head.as_one_score()?,
            is_unchanged,
            changes: Vec::from_iter(change),
        })
    }

    /// Each class takes the stored output that stands for it.
    fn for_classes(head: &StockHead, labels: &[String]) -> Option<Self> {
        if head.output == Output::Value {
            return None;
        }
        let by_output = outputs_by(&head.labels, labels, str::to_owned)
            .or_else(|| outputs_by(&head.labels, labels, folded))
            .or_else(|| outputs_by_id(&head.labels, labels))
            .or_else(|| {
                let [stored, own] = [no_and_yes(&head.labels)?, no_and_yes(labels)?];
                Some(stored.into_iter().zip(own.map(|at| &labels[at])).collect())
            })?;
        let renamed = by_output.iter().filter(|&(&output, &label)| head.labels[output] != *label);
        let mut changes = Vec::from_iter(renamed.take(RENAMINGS_SHOWN).map(|(&output, label)| {
            format!("its \"{:.40}\" is \"{label:.40}\"", head.labels[output])
        }));
        if let unused @ 1.. = head.labels.len() - labels.len() {
            changes.push(format!("it loses {unused} label(s) that the training file lacks"));
        }
        Some(Self {
            labels: by_output.values().map(|&label| label.clone()).collect(),
            map: OutputMap {
                stored_outputs: head.labels.len(),
                outputs: by_output.keys().map(|&output| vec![(output, 1.0)]).collect(),
            },
            is_unchanged: changes.is_empty(),
            changes,
        })
    }

    /// A reranker's one logit `z` becomes `-z/2` and `z/2`, whose softmax is its sigmoid.
    fn for_no_and_yes(head: &StockHead, labels: &[String]) -> Option<Self> {
        let [no, yes] = no_and_yes(labels)?.map(|at| labels[at].clone());
        (head.output == Output::Sigmoid && head.labels.len() == 1).then(|| Self {
            changes: vec![format!("its score is that of \"{yes}\"")],
            labels: vec![no, yes],
            map: OutputMap { stored_outputs: 1, outputs: vec![vec![(0, -0.5)], vec![(0, 0.5)]] },
            is_unchanged: false,
        })
    }
}

/// The `labels` by the indices of the `stored` ones with the same `key`, if each has exactly one.
fn outputs_by<'a>(
    stored: &[String],
    labels: &'a [String],
    key: fn(&str) -> String,
) -> Option<BTreeMap<usize, &'a String>> {
    let mut outputs: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (output, label) in stored.iter().enumerate() {
        outputs.entry(key(label)).or_default().push(output);
    }
    let matched = labels.iter().filter_map(|label| match outputs.get(&key(label))?[..] {
        [output] => Some((output, label)),
        _ => None,
    });
    Some(BTreeMap::from_iter(matched)).filter(|matched| matched.len() == labels.len())
}

/// The `labels` by their own values, if they are the ids of all the outputs, as in GLUE's files.
fn outputs_by_id<'a>(
    stored: &[String],
    labels: &'a [String],
) -> Option<BTreeMap<usize, &'a String>> {
    let ids = labels.iter().filter_map(|label| Some((label.parse().ok()?, label)));
    let matched: BTreeMap<usize, _> = ids.collect();
    let are_all_ids = labels.len() == stored.len() && matched.keys().copied().eq(0..stored.len());
    are_all_ids.then_some(matched)
}

fn warn_of_replaced_head(checkpoint: &Checkpoint, data: &Data) -> Result<()> {
    let Checkpoint { repository, config, .. } = checkpoint;
    let name = repository.name().display();
    if let Some(head) = StockHead::describe(config) {
        let task = data.describe_task();
        console::warn(format_args!(
            "{name}: its {head} is not kept for {task}: training starts with a new head"
        ));
    } else if data.has_pairs() && repository.get(HEADS_FILE)?.is_some() {
        console::warn(format_args!(
            "{name}: its heads for pairs are not used: training starts with a new head. To go on \
             from one, give its subfolder relevance or ranking as the model"
        ));
    }
    Ok(())
}
