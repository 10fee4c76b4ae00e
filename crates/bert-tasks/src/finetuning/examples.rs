//! The training file as a stream of examples, shuffled anew in each epoch.

use std::sync::Arc;
use std::time::Duration;

use bert_infer::MicroBatch;
use bert_model::Tokens;
use bert_train::{Examples, LocalBatch, Objective, Position, Stream, dropout_random};
use toolkit::random::Random;

use crate::labelled::TrainingRow;

/// Keeps the order's random numbers apart from others with the same seed.
const ORDER_STREAM: u64 = u64::from_le_bytes(*b"ordering");

#[derive(Clone)]
pub(super) struct ShuffledRows {
    pub rows: Arc<[TrainingRow]>,
    pub(crate) objective: Arc<dyn Objective>,
    pub seed: u64,
    pub shuffle: bool,
    pub step_rows: usize,
    pub(crate) micro_batch_rows: usize,
}

impl ShuffledRows {
    fn order(&self, epoch: u64) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.rows.len());
        if self.shuffle {
            Random::new(&[self.seed, ORDER_STREAM, epoch]).shuffle(&mut order);
        }
        order
    }

    /// The batch of the rows at `indices`. `position` is the first row's index in the stream, which
    /// seeds dropout.
    fn step(&self, indices: &[usize], position: u64) -> LocalBatch {
        let mut positions = position..;
        let micro_batches = indices.chunks(self.micro_batch_rows).map(|indices| {
            let mut pass = MicroBatch::new(1);
            for (&index, position) in indices.iter().zip(&mut positions) {
                let TrainingRow { sequence, labels } = &self.rows[index];
                let tokens = Tokens { type_ids: &sequence.type_ids, ..Tokens::of(&sequence.ids) };
                let start =
                    pass.batch.push_with_dropout(&tokens, dropout_random(self.seed, position));
                for (&at, label) in sequence.targets.iter().zip(labels) {
                    pass.targets[0].push(start + at as u32, label.clone());
                }
            }
            pass
        });
        let micro_batches = micro_batches.collect();
        LocalBatch {
            source: Some(0),
            objectives: self.objectives(),
            rows: indices.len(),
            micro_batches,
            teaching: Duration::ZERO,
        }
    }
}

impl Examples for ShuffledRows {
    /// An epoch's last step may have fewer rows, as in Transformers.
    fn steps_after(&self, position: Position) -> Stream<LocalBatch> {
        let mut position = position.rows;
        let examples = self.clone();
        let mut order = self.order(position / self.epoch_rows());
        Box::new(std::iter::repeat_with(move || {
            let start = (position % examples.epoch_rows()) as usize;
            if start == 0 {
                order = examples.order(position / examples.epoch_rows());
            }
            let step =
                examples.step(&order[start..order.len().min(start + examples.step_rows)], position);
            position += step.rows as u64;
            Ok(step)
        }))
    }

    fn objectives(&self) -> Vec<Arc<dyn Objective>> {
        vec![self.objective.clone()]
    }

    fn epoch_rows(&self) -> u64 {
        self.rows.len() as u64
    }

    fn epoch_steps(&self) -> u64 {
        self.rows.len().div_ceil(self.step_rows) as u64
    }
}
