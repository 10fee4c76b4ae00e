//! A task made ready for one model: its head, its rows as tokens, and how predictions are scored.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use bert_model::tasks::{self, Task, Unit};
use bert_model::{Init, Model};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::Result;
use toolkit::console::{self, count};

use super::Start;
use super::data::{Data, HeldOutFile, counts_of, value};
use super::examples::Row;
use super::flags::TaskKind;
use super::head::KeptHead;
use super::metrics::{Scores, deviation, mean};
use super::settings::Settings;
use crate::labelled::RecordFile;
use crate::sequences::{Sequence, Sequences, Spacing, argmax};

/// How many training rows a kept head's scores are compared with their labels on.
const CALIBRATION_ROWS: usize = 256;
/// Scores that follow the labels less than this are mostly noise, which scaling would amplify.
const MIN_CORRELATION: f64 = 0.3;

/// What was read from each file.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(super) struct Counts {
    train: FileCounts,
    validation: FileCounts,
    test: Option<FileCounts>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
struct FileCounts {
    /// Texts, pairs or sentences.
    rows: u64,
    /// One for each row, or for each word.
    labels: u64,
    /// Rows past `max_seq_length`. A text or pair is cut, and a sentence of words is read in parts.
    too_long: u64,
    /// Labels that the training file lacks.
    unseen_labels: u64,
    /// Rows whose text is in the training file too.
    also_in_training: u64,
}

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

pub(super) struct Problem<'a> {
    data: &'a Data,
    pub(super) task: Task,
    /// In the order of the head's outputs.
    labels: Vec<String>,
    /// The model's own head, if training goes on from it.
    kept_head: Option<KeptHead>,
    scale: Option<Scale>,
    pub(super) rows: Arc<[Row]>,
    /// The ids that are in the training rows, in ascending order.
    pub(super) vocabulary: Vec<u32>,
    validation: Sequences,
    test: Option<Sequences>,
    pub(super) counts: Counts,
}

fn values(file: &RecordFile) -> Vec<f64> {
    file.labels().map(|(label, _)| f64::from(value(label))).collect()
}

impl<'a> Problem<'a> {
    pub(super) fn new(data: &'a Data, start: &Start, settings: &Settings) -> Result<Self> {
        let max_length = settings.max_seq_length;
        let scale = (data.task == TaskKind::Regression).then(|| Scale::of(&values(&data.train)));
        let kept_head = if start.has_random_weights {
            None
        } else {
            let has_modest_values = scale.is_some_and(Scale::is_modest);
            KeptHead::of(start.checkpoint, data, settings.adapts_head, has_modest_values)?
        };
        let labels = kept_head.as_ref().map_or(&data.labels, |head| &head.labels).clone();
        let task = match data.task {
            TaskKind::Classification => tasks::classification(Unit::Sequence, labels.clone()),
            TaskKind::Tokens => tasks::classification(Unit::Token, labels.clone()),
            TaskKind::Regression => tasks::regression(labels[0].clone()),
        };
        let scale = scale.filter(|_| !kept_head.as_ref().is_some_and(|head| head.is_unchanged));

        let (train, train_counts) = encode(&data.train, start, max_length)?;
        let encode_held_out = |held_out: &HeldOutFile| -> Result<(Sequences, FileCounts)> {
            let HeldOutFile { ref file, unseen_labels, also_in_training } = *held_out;
            let (sequences, counts) = encode(file, start, max_length)?;
            Ok((sequences, FileCounts { unseen_labels, also_in_training, ..counts }))
        };
        let (validation, validation_counts) = encode_held_out(&data.validation)?;
        let (test, test_counts) = data.test.as_ref().map(encode_held_out).transpose()?.unzip();
        let ids = train.all.iter().flat_map(|sequence| &sequence.ids).copied();
        Ok(Self {
            data,
            task,
            kept_head,
            scale,
            vocabulary: BTreeSet::from_iter(ids).into_iter().collect(),
            rows: rows(train, data, &labels, scale),
            labels,
            validation,
            test,
            counts: Counts {
                train: train_counts,
                validation: validation_counts,
                test: test_counts,
            },
        })
    }

    /// Gives a loaded encoder the task's head: the kept one, or a new one. `origin` is for messages.
    pub(super) fn add_head(&self, model: &mut Model, seed: u64, origin: &Path) -> Result<()> {
        let tasks = std::slice::from_ref(&self.task);
        let is_kept = match &self.kept_head {
            Some(head) => model.reuse_classifier(tasks, &head.map, origin)?,
            None => false,
        };
        if !is_kept {
            model.forget_classifier();
        }
        model.add_head(&self.task, Init::Normal, seed, origin)?;
        if is_kept && self.scale.is_some() {
            self.calibrate(model, origin)?;
        }
        Ok(())
    }

