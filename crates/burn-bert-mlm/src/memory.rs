//! Too little memory on the host ends with an error that says what helps, and not with an abort or
//! the kernel's killer.

#![allow(unsafe_code, reason = "an allocator, which only passes its calls on")]

use std::alloc::{GlobalAlloc, Layout};

use bert_kernels::memory::Allocator as Inner;
use bert_model::Config;
use sysinfo::{MemoryRefreshKind, Process, ProcessRefreshKind, ProcessesToUpdate, System};
use toolkit::advice::rerun_caveat;
use toolkit::{Error, Result, console};

use crate::remedies::for_lack_of_memory;

/// The kernels' allocator, but that it exits with status 2 where that has no memory left.
pub struct Allocator;

/// Allocates nothing, and takes no lock that the failing thread may hold.
fn or_exit(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        for part in ["error: out of memory\n  help: ", for_lack_of_memory(), rerun_caveat(""), "\n"]
        {
            // SAFETY: the pointer and the length are those of one string.
            unsafe { libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len()) };
        }
        signal_hook::low_level::exit(2);
    }
    memory
}

// SAFETY: every call goes to `Inner` with the caller's own arguments, so its conditions are the
// caller's, and every pointer that is returned comes from it.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller gives a layout that is not empty.
        or_exit(unsafe { Inner.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller gives a layout that is not empty.
        or_exit(unsafe { Inner.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller gives a block that `Inner` made, with its layout.
        or_exit(unsafe { Inner.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller gives a block that `Inner` made, with its layout.
        unsafe { Inner.dealloc(memory, layout) }
    }
}

/// The memory that this process holds. The allocator keeps what is freed, so that is near its peak.
pub(crate) fn resident() -> u64 {
    let Ok(own) = sysinfo::get_current_pid() else { return 0 };
    let mut system = System::new();
    let wanted = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, wanted);
    system.process(own).map_or(0, Process::memory)
}

/// The most that this process could ever hold: its control group's memory or else the machine's,
/// with the swap.
fn capacity() -> Option<u64> {
    let mut system = System::new();
    let own = sysinfo::get_current_pid().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::everything());
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[own]),
        false,
        ProcessRefreshKind::nothing(),
    );
    let limits = system.process(own).and_then(Process::cgroup_limits);
    let memory = limits.map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory());
    (memory > 0).then(|| memory + system.total_swap())
}

/// Fails if a pass of so many `tokens` on the CPU cannot fit. Linux would grant the memory, and kill
/// the process once it is used. The estimate errs low, so no run that fits is refused.
pub(crate) fn require_room_to_train(
    config: &Config,
    tokens: usize,
    checkpointing: bool,
) -> Result<()> {
    let bytes = |values: usize| values as u64 * size_of::<f32>() as u64;
    // The weights, their gradients, and at least one buffer of the optimizer.
    let weights = bytes(3 * config.parameter_count());
    // The last layer runs mostly on the targets, so it is left out.
    let layers = config.num_hidden_layers - 1;
    let hidden = config.hidden_size;
    let per_layer = 6 * hidden + config.intermediate_size;
    let per_token = if checkpointing {
        layers * hidden + layers.min(1) * per_layer
    } else {
        layers * per_layer
    };
    let activations = bytes(tokens).saturating_mul(per_token as u64);
    match capacity().filter(|&capacity| weights.saturating_add(activations) > capacity) {
        None => Ok(()),
        Some(capacity) => {
            let [weights, activations, capacity] =
                [weights, activations, capacity].map(console::size);
            let cause = format!(
                "too little memory: the weights with their optimizer take at least {weights} and \
                 a batch {activations}, and there are {capacity}"
            );
            Err(Error::new(cause).help(for_lack_of_memory()))
        }
    }
}
