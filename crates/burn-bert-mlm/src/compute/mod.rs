//! Where the arithmetic runs, and in what precision.

mod failure;
mod gpus;

use bert_model::Model;
use burn::tensor::{DType, Device};
use clap::{Args, ValueEnum};
use toolkit::{Error, Result, Threads, console};

use self::gpus::Api;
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
    pub(crate) device: Device,
    precision: DType,
    /// The card and how it is reached. `None` for the CPU.
    pub(crate) gpu: Option<String>,
}

impl Hardware {
    /// Sets the precision of a model that is on this device.
    pub(crate) fn fit(&self, model: Model) -> Model {
        model.with_precision(self.precision)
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
            hardware.gpu.iter().for_each(|gpu| failure::report_panics(gpu.clone()));
            job(&hardware)
        })
    }

    fn hardware(&self) -> Result<Hardware> {
        let named = |api: Api| {
            let refuse = |cause| Error::new(cause).help("use --device cpu, or see docs/gpus.md");
            api.open(true).map(Some).map_err(refuse)
        };
        let found = match self.device {
            DeviceName::Auto => best_gpu(),
            DeviceName::Cpu => None,
            DeviceName::Cuda => named(Api::Cuda)?,
            DeviceName::Wgpu => named(Api::Wgpu)?,
        };
        let (device, gpu) = found.unzip();
        let device = device.unwrap_or_else(Device::flex);
        let precision = match (self.precision, &gpu, device.supports_dtype(DType::BF16)) {
            (Precision::Bf16, Some(gpu), false) => {
                return Err(Error::new(format!("{gpu} has no bf16")).help("use --precision f32"));
            }
            (Precision::Bf16, ..) | (Precision::Auto, Some(_), true) => DType::BF16,
            _ => DType::F32,
        };
        Ok(Hardware { device, precision, gpu })
    }
}

/// Also says what it takes, and why.
fn best_gpu() -> Option<(Device, String)> {
    let mut causes = Vec::new();
    let found = [Api::Cuda, Api::Wgpu]
        .into_iter()
        .filter(|api| api.is_built())
        .find_map(|api| api.open(false).map_err(|cause| causes.push(cause)).ok());
    let choice = match &found {
        Some((_, gpu)) => format!("{gpu}, since a GPU goes before the CPU"),
        None if causes.is_empty() => "the CPU, since this build has no GPU support".into(),
        None => format!("the CPU, since {}", causes.join(", and ")),
    };
    if ranks::local_rank() == 0 {
        console::note(format_args!("device: {choice}"));
    }
    found
}
