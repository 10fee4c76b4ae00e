//! What one training step asks of a GPU, as CubeCL and wgpu see it. The kernels are launched but
//! not run, so a software device does for a model of any size.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bert_kernels::{Backend, Plain, Wgpu};
use bert_model::{Config, SyntheticTraining};
use burn_tensor::{DType, Device, DeviceKind};
use clap::Args;
use cubecl::dry_run::DryRun;
use cubecl::logging::{LaunchObservation, LaunchObserver};
use serde_json::json;
use toolkit::Outcome;

#[derive(Args)]
pub(crate) struct Flags {
    /// Layers of BERT-base
    layers: usize,
    rows: usize,
    length: usize,
    /// Use the plain twins
    #[arg(long)]
    plain: bool,
}

static LAUNCHES: AtomicU64 = AtomicU64::new(0);
static READS: AtomicU64 = AtomicU64::new(0);

struct Counter;

impl LaunchObserver for Counter {
    fn launched(&self, _kernel: &'static str) {
        LAUNCHES.fetch_add(1, Relaxed);
    }
}

/// Every read from the device, whoever asks for it, maps a buffer and waits.
impl log::Log for Counter {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("wgpu_core")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata())
            && record.args().to_string().starts_with("Buffer::map_async")
        {
            READS.fetch_add(1, Relaxed);
        }
    }

    fn flush(&self) {}
}

pub(crate) fn run(flags: &Flags) -> Outcome {
    log::set_logger(&Counter).expect("there is no other");
    log::set_max_level(log::LevelFilter::Trace);
    let _watching = (LaunchObservation::new(Arc::new(Counter)), DryRun::new());

    let device = Device::wgpu(DeviceKind::Cpu);
    let backend: Arc<dyn Backend> = match flags.plain {
        true => Arc::new(Plain { device, precision: DType::F32 }),
        false => Arc::new(Wgpu(device)),
    };
    let config = Config { num_hidden_layers: flags.layers, ..Config::default() };
    let mut training = SyntheticTraining::new(config, backend, flags.rows, flags.length);
    // The second step is counted: the first sets up what the others reuse.
    let [_, [launches, waits]] = [(); 2].map(|()| {
        training.run(1);
        [&LAUNCHES, &READS].map(|count| count.swap(0, Relaxed))
    });
    let counts = json!({ "launches": launches, "waits": waits });
    Outcome::new(&counts, counts.to_string())
}
