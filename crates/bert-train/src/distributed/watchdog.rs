//! Ends a rank that has waited too long for the others, whether it waits on the host or on a GPU.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use bert_infer::recovery;
use toolkit::{Error, console};

pub(crate) const TICK: Duration = Duration::from_millis(100);

/// It counts its own ticks and not the clock's, so that a job can be suspended.
pub(crate) struct Watchdog(Arc<AtomicU32>);

impl Watchdog {
    /// `end` ends the process once the error has been reported.
    pub(crate) fn start(rank: usize, timeout: Duration, end: fn() -> !) -> Self {
        let ticks = Arc::new(AtomicU32::new(0));
        let counted = ticks.clone();
        thread::spawn(move || {
            while TICK * counted.fetch_add(1, Relaxed) < timeout {
                thread::sleep(TICK);
            }
            let timeout = humantime::format_duration(timeout);
            let cause = format!("rank {rank}: nothing has come from the other ranks for {timeout}");
            let help = format!(
                "one may hang, or have lost its link; {}. If they are only slow, raise --ddp-timeout",
                recovery::after_crash()
            );
            console::report(Error::new(cause).help(help));
            end()
        });
        Self(ticks)
    }

    pub(crate) fn feed(&self) {
        self.0.store(0, Relaxed);
    }
}
