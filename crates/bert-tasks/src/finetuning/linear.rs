//! The linear baseline on a task's files. Its answers are tuned and scored as the encoder's are.

use std::time::Instant;

use bert_train::Label;
use linear_baseline::{Features, Loss};
use toolkit::console::{self, count};

use super::data::Data;
use super::selection::Selection;
use crate::labelled::classes::Classes;
use crate::labelled::scores::Metric;
use crate::labelled::{Answer, LabelledTask, Record, RecordFile};

/// The features take about 20 times the size of their text, so a larger file is sampled.
const MAX_TRAINING_BYTES: usize = 50_000_000;
/// Word by word, a linear model finds too few entities. So it is tried with this much taken from the tag O.
const HANDICAPS: [f32; 5] = [1.0, 0.75, 0.5, 0.25, 0.0];

/// Its scores on the held-out files.
#[derive(Clone, Copy)]
pub(super) struct Baseline {
    pub(super) validation: f64,
    pub(super) test: Option<f64>,
}

impl Baseline {
    pub(super) fn train(data: &Data) -> Self {
        let started = Instant::now();
        let (task, validation) = (&*data.task, &data.validation.file);
        let sample = sample_of(&data.train);
        let train = sample.as_ref().unwrap_or(&data.train);
        let test = data.test.as_ref().map(|test| &test.file);
        let held_out = Vec::from_iter([validation].into_iter().chain(test));
        let candidates = candidates(&features(train, &held_out), train, task);

        let (for_validation, for_test): (Vec<_>, Vec<_>) =
            candidates.iter().map(|answers| answers.split_at(validation.targets())).unzip();
        let selection = Selection::among(&for_validation, validation, task);
        let test = test.map(|file| {
            task.scores(&file.answered(&selection.shift(for_test[selection.best]))).score
        });
        let metric = task.metric();
        console::note(format_args!(
            "linear baseline: {} {}, in {:.3} s{}",
            metric.name,
            metric.show(selection.score),
            started.elapsed().as_secs_f64(),
            sample
                .map(|rows| format!(", from {} of the rows", count(rows.records.len())))
                .unwrap_or_default()
        ));
        Self { validation: selection.score, test }
    }
}

/// `None` if all of the file is within the limit.
fn sample_of(train: &RecordFile) -> Option<RecordFile> {
    let bytes: usize = train.records.iter().flat_map(|record| &record.texts).map(String::len).sum();
    let step = bytes.div_ceil(MAX_TRAINING_BYTES);
    let is_sampled = |record: &&Record| usize::from(record.text_key()[0]) * step < 256;
    (step > 1)
        .then(|| train.with_records(train.records.iter().filter(is_sampled).cloned().collect()))
}

fn features(train: &RecordFile, others: &[&RecordFile]) -> Features {
    let records = [train].into_iter().chain(others.iter().copied()).flat_map(|file| &file.records);
    let records = Vec::from_iter(records.map(|record| &record.texts[..]));
    let features = if train.has_words() { Features::of_words } else { Features::of_texts };
    features(&records, train.records.len())
}

/// The outputs for each target of the `others`, after training on `train`.
pub(super) fn outputs(
    train: &RecordFile,
    task: &dyn LabelledTask,
    others: &[&RecordFile],
) -> Vec<Vec<f32>> {
    let sample = sample_of(train);
    let train = sample.as_ref().unwrap_or(train);
    margins(&features(train, others), &task.training_labels(train), task)
}

fn margins(features: &Features, labels: &[Label], task: &dyn LabelledTask) -> Vec<Vec<f32>> {
    let sign = |is_positive: bool| if is_positive { 1.0 } else { -1.0 };
    let Some(Classes(classes)) = task.classes() else {
        return features.predict(1, Loss::Squared, |row, _| labels[row].values()[0]);
    };
    features.predict(classes.len(), Loss::SquaredHinge, |row, output| match &labels[row] {
        Label::Class(class) => sign(*class as usize == output),
        Label::Values(values) => sign(values[output] > 0.0),
    })
}

/// The answers for all held-out rows, in each of the versions that the validation file chooses among.
fn candidates(
    features: &Features,
    train: &RecordFile,
    task: &dyn LabelledTask,
) -> Vec<Vec<Answer>> {
    let labels = task.training_labels(train);
    let outputs = task.classes().map_or(1, |classes| classes.0.len());
    let has_spans = train.has_words() && task.metric() != Metric::ACCURACY;
    if !task.needs_all_outputs() && !has_spans {
        let classes =
            features.predict_classes(&Vec::from_iter(labels.iter().map(Label::class)), outputs);
        return vec![classes.into_iter().map(Answer::Class).collect()];
    }
    let rows = margins(features, &labels, task);
    if !has_spans {
        return vec![rows.into_iter().map(Answer::Outputs).collect()];
    }
    let commonest = train.commonest_label();
    let outside = train
        .labels()
        .zip(&labels)
        .find(|((name, _), _)| *name == commonest)
        .map_or(0, |(_, label)| label.class());
    let answer = |row: &Vec<f32>, handicap: f32| {
        let mut row = row.clone();
        row[outside as usize] -= handicap;
        Answer::new(&row, task)
    };
    HANDICAPS
        .iter()
        .map(|&handicap| rows.iter().map(|row| answer(row, handicap)).collect())
        .collect()
}
