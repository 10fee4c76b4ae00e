//! Regression: a number for a text or a pair, with the squared error as its loss.

use std::path::Path;
use std::sync::Arc;

use bert_infer::Sequences;
use bert_model::{Classifier, Export, Head, Model, Output, StockHead, Unit};
use bert_train::{Label, Objective, pearson};
use corpus_reader::{may_group_thousands, number};
use toolkit::{Error, Result, console};

use crate::labelled::classes::Classes;
use crate::labelled::scores::{Metric, Scores, deviation, mean};
use crate::labelled::{
    Answered, KeptHead, LabelShape, LabelledTask, RecordFile, TaskType, TrainingRow,
};
use crate::losses::Elementwise;

pub(crate) const TASK: TaskType = TaskType {
    name: "regression",
    about: "A number for a text or a pair",
    label_shape: LabelShape::One,
    open,
};

/// How many training rows a kept head's scores are compared with their labels on.
const CALIBRATION_ROWS: usize = 256;
/// Scores that follow the labels less than this are mostly noise, which scaling would amplify.
const MIN_CORRELATION: f64 = 0.3;

/// A head learns values near 0 best, so it is trained on `(label - mean) / deviation`.
#[derive(Clone, Copy)]
struct Scale {
    mean: f32,
    deviation: f32,
}

impl Scale {
    fn of(values: &[f64]) -> Self {
        Self { mean: mean(values) as f32, deviation: deviation(values) as f32 }
    }

    /// Whether a head that is trained already can learn such labels as they are.
    fn is_modest(self) -> bool {
        self.mean.abs() <= 10.0 && (0.1..=10.0).contains(&self.deviation)
    }
}

struct Regression {
    /// What the number is called.
    name: String,
    /// `None` if a kept head predicts the labels as they are.
    scale: Option<Scale>,
}

fn open(train: &RecordFile, _: bool) -> Result<Arc<dyn LabelledTask>> {
    check_values(train)?;
    let column = train.columns.last().filter(|_| train.has_header);
    let name = column.map_or("score".into(), String::clone);
    Ok(Arc::new(Regression { name, scale: Some(Scale::of(&values(train))) }))
}

impl LabelledTask for Regression {
    fn describe(&self) -> String {
        "regression".into()
    }

    fn check_held_out(&self, file: &mut RecordFile) -> Result<u64> {
        check_values(file).map(|()| 0)
    }

    fn objective(&self) -> Arc<dyn Objective> {
        let stock = Classifier::stock(Unit::Sequence, 1, Export::regression(&self.name));
        let classifier = Classifier { random_stream: Some(3), ..stock };
        Arc::new(Elementwise::squared_error(Head::classifying("regression", classifier)))
    }

    fn training_labels(&self, train: &RecordFile) -> Vec<Label> {
        let Scale { mean, deviation } = self.scale.unwrap_or(Scale { mean: 0.0, deviation: 1.0 });
        train.labels().map(|(label, _)| Label::value((value(label) - mean) / deviation)).collect()
    }

    fn classes(&self) -> Option<&Classes> {
        None
    }

    fn metric(&self) -> Metric {
        Metric { key: "pearson", name: "Pearson", is_share: false }
    }

    fn needs_all_outputs(&self) -> bool {
        true
    }

    fn scores(&self, rows: &[Answered]) -> Scores {
        let pair = |row: &Answered| {
            (f64::from(value(&row.labels[0])), f64::from(row.answers[0].outputs()[0]))
        };
        let (expected, predicted): (Vec<_>, Vec<_>) = rows.iter().map(pair).unzip();
        Scores::of_values(&expected, &predicted)
    }

    /// Always answering with the mean correlates with nothing.
    fn baseline(&self, _: &RecordFile, _: &RecordFile) -> f64 {
        0.0
    }

    fn keep_head(&self, stored: &StockHead) -> Option<KeptHead> {
        let is_unchanged = stored.output == Output::Value
            && stored.labels == [self.name.as_str()]
            && self.scale.is_some_and(Scale::is_modest);
        let change = (!is_unchanged).then(|| "its score is brought to the labels' scale".into());
        Some(KeptHead {
            task: Arc::new(Self {
                name: self.name.clone(),
                scale: self.scale.filter(|_| !is_unchanged),
            }),
            map: stored.as_one_score()?,
            changes: Vec::from_iter(change),
        })
    }

    /// Scales and shifts the head's scores to the standardized labels, by least squares.
    fn calibrate(&self, model: &Model, rows: &[TrainingRow], origin: &Path) -> Result<()> {
        if self.scale.is_none() {
            return Ok(());
        }
        let objective = self.objective();
        let rows = rows.iter().step_by(rows.len().div_ceil(CALIBRATION_ROWS));
        let expected = Vec::from_iter(rows.clone().map(|row| f64::from(row.labels[0].values()[0])));
        let sample = Sequences {
            all: rows.map(|row| row.sequence.clone()).collect(),
            ..Sequences::default()
        };
        let scores = sample.predict(model, objective.head(), |outputs| f64::from(outputs[0]))?;
        let (slope, shift) = fit_line(&expected, &scores).unwrap_or_else(|cause| {
            console::warn(format_args!(
                "{}: {cause}, so its last layer starts anew",
                origin.display()
            ));
            (0.0, mean(&expected))
        });
        model.rescale_outputs(objective.head(), slope as f32, &[shift as f32]);
        Ok(())
    }

    /// Makes the head predict on the labels' own scale.
    fn finish(&self, model: &Model) {
        if let Some(Scale { mean, deviation }) = self.scale {
            model.rescale_outputs(self.objective().head(), deviation, &[mean]);
        }
    }
}

/// The slope and shift that bring a model's `scores` closest to the `expected` values, or why there are none.
pub(crate) fn fit_line(expected: &[f64], scores: &[f64]) -> Result<(f64, f64), String> {
    let correlation = pearson(expected, scores).unwrap_or(0.0);
    if correlation.abs() < MIN_CORRELATION {
        return Err(format!("its scores hardly follow the labels (Pearson {correlation:.2})"));
    }
    let slope = correlation * deviation(expected) / deviation(scores);
    Ok((slope, mean(expected) - slope * mean(scores)))
}

/// A label that [`check_values`] has passed.
fn value(label: &str) -> f32 {
    number(label).expect("the labels were checked")
}

pub(crate) fn values(file: &RecordFile) -> Vec<f64> {
    file.labels().map(|(label, _)| f64::from(value(label))).collect()
}

/// Fails unless the labels are numbers, and differ.
fn check_values(file: &RecordFile) -> Result<()> {
    for (label, place) in file.labels() {
        if number(label).is_none() {
            return Err(file
                .error(place, format!("the label \"{label:.40}\" is not a number"))
                .help("correct it; if the labels are classes, give --task classification"));
        }
        if may_group_thousands(label) {
            let cause = format!("the comma in {label} may group thousands or mark decimals");
            return Err(file.error(place, cause).help("use a decimal point, and no grouping"));
        }
    }
    let first = value(&file.records[0].labels[0]);
    if file.labels().all(|(label, _)| value(label) == first) {
        return Err(Error::at(
            &file.path,
            format!("every label is {first}, so none can correlate"),
        )
        .help("check --label-column"));
    }
    Ok(())
}
