//! Multi-label classification: any number of labels for a text or a pair. Each label has a logit of its
//! own, with the binary cross-entropy as its loss, and is predicted where its probability is over a half.
//!
//! Most labels are rare, so under the plain loss a short run learns to give none. Three things prevent
//! that: the head starts at the labels' shares, a row weighs more for a label that it has, and the
//! thresholds are tuned and folded into the biases.

mod thresholds;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bert_model::{Classifier, Export, Head, Output, StockHead, Unit};
use bert_train::{Label, Objective};
use toolkit::Result;

use crate::labelled::classes::{Classes, Shares};
use crate::labelled::scores::{Hits, Metric, Scores};
use crate::labelled::{Answered, KeptHead, LabelShape, LabelledTask, Record, RecordFile, TaskType};
use crate::losses::Elementwise;

pub(crate) const TASK: TaskType = TaskType {
    name: "multi-label",
    about: "Any number of labels for a text or a pair",
    label_shape: LabelShape::List,
    open: |train, balances| {
        Ok(Arc::new(MultiLabel {
            classes: Classes::of(train)?,
            shares: balances.then(|| Shares::of(train)),
        }))
    },
};

/// A row that has a label weighs the odds against that label to this power.
const WEIGHT_POWER: f32 = 0.25;
/// Each label is learnt from few rows, so many labels need a longer run.
const STEPS_PER_LABEL: usize = 16;

struct MultiLabel {
    classes: Classes,
    /// `None` under `--no-balancing`.
    shares: Option<Shares>,
}

impl MultiLabel {
    /// The log of the odds that a row has each label.
    fn log_odds(&self) -> Option<Vec<f32>> {
        Some(
            self.shares
                .as_ref()?
                .in_order(&self.classes)
                .map(|share| (share / (1.0 - share)).ln())
                .collect(),
        )
    }
}

fn positive_weight(log_odds: f32) -> f32 {
    (-WEIGHT_POWER * log_odds).exp().max(1.0)
}

impl LabelledTask for MultiLabel {
    fn describe(&self) -> String {
        format!("multi-label classification with {} labels", self.classes.0.len())
    }

    fn check_held_out(&self, file: &mut RecordFile) -> Result<u64> {
        self.classes.respell(file)
    }

    fn objective(&self) -> Arc<dyn Objective> {
        let Classes(labels) = &self.classes;
        let export = Export::sequence(labels, "multi_label_classification");
        let classifier = Classifier::stock(Unit::Sequence, labels.len(), export);
        let weights = self.log_odds().map(|all| all.into_iter().map(positive_weight).collect());
        Arc::new(
            Elementwise::binary_cross_entropy(Head::classifying("multi_label", classifier))
                .with_positive_weights(weights),
        )
    }

    fn training_labels(&self, train: &RecordFile) -> Vec<Label> {
        let ids = self.classes.ids();
        let label = |record: &Record| {
            let mut values = vec![0.0; ids.len()];
            record.labels.iter().for_each(|label| values[ids[label.as_str()] as usize] = 1.0);
            Label::Values(values.into())
        };
        train.records.iter().map(label).collect()
    }

    fn classes(&self) -> Option<&Classes> {
        Some(&self.classes)
    }

    fn metric(&self) -> Metric {
        Metric { key: "micro_f1", name: "micro F1", is_share: true }
    }

    fn min_steps(&self) -> usize {
        STEPS_PER_LABEL * self.classes.0.len()
    }

    fn needs_all_outputs(&self) -> bool {
        true
    }

    fn scores(&self, rows: &[Answered]) -> Scores {
        scores_of(rows.iter().map(|row| {
            let logits = self.classes.0.iter().zip(row.answers[0].outputs());
            (
                row.labels,
                logits
                    .filter(|(_, logit)| **logit > 0.0)
                    .map(|(label, _)| label.as_str())
                    .collect(),
            )
        }))
    }

    fn baseline(&self, train: &RecordFile, file: &RecordFile) -> f64 {
        let commonest = train.commonest_label();
        scores_of(file.records.iter().map(|record| (&record.labels[..], [commonest].into()))).score
    }

    /// The best constant answer under the weighted loss.
    fn initial_biases(&self) -> Option<Vec<f32>> {
        Some(self.log_odds()?.into_iter().map(|odds| odds + positive_weight(odds).ln()).collect())
    }

    fn tune_offsets(&self, rows: &[Answered]) -> Option<Vec<f32>> {
        Some(thresholds::offsets(&self.classes, &self.log_odds()?, rows))
    }

    fn keep_head(&self, stored: &StockHead) -> Option<KeptHead> {
        if stored.output != Output::Sigmoid {
            return None;
        }
        self.classes
            .keep_head(stored, |classes| Arc::new(Self { classes, shares: self.shares.clone() }))
    }
}

/// Takes each row's expected and predicted labels. The accuracy is the share of the rows whose labels are
/// all right.
fn scores_of<'a>(rows: impl ExactSizeIterator<Item = (&'a [String], BTreeSet<&'a str>)>) -> Scores {
    let mut hits: BTreeMap<&str, Hits> = BTreeMap::new();
    let (mut all_right, count) = (0_u32, rows.len());
    for (expected, ref predicted) in rows {
        let expected = BTreeSet::from_iter(expected.iter().map(String::as_str));
        for &label in expected.union(predicted) {
            let [is_expected, is_predicted] =
                [&expected, predicted].map(|labels| labels.contains(label));
            let hits = hits.entry(label).or_default();
            hits.expected += u64::from(is_expected);
            hits.predicted += u64::from(is_predicted);
            hits.right += u64::from(is_expected && is_predicted);
        }
        all_right += u32::from(expected == *predicted);
    }
    Scores { accuracy: Some(f64::from(all_right) / count as f64), ..Scores::micro_averaged(hits) }
}
