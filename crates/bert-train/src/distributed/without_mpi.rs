//! Stands in for `mpi.rs`.

use toolkit::{Error, Result};

use super::ring::Transport;

pub enum Session {}

pub fn join(launched: usize) -> Result<(usize, Box<dyn Transport>, Session)> {
    Err(Error::new(format!("{launched} processes were started, but this build has no MPI")).help(
        "on one machine, start one process, and give `train` --ranks; for several, build with \
         `tools/just mpi=1 build` or `--features mpi`",
    ))
}
