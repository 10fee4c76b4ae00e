//! Too little memory on the host ends with an error that says what helps, and not with an abort.

#![allow(unsafe_code, reason = "an allocator, which only passes its calls on")]

use std::alloc::{GlobalAlloc, Layout};

use bert_infer::recovery::Recovery;
use bert_kernels::memory::Allocator as Inner;
use toolkit::advice::rerun_caveat;

/// The kernels' allocator, but that it exits with status 2 where that has no memory left.
pub struct Allocator;

/// Allocates nothing, and takes no lock that the failing thread may hold.
fn or_exit(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        let help = Recovery::installed().for_lack_of_memory;
        for part in ["error: out of memory\n  help: ", help, rerun_caveat(""), "\n"] {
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
