//! Training steps on CUDA without the check of the device, for a stand-in that computes nothing.

use std::sync::Arc;
use std::time::Instant;

use bert_kernels::check::{Operation, Sizes};
use bert_kernels::cuda::Card;
use bert_kernels::{Backend, Failure};
use bert_model::Config;
use bert_model::synthetic::SyntheticTraining;
use burn_tensor::DType;
use clap::Args;
use serde_json::json;
use toolkit::Outcome;

#[derive(Args)]
pub(crate) struct Flags {
    rows: usize,
    length: usize,
    /// Steps after the first, timed together
    #[arg(long, default_value_t = 1)]
    steps: usize,
    /// Of BERT-base's 12
    #[arg(long, default_value_t = 12)]
    layers: usize,
    /// Compute in f32, not in bf16
    #[arg(long)]
    f32: bool,
    /// Then run each operation alone, at head sizes that reach every kernel
    #[arg(long)]
    every_kernel: bool,
}

pub(crate) fn backend(is_f32: bool) -> Arc<dyn Backend> {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("error: {}", Failure::from_panic(panic.payload()))
    }));
    let card = Card::open(0).expect("there is a card or a stand-in");
    Arc::new(card.backend(if is_f32 { DType::F32 } else { DType::BF16 }))
}

pub(crate) fn run(flags: &Flags) -> Outcome {
    let (backend, config) =
        (backend(flags.f32), Config { num_hidden_layers: flags.layers, ..Config::default() });
    let mut training = SyntheticTraining::new(config, backend.clone(), flags.rows, flags.length);
    // In the stand-in's trace, each read ends a part: the set-up, the first step, and the others.
    backend.values(&backend.upload(vec![0.0], [1, 1]));
    let mut timed = |steps| {
        let started = Instant::now();
        training.run(steps);
        started.elapsed().as_secs_f64()
    };
    let (first, later) = (timed(1), timed(flags.steps));
    let report = json!({
        "first_step_seconds": first,
        "step_seconds": later / flags.steps.max(1) as f64,
    });
    if flags.every_kernel {
        for (hidden, heads) in [(64, 2), (1024, 16), (18, 3)] {
            let sizes = Sizes {
                sequences: vec![9],
                hidden,
                heads,
                outputs: 3 * heads + 2,
                dropout: 0.1,
                window: None,
            };
            for operation in Operation::on_every_device() {
                operation.results(&*backend, &sizes);
            }
        }
    }
    Outcome::new(&report, report.to_string())
}
