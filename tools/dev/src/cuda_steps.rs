//! Training steps on CUDA without the check of the device, for a stand-in that computes nothing.

use std::sync::Arc;
use std::time::Instant;

use bert_kernels::check::{Operation, Sizes};
use bert_kernels::cuda::Card;
use bert_kernels::{Backend, DType, Failure};
use bert_model::{Config, SyntheticTraining};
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
    /// ModernBERT-base, not BERT-base
    #[arg(long)]
    modernbert: bool,
    /// Another number of layers than the base model's
    #[arg(long)]
    layers: Option<usize>,
    /// Another width, in heads of 64
    #[arg(long)]
    hidden_size: Option<usize>,
    /// The card's best by default
    #[arg(long, value_parser = ["f32", "bf16", "f16"])]
    precision: Option<String>,
    /// Then run each operation alone, at head sizes that reach every kernel
    #[arg(long)]
    every_kernel: bool,
}

pub(crate) fn backend(precision: Option<&str>) -> Arc<dyn Backend> {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("error: {}", Failure::from_panic(panic.payload()))
    }));
    let card = Card::open(0).expect("there is a card or a stand-in");
    let is_wanted = |own: &DType| precision.is_none_or(|name| own.name() == name);
    Arc::new(card.backend(
        card.precisions().into_iter().find(is_wanted).expect("the card has this precision"),
    ))
}

pub(crate) fn run(flags: &Flags) -> Outcome {
    let backend = backend(flags.precision.as_deref());
    let base = if flags.modernbert { Config::modernbert() } else { Config::default() };
    let hidden_size = flags.hidden_size.unwrap_or(base.hidden_size);
    let config = Config {
        num_hidden_layers: flags.layers.unwrap_or(base.num_hidden_layers),
        hidden_size,
        num_attention_heads: hidden_size / 64,
        intermediate_size: base.intermediate_size * hidden_size / base.hidden_size,
        ..base
    };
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
            for operation in Operation::all() {
                operation.results(&*backend, &sizes);
            }
        }
    }
    Outcome::new(&report, report.to_string())
}
