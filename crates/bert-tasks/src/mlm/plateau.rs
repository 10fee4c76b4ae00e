//! Notices a model that gets stuck near the unigram baseline, or ends behind it.

use bert_train::{State, Sums};
use toolkit::console::warn;

const WINDOW_STEPS: u32 = 100;
/// A model that knows only frequencies and topics gets about this far below the baseline.
const CONTEXT_FREE_SHARE: f64 = 0.85;
const MIN_PROGRESS: f64 = 0.03;

#[derive(Default)]
pub struct Plateau {
    window: Sums,
    steps: u32,
    /// The last window's lead over the baseline, which cancels most of the batches' noise.
    last_lead: Option<f64>,
    last_rate: f64,
    has_warned: bool,
}

impl Plateau {
    /// Returns a warning, at most once.
    pub(crate) fn observe(&mut self, step: &Sums, learning_rate: f64) -> Option<String> {
        // Slow progress is to be expected while the rate is still warming up.
        if std::mem::replace(&mut self.last_rate, learning_rate) < learning_rate
            || step.count == 0.0
        {
            return None;
        }
        self.window += step;
        self.steps = (self.steps + 1) % WINDOW_STEPS;
        if self.steps != 0 || self.has_warned {
            return None;
        }
        let window = std::mem::take(&mut self.window);
        let loss = window.mean_loss()?;
        let unigram = window.mean_baseline_loss()?;
        let progress = unigram - loss - self.last_lead.replace(unigram - loss)?;
        self.has_warned = progress < MIN_PROGRESS && loss > CONTEXT_FREE_SHARE * unigram;
        self.has_warned.then(|| {
            format!(
                "the loss is stuck at {loss:.2}, and guessing by frequency alone gives {unigram:.2}: \
                 the model is not using context. Try a --learning-rate three times lower or \
                 higher, --init transfer if it is off, and `hdf5-loader dump` to see that the rows \
                 are real text"
            )
        })
    }
}

/// Warns if the exported model's held-out loss is above the baseline.
pub fn warn_if_worse_than_guessing(state: &State) {
    let Some(evaluation) = state.exported_step.and_then(|step| state.evaluation_at(step)) else {
        return;
    };
    if let Some(unigram) = evaluation.unigram_loss.filter(|&unigram| evaluation.eval_loss > unigram)
    {
        let remedy = if state.log_history.last().is_some_and(|record| record.epoch > 4.0) {
            "It has probably learnt its text by heart: use more text, --early-stopping-patience 3, \
             or the recipe `auto` for a smaller vocabulary and model"
        } else {
            "Train for longer, or with a lower --learning-rate; --dry-run says what is out of proportion"
        };
        warn(format_args!(
            "the model is worse than guessing by frequency: its held-out loss is {:.3}, against \
             {unigram:.3}. {remedy}",
            evaluation.eval_loss
        ));
    }
}
