//! Every MPI call.

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};
use toolkit::{Error, Result};

pub(super) struct World(Universe);

impl World {
    /// `launched` is the number of processes according to the launcher.
    pub(super) fn join(launched: usize) -> Result<Self> {
        let (universe, _) = mpi::initialize_with_threading(Threading::Funneled)
            .ok_or_else(|| Error::new("MPI is already in use"))?;
        let size = universe.world().size();
        if size as usize != launched {
            return Err(Error::new(format!(
                "{launched} processes were started, but MPI sees {size}"
            ))
            .help("use the mpirun of the MPI that this was built with, or `srun --mpi=pmix`"));
        }
        Ok(Self(universe))
    }

    pub(super) fn rank_and_size(&self) -> (usize, usize) {
        (self.0.world().rank() as usize, self.0.world().size() as usize)
    }

    pub(super) fn sum<T: Equivalence + Copy>(&self, values: &mut [T]) {
        let own = values.to_vec();
        self.0.world().all_reduce_into(&own[..], values, SystemOperation::sum());
    }

    /// Gives every rank the bytes of rank 0.
    pub(super) fn broadcast(&self, bytes: &mut Vec<u8>) {
        let world = self.0.world();
        let mut length = bytes.len() as u64;
        world.process_at_rank(0).broadcast_into(&mut length);
        bytes.resize(length as usize, 0);
        world.process_at_rank(0).broadcast_into(&mut bytes[..]);
    }

    pub(super) fn abort(&self) -> ! {
        self.0.world().abort(2)
    }
}

impl Drop for World {
    /// Finalizing waits for the other ranks, which after a panic would be for ever.
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.abort();
        }
    }
}
