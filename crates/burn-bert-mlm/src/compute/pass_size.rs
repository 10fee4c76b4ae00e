//! Cuts a batch that does not fit into a GPU's memory into passes that do.

use std::sync::Mutex;

use bert_kernels::{Backend, binned_scores};
use bert_model::tasks::Prediction;
use bert_model::{Batch, Model};
use burn_tensor::Device;
use toolkit::console::{self, count};

use super::failure::if_it_fits;

/// What a pass's memory grows with.
#[derive(Clone, Copy)]
pub(crate) struct PassSize {
    tokens: f64,
    /// One long sequence among short ones makes this large.
    attention_scores: f64,
}

impl PassSize {
    pub(crate) fn of(batch: &Batch) -> Self {
        let attention_scores = binned_scores(batch.sequence_lengths()) as f64;
        Self { tokens: batch.tokens() as f64, attention_scores }
    }

    pub(crate) fn times(self, factor: f64) -> Self {
        Self { tokens: self.tokens * factor, attention_scores: self.attention_scores * factor }
    }

    pub(crate) fn is_within(self, other: Self) -> bool {
        self.tokens <= other.tokens && self.attention_scores <= other.attention_scores
    }
}

/// The passes that have not fitted.
#[derive(Default)]
pub(crate) struct TooLarge(Vec<PassSize>);

impl TooLarge {
    /// Sizes a little below a failure are not worth a try of their own.
    const MARGIN: f64 = 0.8;

    pub(crate) fn includes(&self, size: PassSize) -> bool {
        self.0.iter().any(|failed| failed.times(Self::MARGIN).is_within(size))
    }

    /// The first time, this says so, and that `remedy` is taken.
    pub(crate) fn add(&mut self, batch: &Batch, remedy: &str) {
        if self.0.is_empty() {
            let longest = batch.sequence_lengths().iter().copied().max().unwrap_or(0);
            console::note(format_args!(
                "{} tokens, in sequences of up to {}, do not fit into the GPU's memory, so {remedy}",
                count(batch.tokens()),
                count(longest),
            ));
        }
        self.0.push(PassSize::of(batch));
    }
}

fn is_gpu(backend: &dyn Backend) -> bool {
    *backend.device() != Device::flex()
}

/// The results of `run` for the batch, or for its parts in their order.
fn in_parts<T>(model: &Model, batch: &Batch, run: &impl Fn(&Batch) -> T) -> Vec<T> {
    static TOO_LARGE: Mutex<TooLarge> = Mutex::new(TooLarge(Vec::new()));
    let too_large = || TOO_LARGE.lock().expect("no thread panics while it holds this lock");
    if !is_gpu(model.backend()) || batch.sequence_lengths().len() < 2 {
        return vec![run(batch)];
    }
    if !too_large().includes(PassSize::of(batch)) {
        match if_it_fits(model.backend(), || run(batch)) {
            Some(result) => return vec![result],
            None => too_large().add(batch, "such batches are computed in parts"),
        }
    }
    let halves = batch.halves().into_iter().filter(|half| half.target_count() > 0);
    halves.flat_map(|half| in_parts(model, &half, run)).collect()
}

/// [`Model::logits`], in as many passes as it takes.
pub(crate) fn logits(model: &Model, batch: &Batch) -> Vec<f32> {
    in_parts(model, batch, &|part| model.logits(part)).concat()
}

/// [`Model::predict`], in as many passes as it takes.
pub(crate) fn predict(model: &Model, batch: &Batch) -> Vec<Vec<Prediction>> {
    let mut predictions = vec![Vec::new(); batch.targets().len()];
    for part in in_parts(model, batch, &|part| model.predict(part)) {
        predictions.iter_mut().zip(part).for_each(|(all, own)| all.extend(own));
    }
    predictions
}
