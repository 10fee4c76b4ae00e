//! One step's all-reduce of the gradients, which overlaps the step's last backward pass.
//!
//! The gradients are cut into buckets, from the last layer to the first, as in PyTorch's
//! `DistributedDataParallel`. A bucket starts once the pass has finished it and all before it, so
//! every rank sends the same messages in the same order.
//!
//! The tokens' embeddings are finished last, and may be half of a small model. But their gradient has
//! two parts: the decoder's, which is dense and ready first, and the lookup's, which has only the rows
//! of the batch's tokens. On the host the first is summed at once, and only those rows at the end.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use bert_kernels::{Collectives, Gradients, Layout, Written};

use super::exchange::Exchange;
use super::ring::Ring;

/// Smaller buckets start sooner, and each costs a few round trips.
const BUCKETS: usize = 16;
const LARGEST_BUCKET_VALUES: usize = 8 << 20;

/// What a step sums.
pub(crate) struct Summed {
    /// The weights that any rank has a gradient for.
    pub(crate) slots: BTreeSet<usize>,
    /// The tokens' embeddings, which several operations add to.
    pub table: usize,
    /// Whether the decoder adds to the table, and the lookups touch few of its rows.
    pub(crate) splits_table: bool,
}

type Message = (Range<usize>, Vec<f32>);

enum Carrier {
    Device(Arc<dyn Collectives>),
    /// The thread returns the sums once the sender is dropped.
    Host(Sender<Message>, JoinHandle<Vec<Message>>),
}

struct Progress {
    gradients: Gradients,
    carrier: Carrier,
    table: usize,
    /// Whether the decoder's part of the table has yet to start. It comes before all buckets.
    awaits_decoder: bool,
    waiting: VecDeque<Range<usize>>,
    finished: BTreeSet<usize>,
}

pub(crate) struct GradientSum {
    ring: Arc<Ring>,
    progress: Arc<Mutex<Option<Progress>>>,
    split_table: Option<usize>,
    /// The gradients for the last pass to write, with a hook that starts each finished bucket.
    pub(crate) watched: Gradients,
}

const POISONED: &str = "a panic ends the job";

impl GradientSum {
    /// No other collective operation may come before [`GradientSum::finish`].
    pub(crate) fn start(exchange: &Exchange, gradients: &Gradients, mut summed: Summed) -> Self {
        let ring = exchange.ring.clone();
        let carrier = match &exchange.device {
            Some(device) => Carrier::Device(device.clone()),
            None => Carrier::on_host(ring.clone()),
        };
        let split_table =
            (summed.splits_table && exchange.device.is_none()).then_some(summed.table);
        summed.slots.retain(|&slot| Some(slot) != split_table);
        let progress = Arc::new(Mutex::new(Some(Progress {
            gradients: gradients.clone(),
            carrier,
            table: summed.table,
            awaits_decoder: split_table.is_some(),
            waiting: buckets(&summed.slots, gradients.flat().layout()),
            finished: BTreeSet::new(),
        })));
        let shared = progress.clone();
        let watched = gradients.watched(move |written| {
            let mut progress = shared.lock().expect(POISONED);
            progress.as_mut().expect("the pass ends before the sum").note(written);
        });
        Self { ring, progress, split_table, watched }
    }

    /// Afterwards each gradient is its sum over the ranks.
    pub(crate) fn finish(self) {
        let mut progress = self.progress.lock().expect(POISONED).take().expect("it is taken once");
        progress.start_decoders_part();
        while let Some(bucket) = progress.waiting.pop_front() {
            progress.start(bucket);
        }
        let Progress { gradients, carrier, .. } = progress;
        let (sender, summing) = match carrier {
            Carrier::Device(device) => return device.finish(gradients.flat()),
            Carrier::Host(sender, summing) => (sender, summing),
        };
        drop(sender);
        let own_rows = self.split_table.map(|table| rows_in_use(&gradients, table));
        self.ring.set_in_background(false);
        let mut sums = summing.join().expect(POISONED);
        if let Some(own_rows) = own_rows {
            let (slots, table) = &mut sums[0];
            let [_, width] = gradients.flat().layout().shape(slots.start);
            for rows in self.ring.all_gather(own_rows) {
                add_rows(table, width, &rows);
            }
        }
        for (slots, values) in sums {
            gradients.write_slots(slots, &values);
        }
    }
}

