//! burn reports a GPU's failures, such as a full memory, by panicking.

use std::sync::OnceLock;
use std::{panic, thread};

use toolkit::{Error, console};

/// How CubeCL and wgpu say that a buffer does not fit.
const NO_ROOM: [&str; 3] = ["can't allocate", "out of device memory", "out of memory"];

/// From here on, a panic of this thread ends the process with an error. Other threads' panics only
/// supply the cause: CubeCL may recover from them, and otherwise passes them on.
pub(super) fn report_panics(gpu: String) {
    let (own, first) = (thread::current().id(), OnceLock::new());
    panic::set_hook(Box::new(move |panic| {
        let message = panic.payload_as_str().unwrap_or("for no stated reason");
        let first: &String = first.get_or_init(|| message.into());
        if thread::current().id() == own {
            console::report(describe(&gpu, first, message));
            signal_hook::low_level::exit(2);
        }
    }));
}

fn describe(gpu: &str, first: &str, last: &str) -> Error {
    let text = format!("{first} {last}").to_lowercase();
    if NO_ROOM.iter().any(|words| text.contains(words)) {
        return Error::new(format!("{gpu} is out of memory")).help(
            "lower --per-device-train-batch-size and raise --gradient-accumulation-steps to match, \
             add --gradient-checkpointing, or lower --per-device-eval-batch-size",
        );
    }
    let cause = Vec::from_iter(first.split_whitespace().take(300)).join(" ");
    Error::new(format!("{gpu} failed: {cause}"))
        .help("a run resumes from its last checkpoint, also with --device cpu")
}
