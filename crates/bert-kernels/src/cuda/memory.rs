//! The card's memory: what is free, and buffers that are kept for the next step.
//!
//! Each buffer is an allocation of its own, so one may be as large as the card, and none moves. All work
//! is on one stream, so a buffer can be used again as soon as the host has dropped it. CubeCL's own pool
//! refuses a buffer of over a quarter of the memory, and does not ask what is free.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use cubecl::server::Handle;

use super::matrix::is_same_memory;
use super::stream::fail;
use super::{Card, Matrix};
use crate::Failure;

/// With this set, each buffer has its exact size and is used once, so that a checker of memory
/// accesses sees every stray one.
const NO_CACHE_VARIABLE: &str = "BERTSMITH_NO_BUFFER_CACHE";

pub(super) struct BufferCache {
    /// The buffers of each size, in use or not. The one that was handed out last comes last.
    by_size: Mutex<BTreeMap<usize, Vec<Handle>>>,
    reuses_buffers: bool,
    /// Whether the cache has ever held more than was left free.
    is_tight: AtomicBool,
}

impl BufferCache {
    pub(super) fn new() -> Self {
        Self {
            by_size: Mutex::default(),
            reuses_buffers: std::env::var_os(NO_CACHE_VARIABLE).is_none(),
            is_tight: AtomicBool::new(false),
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<usize, Vec<Handle>>> {
        self.by_size.lock().expect("no thread panics while it holds this lock")
    }

    /// A spare buffer, preferably a recent one, which may still be in the card's cache. It may be twice too
    /// large, unless memory is tight: a pass that has fitted once must then never need more.
    fn take_spare(&self, size: usize) -> Option<Handle> {
        let largest = if self.is_tight.load(Relaxed) { size } else { 2 * size };
        self.lock().range_mut(size..=largest).find_map(|(_, buffers)| {
            let spare = buffers.iter().rposition(is_spare)?;
            buffers[spare..].rotate_left(1);
            buffers.last().cloned()
        })
    }

    fn add(&self, buffer: Handle, free_bytes: Option<usize>) {
        let mut by_size = self.lock();
        by_size.entry(buffer.size() as usize).or_default().push(buffer);
        let held: usize = by_size.iter().map(|(size, buffers)| size * buffers.len()).sum();
        self.is_tight.fetch_or(free_bytes.is_some_and(|free| free < held), Relaxed);
    }

    fn forget_spares(&self) {
        self.lock().values_mut().for_each(|buffers| buffers.retain(|own| !is_spare(own)));
    }
}

/// Whether only CubeCL and the cache hold this buffer.
fn is_spare(buffer: &Handle) -> bool {
    buffer.can_mut()
}

/// Sizes come in steps, so that batches of slightly different sizes share buffers. A large one wastes
/// an eighth at most.
fn rounded_up(bytes: usize) -> usize {
    let power = bytes.next_power_of_two().max(512);
    if power <= 1 << 20 { power } else { bytes.next_multiple_of(power / 16) }
}

impl Card {
    /// A buffer for a pass. If it does not fit, all work is skipped until the next read reports that.
    pub(super) fn buffer(&self, bytes: usize) -> Handle {
        let cache = &self.buffers;
        let size = if cache.reuses_buffers { rounded_up(bytes) } else { bytes };
        if !cache.reuses_buffers {
            cache.forget_spares();
        }
        let whole = cache.take_spare(size).filter(|_| cache.reuses_buffers).or_else(|| {
            let new = self.try_allocate(size)?;
            cache.add(new.clone(), self.free_memory());
            Some(new)
        });
        let whole = whole.unwrap_or_else(|| self.stream.out_of_memory(bytes));
        let unused = whole.size() - bytes as u64;
        whole.offset_end(unused)
    }

    /// A buffer that goes back to the driver when it is dropped. It outlives any failed pass, so a lack of
    /// memory is reported at once.
    pub(super) fn lasting_buffer(&self, bytes: usize) -> Handle {
        self.try_allocate(bytes).unwrap_or_else(|| fail(Failure::OutOfMemory))
    }

    /// Under WSL2 the driver never refuses, but spills into the host's memory and crawls. So what is
    /// free decides.
    fn try_allocate(&self, bytes: usize) -> Option<Handle> {
        if self.stream.is_out_of_memory() {
            return None;
        }
        let attempt = || {
            let fits = self.free_memory().is_none_or(|free| bytes <= free);
            fits.then(|| self.stream.allocate(bytes)).flatten()
        };
        attempt().or_else(|| {
            self.release_spare_buffers();
            attempt()
        })
    }

    /// The bytes that may still be allocated, which leaves some for cuBLAS, NCCL and kernels that are
    /// not loaded yet. `None` for a GPU that shares the host's memory, whose driver takes the file cache
    /// for used.
    pub(super) fn free_memory(&self) -> Option<usize> {
        let reserve = (self.memory_bytes / 32).min(256 << 20);
        (!self.is_integrated).then(|| self.stream.free_bytes().saturating_sub(reserve))
    }

    pub(super) fn release_spare_buffers(&self) {
        self.buffers.forget_spares();
        self.stream.free_dropped_buffers();
    }

    /// Whether nothing else holds this matrix's buffer, so that it may be overwritten.
    pub(super) fn is_exclusive(&self, Matrix { buffer, .. }: &Matrix) -> bool {
        let mut cache = self.buffers.lock();
        let Some(buffers) = cache.get_mut(&(buffer.size() as usize)) else { return false };
        let Some(at) = buffers.iter().position(|own| is_same_memory(own, buffer)) else {
            return false;
        };
        // The matrix stands in for the cache while the holders are counted.
        buffers.remove(at);
        let is_exclusive = is_spare(buffer);
        buffers.push(Handle::from_memory(
            buffer.memory.clone(),
            buffer.service,
            buffer.stream,
            buffer.size(),
        ));
        is_exclusive
    }
}

#[test]
fn a_size_is_rounded_up_by_an_eighth_at_most_and_usual_ones_not_at_all() {
    for bytes in [1 << 20, (1 << 20) + 1, 3_000_001, (1 << 30) - 1] {
        assert!((bytes..=bytes + bytes / 8).contains(&rounded_up(bytes)), "{bytes}");
    }
    assert_eq!(rounded_up(8192 * 2304 * 2), 8192 * 2304 * 2);
}
