//! A finetuned model that labels texts, which a student then trains on as if people had labelled them.

use std::path::Path;

use bert_infer::{Checkpoint, Hardware, Purpose, Sequences, argmax, digest_of, max_length};
use bert_kernels::CacheEntry;
use bert_model::{Model, Output, StockHead, Unit};
use toolkit::console::{self, count};
use toolkit::{At, Commits, Error, Result};

use super::data::Data;
use super::linear;
use crate::distillation::credit;
use crate::labelled::{Answer, KeptHead, LabelForm, LabelShape, RecordFile, TaskType};
use crate::{classification, multi_label, regression, tagging};

/// The linear baseline's shares of a vote beside the teacher, of which the validation file chooses one.
const LINEAR_SHARES: [f32; 5] = [0.0, 0.25, 0.5, 0.75, 1.0];

/// Each target's outputs.
type Outputs = Vec<Vec<f32>>;

pub struct Teacher<'a> {
    checkpoint: Checkpoint,
    head: StockHead,
    hardware: &'a Hardware,
    /// Whether it is the job's own best run, which the linear baseline may then outvote.
    is_own: bool,
}

/// What a job's report and card say of its teacher.
pub(super) struct Taught {
    /// On the validation file, unless the teacher has labelled that.
    pub(super) score: Option<f64>,
    pub(super) credit: String,
}

impl<'a> Teacher<'a> {
    pub fn open(
        name: &Path,
        commits: &Commits,
        is_own: bool,
        hardware: &'a Hardware,
    ) -> Result<Self> {
        let checkpoint = Checkpoint::open(name, None, commits)?;
        let head = StockHead::of(&checkpoint.config).at(name)?.ok_or_else(|| {
            Error::at(name, "is no classifier of texts or tokens, so it has no labels to teach")
                .help("`finetune` it first; `train --teacher` learns from a model that is not finetuned")
        })?;
        Ok(Self { checkpoint, head, hardware, is_own })
    }

    pub(super) fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// The task that it was finetuned for.
    pub(super) fn task(&self) -> TaskType {
        match (self.head.unit, self.head.output, self.head.labels.len()) {
            (Unit::Token, ..) => tagging::TASK,
            (_, _, 1) => regression::TASK,
            (_, Output::Sigmoid, _) => multi_label::TASK,
            _ => classification::TASK,
        }
    }

    pub(super) fn form(&self) -> LabelForm {
        match self.task().label_shape {
            LabelShape::One => LabelForm::Cells,
            LabelShape::List => LabelForm::Lists,
            LabelShape::PerWord => LabelForm::Tags,
        }
    }

    /// They are kept in the user's cache, so that neither a resumed job nor another student waits for them again.
    fn outputs(&self, file: &RecordFile) -> Result<Outputs> {
        let Checkpoint { repository, config, tokenizer } = &self.checkpoint;
        let backend = self.hardware.verified(config, Purpose::Teacher)?;
        let inputs =
            [digest_of(repository)?, tokenizer.digest(), file.digest()].map(|digest| digest.blake3);
        let length = max_length(self.checkpoint.stored_max_length()?, config)?;
        let key = format!("{:?}", (inputs, length, backend.precision(), file.form as u8));
        let entry = CacheEntry::new("teachers", &key);
        if let Some(known) = entry.read().and_then(|bytes| postcard::from_bytes(&bytes).ok()) {
            return Ok(known);
        }
        let texts = file.records.iter().map(|record| &record.texts[..]);
        let sequences = Sequences::new(texts, file.spacing(), tokenizer, length)?;
        if let Some(warning) = sequences.unknown.warning() {
            console::warn(format_args!("{}, read by the teacher: {warning}", file.path.display()));
        }
        let head = self.head.as_head();
        let mut model = Model::load(repository, std::slice::from_ref(&head), backend)?;
        model.require_head(&head, repository.name())?;
        let outputs = sequences.predict(&model, &head, <[f32]>::to_vec)?;
        entry.write(&postcard::to_stdvec(&outputs).map_err(Error::new)?);
        Ok(outputs)
    }

    /// Gives `file` the teacher's own labels, for a job that has no labelled rows to train on.
    pub(super) fn label(&self, file: &mut RecordFile) -> Result<()> {
        let (task, outputs) = (self.task(), self.outputs(file)?);
        let is_regression = task.name == regression::TASK.name;
        let names = (!is_regression).then_some(&self.head.labels[..]);
        file.label_order = names.unwrap_or_default().into();
        file.columns.push(if is_regression { self.head.labels[0].clone() } else { "label".into() });
        write_labels(file, &outputs, names, task);
        if names.is_some() && file.label_counts().len() < 2 {
            return Err(Error::at(
                &file.path,
                "gets fewer than two different labels from the teacher",
            )
            .help("give more texts, and such as the teacher was trained on"));
        }
        Ok(())
    }

    /// Its head as one for the labels of `data`.
    fn head_for(&self, data: &Data) -> Result<KeptHead> {
        let is_other_kind = data.task.classes().is_none() && self.head.labels.len() > 1;
        data.task.keep_head(&self.head).filter(|_| !is_other_kind).ok_or_else(|| {
            let head = StockHead::describe(&self.checkpoint.config).unwrap_or_default();
            let cause = format!("has a {head}, and the task is {}", data.task.describe());
            Error::at(self.checkpoint.repository.name(), cause).help(
                "give the labels the teacher's names, or `finetune` the teacher on them first",
            )
        })
    }

