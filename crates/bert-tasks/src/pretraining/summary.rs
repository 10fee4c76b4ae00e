//! The lines that open a run on shards.

use bert_infer::Precision;
use bert_model::Model;
use bert_train::{Examples, Job, OptimizerKind};
use toolkit::console::{self, count};

use super::mixture::Mixture;
use super::shards;
use crate::mlm::unigram::Unigram;

pub(crate) fn print(
    job: &Job,
    model: &Model,
    train: &Mixture,
    unigram: &Unigram,
    softmax_samples: Option<usize>,
) {
    let config = &model.config;
    let settings = job.config();
    let datasets = &train.datasets;
    console::note(format_args!(
        "model: {} parameters; hidden {}, {} layers, {} heads, {} tokens in the vocabulary",
        count(config.parameter_count()),
        config.hidden_size,
        config.num_hidden_layers,
        config.num_attention_heads,
        count(config.vocab_size),
    ));
    let counted = Some(unigram).filter(|_| datasets.iter().all(shards::is_masked));
    let tokens = counted.map(|unigram| format!("{} tokens in ", count(unigram.tokens())));
    console::note(format_args!(
        "data:  {}{} rows of up to {}; {} rows a step, {} steps an epoch",
        tokens.unwrap_or_default(),
        count(train.epoch_rows()),
        datasets.iter().map(|data| data.max_seq_length()).max().unwrap_or(0),
        settings.global_batch_size,
        count(train.epoch_steps()),
    ));
    let sources = train.dirs.iter().zip(datasets).zip(1..);
    for ((dir, data), number) in sources.filter(|_| datasets.len() > 1) {
        let dir = dir.display();
        let rows = count(data.rows());
        let layout = data.layout();
        console::note(format_args!("       source {number}, {dir}: {rows} {layout}"));
    }
    let optimizer = if settings.optimizer.optim == OptimizerKind::Muon { "Muon" } else { "AdamW" };
    let processor = job.hardware.name();
    let ranks = job.ranks.count;
    let ranks = if ranks > 1 { format!("{ranks} ranks of ") } else { String::new() };
    console::note(format_args!(
        "run:   {} of {optimizer} at a peak rate of {:.1e}, on {ranks}{processor}, in {}",
        job.run.length,
        settings.optimizer.learning_rate,
        Precision::of(model.backend()),
    ));
    if let Some(teaching) = &train.teaching {
        let teacher = &teaching.borrow().model;
        let kept = train
            .cached_bytes
            .map(|bytes| format!(", which are kept in up to {} on the disk", console::size(bytes)));
        console::note(format_args!(
            "       with the states of the teacher's layer {}{}",
            teacher.config.num_hidden_layers,
            kept.unwrap_or_default()
        ));
    }
    if let Some(samples) = softmax_samples {
        console::note(format_args!(
            "       with a softmax over {} sampled tokens, so the training loss is an estimate",
            count(samples)
        ));
    }
}
