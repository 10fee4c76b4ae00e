//! Stands in for `mpi.rs`. There is no such world, so nothing but `join` can be called.

use toolkit::{Error, Result};

pub(super) enum World {}

impl World {
    pub(super) fn join(launched: usize) -> Result<Self> {
        Err(Error::new(format!("{launched} processes were started, but this build has no MPI"))
            .help("use `tools/just ranks=N`, or build with `--features mpi`"))
    }

    pub(super) fn rank_and_size(&self) -> (usize, usize) {
        match *self {}
    }

    pub(super) fn sum<T>(&self, _: &mut [T]) {
        match *self {}
    }

    pub(super) fn broadcast(&self, _: &mut Vec<u8>) {
        match *self {}
    }

    pub(super) fn abort(&self) -> ! {
        match *self {}
    }
}
