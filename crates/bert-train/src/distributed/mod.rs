//! The processes of a data-parallel job. A process on its own is a job of one rank.
//!
//! Every method that talks must be called by all ranks, in the same order.

#[cfg_attr(feature = "mpi", path = "mpi.rs")]
#[cfg_attr(not(feature = "mpi"), path = "without_mpi.rs")]
mod mpi;

mod exchange;
mod gradient_sum;
pub(crate) mod launcher;
mod local;
mod nccl_setup;
pub(crate) mod plan;
mod ring;
mod watchdog;

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use toolkit::{Error, Outcome, Result, console};

pub(crate) use self::exchange::Exchange;
pub(crate) use self::gradient_sum::{GradientSum, Summed};
use self::plan::{DdpBackend, Plan, Start};
use self::ring::Ring;
use self::watchdog::Watchdog;

pub struct Ranks {
    /// From 0. Rank 0 writes and reports.
    pub rank: usize,
    pub count: usize,
    ring: Option<Arc<Ring>>,
    ddp_backend: DdpBackend,
    nccl_timeout: Duration,
    /// Whether all ranks are failing at the same point, so that none is left waiting.
    fail_together: Cell<bool>,
}

impl Ranks {
    /// Starts or joins any other ranks, and runs `job`. A rank that fails alone ends them all.
    pub fn run(plan: Plan, job: impl FnOnce(&Self) -> Result<Outcome>) -> Result<Outcome> {
        let (rank, count, transport, _session) = match plan.start {
            Start::Alone => return job(&Self::alone()),
            Start::Launched(count) => {
                let (rank, transport, session) = mpi::join(count)?;
                (rank, count, transport, Some(session))
            }
            Start::Local(count) => {
                let rank = launcher::started_with().map_or(0, |_| launcher::local_rank());
                (rank, count, local::join(rank, count)?, None)
            }
        };
        if rank > 0 {
            console::silence();
        }
        let watchdog = Watchdog::start(rank, plan.timeout, local::end);
        let ring = Arc::new(Ring::new(rank, count, transport, watchdog));
        let ranks = Self {
            rank,
            count,
            ring: Some(ring.clone()),
            ddp_backend: plan.ddp_backend,
            nccl_timeout: plan.nccl_timeout,
            fail_together: Cell::new(false),
        };
        ranks.any(false);
        local::forget_sockets();

        // After a panic, too, the others would wait.
        let Ok(result) = panic::catch_unwind(AssertUnwindSafe(|| job(&ranks))) else {
            ring.transport.abort()
        };
        if let Err(error) = &result
            && !ranks.fail_together.get()
        {
            console::report(format_args!("rank {rank}: {error}"));
            ring.transport.abort()
        }
        local::wait_for_others();
        if rank > 0 { Ok(Outcome::printed()) } else { result }
    }

    /// This process as a job of its own, whoever started it.
    pub fn alone() -> Self {
        Self {
            rank: 0,
            count: 1,
            ring: None,
            ddp_backend: DdpBackend::Auto,
            nccl_timeout: Duration::ZERO,
            fail_together: Cell::new(false),
        }
    }

    /// Marks an error that every rank meets here, so that it is reported once.
    pub fn together(&self, error: Error) -> Error {
        self.fail_together.set(true);
        error
    }

    /// Replaces each value by its sum over the ranks.
    pub(crate) fn all_reduce(&self, values: &mut [f64]) {
        if let Some(ring) = &self.ring {
            ring.all_reduce_few(values);
        }
    }

    /// Whether it holds on any rank.
    pub fn any(&self, holds: bool) -> bool {
        let mut votes = [f64::from(holds)];
        self.all_reduce(&mut votes);
        votes[0] > 0.0
    }

    /// Returns once every rank has come here.
    pub(crate) fn barrier(&self) {
        self.any(false);
    }

    /// What rank 0 alone computes.
    pub fn on_rank_0<T: Serialize + DeserializeOwned>(
        &self,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(ring) = &self.ring else { return compute() };
        let mut bytes = Vec::new();
        if self.rank == 0 {
            bytes = serde_json::to_vec(&compute()?).map_err(Error::new)?;
        }
        serde_json::from_slice(&ring.all_gather(bytes)[0]).map_err(Error::new)
    }

    /// Fails unless every rank has the same `value`.
    pub fn require_same(&self, value: &impl Serialize, what: &str) -> Result<()> {
        if self.count == 1 {
            return Ok(());
        }
        let digest = toolkit::Digest::of(&serde_json::to_vec(value).map_err(Error::new)?);
        if self.any(self.on_rank_0(|| Ok(digest.clone()))? != digest) {
            Err(self.together(
                Error::new(format!("the ranks differ in {what}"))
                    .help("give every rank the same build, flags, files and kind of processor"),
            ))
        } else {
            Ok(())
        }
    }

    /// How many ranks run on this machine.
    pub fn on_this_machine(&self) -> usize {
        let Some(ring) = &self.ring else { return 1 };
        let name = sysinfo::System::host_name().unwrap_or_default().into_bytes();
        ring.all_gather(name.clone()).iter().filter(|other| **other == name).count()
    }
}
