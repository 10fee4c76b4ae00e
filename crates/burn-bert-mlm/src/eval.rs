//! `eval`: the loss, perplexity and accuracy on the stored masks.

use std::path::PathBuf;

use bert_infer::{Loaded, require_finite};
use bert_tasks::mlm::MaskedLanguageModel;
use bert_tasks::mlm::unigram::Unigram;
use bert_tasks::pretraining::shards;
use bert_train::{Ranks, eval_batch_size, evaluate};
use clap::Args;
use hdf5_loader::Dataset;
use toolkit::{Outcome, Result, parse};

use crate::shared_flags::{ModelFlags, TimeoutFlag};

#[derive(Args)]
pub(crate) struct Flags {
    /// Folders of shards
    #[arg(long, value_name = "DIR", num_args = 1.., required = true)]
    eval_data: Vec<PathBuf>,

    /// Rows in a batch [default: 8; on CUDA, enough for 8,192 tokens]
    #[arg(long, value_name = "N", value_parser = parse::within(1_usize, 1 << 16))]
    per_device_eval_batch_size: Option<usize>,

    #[command(flatten)]
    pub(crate) model: ModelFlags,

    #[command(flatten)]
    pub(crate) timeout: TimeoutFlag,
}

pub(crate) fn run(
    flags: &Flags,
    Loaded { repository, mut model, tokenizer }: Loaded,
    ranks: &Ranks,
) -> Result<Outcome> {
    // A recipe may have named it.
    toolkit::console::note(format_args!("model: {}", repository.name().display()));
    let datasets = shards::open(&flags.eval_data, &tokenizer)?;
    shards::require_fit(&flags.eval_data, &datasets, &model.config)?;
    shards::load_heads(&mut model, repository.name(), &flags.eval_data, &datasets)?;
    let identities = Vec::from_iter(datasets.iter().map(Dataset::identity));
    ranks
        .require_same(&(identities, flags.per_device_eval_batch_size), "their data or settings")?;
    let unigram = ranks.on_rank_0(|| {
        shards::require_targets(&datasets)?;
        Unigram::saved_with(&repository, &tokenizer)?
            .map_or_else(|| shards::count_tokens(&datasets, &tokenizer), Ok)
    })?;
    let mlm = MaskedLanguageModel::new(&unigram);
    let held_out = shards::held_out(&datasets, &mlm);
    let size =
        eval_batch_size(flags.per_device_eval_batch_size, model.backend(), &held_out, ranks)?;
    let evaluation = evaluate(&model, &held_out, size, ranks, || false)?;
    let evaluation = evaluation.expect("nothing stops it");
    require_finite([evaluation.validation_loss as f32]).map_err(|error| ranks.together(error))?;
    let caveat = "a loss per token does not compare between vocabularies; `compare --text` gives \
                  bits per byte, which do";
    let caveat = if evaluation.perplexity.is_some() { caveat } else { "" };
    Ok(Outcome::new(&evaluation, format!("{evaluation}\n{caveat}")))
}
