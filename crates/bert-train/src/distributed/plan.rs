//! How many processes a job has, who starts them, and how they talk.

use std::time::Duration;

use clap::ValueEnum;
use toolkit::{Error, Result};

use super::launcher;

const MOST_LOCAL_RANKS: usize = 64;
/// As in Transformers. Rank 0 may take long over a download or a checkpoint, while the others wait.
const TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// NCCL usually starts within seconds, and more slowly with many machines.
const NCCL_TIMEOUT: Duration = Duration::from_secs(60);

/// What sums the ranks' gradients.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum DdpBackend {
    #[default]
    Auto,
    Nccl,
    Host,
}

/// The value of `--ranks`.
#[derive(Clone, Copy)]
pub enum RankCount {
    Auto,
    Count(usize),
}

impl RankCount {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text == "auto" {
            return Ok(Self::Auto);
        }
        let count = toolkit::parse::within(1, MOST_LOCAL_RANKS)(text);
        count.map(Self::Count).map_err(|expected| expected + ", or auto")
    }
}

/// `--ddp-timeout` and `--nccl-timeout`, where they are given.
pub struct Timeouts {
    pub ranks: Option<Duration>,
    pub nccl: Option<Duration>,
}

/// Who starts the ranks, and how many.
#[derive(Clone, Copy)]
pub enum Start {
    Alone,
    Launched(usize),
    Local(usize),
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub start: Start,
    pub timeout: Duration,
    pub ddp_backend: DdpBackend,
    pub nccl_timeout: Duration,
}

impl Plan {
    /// `cards` counts the GPUs that the job could use.
    pub fn new(
        ranks: Option<RankCount>,
        cards: impl FnOnce() -> usize,
        ddp_backend: DdpBackend,
        timeouts: Timeouts,
    ) -> Result<Self> {
        let launched = launcher::job_size().filter(|&size| size > 1);
        let start = match (launcher::started_with(), launched, ranks) {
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
        let timeout = timeouts.ranks.unwrap_or(TIMEOUT);
        // The watchdog must not end the job while the ranks still wait for NCCL.
        let nccl_timeout = timeouts.nccl.unwrap_or(NCCL_TIMEOUT).min(timeout / 2);
        Ok(Self { start, timeout, ddp_backend, nccl_timeout })
    }

    /// The processes among which we share out the cores. A launcher does that itself.
    pub fn local_ranks(self) -> usize {
        if let Start::Local(count) = self.start { count } else { 1 }
    }
}
