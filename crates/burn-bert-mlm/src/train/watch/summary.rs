//! The lines that open a run.

use bert_model::Model;
use toolkit::console::{self, count};

use crate::shards::is_masked;
use crate::train::job::Job;
use crate::train::settings::OptimizerName;
use crate::unigram::Unigram;

pub(super) fn summarize(job: &Job, model @ Model { config, .. }: &Model, unigram: &Unigram) {
    let settings = &job.settings;
    let datasets = &job.train.datasets;
    console::note(format_args!(
        "model: {} parameters; hidden {}, {} layers, {} heads, {} tokens in the vocabulary",
        count(config.parameter_count()),
        config.hidden_size,
        config.num_hidden_layers,
        config.num_attention_heads,
        count(config.vocab_size),
    ));
    let is_counted = datasets.iter().all(is_masked);
    let tokens = is_counted.then(|| format!("{} tokens in ", count(unigram.tokens())));
    console::note(format_args!(
        "data:  {}{} rows of up to {}; {} rows a step, {} steps an epoch",
        tokens.unwrap_or_default(),
        count(job.examples().epoch_rows()),
        datasets.iter().map(|data| data.max_seq_length()).max().unwrap_or(0),
        settings.global_batch_size,
        count(job.examples().epoch_steps()),
    ));
    let sources = job.train.dirs.iter().zip(datasets).zip(1..);
    for ((dir, data), number) in sources.filter(|_| datasets.len() > 1) {
        let dir = dir.display();
        let rows = count(data.rows());
        let layout = data.layout();
        console::note(format_args!("       source {number}, {dir}: {rows} {layout}"));
    }
    let optimizer = if settings.optim == OptimizerName::Muon { "Muon" } else { "AdamW" };
    let processor = job.hardware.name();
    let ranks = job.ranks.count;
    let ranks = if ranks > 1 { format!("{ranks} ranks of ") } else { String::new() };
    console::note(format_args!(
        "run:   {} of {optimizer} at a peak rate of {:.1e}, on {ranks}{processor}, in {}",
        job.length,
        settings.learning_rate,
        model.backend().precision().name(),
    ));
}
