//! The training file as a stream of examples, shuffled anew in each epoch.

use std::rc::Rc;
use std::sync::Arc;

use bert_train::{Examples, LocalBatch, Objective, Position, RunConfig, Stream};
use toolkit::Result;
use toolkit::random::Random;

/// Keeps the order's random numbers apart from others with the same seed.
const ORDER_STREAM: u64 = u64::from_le_bytes(*b"ordering");

/// Makes the batch of the rows with these indices. The number is the first row's index in the stream, which seeds
/// all that is random in the step.
type Step = dyn Fn(&[usize], u64) -> Result<LocalBatch>;

#[derive(Clone)]
pub(crate) struct ShuffledRows {
    rows: usize,
    pub(crate) objective: Arc<dyn Objective>,
    seed: u64,
    shuffle: bool,
    step_rows: usize,
    step: Rc<Step>,
}

impl ShuffledRows {
    pub(crate) fn new(
        rows: usize,
        config: &RunConfig,
        objective: Arc<dyn Objective>,
        step: impl Fn(&[usize], u64) -> Result<LocalBatch> + 'static,
    ) -> Self {
        let (seed, shuffle, step_rows) =
            (config.seed, !config.no_shuffle, config.global_batch_size);
        Self { rows, objective, seed, shuffle, step_rows, step: Rc::new(step) }
    }

    fn order(&self, epoch: u64) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.rows);
        if self.shuffle {
            Random::new(&[self.seed, ORDER_STREAM, epoch]).shuffle(&mut order);
        }
        order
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
            let indices = &order[start..order.len().min(start + examples.step_rows)];
            let step = (examples.step)(indices, position);
            position += indices.len() as u64;
            step
        }))
    }

    fn objectives(&self) -> Vec<Arc<dyn Objective>> {
        vec![self.objective.clone()]
    }

    fn epoch_rows(&self) -> u64 {
        self.rows as u64
    }

    fn epoch_steps(&self) -> u64 {
        self.rows.div_ceil(self.step_rows) as u64
    }
}
