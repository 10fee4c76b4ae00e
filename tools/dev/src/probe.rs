//! Logits and gradients on a few rows, as the trainer would compute them without dropout.

use std::path::PathBuf;
use std::sync::Arc;

use bert_infer::MicroBatch;
use bert_kernels::{Backend, Cpu, Layout, Plain};
use bert_model::tensor_file::{self, Source};
use bert_model::{Config, Model, Output, Parameter, Role, StockHead, Tokens};
use bert_tasks::losses::{CrossEntropy, Elementwise};
use bert_tasks::mlm::MaskedLanguageModel;
use bert_tasks::pretraining::shards;
use bert_train::{Label, Objective, backward};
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

/// A row for a finetuned model, with either classes at some positions or a value for each output.
#[derive(Default, Deserialize)]
#[serde(default)]
struct LabelledRow {
    input_ids: Vec<u32>,
    token_type_ids: Vec<u32>,
    classes: Vec<(usize, u32)>,
    values: Option<Vec<f32>>,
}

fn labelled_batch(flags: &Flags) -> Result<MicroBatch<Label>> {
    let mut pass = MicroBatch::new(1);
    for row in files::read_json::<Vec<LabelledRow>>(&flags.data)?.into_iter().take(flags.rows) {
        let start = pass
            .batch
            .push(&Tokens { type_ids: &row.token_type_ids, ..Tokens::of(&row.input_ids) });
        for (at, class) in row.classes {
            pass.targets[0].push(start + at as u32, Label::Class(class));
        }
        if let Some(values) = row.values {
            pass.targets[0].push(start, Label::Values(values.into()));
        }
    }
    Ok(pass)
}

fn masked_batch(flags: &Flags, objectives: [Arc<dyn Objective>; 1]) -> Result<MicroBatch<Label>> {
    let size = flags.rows;
    let mut settings = Settings::new(size);
    settings.shuffle = false;
    let mut batches = Loader::new(vec![Dataset::open(&flags.data)?], settings)?
        .map_rows(move |rows: Rows| shards::micro_batches(&rows, size, &objectives, 0).remove(0));
    batches.next().expect("the stream is endless")
}

pub(crate) fn run(flags: &Flags) -> Result<Outcome> {
    let repository = Repository::open(&flags.model)?;
    let stored = StockHead::of(&Config::load(&repository)?).at(&flags.model)?;
    let objectives: [Arc<dyn Objective>; 1] = [match &stored {
        None => Arc::new(MaskedLanguageModel::default()),
        Some(stored) => match stored.output {
            Output::Softmax => Arc::new(CrossEntropy(stored.as_head())),
            Output::Sigmoid => Arc::new(Elementwise::binary_cross_entropy(stored.as_head())),
            Output::Value => Arc::new(Elementwise::squared_error(stored.as_head())),
        },
    }];
    let pass = if stored.is_some() {
        labelled_batch(flags)?
    } else {
        masked_batch(flags, objectives.clone())?
    };
    let head = objectives[0].head();
    let mut model = Model::load(&repository, std::slice::from_ref(head), backend(flags))?;
    model.require_head(head, &flags.model)?;
    model.config.set_dropout(0.0);

    let targets = pass.target_count();
    let gradients = model.new_gradients();
    let losses = backward(&model, &pass, &objectives, &[targets as f64], false, &gradients);
    let terms = losses.iter().flatten().flat_map(|loss| loss.terms(model.backend()));
    let loss = terms.map(f64::from).sum::<f64>() / targets as f64;

    let with_gradient =
        |own: &Parameter| (own.clone(), gradients.read(own.slot).expect("it is used"));
    let mut results = Vec::from_iter(model.parameters().into_iter().map(with_gradient));
    let logits = pass.logits(&model, head);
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
