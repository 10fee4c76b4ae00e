//! What to tell a user after a failure that any command can meet, such as a lack of memory.

use std::sync::OnceLock;

use toolkit::advice::same_command;

/// What the running command offers.
#[derive(Clone, Copy)]
pub struct Recovery {
    /// The flags that make it take less memory, as a sentence.
    pub for_lack_of_memory: &'static str,
    /// Whether it leaves checkpoints behind when it stops.
    pub resumes: bool,
}

/// A global, since the allocator and the threads that watch the ranks give advice too.
static RECOVERY: OnceLock<Recovery> = OnceLock::new();

impl Recovery {
    /// For a command that has no flags for memory, and no checkpoints.
    pub const NONE: Self = Self {
        for_lack_of_memory: "use a smaller model, or a device with more memory",
        resumes: false,
    };

    /// Makes this the advice of the whole process.
    pub fn install(self) {
        RECOVERY.set(self).ok();
    }

    /// This allocates nothing.
    pub fn installed() -> Self {
        RECOVERY.get().copied().unwrap_or(Self::NONE)
    }
}

/// After a failure of the machine, and not of the job.
pub fn after_crash() -> String {
    if Recovery::installed().resumes {
        format!("{} resumes from the last checkpoint", same_command())
    } else {
        "run the same command again".into()
    }
}
