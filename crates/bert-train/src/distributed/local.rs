//! The ranks of one machine, without MPI. Rank 0 starts the others, and they talk over Unix sockets.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, thread};

use bert_infer::recovery;
use tempfile::TempDir;
use toolkit::{Error, Result, console};

use super::launcher::{LOCAL_COUNT, LOCAL_RANK};
use super::ring::Transport;
use super::watchdog::TICK;

const SOCKETS: &str = "BERTSMITH_SOCKETS";
/// A socket's buffer takes this much at once, so no thread is needed to send it.
const SHORT_MESSAGE: usize = 4096;

/// What rank 0 must clear away, however the job ends.
struct Started {
    children: Vec<Child>,
    sockets: Option<TempDir>,
}

static STARTED: Mutex<Started> = Mutex::new(Started { children: Vec::new(), sockets: None });

fn started() -> MutexGuard<'static, Started> {
    STARTED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the other ranks with this process's command line, or as one of them joins rank 0.
pub(super) fn join(rank: usize, count: usize) -> Result<Box<dyn Transport>> {
    let joined = if rank == 0 { lead(count) } else { follow(rank, count) };
    let failed = |error| Error::new(format!("the ranks cannot be started: {error}"));
    Ok(Box::new(joined.map_err(failed)?))
}

fn lead(count: usize) -> io::Result<Sockets> {
    let folder = started().sockets.insert(tempfile::tempdir()?).path().to_owned();
    let listeners = (0..count).map(|rank| UnixListener::bind(folder.join(rank.to_string())));
    let mut listeners = listeners.collect::<io::Result<Vec<_>>>()?;
    for (listener, rank) in listeners.drain(1..).zip(1_usize..) {
        let mut command = Command::new(env::current_exe()?);
        command.args(env::args_os().skip(1)).env(SOCKETS, &folder);
        command.env(LOCAL_RANK, rank.to_string()).env(LOCAL_COUNT, count.to_string());
        // Standard input is the portable way to hand over a socket.
        let child = command.stdin(OwnedFd::from(listener)).stdout(io::stderr()).spawn()?;
        started().children.push(child);
    }
    // A rank that waits on its GPU would not see a socket close.
    thread::spawn(|| {
        let has_failed = |child: &mut Child| {
            child.try_wait().is_ok_and(|end| end.is_some_and(|end| !end.success()))
        };
        while !started().children.iter_mut().any(has_failed) {
            thread::sleep(TICK);
        }
        end_for_lost_rank()
    });
    Sockets::connect(&listeners[0], &folder, 0, count)
}

fn follow(rank: usize, count: usize) -> io::Result<Sockets> {
    let leader = parent_id();
    thread::spawn(move || {
        while parent_id() == leader {
            thread::sleep(TICK);
        }
        end()
    });
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let folder = PathBuf::from(env::var_os(SOCKETS).unwrap_or_default());
    Sockets::connect(&listener, &folder, rank, count)
}

/// Every rank has joined, so the sockets need their names no longer.
pub(crate) fn forget_sockets() {
    started().sockets = None;
}

/// Waits for the ranks that this one started, if any.
pub(crate) fn wait_for_others() {
    while started().children.iter_mut().any(|child| matches!(child.try_wait(), Ok(None))) {
        thread::sleep(TICK / 10);
    }
}

/// Ends this process, and any ranks that it started.
pub(super) fn end() -> ! {
    end_with(started())
}

/// The lock is held to the end, so that only one thread gets here.
fn end_with(mut started: MutexGuard<Started>) -> ! {
    for child in &mut started.children {
        child.kill().ok();
    }
    started.sockets = None;
    signal_hook::low_level::exit(2)
}

fn end_for_lost_rank() -> ! {
    let started = started();
    if !started.children.is_empty() {
        console::report(
            Error::new("another rank has ended, and with it the job").help(recovery::after_crash()),
        );
    }
    end_with(started)
}

struct Sockets {
    to_next: UnixStream,
    from_before: UnixStream,
}

impl Sockets {
    fn connect(
        listener: &UnixListener,
        folder: &Path,
        rank: usize,
        count: usize,
    ) -> io::Result<Self> {
        let to_next = UnixStream::connect(folder.join(((rank + 1) % count).to_string()))?;
        Ok(Self { to_next, from_before: listener.accept()?.0 })
    }
}

impl Transport for Sockets {
    fn send_recv(&self, outgoing: &[u8], incoming: &mut [u8], _: &AtomicBool) {
        let send = || (&self.to_next).write_all(outgoing).unwrap_or_else(|_| end_for_lost_rank());
        thread::scope(|scope| {
            if outgoing.len() <= SHORT_MESSAGE {
                send();
            } else {
                scope.spawn(send);
            }
            (&self.from_before).read_exact(incoming).unwrap_or_else(|_| end_for_lost_rank());
        });
    }

    fn abort(&self) -> ! {
        end()
    }
}
