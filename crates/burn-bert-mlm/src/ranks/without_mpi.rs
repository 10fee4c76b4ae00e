//! Stands in for `mpi.rs`.

use toolkit::{Error, Result};

use super::ring::Link;

pub(super) enum Session {}

pub(super) fn join(launched: usize) -> Result<(usize, Box<dyn Link>, Session)> {
    Err(Error::new(format!("{launched} processes were started, but this build has no MPI")).help(
        "on one machine, start one process, and give `train` --ranks; for several, build with \
         `tools/just ranks=2 build` or `--features mpi`",
    ))
}
