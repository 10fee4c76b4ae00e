//! The signals that ask for a checkpoint and an end.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};
use toolkit::{Error, Result};

/// Returns a flag that any of them sets. Repeats change nothing, since a terminal and a job runner
/// may each pass on the same one. `mpirun` passes on SIGUSR1, but kills its ranks soon after the others.
pub(crate) fn catch() -> Result<Arc<AtomicBool>> {
    // One for the process, so that a signal between two of its runs stops the second.
    static INTERRUPTED: LazyLock<Result<Arc<AtomicBool>>> = LazyLock::new(register);
    INTERRUPTED.clone()
}

fn register() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    // `nohup` makes a process ignore the end of its terminal, and a handler would undo that.
    let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM, SIGUSR1].into_iter().chain(hang_up) {
        signal_hook::flag::register(signal, interrupted.clone()).map_err(Error::new)?;
    }
    Ok(interrupted)
}

#[allow(unsafe_code, reason = "`signal-hook` cannot ask what a signal does")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills in the
    // current one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
