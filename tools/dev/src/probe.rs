//! Logits and gradients on the first rows of a dataset, as the trainer would compute them without
//! dropout.

use std::path::PathBuf;
use std::sync::Arc;

use bert_kernels::{Backend, Cpu, Layout, Plain};
use bert_model::tensor_file::{self, Source};
use bert_model::{Batch, Example, Model, Parameter, Role, tasks};
use clap::Args;
use hdf5_loader::{Dataset, Loader, Rows, Settings};
use serde_json::json;
use toolkit::{Outcome, Repository, Result};

#[derive(Args)]
pub(crate) struct Flags {
    model: PathBuf,
    shards: PathBuf,
    /// A safetensors file for "logits" and for each weight's gradient
    output: PathBuf,
    #[arg(long)]
    rows: usize,
    /// Use the plain twins instead of the fused kernels
    #[arg(long)]
    plain: bool,
    /// Use CUDA, in bf16
    #[cfg(feature = "cuda")]
    #[arg(long)]
    cuda: bool,
}

fn backend(flags: &Flags) -> Arc<dyn Backend> {
    #[cfg(feature = "cuda")]
    if flags.cuda {
        return crate::cuda_steps::backend(false);
    }
    if flags.plain { Arc::new(Plain::f32()) } else { Arc::new(Cpu::best()) }
}

pub(crate) fn run(flags: &Flags) -> Result<Outcome> {
    let tasks = [tasks::language_model()];
    let mut model = Model::load(&Repository::open(&flags.model)?, &tasks, backend(flags))?;
    model.require_head(&tasks[0], &flags.model)?;
    model.config.set_dropout(0.0);
    let mut settings = Settings::new(flags.rows);
    settings.shuffle = false;
    let mut rows = Loader::new(vec![Dataset::open(&flags.shards)?], settings)?
        .map_rows(|Rows { rows, .. }| rows.to_vec());
    let mut batch = Batch::new(&tasks);
    for row in rows.next().expect("the stream is endless")? {
        batch.push(&Example {
            type_ids: &row.segments,
            sequences: &row.sequences,
            token_labels: &Vec::from_iter(
                row.targets.iter().map(|target| (target.position, target.label)),
            ),
            ..Example::of(&row.ids)
        });
    }

    let targets = batch.target_count();
    let gradients = model.new_gradients();
    let losses = model.backward(&batch, &[targets as f64], false, &gradients);
    let terms = losses.iter().flatten().flat_map(|loss| loss.terms(model.backend()));
    let loss = terms.map(f64::from).sum::<f64>() / targets as f64;

    let with_gradient =
        |own: &Parameter| (own.clone(), gradients.read(own.slot).expect("it is used"));
    let mut results = Vec::from_iter(model.parameters().into_iter().map(with_gradient));
    let shape = [targets, model.config.vocab_size];
    results.push((
        Parameter { name: "logits".into(), shape, role: Role::Linear, slot: 0 },
        model.logits(&batch),
    ));
    let all = Cpu::best().allocate(Layout::new(results.iter().map(|(own, _)| vec![own.shape])));
    for (slot, (parameter, values)) in results.iter_mut().enumerate() {
        parameter.slot = slot;
        all.write(slot, values);
    }
    let named = results.iter().map(|(own, _)| (own.name.clone(), Source::Live(own, &all)));
    tensor_file::write(&flags.output, ("format", "pt"), named.collect())?;
    Ok(Outcome::new(&json!({ "loss": loss }), format!("loss {loss}")))
}
