//! A task made ready for one model: its rows as tokens, and the head that training starts from.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use bert_infer::{Checkpoint, Sequences};
use bert_model::{HEADS_FILE, Head, Init, Model, OutputMap, StockHead};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console::{self, count};
use toolkit::{At, Result};

use super::config::{MAX_EXTENDED_LENGTH, SweepConfig};
use super::data::{Data, HeldOutFile};
use super::start::Start;
use crate::labelled::scores::Scores;
use crate::labelled::{Answer, KeptHead, LabelledTask, RecordFile, TrainingRow};

/// What was read from each file.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    train: FileCounts,
    validation: FileCounts,
    test: Option<FileCounts>,
}

impl Counts {
    /// With only the rows of each file, and those of the training file that are too long.
    pub(crate) fn of_rows(
        [train, too_long]: [usize; 2],
        validation: usize,
        test: Option<usize>,
    ) -> Self {
        let counts = |rows: usize| FileCounts { rows: rows as u64, ..FileCounts::default() };
        let train = FileCounts { too_long: too_long as u64, ..counts(train) };
        Self { train, validation: counts(validation), test: test.map(counts) }
    }
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
struct FileCounts {
    /// Texts, pairs or sentences.
    rows: u64,
    /// One for each row or word, or those in the rows' lists.
    labels: u64,
    /// Rows past `max_seq_length`. A text or pair is cut, and a sentence of words is read in parts.
    too_long: u64,
    /// Labels that the training file lacks.
    unseen_labels: u64,
    /// Rows whose text is in the training file too.
    also_in_training: u64,
}

pub(super) struct Encoded<'a> {
    pub data: &'a Data,
    /// As the model's head sees it.
    pub task: Arc<dyn LabelledTask>,
    /// How the model's own head becomes the task's, if training goes on from it.
    kept_head: Option<OutputMap>,
    pub rows: Arc<[TrainingRow]>,
    /// The ids that the model reads while it trains, in ascending order.
    pub vocabulary: Vec<u32>,
    validation: Sequences,
    test: Option<Sequences>,
    pub counts: Counts,
}

impl<'a> Encoded<'a> {
    pub(super) fn new(data: &'a Data, start: &Start, config: &SweepConfig) -> Result<Self> {
        let max_length = config.max_seq_length;
        let kept = if start.has_random_weights {
            None
        } else {
            kept_head(start.checkpoint, data, config.adapts_head)?
        };
        let task = kept.as_ref().map_or(&data.task, |head| &head.task).clone();

        let (train, train_counts) = encode(&data.train, start, max_length)?;
        let encode_held_out = |held_out: &HeldOutFile| -> Result<(Sequences, FileCounts)> {
            let HeldOutFile { ref file, unseen_labels, also_in_training } = *held_out;
            let (sequences, counts) = encode(file, start, max_length)?;
            Ok((sequences, FileCounts { unseen_labels, also_in_training, ..counts }))
        };
        let (validation, validation_counts) = encode_held_out(&data.validation)?;
        let (test, test_counts) = data.test.as_ref().map(encode_held_out).transpose()?.unzip();
        let scored_midway = validation.all.iter().filter(|_| config.keeps_best_epoch);
        let ids = train.all.iter().chain(scored_midway).flat_map(|sequence| &sequence.ids).copied();
        let vocabulary = BTreeSet::from_iter(ids).into_iter().collect();
        let mut labels = task.training_labels(&data.train).into_iter();
        let rows = train.all.into_iter().map(|sequence| TrainingRow {
            labels: labels.by_ref().take(sequence.targets.len()).collect(),
            sequence,
        });
        Ok(Self {
            data,
            task,
            kept_head: kept.map(|head| head.map),
            rows: rows.collect(),
            vocabulary,
            validation,
            test,
            counts: Counts {
                train: train_counts,
                validation: validation_counts,
                test: test_counts,
            },
        })
    }

