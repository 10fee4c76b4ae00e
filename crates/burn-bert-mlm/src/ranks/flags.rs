//! How many processes a run has, and how they talk.

use std::time::Duration;

use clap::{Args, ValueEnum};
use toolkit::{Error, Result};

use super::launcher;

const MOST_LOCAL_RANKS: usize = 64;
/// As in Transformers. Rank 0 may take long over a download or a checkpoint, while the others wait.
const TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// NCCL usually starts within seconds, and more slowly with many machines.
const NCCL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args, Default)]
#[command(next_help_heading = "Several processes")]
pub(crate) struct RankFlags {
    /// Train in this many processes on this machine, without MPI; auto takes one for each CUDA card
    /// [default: 1, or those that mpirun or srun started]
    #[arg(long, value_name = "N|auto", value_parser = RankCount::parse)]
    ranks: Option<RankCount>,

    /// End the job when nothing has come from the other ranks for this long [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = seconds_or_time)]
    ddp_timeout: Option<Duration>,

    /// What sums the ranks' gradients; auto takes NCCL where it works, and otherwise the host (the CPU)
    #[arg(long, value_name = "NAME", value_enum, default_value_t)]
    ddp_backend: DdpBackend,

    /// Give up on NCCL if joining it and a first exchange take longer than this, or than half of
    /// --ddp-timeout [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = seconds_or_time)]
    nccl_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(super) enum DdpBackend {
    #[default]
    Auto,
    Nccl,
    Host,
}

#[derive(Clone, Copy)]
enum RankCount {
    Auto,
    Count(usize),
}

impl RankCount {
    fn parse(text: &str) -> Result<Self, String> {
        if text == "auto" {
            return Ok(Self::Auto);
        }
        let count = toolkit::parse::within(1, MOST_LOCAL_RANKS)(text);
        count.map(Self::Count).map_err(|expected| expected + ", or auto")
    }
}

/// Transformers takes a number of seconds.
fn seconds_or_time(text: &str) -> Result<Duration, String> {
    let time = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    let time = time.ok().filter(|time| time.as_secs() > 0);
    time.ok_or_else(|| "expected a time of a second or more, such as 90s or 10m".into())
}

/// Who starts the ranks, and how many.
#[derive(Clone, Copy)]
pub(super) enum Start {
    Alone,
    Launched(usize),
    Local(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(super) start: Start,
    pub(super) timeout: Duration,
    pub(super) ddp_backend: DdpBackend,
    pub(super) nccl_timeout: Duration,
}

impl RankFlags {
    /// `cards` counts those that the run could use.
    pub(crate) fn plan(&self, cards: impl FnOnce() -> usize) -> Result<Plan> {
        let launched = launcher::job_size().filter(|&size| size > 1);
        let start = match (launcher::started_with(), launched, self.ranks) {
            (Some(count), ..) => Start::Local(count),
            (_, Some(size), Some(RankCount::Count(count))) if count != size => {
                return Err(Error::new(format!(
                    "--ranks is {count}, and {size} processes were started"
                ))
                .help("under mpirun or srun, leave --ranks out"));
            }
            (_, Some(size), _) => Start::Launched(size),
            (_, None, None) => Start::Alone,
            (_, None, Some(RankCount::Count(count))) => Start::Local(count),
            (_, None, Some(RankCount::Auto)) => Start::Local(cards()),
        };
        let start = if matches!(start, Start::Local(0 | 1)) { Start::Alone } else { start };
        let timeout = self.ddp_timeout.unwrap_or(TIMEOUT);
        // The watchdog must not end the job while the ranks still wait for NCCL.
        let nccl_timeout = self.nccl_timeout.unwrap_or(NCCL_TIMEOUT).min(timeout / 2);
        Ok(Plan { start, timeout, ddp_backend: self.ddp_backend, nccl_timeout })
    }
}

impl Plan {
    /// The processes among which we share out the cores. A launcher does that itself.
    pub(crate) fn local_ranks(self) -> usize {
        if let Start::Local(count) = self.start { count } else { 1 }
    }
}
