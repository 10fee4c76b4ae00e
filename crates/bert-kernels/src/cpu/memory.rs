//! Keeps a step's buffers for the next step.

#![allow(unsafe_code, reason = "one call to set an option of the allocator")]

/// A step allocates and frees hundreds of megabytes. The system's allocator hands large blocks
/// back each time, and every page then faults in again.
pub use mimalloc::MiMalloc as Allocator;

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
const NEVER: std::ffi::c_long = -1;

/// Stops [`Allocator`] from returning memory that has been free for a second.
pub fn keep_freed_memory() {
    // SAFETY: an option is a plain number, which mimalloc reads whenever it frees a page.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, NEVER) }
}

#[test]
fn the_option_is_the_one_that_defaults_to_a_second() {
    // SAFETY: it only reads a number.
    assert_eq!(unsafe { libmimalloc_sys::mi_option_get(PURGE_DELAY) }, 1000);
}
