//! The training file as a stream of examples, shuffled anew in each epoch.

use std::sync::Arc;

use bert_model::tasks::Task;
use bert_model::{Batch, Example};
use toolkit::Result;
use toolkit::random::Random;

use crate::examples::{DROPOUT_STREAM, Examples, LocalBatch, Stream};
use crate::sequences::Sequence;

/// Keeps the order's random numbers apart from others with the same seed.
const ORDER_STREAM: u64 = u64::from_le_bytes(*b"ordering");

/// A sequence with what the head is to predict.
pub(super) struct Row {
    pub(super) sequence: Sequence,
    /// Each target's position and class.
    pub(super) classes: Vec<(usize, u32)>,
    /// In regression.
    pub(super) value: Option<f32>,
}

#[derive(Clone)]
pub(super) struct Rows {
    pub(super) rows: Arc<[Row]>,
    pub(super) task: Task,
    pub(super) seed: u64,
    pub(super) shuffle: bool,
    pub(super) step_rows: usize,
    pub(super) micro_batch_rows: usize,
}

impl Rows {
    fn order(&self, epoch: u64) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.rows.len());
        let mut random = Random::new(&[self.seed, ORDER_STREAM, epoch]);
        if self.shuffle {
            for last in (1..order.len()).rev() {
                order.swap(last, random.below(last + 1));
            }
        }
        order
    }

    /// A row's dropout follows from its place in the stream, which for the first is `position`.
    fn step(&self, indices: &[usize], position: u64) -> LocalBatch {
        let tasks = self.tasks();
        let mut positions = position..;
        let micro_batches = indices.chunks(self.micro_batch_rows).map(|indices| {
            let mut batch = Batch::new(&tasks);
            for (&index, position) in indices.iter().zip(&mut positions) {
                let Row { sequence, classes, value } = &self.rows[index];
                let example = Example {
                    type_ids: &sequence.type_ids,
                    token_labels: classes,
                    sequence_label: *value,
                    ..Example::of(&sequence.ids)
                };
                let random = Random::new(&[self.seed, DROPOUT_STREAM, position]);
                batch.push_with_dropout(&example, random);
            }
            batch
        });
        let micro_batches = micro_batches.collect();
        LocalBatch { source: Some(0), tasks, rows: indices.len(), micro_batches }
    }
}

impl Examples for Rows {
    /// An epoch's last step may have fewer rows, as in Transformers.
    fn steps_after(&self, mut position: u64) -> Stream<LocalBatch> {
        let own = self.clone();
        let mut order = self.order(position / self.epoch_rows());
        Box::new(std::iter::repeat_with(move || {
            let start = (position % own.epoch_rows()) as usize;
            if start == 0 {
                order = own.order(position / own.epoch_rows());
            }
            let step = own.step(&order[start..order.len().min(start + own.step_rows)], position);
            position += step.rows as u64;
            Ok(step)
        }))
    }

    fn tasks(&self) -> Vec<Task> {
        vec![self.task.clone()]
    }

    fn sources_and_tasks(&self) -> Vec<(Option<usize>, Task)> {
        vec![(Some(0), self.task.clone())]
    }

    fn epoch_rows(&self) -> u64 {
        self.rows.len() as u64
    }

    fn epoch_steps(&self) -> u64 {
        self.rows.len().div_ceil(self.step_rows) as u64
    }

    /// The rows are in memory.
    fn require_unchanged(&self) -> Result<()> {
        Ok(())
    }

    fn warn_of_missed_sources(&self, _steps: u64) {}
}
