//! Reading, computing and writing at the same time, so that the model never waits for the other two.

use std::panic::resume_unwind;
use std::sync::mpsc::sync_channel;
use std::thread;

use toolkit::Result;

/// The items of `source`, which another thread takes from it one ahead. That thread is not waited for when the
/// iterator is dropped, since it may be reading a pipe that stays open.
pub fn read_ahead<T: Send + 'static>(
    mut source: impl Iterator<Item = T> + Send + 'static,
) -> impl Iterator<Item = T> {
    let (sender, receiver) = sync_channel(0);
    let mut reader =
        Some(thread::spawn(move || source.try_for_each(|item| sender.send(item).ok())));
    std::iter::from_fn(move || {
        let item = receiver.recv().ok();
        // A panic must not look like the end of the input.
        if let Some(Err(panic)) = reader.take_if(|_| item.is_none()).map(|reader| reader.join()) {
            resume_unwind(panic);
        }
        item
    })
}

/// Takes `results` on this thread, and hands each to `write` on another. It stops at the first error of either,
/// or when `write` returns false, and returns whether all were written.
pub fn write_behind<T: Send>(
    results: impl Iterator<Item = Result<T>>,
    mut write: impl FnMut(T) -> Result<bool> + Send,
) -> Result<bool> {
    thread::scope(|scope| {
        let (sender, receiver) = sync_channel(0);
        let writer = scope.spawn(move || {
            for result in receiver {
                if !write(result?)? {
                    return Ok(false);
                }
            }
            Ok(true)
        });
        for result in results {
            let is_failure = result.is_err();
            if sender.send(result).is_err() || is_failure {
                break;
            }
        }
        drop(sender);
        writer.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}