impl Carrier {
    fn on_host(ring: Arc<Ring>) -> Self {
        let (sender, messages) = mpsc::channel::<Message>();
        ring.set_in_background(true);
        let summing = thread::spawn(move || {
            let sum = |(slots, mut values): Message| {
                ring.all_reduce(&mut values);
                (slots, values)
            };
            messages.into_iter().map(sum).collect()
        });
        Self::Host(sender, summing)
    }
}

impl Progress {
    fn note(&mut self, Written { slots, is_last_holder }: Written) {
        if slots.start == self.table {
            self.start_decoders_part();
        } else if is_last_holder {
            assert!(!self.finished.contains(&slots.start), "a pass writes a layer's gradient once");
            self.finished.extend(slots);
        }
        while !self.awaits_decoder
            && let Some(bucket) = self
                .waiting
                .pop_front_if(|bucket| bucket.clone().all(|slot| self.finished.contains(&slot)))
        {
            self.start(bucket);
        }
    }

    /// Takes what the table has so far, so that it then collects only the rest.
    fn start_decoders_part(&mut self) {
        if std::mem::take(&mut self.awaits_decoder) {
            self.start(self.table..self.table + 1);
            self.gradients.unset(self.table);
        }
    }

    fn start(&self, slots: Range<usize>) {
        // A rank may have had no rows, or none with a target.
        slots.clone().for_each(|slot| self.gradients.set_to_zero_if_unset(slot));
        let flat = self.gradients.flat();
        match &self.carrier {
            Carrier::Device(device) => device.start_sum(flat, slots),
            Carrier::Host(sender, _) => {
                sender.send((slots.clone(), flat.read_slots(slots))).expect(POISONED)
            }
        }
    }
}

/// Runs of adjacent slots, from the last to the first. A large weight has a bucket of its own.
fn buckets(slots: &BTreeSet<usize>, layout: &Layout) -> VecDeque<Range<usize>> {
    let size = |slot| layout.shape(slot).iter().product::<usize>();
    let limit =
        (slots.iter().copied().map(size).sum::<usize>() / BUCKETS).min(LARGEST_BUCKET_VALUES);
    let mut buckets = VecDeque::<Range<usize>>::new();
    let mut filled = 0;
    for &slot in slots.iter().rev() {
        match buckets.back_mut() {
            Some(bucket)
                if bucket.start == slot + 1 && filled < limit && size(slot) < 4 * limit =>
            {
                bucket.start = slot;
                filled += size(slot);
            }
            _ => {
                buckets.push_back(slot..slot + 1);
                filled = size(slot);
            }
        }
    }
    buckets
}

/// The rows of a gradient that are not all zeros, each as its index and its values in words of 4 bytes.
fn rows_in_use(gradients: &Gradients, slot: usize) -> Vec<u8> {
    let [_, width] = gradients.flat().layout().shape(slot);
    let mut bytes = Vec::new();
    for (row, index) in gradients.read(slot).unwrap_or_default().chunks(width).zip(0_u32..) {
        if row.iter().fold(false, |any, &value| any | (value != 0.0)) {
            bytes.extend(index.to_ne_bytes());
            bytes.extend_from_slice(bytemuck::cast_slice(row));
        }
    }
    bytes
}

fn add_rows(table: &mut [f32], width: usize, rows: &[u8]) {
    for words in rows.as_chunks::<4>().0.chunks(1 + width) {
        let start = u32::from_ne_bytes(words[0]) as usize * width;
        for (sum, word) in table[start..].iter_mut().zip(&words[1..]) {
            *sum += f32::from_ne_bytes(*word);
        }
    }
}
