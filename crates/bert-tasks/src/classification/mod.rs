//! Classification: one of several labels for a text or a pair, with the cross-entropy as its loss.
//!
//! If some classes are far rarer than others, a model learns to leave them out. So the head starts at the
//! classes' shares, and the rare ones get a head start in the end (logit adjustment; Menon et al., 2021).

use std::sync::Arc;

use bert_model::{Classifier, Export, Head, Output, OutputMap, StockHead, Unit, no_and_yes};
use bert_train::{Label, Objective};
use toolkit::Result;

use crate::labelled::classes::{Classes, Shares};
use crate::labelled::scores::{Metric, Scores};
use crate::labelled::{Answered, KeptHead, LabelShape, LabelledTask, RecordFile, TaskType};
use crate::losses::CrossEntropy;

pub(crate) const TASK: TaskType = TaskType {
    name: "classification",
    about: "One of several labels for a text or a pair",
    label_shape: LabelShape::One,
    open,
};

/// Classes are imbalanced if the commonest has this many times the rows of the rarest.
const IMBALANCE: f32 = 10.0;
/// Past this, the logits of all held-out rows would take too much memory.
const MAX_BALANCED_CLASSES: usize = 1000;
/// How much of the log of its share is taken from each class's logit.
const ADJUSTMENTS: [f32; 9] = [0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1.0];

struct Classification {
    classes: Classes,
    /// `None` unless the classes are imbalanced.
    shares: Option<Shares>,
}

fn open(train: &RecordFile, balances: bool) -> Result<Arc<dyn LabelledTask>> {
    let classes = Classes::of(train)?;
    let counts = train.label_counts();
    let commonest = counts[train.commonest_label()] as f32;
    let is_imbalanced = counts.values().any(|&rows| commonest >= IMBALANCE * rows as f32);
    let is_adjusted = balances && is_imbalanced && classes.0.len() <= MAX_BALANCED_CLASSES;
    Ok(Arc::new(Classification { classes, shares: is_adjusted.then(|| Shares::of(train)) }))
}

impl Classification {
    fn with_classes(&self, classes: Classes) -> Arc<dyn LabelledTask> {
        Arc::new(Self { classes, shares: self.shares.clone() })
    }

    fn scores_with(&self, rows: &[Answered], offsets: Option<&[f32]>) -> Scores {
        Scores::of_classes(rows.iter().map(|row| {
            (row.labels[0].as_str(), self.classes.label(&row.answers[0].shifted(offsets)))
        }))
    }

    /// A reranker's one logit `z` becomes `-z/2` and `z/2`, whose softmax is its sigmoid.
    fn keep_reranker(&self, stored: &StockHead) -> Option<KeptHead> {
        let Classes(labels) = &self.classes;
        let [no, yes] = no_and_yes(labels)?.map(|at| labels[at].clone());
        (stored.output == Output::Sigmoid && stored.labels.len() == 1).then(|| KeptHead {
            changes: vec![format!("its score is that of \"{yes}\"")],
            task: self.with_classes(Classes(vec![no, yes])),
            map: OutputMap { stored_outputs: 1, outputs: vec![vec![(0, -0.5)], vec![(0, 0.5)]] },
        })
    }
}

impl LabelledTask for Classification {
    fn describe(&self) -> String {
        format!("classification into {} labels", self.classes.0.len())
    }

    fn check_held_out(&self, file: &mut RecordFile) -> Result<u64> {
        self.classes.respell(file)
    }

    fn objective(&self) -> Arc<dyn Objective> {
        let Classes(labels) = &self.classes;
        let export = Export::sequence(labels, "single_label_classification");
        let classifier = Classifier::stock(Unit::Sequence, labels.len(), export);
        Arc::new(CrossEntropy(Head::classifying("classification", classifier)))
    }

    fn training_labels(&self, train: &RecordFile) -> Vec<Label> {
        self.classes.training_labels(train)
    }

    fn classes(&self) -> Option<&Classes> {
        Some(&self.classes)
    }

    fn metric(&self) -> Metric {
        Metric::ACCURACY
    }

    fn needs_all_outputs(&self) -> bool {
        self.shares.is_some()
    }

    fn scores(&self, rows: &[Answered]) -> Scores {
        self.scores_with(rows, None)
    }

    fn baseline(&self, train: &RecordFile, file: &RecordFile) -> f64 {
        let commonest = train.commonest_label();
        Scores::of_classes(file.labels().map(|(label, _)| (label, commonest))).score
    }

    fn initial_biases(&self) -> Option<Vec<f32>> {
        Some(self.shares.as_ref()?.in_order(&self.classes).map(f32::ln).collect())
    }

    /// The adjustment with the best sum of accuracy and macro F1, so that neither is given up for the other.
    fn tune_offsets(&self, rows: &[Answered]) -> Option<Vec<f32>> {
        let log_shares = self.initial_biases()?;
        let candidates = ADJUSTMENTS.iter().rev().map(|adjustment| {
            let offsets = Vec::from_iter(log_shares.iter().map(|share| -adjustment * share));
            let scores = self.scores_with(rows, Some(&offsets));
            (scores.score + scores.macro_f1.unwrap_or(0.0), offsets)
        });
        candidates.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, offsets)| offsets)
    }

    fn keep_head(&self, stored: &StockHead) -> Option<KeptHead> {
        if stored.unit != Unit::Sequence {
            return None;
        }
        self.classes
            .keep_head(stored, |classes| self.with_classes(classes))
            .or_else(|| self.keep_reranker(stored))
    }
}
