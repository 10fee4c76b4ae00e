//! Sums and broadcasts that go from device to device, without the host.

use std::ops::Range;
use std::time::Duration;

use crate::Flat;

/// Why setting up [`Collectives`] failed.
pub enum SetupError {
    /// The call did not finish in the time that it was given.
    TimedOut,
    /// The library or the driver reported this error.
    Failed(String),
}

/// A library such as NCCL. Every rank must make the same calls in the same order.
///
/// An operation starts once the device has done all that was queued before it, and runs beside what
/// is queued later. That must leave its slots alone until [`Collectives::finish`].
pub trait Collectives: Send + Sync {
    /// The library and its version, for people.
    fn name(&self) -> String;

    /// One rank makes this, and hands it to the others.
    fn new_id(&self, timeout: Duration) -> Result<Vec<u8>, SetupError>;

    /// Waits for all ranks. It comes before any operation.
    fn join(
        &self,
        id: &[u8],
        rank: usize,
        ranks: usize,
        timeout: Duration,
    ) -> Result<(), SetupError>;

    /// Returns the sum of `values` over the ranks, and rank 0's `values`. It keeps apart from the
    /// device's other work, which can therefore go on after a hang.
    fn trial(&self, values: Vec<f32>, timeout: Duration) -> Result<[Vec<f32>; 2], SetupError>;

    /// Gives up after the setup has failed on any rank. Returns false if an operation still occupies
    /// the device, which this process then cannot use.
    fn abort(&self, timeout: Duration) -> bool;

    /// Replaces the values in these slots by their sums over the ranks.
    fn start_sum(&self, flat: &Flat, slots: Range<usize>);

    /// Copies slots to every rank. Each pair in `owners` is a slot and the rank that sends it.
    fn start_broadcasts(&self, flat: &Flat, owners: &[(usize, usize)]);

    /// Makes the device's later work wait for these operations. The host does not wait.
    fn finish(&self, flat: &Flat);
}
