//! Logits and gradients on a few rows, as the trainer would compute them without dropout.

use std::path::PathBuf;
use std::sync::Arc;

use bert_kernels::{Backend, Cpu, Layout, Plain};
use bert_model::tasks::{self, Output, StockHead, Task};
use bert_model::tensor_file::{self, Source};
use bert_model::{Batch, Config, Example, Model, Parameter, Role};
use clap::Args;
use hdf5_loader::{Dataset, Loader, Rows, Settings};
use serde::Deserialize;
use serde_json::json;
use toolkit::{At, Outcome, Repository, Result, files};

#[derive(Args)]
pub(crate) struct Flags {
    model: PathBuf,
    /// Shards or, for a finetuned model, a JSON list of rows
    data: PathBuf,
    /// A safetensors file for "logits" and for each weight's gradient
    output: PathBuf,
    #[arg(long)]
    rows: usize,
    /// Use the plain twins instead of the fused kernels
    #[arg(long)]
    plain: bool,
    /// Multiply in bf16
    #[arg(long)]
    bf16: bool,
    /// Use CUDA, in bf16
    #[cfg(feature = "cuda")]
    #[arg(long)]
    cuda: bool,
}

fn backend(flags: &Flags) -> Arc<dyn Backend> {
    #[cfg(feature = "cuda")]
    if flags.cuda {
        return crate::cuda_steps::backend(None);
    }
    match flags {
        Flags { plain: true, .. } => Arc::new(Plain::f32()),
        Flags { bf16: true, .. } => Arc::new(Cpu::best().in_bf16()),
        _ => Arc::new(Cpu::best()),
    }
}

/// A row for a finetuned model, with either classes at some positions or a value.
#[derive(Default, Deserialize)]
#[serde(default)]
struct LabelledRow {
    input_ids: Vec<u32>,
    token_type_ids: Vec<u32>,
    classes: Vec<(usize, u32)>,
    value: Option<f32>,
}

fn labelled_batch(flags: &Flags, tasks: &[Task]) -> Result<Batch> {
    let mut batch = Batch::new(tasks);
    for row in files::read_json::<Vec<LabelledRow>>(&flags.data)?.iter().take(flags.rows) {
        batch.push(&Example {
            type_ids: &row.token_type_ids,
            token_labels: &row.classes,
            sequence_label: row.value,
            ..Example::of(&row.input_ids)
        });
    }
    Ok(batch)
}

fn masked_batch(flags: &Flags, tasks: &[Task]) -> Result<Batch> {
    let mut settings = Settings::new(flags.rows);
    settings.shuffle = false;
    let mut rows = Loader::new(vec![Dataset::open(&flags.data)?], settings)?
        .map_rows(|Rows { rows, .. }| rows.to_vec());
    let mut batch = Batch::new(tasks);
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
    Ok(batch)
}

pub(crate) fn run(flags: &Flags) -> Result<Outcome> {
    let repository = Repository::open(&flags.model)?;
    let head = StockHead::of(&Config::load(&repository)?).at(&flags.model)?;
    let read = if head.is_some() { labelled_batch } else { masked_batch };
    let tasks = [match head {
        None => tasks::language_model(),
        Some(head) if head.output == Output::Value => tasks::regression(head.labels[0].clone()),
        Some(head) => tasks::classification(head.unit, head.labels),
    }];
    let batch = read(flags, &tasks)?;
    let mut model = Model::load(&repository, &tasks, backend(flags))?;
    model.require_head(&tasks[0], &flags.model)?;
    model.config.set_dropout(0.0);

    let targets = batch.target_count();
    let gradients = model.new_gradients();
    let losses = model.backward(&batch, &[targets as f64], false, &gradients);
    let terms = losses.iter().flatten().flat_map(|loss| loss.terms(model.backend()));
    let loss = terms.map(f64::from).sum::<f64>() / targets as f64;

    let with_gradient =
        |own: &Parameter| (own.clone(), gradients.read(own.slot).expect("it is used"));
    let mut results = Vec::from_iter(model.parameters().into_iter().map(with_gradient));
    let logits = model.logits(&batch);
    let shape = [targets, logits.len() / targets];
    results.push((Parameter { name: "logits".into(), shape, role: Role::Linear, slot: 0 }, logits));
    let all = Cpu::best().allocate(Layout::new(results.iter().map(|(own, _)| vec![own.shape])));
    for (slot, (parameter, values)) in results.iter_mut().enumerate() {
        parameter.slot = slot;
        all.write(slot, values);
    }
    let named = results.iter().map(|(own, _)| (own.name.clone(), Source::Live(own, &all)));
    tensor_file::write(&flags.output, ("format", "pt"), named.collect())?;
    Ok(Outcome::new(&json!({ "loss": loss }), format!("loss {loss}")))
}
