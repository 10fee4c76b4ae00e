//! Where the arithmetic runs, and in what precision.

pub(crate) mod failure;
mod gpus;
pub(crate) mod pass_size;
pub(crate) mod precision;
pub(crate) mod verify;

use std::sync::Arc;

use bert_kernels::{Backend, Cpu, Plain};
use clap::ValueEnum;
use toolkit::{Result, console};

use self::gpus::{Api, Missing};
use self::precision::{Backends, PrecisionChoice};

/// The value of `--device`.
#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda,
    Wgpu,
}

impl DeviceChoice {
    /// The number of the machine's CUDA GPUs, unless another device is asked for.
    pub fn cuda_cards(self) -> usize {
        match self {
            Self::Auto | Self::Cuda => gpus::cuda_cards(),
            Self::Cpu | Self::Wgpu => 0,
        }
    }
}

/// The device of this process, with a backend for each of its precisions.
pub struct Hardware {
    backends: Backends,
    precision: PrecisionChoice,
    pub is_gpu: bool,
}

impl Hardware {
    /// `local_rank` is this process's number among its job's on this machine, which take its GPUs in turn.
    pub fn open(
        device: DeviceChoice,
        precision: PrecisionChoice,
        local_rank: usize,
    ) -> Result<Self> {
        let named = |api: Api| api.open(true, local_rank).map_err(Missing::into_error);
        let gpu = match device {
            DeviceChoice::Auto => best_gpu(local_rank),
            DeviceChoice::Cpu => None,
            DeviceChoice::Cuda => Some(named(Api::Cuda)?),
            DeviceChoice::Wgpu => Some(named(Api::Wgpu)?),
        };
        let is_gpu = gpu.is_some();
        let backends = gpu.unwrap_or_else(|| Backends::of_cpu(precision));
        backends.require(precision)?;
        if is_gpu {
            failure::report_panics(backends.name());
        }
        Ok(Self { backends, precision, is_gpu })
    }

    /// The backend that checks this device: the CPU's kernels for a GPU, and plain burn operations
    /// for the CPU.
    pub fn reference(&self) -> Arc<dyn Backend> {
        if self.is_gpu { Arc::new(Cpu::best()) } else { Arc::new(Plain::f32()) }
    }

    /// The device's name, for messages.
    pub fn name(&self) -> String {
        let name = self.backends.name();
        if self.is_gpu {
            name
        } else {
            format!("{} CPU threads with {name}", rayon::current_num_threads())
        }
    }
}

/// The first GPU that opens. It says what it takes and why, and warns of a GPU that it must leave unused.
fn best_gpu(local_rank: usize) -> Option<Backends> {
    let mut passed_over = Vec::new();
    let found = [Api::Cuda, Api::Wgpu].into_iter().find_map(|api| {
        api.open(false, local_rank).map_err(|missing| passed_over.push(missing)).ok()
    });
    if local_rank > 0 {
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