    /// Gives a loaded encoder the task's `head`: the kept one, or a new one. `origin` is for messages.
    pub(super) fn add_head(
        &self,
        model: &mut Model,
        head: &Head,
        seed: u64,
        origin: &Path,
    ) -> Result<()> {
        let is_kept = match &self.kept_head {
            Some(map) => model.reuse_classifier(&[head], map, origin)?,
            None => false,
        };
        if !is_kept {
            model.forget_classifier();
        }
        model.add_head(head, Init::Normal, seed, origin)?;
        if is_kept {
            return self.task.calibrate(model, &self.rows, origin);
        }
        if let Some(biases) = self.task.initial_biases() {
            model.rescale_outputs(head, 1.0, &biases);
        }
        Ok(())
    }

    fn answers(&self, model: &Model, sequences: &Sequences) -> Result<Vec<Answer>> {
        sequences.predict(model, self.task.objective().head(), |outputs| {
            Answer::new(outputs, &*self.task)
        })
    }

    pub(super) fn validation_answers(&self, model: &Model) -> Result<Vec<Answer>> {
        self.answers(model, &self.validation)
    }

    pub(super) fn test_scores(&self, model: &Model) -> Result<Option<Scores>> {
        let Some((sequences, test)) = self.test.as_ref().zip(self.data.test.as_ref()) else {
            return Ok(None);
        };
        Ok(Some(self.task.scores(&test.file.answered(&self.answers(model, sequences)?))))
    }
}

/// The checkpoint's head if it fits the task. This says what becomes of it. Without `adapts`, only one
/// that needs no change is kept.
fn kept_head(checkpoint: &Checkpoint, data: &Data, adapts: bool) -> Result<Option<KeptHead>> {
    let stored = StockHead::of(&checkpoint.config).at(checkpoint.repository.name())?;
    let kept = stored.and_then(|head| data.task.keep_head(&head));
    let kept = kept.filter(|kept| adapts || kept.changes.is_empty());
    match &kept {
        Some(KeptHead { changes, .. }) => console::note(format_args!(
            "model: it has a head for these labels, which training goes on from{}",
            String::from_iter(changes.iter().map(|change| format!("; {change}")))
        )),
        None => warn_of_replaced_head(checkpoint, data)?,
    }
    Ok(kept)
}

fn warn_of_replaced_head(checkpoint: &Checkpoint, data: &Data) -> Result<()> {
    let Checkpoint { repository, config, .. } = checkpoint;
    let name = repository.name().display();
    if let Some(head) = StockHead::describe(config) {
        let task = data.task.describe();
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

fn sequences_of(
    file: &RecordFile,
    checkpoint: &Checkpoint,
    max_length: usize,
) -> Result<Sequences> {
    let texts = file.records.iter().map(|record| &record.texts[..]);
    Sequences::new(texts, file.spacing(), &checkpoint.tokenizer, max_length)
}

/// The default of `--max-seq-length`. RoPE has no table of positions to run out of, so such a model reads
/// whole rows rather than lose their ends.
pub(super) fn default_length(train: &RecordFile, checkpoint: &Checkpoint) -> Result<usize> {
    let positions = checkpoint.config.max_length();
    if !checkpoint.config.has_rope() || positions >= MAX_EXTENDED_LENGTH {
        return Ok(positions);
    }
    let sequences = sequences_of(train, checkpoint, MAX_EXTENDED_LENGTH)?;
    Ok(sequences.all.iter().map(|sequence| sequence.ids.len()).fold(positions, usize::max))
}

fn encode(file: &RecordFile, start: &Start, max_length: usize) -> Result<(Sequences, FileCounts)> {
    let sequences = sequences_of(file, start.checkpoint, max_length)?;
    if let Some(warning) = sequences.unknown.warning().filter(|_| !start.has_random_weights) {
        console::warn(format_args!("{}: {warning}", file.path.display()));
    }
    // A baseline with random weights shares its model's tokenizer, so it would repeat the warning.
    if let Some(&first) = sequences.too_long.first().filter(|_| !start.has_random_weights) {
        let place = file.records[first].place;
        let rows = count(sequences.too_long.len());
        let found = format!("{rows} row(s), from this one on, have over {max_length} tokens");
        if file.has_words() {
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
