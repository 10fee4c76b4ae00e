//! A parallel map over a stream that keeps its order and bounds its memory.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};

/// Maps `items` on `workers` threads, each with its own clone of `work` and at most `depth`
/// results waiting. One more thread pulls the items. Dropping the iterator stops them all.
pub fn ordered_map<T, U, I, F>(
    items: I,
    workers: usize,
    depth: usize,
    work: F,
) -> impl Iterator<Item = U> + Send + use<T, U, I, F>
where
    T: Send + 'static,
    U: Send + 'static,
    I: Iterator<Item = T> + Send + 'static,
    F: FnMut(T) -> U + Clone + Send + 'static,
{
    let (mut inboxes, mut results, mut threads) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..workers.max(1) {
        let (inbox, jobs) = sync_channel(depth);
        let (outbox, done) = sync_channel(depth);
        let work = work.clone();
        threads.push(thread::spawn(move || {
            jobs.into_iter().map(work).try_for_each(|result| outbox.send(result)).ok();
        }));
        inboxes.push(inbox);
        results.push(done);
    }
    threads.push(thread::spawn(move || {
        items.zip(inboxes.iter().cycle()).try_for_each(|(item, inbox)| inbox.send(item)).ok();
    }));
    InTurn { results, turn: 0, threads }
}

/// Takes results from the workers in the order in which they were given the items.
struct InTurn<U> {
    results: Vec<Receiver<U>>,
    turn: usize,
    threads: Vec<JoinHandle<()>>,
}

impl<U> InTurn<U> {
    /// A thread's panic is passed on, or it would look like the end of the data.
    fn stop(&mut self) {
        self.results.clear();
        for thread in self.threads.drain(..) {
            if let (Err(panic), false) = (thread.join(), thread::panicking()) {
                std::panic::resume_unwind(panic);
            }
        }
    }
}

impl<U> Iterator for InTurn<U> {
    type Item = U;

    fn next(&mut self) -> Option<U> {
        let result = self.results.get(self.turn)?.recv().ok();
        self.turn = (self.turn + 1) % self.results.len();
        if result.is_none() {
            self.stop();
        }
        result
    }
}

impl<U> Drop for InTurn<U> {
    fn drop(&mut self) {
        self.stop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_is_kept_and_an_endless_source_stops_when_dropped() {
        let doubled: Vec<u64> = ordered_map(0.., 3, 2, |n| 2 * n).take(100).collect();
        assert_eq!(doubled, (0..100).map(|n| 2 * n).collect::<Vec<_>>());
    }

    #[test]
    #[should_panic(expected = "worker died")]
    fn a_dead_worker_is_not_the_end_of_the_data() {
        ordered_map(0..10, 2, 1, |n| assert!(n < 5, "worker died")).for_each(drop);
    }
}
