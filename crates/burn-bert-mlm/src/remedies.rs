//! Advice from code that several commands share, in terms of the flags that the running one has.

use std::sync::OnceLock;

use toolkit::advice::same_command;

/// The commands, as far as their advice differs.
#[derive(Clone, Copy)]
pub(crate) enum Running {
    Train,
    Eval,
    Finetune,
    /// Only with `--output-dir` does `compare` keep its runs.
    Compare {
        keeps_runs: bool,
    },
    Predict,
    CheckDevice,
    Other,
}

/// A global, since the allocator and the threads that watch the ranks give advice too.
static RUNNING: OnceLock<Running> = OnceLock::new();

impl Running {
    pub(crate) fn set(self) {
        RUNNING.set(self).ok();
    }

    pub(crate) fn get() -> Self {
        RUNNING.get().copied().unwrap_or(Self::Other)
    }

    /// Whether a stopped job leaves checkpoints behind.
    pub(crate) fn resumes(self) -> bool {
        matches!(self, Self::Train | Self::Finetune | Self::Compare { keeps_runs: true })
    }
}

/// This allocates nothing.
pub(crate) fn for_lack_of_memory() -> &'static str {
    match Running::get() {
        Running::Train => {
            "lower --per-device-train-batch-size and raise --gradient-accumulation-steps to match, \
             add --gradient-checkpointing, or lower --per-device-eval-batch-size; if the weights \
             alone are too large, choose a smaller --model-size"
        }
        Running::Finetune => {
            "lower --per-device-train-batch-size and raise --gradient-accumulation-steps to match, \
             add --gradient-checkpointing, or lower --max-seq-length"
        }
        Running::Compare { .. } => {
            "leave out the largest model or, in a task's task.toml, set gradient-checkpointing = \
             true or a lower max-seq-length"
        }
        Running::Eval => "lower --per-device-eval-batch-size",
        Running::Predict => "give fewer texts at a time, or lower --max-seq-length",
        Running::CheckDevice => "lower --per-device-train-batch-size or --max-seq-length",
        Running::Other => "use a smaller model, or a device with more memory",
    }
}

pub(crate) fn after_interruption() -> String {
    let again = format!("to go on, run {} again", same_command());
    match Running::get() {
        Running::Train => {
            format!("{again}; to end sooner, add --finish-in STEPS (or `finish=STEPS`)")
        }
        Running::Compare { keeps_runs: false } => {
            "no run is kept; with --output-dir, a stopped comparison resumes".into()
        }
        _ => again,
    }
}

/// After a failure of the machine, and not of the job.
pub(crate) fn after_crash() -> String {
    if Running::get().resumes() {
        format!("{} resumes from the last checkpoint", same_command())
    } else {
        "run the same command again".into()
    }
}

pub(crate) fn after_timeout() -> String {
    let help = format!("one may hang, or have lost its link; {}", after_crash());
    match Running::get() {
        Running::Train => help + ". If they are only slow, raise --ddp-timeout",
        _ => help,
    }
}

pub(crate) fn after_every_run_diverged() -> &'static str {
    match Running::get() {
        Running::Compare { .. } => "set a lower learning-rate in the task's task.toml",
        _ => "give a lower --learning-rate, with --overwrite-output-dir",
    }
}
