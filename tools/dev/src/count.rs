//! What one training step asks of a GPU, as CubeCL and wgpu see it. The kernels are launched but
//! not run, so a software device does for a model of any size.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bert_kernels::{AdamW, Kernels, Moments, values};
use bert_model::{Batch, Config, Init, Model};
use burn::tensor::{Device, DeviceKind, Tensor};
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
    /// Use the plain twins, which only burn fuses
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
    let config = Config { num_hidden_layers: flags.layers, ..Config::default() };
    let mut model = Model::new(config, Init::Normal, 0, &device);
    if flags.plain {
        model.kernels = Kernels::Plain;
    }
    let zeros =
        |weight: &Tensor<2>| Moments { first: weight.zeros_like(), second: weight.zeros_like() };
    let mut moments = Vec::from_iter(model.weights.values().map(zeros));
    let (mut batch, ids) = (Batch::default(), Vec::from_iter(0..flags.length as u32));
    for _ in 0..flags.rows {
        batch.push_text(&ids, (0..flags.length * 15 / 100).map(|position| (position, 0)));
    }

    // The last of these is counted: the first sets up what the others reuse.
    let mut counts = json!({});
    for _ in 0..2 {
        let targets = batch.labels().len() as f64;
        let (losses, gradients) = model.gradients(&batch, [targets, 0.0], false);
        let norm = model.kernels.length(&Vec::from_iter(gradients.values()));
        let settings = AdamW {
            learning_rate: 1e-4,
            betas: (0.9, 0.999),
            epsilon: 1e-8,
            weight_decay: 0.01,
            step: 1,
            gradient_scale: &(norm.clone() + 1e-6).recip().clamp_max(1.0),
        };
        let weights = std::mem::take(&mut model.weights).into_iter().zip(gradients.into_values());
        for (((name, weight), gradient), old) in weights.zip(std::mem::take(&mut moments)) {
            let (weight, new) = model.kernels.adamw(weight, gradient, old, &settings);
            model.weights.insert(name, weight);
            moments.push(new);
        }
        device.sync().expect("the device works");
        let [launches, waits] = [&LAUNCHES, &READS].map(|count| count.swap(0, Relaxed));
        let _logged = (losses.targets(), values(&norm));
        let memory = device.memory_pool_usage().expect("CubeCL reports it");
        counts = json!({
            "launches": launches,
            "waits": waits,
            "waits_to_log": READS.swap(0, Relaxed),
            "bytes_between_steps": memory.bytes_in_use,
            "bytes_held": memory.bytes_reserved,
        });
    }
    Outcome::new(&counts, counts.to_string())
}
