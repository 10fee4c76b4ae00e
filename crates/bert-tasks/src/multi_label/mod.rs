//! Multi-label classification: any number of labels for a text or a pair. Each label has a logit of its
//! own, with the binary cross-entropy as its loss, and is predicted where its probability is over a half.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bert_infer::Sequences;
use bert_model::{Classifier, Export, Head, Model, Output, StockHead, Unit};
use bert_train::{Label, Objective};
use toolkit::Result;

use crate::labelled::classes::Classes;
use crate::labelled::scores::{Hits, Metric, Scores};
use crate::labelled::{KeptHead, LabelShape, LabelledTask, Record, RecordFile, TaskType};
use crate::losses::Elementwise;

pub(crate) const TASK: TaskType = TaskType {
    name: "multi-label",
    about: "Any number of labels for a text or a pair, from a list in each row",
    label_shape: LabelShape::List,
    open: |train| Ok(Arc::new(MultiLabel { classes: Classes::of(train)? })),
};

struct MultiLabel {
    classes: Classes,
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
        let classifier = Some(Classifier::stock(Unit::Sequence, labels.len(), export));
        Arc::new(Elementwise::binary_cross_entropy(Head { name: "multi_label", classifier }))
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

    fn metric(&self) -> Metric {
        Metric { key: "micro_f1", name: "micro F1", is_share: true }
    }

    fn scores(&self, model: &Model, sequences: &Sequences, file: &RecordFile) -> Result<Scores> {
        let predicted = sequences.predict(model, self.objective().head(), |logits| {
            let likely = self.classes.0.iter().zip(logits).filter(|(_, logit)| **logit > 0.0);
            likely.map(|(label, _)| label.as_str()).collect()
        })?;
        Ok(scores_of(file, &predicted))
    }

    fn baseline(&self, train: &RecordFile, file: &RecordFile) -> f64 {
        scores_of(file, &vec![[train.commonest_label()].into(); file.records.len()]).score
    }

    fn keep_head(&self, stored: &StockHead) -> Option<KeptHead> {
        if stored.output != Output::Sigmoid {
            return None;
        }
        self.classes.keep_head(stored, |classes| Arc::new(Self { classes }))
    }
}

/// The accuracy is the share of the records whose labels are all right.
fn scores_of<'a>(file: &'a RecordFile, predicted: &[BTreeSet<&'a str>]) -> Scores {
    let mut hits: BTreeMap<&str, Hits> = BTreeMap::new();
    let mut all_right = 0_u32;
    for (record, predicted) in file.records.iter().zip(predicted) {
        let expected = BTreeSet::from_iter(record.labels.iter().map(String::as_str));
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
    Scores {
        accuracy: Some(f64::from(all_right) / predicted.len() as f64),
        ..Scores::micro_averaged(hits)
    }
}