    /// Scales and shifts a kept head's scores to the standardized labels, by least squares.
    fn calibrate(&self, model: &Model, origin: &Path) -> Result<()> {
        let rows = self.rows.iter().step_by(self.rows.len().div_ceil(CALIBRATION_ROWS));
        let expected = Vec::from_iter(rows.clone().filter_map(|row| row.value).map(f64::from));
        let all = rows.map(|Row { sequence, .. }| Sequence {
            ids: sequence.ids.clone(),
            type_ids: sequence.type_ids.clone(),
            targets: sequence.targets.clone(),
        });
        let sample = Sequences { all: all.collect(), ..Sequences::default() };
        let scores = sample.predict(model, &self.task, |outputs| f64::from(outputs[0]))?;
        let correlation = Scores::of_values(&expected, &scores).score;
        let slope = if correlation.abs() >= MIN_CORRELATION {
            correlation * deviation(&expected) / deviation(&scores)
        } else {
            console::warn(format_args!(
                "{}: its scores hardly follow the labels (Pearson {correlation:.2}), so its last \
                 layer starts anew",
                origin.display()
            ));
            0.0
        };
        let shift = mean(&expected) - slope * mean(&scores);
        model.rescale_outputs(&self.task, slope as f32, shift as f32);
        Ok(())
    }

    /// Makes a trained model one for any text, which predicts on the labels' own scale.
    pub(super) fn finish(&self, model: &mut Model) {
        model.widen_vocabulary();
        if let Some(Scale { mean, deviation }) = self.scale {
            model.rescale_outputs(&self.task, deviation, mean);
        }
    }

    /// A finished model's scores on the validation file, and on the test file.
    pub(super) fn scores(&self, model: &Model) -> Result<(Scores, Option<Scores>)> {
        let score = |sequences: &Sequences, HeldOutFile { file, .. }: &HeldOutFile| -> Result<_> {
            if self.data.task == TaskKind::Regression {
                let predicted = sequences.predict(model, &self.task, |own| f64::from(own[0]))?;
                return Ok(Scores::of_values(&values(file), &predicted));
            }
            let predicted =
                sequences.predict(model, &self.task, |own| self.labels[argmax(own)].as_str())?;
            Ok(Scores::of_classes(&file.records, &predicted, self.data.metric))
        };
        let test = self.test.as_ref().zip(self.data.test.as_ref());
        Ok((
            score(&self.validation, &self.data.validation)?,
            test.map(|(sequences, file)| score(sequences, file)).transpose()?,
        ))
    }
}

/// The score of always answering with the training file's commonest label, or with its mean.
pub(super) fn baseline(data: &Data, file: &RecordFile) -> f64 {
    if data.task == TaskKind::Regression {
        let expected = values(file);
        let predicted = vec![mean(&values(&data.train)); expected.len()];
        return Scores::of_values(&expected, &predicted).score;
    }
    let commonest = counts_of(&data.train).into_iter().rev().max_by_key(|&(_, times)| times);
    let (commonest, _) = commonest.expect("there is a label");
    Scores::of_classes(&file.records, &vec![commonest; file.labels().count()], data.metric).score
}

fn encode(file: &RecordFile, start: &Start, max_length: usize) -> Result<(Sequences, FileCounts)> {
    let tokenizer = &start.checkpoint.tokenizer;
    let sequences = Sequences::new(
        &file.records,
        file.has_words.then_some(Spacing::Bare),
        tokenizer,
        max_length,
    )?;
    // A model's random twin has the same tokenizer, so there is nothing new to say.
    if let Some(&first) = sequences.too_long.first().filter(|_| !start.has_random_weights) {
        let place = file.records[first].place;
        let rows = count(sequences.too_long.len());
        let found = format!("{rows} row(s), from this one on, have over {max_length} tokens");
        if file.has_words {
            let path = file.path.display();
            console::note(format_args!("{path}:{place}: {found}, and are read in parts"));
        } else {
            file.warn(place, format_args!("{found}, and are cut"));
        }
    }
    let counts = FileCounts {
        rows: file.records.len() as u64,
        labels: file.labels().count() as u64,
        too_long: sequences.too_long.len() as u64,
        ..FileCounts::default()
    };
    Ok((sequences, counts))
}

fn rows(train: Sequences, data: &Data, labels: &[String], scale: Option<Scale>) -> Arc<[Row]> {
    let classes: HashMap<&str, u32> = labels.iter().map(String::as_str).zip(0..).collect();
    let Scale { mean, deviation } = scale.unwrap_or(Scale { mean: 0.0, deviation: 1.0 });
    let mut labels = data.train.labels().map(|(label, _)| label);
    let rows = train.all.into_iter().map(|sequence| {
        let mut row = Row { classes: Vec::new(), value: None, sequence };
        for (&at, label) in row.sequence.targets.iter().zip(&mut labels) {
            match data.task {
                TaskKind::Regression => row.value = Some((value(label) - mean) / deviation),
                _ => row.classes.push((at, classes[label])),
            }
        }
        row
    });
    rows.collect()
}
