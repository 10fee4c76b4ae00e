//! Connects the ranks' GPUs through NCCL and tests the connection, within a time limit.
//!
//! The ranks compare their outcomes on the host after each stage, so all go on or all give up.

use std::time::{Duration, Instant};

use bert_kernels::{Backend, Collectives, SetupError};
use serde::{Deserialize, Serialize};
use toolkit::{Error, console};

use super::Ranks;
use super::plan::DdpBackend;
use super::ring::Ring;

/// An odd number, and enough to fill several of NCCL's channels.
const TRIAL_VALUES: usize = 100_003;
/// An abort that works takes about a second.
const ABORT_TIMEOUT: Duration = Duration::from_secs(15);

/// What went wrong on a rank. The most telling kind is first: one rank's error hangs the others.
#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Failed(String),
    WrongResult,
    JoinHangs,
    TrialHangs,
}

impl Fault {
    fn from_setup(error: SetupError, if_timed_out: Self) -> Self {
        match error {
            SetupError::TimedOut => if_timed_out,
            SetupError::Failed(cause) => Self::Failed(cause),
        }
    }
}

/// The fault that all ranks report.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RankFault {
    fault: Fault,
    rank: usize,
}

/// Returns `None` if the host is to sum the gradients.
pub(crate) fn connect(
    ranks: &Ranks,
    ring: &Ring,
    backend: &dyn Backend,
) -> toolkit::Result<Option<Box<dyn Collectives>>> {
    let is_required = ranks.any(ranks.ddp_backend == DdpBackend::Nccl);
    if ranks.any(ranks.ddp_backend == DdpBackend::Host) {
        console::note("ranks: the host sums the gradients");
        return Ok(None);
    }
    let library = backend.collectives();
    if !ranks.any(library.is_some()) && !is_required {
        return Ok(None);
    }
    let library = library.unwrap_or_else(|| Err("the device is not a CUDA GPU".into()));
    let timeout = ranks.nccl_timeout;
    let cause = match on_all_ranks(ring, library.map_err(Fault::Failed)) {
        Err(fault) => fault.describe(timeout),
        Ok(library) => {
            let Err(fault) = join_and_test(ring, &*library, timeout) else {
                console::note(format_args!("ranks: {} sums the gradients", library.name()));
                return Ok(Some(library));
            };
            let cause = fault.describe(timeout);
            if ranks.any(!library.abort(timeout.min(ABORT_TIMEOUT))) {
                let error = Error::new(format!("NCCL has left a GPU unusable: {cause}"));
                return Err(ranks.together(error.help("--ddp-backend host trains without NCCL")));
            }
            cause
        }
    };
    if is_required {
        let error = Error::new(format!("NCCL cannot be used: {cause}"));
        return Err(ranks.together(error.help("--ddp-backend host trains without NCCL")));
    }
    console::warn(format_args!(
        "the gradients are summed on the host, which is slower: {cause}. --ddp-backend host skips NCCL"
    ));
    Ok(None)
}

/// `timeout` is for all stages together.
fn join_and_test(
    ring: &Ring,
    library: &dyn Collectives,
    timeout: Duration,
) -> Result<(), RankFault> {
    let started = Instant::now();
    let time_left = || timeout.saturating_sub(started.elapsed());
    let in_joining = |error| Fault::from_setup(error, Fault::JoinHangs);
    let id = if ring.rank == 0 { library.new_id(time_left()) } else { Ok(Vec::new()) };
    let id = ring.all_gather(on_all_ranks(ring, id.map_err(in_joining))?).swap_remove(0);
    on_all_ranks(ring, library.join(&id, ring.rank, ring.count, time_left()).map_err(in_joining))?;
    on_all_ranks(ring, test(ring, library, time_left()))
}

/// Sums and broadcasts small whole numbers, whose results are exact in any order.
fn test(ring: &Ring, library: &dyn Collectives, timeout: Duration) -> Result<(), Fault> {
    let value = |rank: usize, at: usize| ((at * (rank + 1)) % 251) as f32;
    let values_of = |rank| Vec::from_iter((0..TRIAL_VALUES).map(|at| value(rank, at)));
    let sums = (0..TRIAL_VALUES).map(|at| (0..ring.count).map(|rank| value(rank, at)).sum::<f32>());
    let results = library
        .trial(values_of(ring.rank), timeout)
        .map_err(|error| Fault::from_setup(error, Fault::TrialHangs))?;
    if results == [sums.collect(), values_of(0)] { Ok(()) } else { Err(Fault::WrongResult) }
}

/// Fails with the same fault on every rank, if `local` is an error on any rank.
fn on_all_ranks<T>(ring: &Ring, local: Result<T, Fault>) -> Result<T, RankFault> {
    let sent = serde_json::to_vec(&local.as_ref().err()).expect("a fault is plain data");
    let faults = ring.all_gather(sent).into_iter().enumerate().filter_map(|(rank, bytes)| {
        let fault: Option<Fault> = serde_json::from_slice(&bytes).expect("the ranks are one build");
        Some(RankFault { fault: fault?, rank })
    });
    match faults.min() {
        Some(fault) => Err(fault),
        None => local.map_err(|fault| RankFault { fault, rank: ring.rank }),
    }
}

impl RankFault {
    /// The cause, and what to try.
    fn describe(&self, timeout: Duration) -> String {
        let timeout = humantime::format_duration(timeout);
        // Copies straight between GPUs hang or corrupt data on some GeForce cards and under an IOMMU.
        let remedy = if std::env::var("NCCL_P2P_DISABLE").is_ok_and(|value| value == "1") {
            "Set NCCL_DEBUG=INFO to see NCCL's own log"
        } else {
            "Try again with NCCL_P2P_DISABLE=1"
        };
        let cause = match &self.fault {
            Fault::Failed(cause) => cause.clone(),
            Fault::WrongResult => format!("NCCL gets a sum of known values wrong. {remedy}"),
            Fault::JoinHangs => format!(
                "NCCL has not joined the ranks within {timeout}. {remedy}, or raise --nccl-timeout if \
                 it is only slow"
            ),
            Fault::TrialHangs => {
                format!("NCCL has not finished a first exchange within {timeout}. {remedy}")
            }
        };
        format!("on rank {}, {cause}", self.rank)
    }
}
