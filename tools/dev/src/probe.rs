//! Logits and gradients on the first rows of a dataset, as the trainer would compute them.

use std::path::PathBuf;

use bert_kernels::Kernels;
use bert_model::tensor_file::{self, Source};
use bert_model::{Batch, Model, Parameter, Role};
use burn::tensor::Device;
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
}

pub(crate) fn run(flags: &Flags) -> Result<Outcome> {
    let mut model = Model::load(&Repository::open(&flags.model)?, &Device::flex())?;
    if flags.plain {
        model.kernels = Kernels::Plain;
    }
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
    let (losses, mut tensors) = model.gradients(&batch, [targets, 0.0], false);
    let loss = losses.targets() / targets;
    let (logits, mut parameters) = (model.logits(&batch), model.config.parameters());
    parameters.push(Parameter { name: "logits".into(), shape: logits.dims(), role: Role::Linear });
    tensors.insert("logits".into(), logits);
    let named = parameters.iter().map(|parameter| {
        (parameter.name.clone(), Source::Live(parameter, &tensors[&parameter.name]))
    });
    tensor_file::write(&flags.output, ("format", "pt"), named.collect())?;
    Ok(Outcome::new(&json!({ "loss": loss }), format!("loss {loss}")))
}