    /// Brings its `values` to the scale of the labels in `train`, for whose rows it gives `for_train`.
    fn rescale(&self, values: &mut Outputs, train: &RecordFile, for_train: &Outputs) -> Result<()> {
        let scores = Vec::from_iter(for_train.iter().map(|outputs| f64::from(outputs[0])));
        let (slope, shift) =
            regression::fit_line(&regression::values(train), &scores).map_err(|cause| {
                Error::at(self.checkpoint.repository.name(), cause)
                    .help("`finetune` the teacher on the labels first")
            })?;
        for value in values.iter_mut().flatten() {
            *value = (slope * f64::from(*value) + shift) as f32;
        }
        Ok(())
    }

    /// Scores the teacher, and adds any `unlabelled` rows to those of `data`, with its labels.
    pub(super) fn teach(&self, data: &mut Data, mut unlabelled: Option<RecordFile>) -> Result<()> {
        let KeptHead { task, map, .. } = self.head_for(data)?;
        let mapped = |file| -> Result<Outputs> {
            Ok(self.outputs(file)?.iter().map(|outputs| map.apply(outputs)).collect())
        };
        let validation = &data.validation.file;
        let score = |outputs: &[Vec<f32>]| {
            let answers = Vec::from_iter(outputs.iter().cloned().map(Answer::Outputs));
            task.scores(&validation.answered(&answers)).score
        };
        let is_scored = unlabelled.is_some() || !data.is_held_out;
        let own = is_scored.then(|| mapped(validation)).transpose()?.unwrap_or_default();
        let mut best = is_scored.then(|| score(&own));
        if let Some(file) = &mut unlabelled {
            let held_out = [&data.validation].into_iter().chain(&data.test).map(|own| &own.file);
            file.remove_texts_of(held_out.chain([&data.train]));
            let mut outputs = mapped(file)?;
            if !self.is_own && task.classes().is_none() {
                self.rescale(&mut outputs, &data.train, &mapped(&data.train)?)?;
            }
            if self.is_own && task.classes().is_some() {
                let margins = linear::outputs(&data.train, &*task, &[validation, file]);
                let (for_validation, for_unlabelled) = margins.split_at(own.len());
                let scale = spread(&own) / spread(for_validation);
                let scores =
                    LINEAR_SHARES.map(|share| score(&vote(&own, for_validation, share, scale)));
                let chosen = argmax(&scores.map(|score| score as f32));
                outputs = vote(&outputs, for_unlabelled, LINEAR_SHARES[chosen], scale);
                best = Some(scores[chosen]);
                let percent = 100.0 * LINEAR_SHARES[chosen];
                console::note(format_args!(
                    "teacher: the linear baseline has {percent}% of the vote"
                ));
            }
            write_labels(
                file,
                &outputs,
                task.classes().map(|classes| &classes.0[..]),
                data.task_type,
            );
            console::note(format_args!(
                "teacher: it has labelled {} more rows",
                count(file.records.len())
            ));
        }
        let credit = match self.is_own {
            true => "Most of those rows may have been labelled by a first model and the linear baseline.\n\n".into(),
            false => credit(&self.checkpoint.repository),
        };
        if let Some(file) = unlabelled {
            // The baseline is what the labelled rows alone give.
            data.linear_baseline();
            data.train.records.extend(file.records);
        }
        data.taught = Some(Taught { score: best, credit });
        Ok(())
    }
}

/// The root mean square of the outputs' distances from their targets' means.
fn spread(outputs: &[Vec<f32>]) -> f32 {
    let variance = |row: &Vec<f32>| {
        let mean = row.iter().sum::<f32>() / row.len() as f32;
        f64::from(row.iter().map(|value| (value - mean).powi(2)).sum::<f32>())
    };
    ((outputs.iter().map(variance).sum::<f64>() / outputs.len() as f64).sqrt() as f32)
        .max(f32::EPSILON)
}

/// The mean of `logits` and of `margins` times `scale`, in which the second has this `share`.
fn vote(logits: &[Vec<f32>], margins: &[Vec<f32>], share: f32, scale: f32) -> Outputs {
    let mix = |(logit, margin): (&f32, &f32)| (1.0 - share) * logit + share * scale * margin;
    logits
        .iter()
        .zip(margins)
        .map(|(logits, margins)| logits.iter().zip(margins).map(mix).collect())
        .collect()
}

/// Sets each record's labels by its targets' `outputs`. Without `names`, an output is a value.
fn write_labels(
    file: &mut RecordFile,
    mut outputs: &[Vec<f32>],
    names: Option<&[String]>,
    task: TaskType,
) {
    for record in &mut file.records {
        let targets = if task.label_shape == LabelShape::PerWord { record.texts.len() } else { 1 };
        let own = outputs.split_off(..targets).expect("each target has outputs");
        record.labels = match names {
            None => vec![own[0][0].to_string()],
            Some(names) if task.label_shape == LabelShape::List => names
                .iter()
                .zip(&own[0])
                .filter(|(_, logit)| **logit > 0.0)
                .map(|(name, _)| name.clone())
                .collect(),
            Some(names) => own.iter().map(|outputs| names[argmax(outputs)].clone()).collect(),
        };
    }
}
