//! Logits and gradients on the first rows of a dataset, as the trainer would compute them without
//! dropout.

use std::path::PathBuf;
use std::sync::Arc;

use bert_kernels::{Backend, Cpu, Layout, Plain};
use bert_model::tensor_file::{self, Source};
use bert_model::{Batch, Model, Parameter, Role};
use clap::Args;
use hdf5_loader::{Dataset, Loader, Rows, Settings};
use serde_json::json;
use toolkit::random::Random;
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
    let mut model = Model::load(&Repository::open(&flags.model)?, backend(flags))?;
    (model.config.hidden_dropout_prob, model.config.attention_probs_dropout_prob) = (0.0, 0.0);
    let mut settings = Settings::new(flags.rows);
    settings.shuffle = false;
    let mut rows = Loader::new(vec![Dataset::open(&flags.shards)?], settings)?
        .map_rows(|Rows { rows, .. }| rows.to_vec());
    let mut batch = Batch::default();
    for row in rows.next().expect("the stream is endless")? {
        let targets = row.targets.iter().map(|target| (target.position, target.label));
        batch.push(&row.ids, &row.segments, &row.units, targets, Random::new(&[]));
    }

    let targets = batch.labels().len() as f64;
    let gradients = model.new_gradients();
    let loss = model.backward(&batch, [targets, 0.0], false, &gradients).targets(model.backend())
        / targets;

    let mut parameters = model.config.parameters();
    let gradient =
        |parameter: &Parameter| gradients.read(model.slot(&parameter.name)).expect("it is used");
    let mut results = Vec::from_iter(parameters.iter().map(gradient));
    results.push(model.logits(&batch));
    let shape = [batch.labels().len(), model.config.vocab_size];
    parameters.push(Parameter { name: "logits".into(), shape, role: Role::Linear });
    let all = Cpu::best().allocate(Layout::new(parameters.iter().map(|own| vec![own.shape])));
    let named = parameters.iter().zip(results).enumerate().map(|(slot, (parameter, values))| {
        all.write(slot, &values);
        (parameter.name.clone(), Source::Live(parameter, &all, slot))
    });
    tensor_file::write(&flags.output, ("format", "pt"), named.collect())?;
    Ok(Outcome::new(&json!({ "loss": loss }), format!("loss {loss}")))
}
