//! Where the arithmetic runs.

use burn::tensor::Device;
use clap::{Args, ValueEnum};
use toolkit::{Error, Result, Threads};

#[derive(Args)]
#[command(next_help_heading = "Hardware")]
pub(crate) struct Compute {
    /// Where to compute
    #[arg(long, value_enum, default_value = "auto")]
    device: DeviceName,

    /// The number format of the arithmetic
    #[arg(long, value_enum, default_value = "auto")]
    precision: Precision,

    #[command(flatten)]
    threads: Threads,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum DeviceName {
    Auto,
    Cpu,
    // Known, so that they are refused with a reason.
    #[value(hide = true)]
    Cuda,
    #[value(hide = true)]
    Wgpu,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum Precision {
    Auto,
    F32,
    #[value(hide = true)]
    Bf16,
}

impl Compute {
    /// Runs `job` on one of the pool's own threads, so that no kernel waits for a handover.
    pub(crate) fn run<T: Send>(&self, job: impl FnOnce(&Device) -> Result<T> + Send) -> Result<T> {
        if matches!(self.device, DeviceName::Cuda | DeviceName::Wgpu) {
            return Err(Error::new(
                "this build computes on the CPU only: it has no CUDA or wgpu support",
            )
            .help("use --device cpu"));
        }
        if self.precision == Precision::Bf16 {
            return Err(Error::new("the CPU computes in f32, not bf16").help("use --precision f32"));
        }
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(self.threads.count()).stack_size(16 << 20);
        pool.build().map_err(Error::new)?.install(|| job(&Device::flex()))
    }
}
