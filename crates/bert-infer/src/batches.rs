//! Many sequences through a model: cutting them into batches, and running several of those at once.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use bert_model::Model;
use rayon::prelude::*;
use toolkit::{Result, console};

use crate::micro_batch::MicroBatch;

/// On the CPU one thread takes a batch through the whole model. Its activations then stay in that thread's
/// caches, and with so many tokens the weights arrive from memory faster than they are multiplied.
const TOKENS_FOR_A_THREAD: usize = 256;
const MIN_TOKENS_FOR_A_DEVICE: usize = 2048;
/// The threads wait for each other after so many batches each, when results are handed on.
const BATCHES_PER_THREAD: usize = 16;
const LONG_JOB: Duration = Duration::from_secs(10);

/// A note that is due once the model has been busy for so much longer.
static ADVICE: Mutex<Option<(String, Duration)>> = Mutex::new(None);

/// Has `advice` shown once, if this process turns out to run a model for long.
pub fn advise_in_a_long_job(advice: Option<String>) {
    *ADVICE.lock().expect("no holder panics") = advice.map(|text| (text, LONG_JOB));
}

fn count_towards_advice(busy: Duration) {
    let is_due = |(_, left): &mut (String, Duration)| {
        *left = left.saturating_sub(busy);
        left.is_zero()
    };
    if let Some((text, _)) = ADVICE.lock().expect("no holder panics").take_if(is_due) {
        console::note(text);
    }
}

/// Runs `items` in batches. `push` adds an item to a batch for one head, `run` computes a batch, and `take`
/// gets the results in order.
pub fn run_in_batches<I, L: Clone + Send, T: Send>(
    model: &Model,
    items: impl IntoIterator<Item = I>,
    push: impl Fn(&mut MicroBatch<L>, I),
    run: impl Fn(MicroBatch<L>) -> T + Sync,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let backend = model.backend();
    let (tokens, at_once) = if backend.is_forward_only() {
        (TOKENS_FOR_A_THREAD, BATCHES_PER_THREAD * rayon::current_num_threads())
    } else {
        (backend.min_batch_tokens().max(MIN_TOKENS_FOR_A_DEVICE), 1)
    };
    let mut items = items.into_iter().peekable();
    let mut batches = std::iter::from_fn(|| {
        items.peek()?;
        let mut pending = MicroBatch::new(1);
        while let Some(item) = items.next_if(|_| pending.batch.tokens() < tokens) {
            push(&mut pending, item);
        }
        Some(pending)
    });
    loop {
        let (group, started) = (Vec::from_iter(batches.by_ref().take(at_once)), Instant::now());
        let results: Vec<T> = match group.len() {
            0 => return Ok(()),
            1 => group.into_iter().map(&run).collect(),
            _ => group.into_par_iter().with_max_len(1).map(&run).collect(),
        };
        count_towards_advice(started.elapsed());
        results.into_iter().try_for_each(&mut take)?;
    }
}
