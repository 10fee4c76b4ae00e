//! Classification: one of several labels for a text or a pair, with the cross-entropy as its loss.

use std::sync::Arc;

use bert_infer::Sequences;
use bert_model::{Classifier, Export, Head, Model, Output, OutputMap, StockHead, Unit, no_and_yes};
use bert_train::{Label, Objective};
use toolkit::Result;

use crate::labelled::classes::Classes;
use crate::labelled::scores::{Metric, Scores};
use crate::labelled::{KeptHead, LabelShape, LabelledTask, RecordFile, TaskType};
use crate::losses::CrossEntropy;

pub(crate) const TASK: TaskType = TaskType {
    name: "classification",
    about: "One of several labels for a text or a pair",
    label_shape: LabelShape::One,
    open: |train| Ok(Arc::new(Classification { classes: Classes::of(train)? })),
};

struct Classification {
    classes: Classes,
}

impl Classification {
    /// A reranker's one logit `z` becomes `-z/2` and `z/2`, whose softmax is its sigmoid.
    fn keep_reranker(&self, stored: &StockHead) -> Option<KeptHead> {
        let Classes(labels) = &self.classes;
        let [no, yes] = no_and_yes(labels)?.map(|at| labels[at].clone());
        (stored.output == Output::Sigmoid && stored.labels.len() == 1).then(|| KeptHead {
            changes: vec![format!("its score is that of \"{yes}\"")],
            task: Arc::new(Self { classes: Classes(vec![no, yes]) }),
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
        let classifier = Some(Classifier::stock(Unit::Sequence, labels.len(), export));
        Arc::new(CrossEntropy(Head { name: "classification", classifier }))
    }

    fn training_labels(&self, train: &RecordFile) -> Vec<Label> {
        self.classes.training_labels(train)
    }

    fn metric(&self) -> Metric {
        Metric::ACCURACY
    }

    fn scores(&self, model: &Model, sequences: &Sequences, file: &RecordFile) -> Result<Scores> {
        Ok(Scores::of_classes(
            file,
            &self.classes.predict(model, self.objective().head(), sequences)?,
        ))
    }

    fn baseline(&self, train: &RecordFile, file: &RecordFile) -> f64 {
        Scores::of_classes(file, &vec![train.commonest_label(); file.records.len()]).score
    }

    fn keep_head(&self, stored: &StockHead) -> Option<KeptHead> {
        if stored.unit != Unit::Sequence {
            return None;
        }
        self.classes
            .keep_head(stored, |classes| Arc::new(Self { classes }))
            .or_else(|| self.keep_reranker(stored))
    }
}
