//! `check-device`: compares a device with the CPU, times a training step on it, and prints what a
//! bug report needs.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Instant;

use bert_infer::{Hardware, Precision, Purpose, is_within_tolerance, shortened, tolerating_panics};
use bert_kernels::Backend;
use bert_kernels::check::tolerance;
use bert_model::{Config, SyntheticTraining, check};
use bert_tasks::pretraining::{ModelType, Size};
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console::{count, escape};
use toolkit::{Outcome, parse};

use crate::shared_flags::HardwareFlags;

/// Steps are timed until they have taken this many seconds.
const TIMED_SECONDS: f64 = 1.0;

#[derive(Args)]
pub(crate) struct Flags {
    /// The model whose width is checked and whose step is timed
    #[arg(long, value_enum, default_value = "base")]
    model_size: Size,

    /// The family whose operations are checked
    #[arg(long, value_enum, default_value = "bert")]
    model_type: ModelType,

    /// Rows in the timed step; 0 times nothing [default: 64; on the CPU: 4]
    #[arg(long, value_name = "N", value_parser = parse::within(0_usize, 1 << 16))]
    per_device_train_batch_size: Option<usize>,

    /// Tokens in each of those rows
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = parse::within(1_usize, 1 << 16))]
    max_seq_length: usize,

    #[command(flatten)]
    pub(crate) hardware: HardwareFlags,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Report {
    /// Whether every comparison passed.
    passed: bool,
    /// What computed.
    device: String,
    /// The number format of the matrix products.
    precision: String,
    /// About the build, the machine, the device and its libraries.
    facts: Vec<Fact>,
    /// The largest `error` that passes.
    tolerance: f32,
    /// One for each operation, and one for a whole layer.
    comparisons: Vec<Compared>,
    /// Null if a comparison failed, or nothing was to be timed.
    step: Option<Step>,
}

#[derive(Serialize, JsonSchema)]
struct Fact {
    name: String,
    value: String,
}

#[derive(Serialize, JsonSchema)]
struct Compared {
    operation: String,
    passed: bool,
    /// The output or gradient that differs most from the CPU's, or why the device gave none.
    result: String,
    /// Its largest difference as a share of its largest value. Null if it is not finite.
    error: Option<f32>,
}

/// A training step with dropout and AdamW, on made-up rows.
#[derive(Serialize, JsonSchema)]
struct Step {
    tokens: usize,
    /// The mean, while the host runs ahead of the device.
    seconds: f64,
    /// The slowest first. Only CUDA times them.
    kernels: Vec<Kernel>,
}

#[derive(Serialize, JsonSchema)]
struct Kernel {
    /// A matmul is named by its sides m×k×n, and by which factors are transposed.
    name: String,
    launches: usize,
    /// Over all its launches in one step.
    seconds: f64,
}

pub(crate) fn run(flags: &Flags, hardware: &Hardware) -> Outcome {
    let backend = &hardware.backend(Purpose::NewRun);
    let config = flags.model_size.config(flags.model_type);
    let comparisons = tolerating_panics(|| {
        Vec::from_iter(check::everything(backend, &hardware.reference(), &config))
    });
    let comparisons = Vec::from_iter(comparisons.into_iter().map(|comparison| Compared {
        passed: is_within_tolerance(&comparison, &**backend),
        operation: comparison.operation.into(),
        result: shortened(&comparison.result),
        error: Some(comparison.error).filter(|error| error.is_finite()),
    }));
    let passed = comparisons.iter().all(|compared| compared.passed);
    let rows = flags.per_device_train_batch_size.unwrap_or(if hardware.is_gpu { 64 } else { 4 });
    let report = Report {
        passed,
        device: hardware.name(),
        precision: Precision::of(&**backend).to_string(),
        facts: facts(&**backend),
        tolerance: tolerance(backend.precision()),
        comparisons,
        step: (passed && rows > 0).then(|| time_step(backend, config, rows, flags.max_seq_length)),
    };
    Outcome::new(&report, text(&report)).with_findings(!passed)
}

fn facts(backend: &dyn Backend) -> Vec<Fact> {
    let features = [
        ("cuda", cfg!(feature = "cuda")),
        ("wgpu", cfg!(feature = "wgpu")),
        ("mpi", cfg!(feature = "mpi")),
    ];
    let features = String::from_iter(
        features.iter().filter(|(_, is_on)| *is_on).map(|(name, _)| format!(" +{name}")),
    );
    let general = [
        ("bertsmith", format!("{}{features}", env!("CARGO_PKG_VERSION"))),
        ("system", format!("{} on {}", std::env::consts::OS, std::env::consts::ARCH)),
    ];
    general
        .into_iter()
        .chain(backend.facts())
        .map(|(name, value)| Fact { name: name.into(), value })
        .collect()
}

fn time_step(backend: &Arc<dyn Backend>, config: Config, rows: usize, length: usize) -> Step {
    let mut training = SyntheticTraining::new(config, backend.clone(), rows, length);
    // The first step compiles kernels and grows the cache of buffers.
    training.run(1);
    let mut steps = 0;
    let started = Instant::now();
    while started.elapsed().as_secs_f64() < TIMED_SECONDS {
        let more = steps.max(1);
        training.run(more);
        steps += more;
    }
    let seconds = started.elapsed().as_secs_f64() / steps as f64;
    let kernels = backend.profile(&mut || training.run(1)).into_iter();
    let kernels = kernels.map(|timed| Kernel {
        name: timed.name,
        launches: timed.launches,
        seconds: timed.time.as_secs_f64(),
    });
    Step { tokens: rows * length, seconds, kernels: kernels.collect() }
}

fn text(report: &Report) -> String {
    let mut text = format!("{} in {}\n", escape(&report.device), report.precision);
    for Fact { name, value } in &report.facts {
        writeln!(text, "  {name:<14}{}", escape(value)).ok();
    }
    writeln!(
        text,
        "\nlargest differences from the CPU, where up to {:.0e} passes",
        report.tolerance
    )
    .ok();
    for Compared { operation, passed, result, error } in &report.comparisons {
        let verdict = if *passed { "ok" } else { "FAILED" };
        let error = error.map_or(String::new(), |error| format!("{error:.1e}"));
        writeln!(text, "  {operation:<18}{verdict:<8}{error:<9}{}", escape(result)).ok();
    }
    if let Some(Step { tokens, seconds, kernels }) = &report.step {
        let speed = count((*tokens as f64 / seconds) as u64);
        writeln!(
            text,
            "\na step of {} tokens: {:.2} ms, {speed} tokens/s",
            count(*tokens),
            1e3 * seconds
        )
        .ok();
        for Kernel { name, launches, seconds } in kernels {
            writeln!(text, "  {:>9.3} ms {launches:>4} × {name}", 1e3 * seconds).ok();
        }
    }
    text
}
