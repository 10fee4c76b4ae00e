//! `--model-size auto`: tells the search for a size what the flags allow.

use bert_infer::Hardware;
use bert_model::Config;
use bert_tasks::mlm::sampler::Sampler;
use bert_tasks::pretraining::sizing::{AutoSize, Budget, SizeSearch, StepPlan, USUAL_BATCH_SIZE};
use bert_tasks::pretraining::{Inputs, Size, shards};
use bert_train::OptimizerKind;
use hdf5_loader::Dataset;
use toolkit::{Error, Result};

use super::defaults;
use super::flags::Flags;

/// `config_of` gives the new model at each size.
pub(super) fn choose(
    Flags { model, data, length, optimizer, .. }: &Flags,
    config_of: &dyn Fn(Size) -> Config,
    Inputs { train, tokenizer, .. }: &Inputs,
    ranks: usize,
    hardware: &Hardware,
) -> Result<AutoSize> {
    let shape = [
        model.hidden_size,
        model.num_hidden_layers,
        model.num_attention_heads,
        model.intermediate_size,
    ];
    if shape.iter().any(Option::is_some) {
        return Err(Error::new("--model-size auto chooses the widths, the layers and the heads")
            .help("leave out the flags that set those, or name a size"));
    }
    config_of(Size::Tiny).check().map_err(Error::new)?;
    let text_tokens = shards::count_tokens(train, tokenizer)?.tokens();
    let row_length = train.iter().map(Dataset::max_seq_length).max().expect("there is a source");
    let accumulation = data.gradient_accumulation_steps.unwrap_or(1);
    let batches_in_step = accumulation * ranks;
    let step_rows = data.per_device_train_batch_size.unwrap_or(USUAL_BATCH_SIZE) * batches_in_step;
    let budget = match (length.max_time, length.max_steps) {
        (Some(time), _) => Budget::Seconds(time.as_secs_f64()),
        (None, Some(steps)) => Budget::Tokens(steps as f64 * (step_rows * row_length) as f64),
        (None, None) => {
            Budget::Tokens(length.num_train_epochs.unwrap_or(defaults::EPOCHS) * text_tokens as f64)
        }
    };
    let batches_in_step = length.max_steps.is_none().then_some(batches_in_step);
    let samples_of = &|config: &Config| {
        let samples = Sampler::worthwhile_samples(config).filter(|_| !hardware.is_gpu);
        data.softmax_samples.or(samples).filter(|samples| (1..config.vocab_size).contains(samples))
    };
    let step_of = &|config: &Config, usual_rows: usize| {
        let rows = data.per_device_train_batch_size.unwrap_or(usual_rows);
        let step_tokens = rows * accumulation * ranks * row_length;
        let optim = optimizer.optim.unwrap_or(defaults::optimizer(config, step_tokens as f64));
        let pass_rows = data
            .per_device_train_batch_size
            .unwrap_or(defaults::micro_batch_size(rows, row_length));
        let passes = rows.div_ceil(pass_rows) * accumulation;
        StepPlan { pass_rows, passes, uses_muon: optim == OptimizerKind::Muon }
    };
    Ok(SizeSearch {
        config_of,
        samples_of,
        step_of,
        text_tokens,
        row_length,
        budget,
        ranks,
        batches_in_step,
    }
    .choose(hardware))
}
