//! Where the arithmetic runs, and in what precision.

pub(crate) mod failure;
mod gpus;
mod verify;

use std::sync::Arc;

use bert_kernels::{Backend, Cpu, Plain};
use burn::tensor::DType;
use clap::{Args, ValueEnum};
use toolkit::{Error, Result, Threads, console};

use self::gpus::{Api, Missing};
pub(crate) use self::verify::{Purpose, is_within_tolerance};
use crate::ranks;

#[derive(Args)]
#[command(next_help_heading = "Hardware")]
pub(crate) struct Compute {
    /// Where to compute; auto takes a GPU if the build and the machine have one
    #[arg(long, value_enum, default_value = "auto")]
    device: DeviceName,

    /// The number format of the matrix products; auto takes bf16 on a GPU that has it
    #[arg(long, value_enum, default_value = "auto")]
    precision: Precision,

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

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum Precision {
    Auto,
    F32,
    Bf16,
}

pub(crate) struct Hardware {
    /// As it was asked for. A model gets [`Hardware::verified`].
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) is_gpu: bool,
}

impl Hardware {
    /// What its results are compared with: the CPU's, or for the CPU itself the plain twins'.
    pub(crate) fn reference(&self) -> Arc<dyn Backend> {
        if self.is_gpu { Arc::new(Cpu::best()) } else { Arc::new(Plain::f32()) }
    }

    /// What computes, for people.
    pub(crate) fn name(&self) -> String {
        if self.is_gpu {
            self.backend.name()
        } else {
            format!("{} CPU threads with {}", rayon::current_num_threads(), self.backend.name())
        }
    }
}

impl Compute {
    /// Runs `job` on one of the pool's own threads, so that no kernel waits for a handover.
    pub(crate) fn run<T: Send>(
        &self,
        job: impl FnOnce(&Hardware) -> Result<T> + Send,
    ) -> Result<T> {
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(self.threads.count()).stack_size(16 << 20);
        pool.build().map_err(Error::new)?.install(|| {
            let hardware = self.hardware()?;
            if hardware.is_gpu {
                failure::report_panics(hardware.name());
            }
            job(&hardware)
        })
    }

    fn hardware(&self) -> Result<Hardware> {
        let named = |api: Api| api.open(self.precision, true).map_err(Missing::into_error);
        let gpu = match self.device {
            DeviceName::Auto => best_gpu(self.precision),
            DeviceName::Cpu => None,
            DeviceName::Cuda => Some(named(Api::Cuda)?),
            DeviceName::Wgpu => Some(named(Api::Wgpu)?),
        };
        let is_gpu = gpu.is_some();
        let wants_bf16 = self.precision == Precision::Bf16;
        let backend = match gpu {
            Some(gpu) if wants_bf16 && gpu.precision() != DType::BF16 => {
                return Err(
                    Error::new(format!("{} has no bf16", gpu.name())).help("use --precision f32")
                );
            }
            Some(gpu) => gpu,
            // The CPU's fused kernels have only f32.
            None if wants_bf16 => Arc::new(Plain { precision: DType::BF16, ..Plain::f32() }),
            None => Arc::new(Cpu::best()),
        };
        Ok(Hardware { backend, is_gpu })
    }
}

/// Also says what it takes and why, and warns of a card that it must leave unused.
fn best_gpu(precision: Precision) -> Option<Arc<dyn Backend>> {
    let mut passed_over = Vec::new();
    let found = [Api::Cuda, Api::Wgpu].into_iter().find_map(|api| {
        api.open(precision, false).map_err(|missing| passed_over.push(missing)).ok()
    });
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
