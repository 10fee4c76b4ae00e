//! The host's collective operations, on ranks that each talk to the next in a ring.
//!
//! They are our own and not MPI's, so that a sum gives the same bits over any transport, and waits
//! without taking a core from the backward pass.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::watchdog::Watchdog;

/// A rank's connections to its two neighbours.
pub(crate) trait Transport: Send + Sync {
    /// Sends to the next rank while it receives from the one before. With `is_in_background`, other
    /// threads have better use for the cores than waiting does.
    fn send_recv(&self, outgoing: &[u8], incoming: &mut [u8], is_in_background: &AtomicBool);

    /// Ends all ranks.
    fn abort(&self) -> !;
}

pub(crate) struct Ring {
    pub rank: usize,
    pub count: usize,
    pub(crate) transport: Box<dyn Transport>,
    watchdog: Watchdog,
    is_in_background: AtomicBool,
}

impl Ring {
    pub(crate) fn new(
        rank: usize,
        count: usize,
        transport: Box<dyn Transport>,
        watchdog: Watchdog,
    ) -> Self {
        Self { rank, count, transport, watchdog, is_in_background: AtomicBool::new(false) }
    }

    pub(crate) fn set_in_background(&self, is_in_background: bool) {
        self.is_in_background.store(is_in_background, Relaxed);
    }

    fn send_recv(&self, outgoing: &[u8], incoming: &mut [u8]) {
        self.transport.send_recv(outgoing, incoming, &self.is_in_background);
        self.watchdog.feed();
    }

    /// The rank that is this many places before this one.
    fn before(&self, places: usize) -> usize {
        (self.rank + self.count - places) % self.count
    }

    /// Every rank's bytes, of which `lengths` has the sizes.
    pub(crate) fn all_gather_sized(&self, local: Vec<u8>, lengths: &[usize]) -> Vec<Vec<u8>> {
        let mut all = vec![Vec::new(); self.count];
        all[self.rank] = local;
        for hop in 1..self.count {
            let mut incoming = vec![0; lengths[self.before(hop)]];
            self.send_recv(&all[self.before(hop - 1)], &mut incoming);
            all[self.before(hop)] = incoming;
        }
        all
    }

    /// Every rank's bytes.
    pub(crate) fn all_gather(&self, local: Vec<u8>) -> Vec<Vec<u8>> {
        let length = (local.len() as u64).to_le_bytes();
        let lengths = self.all_gather_sized(length.into(), &vec![length.len(); self.count]);
        let parse =
            |bytes: Vec<u8>| u64::from_le_bytes(bytes.try_into().expect("8 bytes")) as usize;
        self.all_gather_sized(local, &Vec::from_iter(lengths.into_iter().map(parse)))
    }

    /// Sums a few numbers, in the order of the ranks.
    pub(crate) fn all_reduce_few(&self, values: &mut [f64]) {
        let local: &[u8] = bytemuck::cast_slice(values);
        let all = self.all_gather_sized(local.into(), &vec![local.len(); self.count]);
        values.fill(0.0);
        for bytes in all {
            for (sum, term) in values.iter_mut().zip(bytes.as_chunks().0) {
                *sum += f64::from_ne_bytes(*term);
            }
        }
    }

    /// Sums many numbers. Each rank's share of them goes round in a reduce-scatter and then in an
    /// all-gather, so a rank sends under twice their size, however many ranks there are.
    pub(crate) fn all_reduce(&self, values: &mut [f32]) {
        let size = values.len();
        let share = |rank: usize| -> Range<usize> {
            rank * size / self.count..(rank + 1) * size / self.count
        };
        let mut buffer = vec![0.0_f32; size.div_ceil(self.count)];
        for hop in 0..2 * (self.count - 1) {
            let [sent, received] =
                [hop, hop + 1].map(|places| share(self.before(places % self.count)));
            let incoming = &mut buffer[..received.len()];
            self.send_recv(bytemuck::cast_slice(&values[sent]), bytemuck::cast_slice_mut(incoming));
            if hop + 1 < self.count {
                values[received].iter_mut().zip(incoming).for_each(|(sum, term)| *sum += *term);
            } else {
                values[received].copy_from_slice(incoming);
            }
        }
    }
}
