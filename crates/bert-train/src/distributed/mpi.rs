//! Every MPI call.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use mpi::Threading;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Source};
use toolkit::{Error, Result};

use super::ring::Transport;

/// MPI counts in 32 bits.
const LONGEST_MESSAGE: usize = 1 << 30;
/// MPI moves data only while it is being called. In the background it is called this many times,
/// and then left alone for about as long as a socket's buffer lasts.
const POLLS: usize = 8;
const PAUSE: Duration = Duration::from_micros(250);
/// A wait that is longer than this is for a rank that does something else, such as saving.
const LONGEST_SPIN: Duration = Duration::from_millis(200);

/// Dropping it waits for the other ranks.
pub(super) struct Session(#[expect(dead_code, reason = "it finalizes MPI")] Universe);

/// Joins the `launched` processes, and returns this one's rank too.
pub(super) fn join(launched: usize) -> Result<(usize, Box<dyn Transport>, Session)> {
    // The thread that sums gradients takes turns with the one that does all else.
    let (universe, threading) = mpi::initialize_with_threading(Threading::Serialized)
        .ok_or_else(|| Error::new("MPI is already in use"))?;
    if threading < Threading::Serialized {
        return Err(Error::new("this MPI does not support threads").help("use Open MPI or MPICH"));
    }
    let (rank, size) = (universe.world().rank(), universe.world().size());
    if size as usize != launched {
        return Err(Error::new(format!("{launched} processes were started, but MPI sees {size}"))
            .help("use the mpirun of the MPI that this was built with, or `srun --mpi=pmix`"));
    }
    let transport = Neighbours { next: (rank + 1) % size, before: (rank + size - 1) % size };
    Ok((rank as usize, Box::new(transport), Session(universe)))
}

struct Neighbours {
    next: i32,
    before: i32,
}

impl Transport for Neighbours {
    fn send_recv(&self, outgoing: &[u8], incoming: &mut [u8], is_in_background: &AtomicBool) {
        let world = SimpleCommunicator::world();
        let (next, before) = (world.process_at_rank(self.next), world.process_at_rank(self.before));
        let started = Instant::now();
        mpi::request::scope(|scope| {
            // A long message waits for its receiver's consent, and two ranks share one socket. If
            // our consent went before our own request, the answer to that would queue behind the
            // other rank's data, and the two directions would take turns.
            let parts = outgoing.chunks(LONGEST_MESSAGE);
            let mut open = Vec::from_iter(parts.map(|part| next.immediate_send(scope, part)));
            let parts = incoming.chunks_mut(LONGEST_MESSAGE);
            open.extend(parts.map(|part| before.immediate_receive_into(scope, part)));
            let mut polls = 0_usize;
            while let Some(request) = open.pop() {
                let Err(unfinished) = request.test() else { continue };
                open.push(unfinished);
                polls += 1;
                if !polls.is_multiple_of(POLLS) {
                    continue;
                }
                if is_in_background.load(Relaxed) || started.elapsed() > LONGEST_SPIN {
                    thread::sleep(PAUSE);
                } else {
                    thread::yield_now();
                }
            }
        });
    }

    fn abort(&self) -> ! {
        SimpleCommunicator::world().abort(2)
    }
}
