//! A backend, like burn, reports a GPU's failures by panicking.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bert_kernels::{Backend, Failure};
use toolkit::{Error, console};

use crate::recovery;
use crate::recovery::Recovery;

static IS_TOLERATING: AtomicBool = AtomicBool::new(false);

/// From here on, a panic ends the process with an error that names its own cause. That holds for
/// CubeCL's threads too: they would drop the task and go on, and the next result would be wrong.
pub(crate) fn report_panics(gpu: String) {
    panic::set_hook(Box::new(move |panic| {
        if !IS_TOLERATING.load(SeqCst) {
            console::report(describe(&gpu, Failure::from_panic(panic.payload())));
            signal_hook::low_level::exit(2);
        }
    }));
}

/// Runs a check of the device, which catches panics itself and sees any wrong result.
pub fn tolerating_panics<T>(check: impl FnOnce() -> T) -> T {
    IS_TOLERATING.store(true, SeqCst);
    let result = check();
    IS_TOLERATING.store(false, SeqCst);
    result
}

/// The result of `work`, which must wait for the device, or `None` if its memory ran out. The device
/// can then be used again.
pub fn if_it_fits<T>(backend: &dyn Backend, work: impl FnOnce() -> T) -> Option<T> {
    let panic = match tolerating_panics(|| panic::catch_unwind(AssertUnwindSafe(work))) {
        Ok(result) => return Some(result),
        Err(panic) => panic,
    };
    let failure = Failure::from_panic(&*panic);
    if !matches!(failure, Failure::OutOfMemory) {
        panic::panic_any(failure);
    }
    // Work that was queued behind the failure may have failed too, and a read takes that report.
    let drain = || {
        backend.release_memory();
        backend.values(&backend.upload(vec![0.0], [1, 1]))
    };
    tolerating_panics(|| panic::catch_unwind(AssertUnwindSafe(drain))).ok();
    backend.release_memory();
    None
}

/// A library's message on one line, without the pages of source that may follow it.
pub fn shortened(cause: &str) -> String {
    Vec::from_iter(cause.split_whitespace().take(300)).join(" ")
}

fn describe(gpu: &str, failure: Failure) -> Error {
    match failure {
        Failure::OutOfMemory => Error::new(format!("{gpu} is out of memory"))
            .help(Recovery::installed().for_lack_of_memory),
        Failure::Other(cause) => Error::new(format!("{gpu} failed: {}", shortened(&cause)))
            .help(format!("{}, also with --device cpu", recovery::after_crash())),
    }
}
