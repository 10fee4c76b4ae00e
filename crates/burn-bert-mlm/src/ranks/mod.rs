//! The processes of a data-parallel job. A process on its own is a job of one rank.
//!
//! Every method that talks must be called by all ranks, in the same order.

#[cfg_attr(feature = "mpi", path = "mpi.rs")]
#[cfg_attr(not(feature = "mpi"), path = "without_mpi.rs")]
mod world;

mod launcher;

use std::cell::Cell;

use bert_kernels::Gradients;
use serde::Serialize;
use serde::de::DeserializeOwned;
use toolkit::{Error, Outcome, Result, console};

pub(crate) use self::launcher::local_rank;
use self::world::World;

/// Values in a message: few enough that the sum is taken in the cache.
const MESSAGE_VALUES: usize = 1 << 20;

pub(crate) struct Ranks {
    /// From 0. Rank 0 writes and reports.
    pub(crate) rank: usize,
    pub(crate) count: usize,
    world: Option<World>,
    /// Whether all ranks are failing at the same point, so that none is left waiting.
    fail_together: Cell<bool>,
}

impl Ranks {
    /// Joins the other ranks, if a launcher started several, and runs `job`. A rank that fails
    /// alone ends them all.
    pub(crate) fn run(job: impl FnOnce(&Self) -> Result<Outcome>) -> Result<Outcome> {
        let size = launcher::job_size().filter(|&size| size > 1);
        let world = size.map(World::join).transpose()?;
        let (rank, count) = world.as_ref().map_or((0, 1), World::rank_and_size);
        if rank > 0 {
            console::silence();
        }
        let ranks = Self { rank, count, world, fail_together: Cell::new(false) };
        let result = job(&ranks);
        match (&result, &ranks.world) {
            (Err(error), Some(world)) if !ranks.fail_together.get() => {
                console::report(format_args!("rank {rank}: {error}"));
                world.abort()
            }
            _ if rank > 0 => Ok(Outcome::printed()),
            _ => result,
        }
    }

    /// This process as a job of its own, whoever started it.
    pub(crate) fn alone() -> Self {
        Self { rank: 0, count: 1, world: None, fail_together: Cell::new(false) }
    }

    pub(crate) fn leads(&self) -> bool {
        self.rank == 0
    }

    /// Marks an error that every rank meets here, so that it is reported once.
    pub(crate) fn together(&self, error: Error) -> Error {
        self.fail_together.set(true);
        error
    }

    /// Replaces each value by its sum over the ranks.
    pub(crate) fn sum(&self, values: &mut [f64]) {
        if let Some(world) = &self.world {
            world.sum(values);
        }
    }

    /// Whether it holds on any rank.
    pub(crate) fn any(&self, holds: bool) -> bool {
        let mut votes = [f64::from(holds)];
        self.sum(&mut votes);
        votes[0] > 0.0
    }

    /// What rank 0 alone computes.
    pub(crate) fn on_rank_0<T: Serialize + DeserializeOwned>(
        &self,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(world) = &self.world else { return compute() };
        let mut bytes = Vec::new();
        if self.leads() {
            bytes = serde_json::to_vec(&compute()?).map_err(Error::new)?;
        }
        world.broadcast(&mut bytes);
        serde_json::from_slice(&bytes).map_err(Error::new)
    }

    /// Fails unless every rank has the same `value`.
    pub(crate) fn require_same(&self, value: &impl Serialize, what: &str) -> Result<()> {
        if self.count == 1 {
            return Ok(());
        }
        let own = toolkit::Digest::of(&serde_json::to_vec(value).map_err(Error::new)?);
        if self.any(self.on_rank_0(|| Ok(own.clone()))? != own) {
            Err(self.together(
                Error::new(format!("the ranks differ in {what}"))
                    .help("give every rank the same build, flags, files and kind of processor"),
            ))
        } else {
            Ok(())
        }
    }

    /// Replaces each gradient by its sum over the ranks, which must all have the same ones set.
    pub(crate) fn sum_gradients(&self, gradients: &Gradients) {
        let Some(world) = &self.world else { return };
        gradients.edit(|values| {
            for message in values.chunks_mut(MESSAGE_VALUES) {
                world.sum(message);
            }
        });
    }
}
