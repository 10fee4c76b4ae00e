//! Where the arithmetic runs, and in what precision.

pub(crate) mod failure;
mod gpus;
pub(crate) mod pass_size;
mod precision;
mod verify;

use std::sync::Arc;

use bert_kernels::{Backend, Cpu, Plain};
use clap::{Args, ValueEnum};
use toolkit::{Error, Result, Threads, console};

use self::gpus::{Api, Missing};
use self::precision::{Backends, Wish};
pub(crate) use self::precision::{Precision, Purpose};
pub(crate) use self::verify::is_within_tolerance;
use crate::ranks;

#[derive(Args)]
#[command(next_help_heading = "Hardware")]
pub(crate) struct Compute {
    /// Where to compute; auto takes a GPU if the build and the machine have one
    #[arg(long, value_enum, default_value = "auto")]
    device: DeviceName,

    /// The number format of the matrix products; auto takes bf16 on a GPU that has it, or else fp16,
    /// and bf16 to train on a CPU where that is faster
    #[arg(long, value_enum, default_value = "auto")]
    precision: Wish,

    #[command(flatten)]
    threads: Threads,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum DeviceName {
    Auto,
    Cpu,
    Cuda,
    Wgpu,
}

pub(crate) struct Hardware {
    backends: Backends,
    wish: Wish,
    pub(crate) is_gpu: bool,
}

impl Hardware {
    /// What its results are compared with: the CPU's, or for the CPU itself the plain twins'.
    pub(crate) fn reference(&self) -> Arc<dyn Backend> {
        if self.is_gpu { Arc::new(Cpu::best()) } else { Arc::new(Plain::f32()) }
    }

    /// What this process holds of the GPU's memory, if it computes on one. This may wait for it.
    pub(crate) fn memory_of(&self, backend: &dyn Backend) -> Option<u64> {
        let usage = self.is_gpu.then(|| backend.device().memory_pool_usage()).flatten();
        usage.map(|usage| usage.bytes_reserved)
    }

    /// What computes, for people.
    pub(crate) fn name(&self) -> String {
        let name = self.backends.name();
        if self.is_gpu {
            name
        } else {
            format!("{} CPU threads with {name}", rayon::current_num_threads())
        }
    }
}

impl Compute {
    /// Runs `job` on one of the pool's own threads, so that no kernel waits for a handover.
    pub(crate) fn run<T: Send>(
        &self,
        job: impl FnOnce(&Hardware) -> Result<T> + Send,
    ) -> Result<T> {
        self.run_as_one_of(1, job)
    }

    /// The same in one of several processes that share the cores.
    pub(crate) fn run_as_one_of<T: Send>(
        &self,
        processes: usize,
        job: impl FnOnce(&Hardware) -> Result<T> + Send,
    ) -> Result<T> {
        let threads = self.threads.for_one_of(processes);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20);
        pool.build().map_err(Error::new)?.install(|| {
            let hardware = self.hardware()?;
            if hardware.is_gpu {
                failure::report_panics(hardware.name());
            }
            job(&hardware)
        })
    }

    /// The machine's CUDA cards, unless another device is asked for.
    pub(crate) fn cuda_cards(&self) -> usize {
        match self.device {
            DeviceName::Auto | DeviceName::Cuda => gpus::cuda_cards(),
            DeviceName::Cpu | DeviceName::Wgpu => 0,
        }
    }

    fn hardware(&self) -> Result<Hardware> {
        let named = |api: Api| api.open(true).map_err(Missing::into_error);
        let gpu = match self.device {
            DeviceName::Auto => best_gpu(),
            DeviceName::Cpu => None,
            DeviceName::Cuda => Some(named(Api::Cuda)?),
            DeviceName::Wgpu => Some(named(Api::Wgpu)?),
        };
        let is_gpu = gpu.is_some();
        let backends = gpu.unwrap_or_else(|| Backends::of_cpu(self.precision));
        backends.require(self.precision)?;
        Ok(Hardware { backends, wish: self.precision, is_gpu })
    }
}

/// Also says what it takes and why, and warns of a card that it must leave unused.
fn best_gpu() -> Option<Backends> {
    let mut passed_over = Vec::new();
    let found = [Api::Cuda, Api::Wgpu]
        .into_iter()
        .find_map(|api| api.open(false).map_err(|missing| passed_over.push(missing)).ok());
    if ranks::local_rank() > 0 {
        return found;
    }
    let causes = Vec::from_iter(passed_over.iter().map(|missing| missing.cause.as_str()));
    let causes = if cfg!(any(feature = "cuda", feature = "wgpu")) {
        causes.join(", and ")
    } else {
        "this build has no GPU support".into()
    };
    console::note(match &found {
        Some(gpu) => format!("device: {}, since a GPU goes before the CPU", gpu.name()),
        None => format!("device: the CPU, since {causes}"),
    });
    for Missing { cause, remedy } in passed_over.iter().filter(|_| found.is_none()) {
        if let Some(remedy) = remedy {
            console::warn(format_args!(
                "THE GPU IS NOT USED, and the CPU is many times slower: {cause}"
            ));
            console::warn(format_args!("to use the GPU, {remedy}; --device cpu silences this"));
        }
    }
    found
}
