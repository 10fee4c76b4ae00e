//! Tells the planner what the flags allow.

use bert_infer::Hardware;
use bert_model::Config;
use bert_tasks::mlm::sampler::Sampler;
use bert_tasks::pretraining::sizing::{
    Budget, MOST_EPOCHS, Plan, Planner, StepPlan, most_flops, rules, speed,
};
use bert_tasks::pretraining::{Inputs, Size, shards};
use bert_train::OptimizerKind;
use toolkit::{Error, Result};

use super::defaults;
use super::flags::Flags;

/// The model that a plan is for.
pub(super) enum Planned<'a> {
    Given(&'a Config),
    /// `--model-size auto`, with the new model at each size.
    Chosen(&'a dyn Fn(Size) -> Config),
}

pub(super) fn plan(
    flags: &Flags,
    planned: Planned,
    inputs: &Inputs,
    ranks: usize,
    hardware: &Hardware,
) -> Result<Plan> {
    let Flags { model, data, length, optimizer, .. } = flags;
    let (is_chosen, is_new) = (matches!(planned, Planned::Chosen(_)), inputs.pretrained.is_none());
    let rows = inputs.train.iter().map(|data| (data.rows(), data.max_seq_length()));
    let row_length = rows.clone().map(|(_, length)| length).max().expect("there is a source");
    // Counting may read all rows, and only a model's size needs more than an upper bound.
    let text_tokens = match is_chosen {
        true => shards::count_tokens(&inputs.train, &inputs.tokenizer)?.tokens(),
        false => rows.map(|(rows, length)| rows * length as u64).sum(),
    };
    let accumulation = data.gradient_accumulation_steps.unwrap_or(1);
    let fewest_rows = defaults::batch_size(flags, inputs);
    let step_tokens = |usual_rows| {
        (data.per_device_train_batch_size.unwrap_or(usual_rows) * accumulation * ranks * row_length)
            as f64
    };
    let budget = match (length.max_time, length.max_steps) {
        (Some(time), _) => Budget::Seconds(time.as_secs_f64()),
        (None, Some(steps)) => Budget::Tokens(steps as f64 * step_tokens(fewest_rows)),
        (None, None) => {
            Budget::Tokens(length.num_train_epochs.unwrap_or(defaults::EPOCHS) * text_tokens as f64)
        }
    };
    let step_of = &|config: &Config, usual_rows: usize| {
        let optim =
            optimizer.optim.unwrap_or(rules::optimizer_kind(config, step_tokens(usual_rows)));
        let given = data.per_device_train_batch_size;
        let pass_rows = given.unwrap_or(rules::pass_rows(usual_rows, row_length, hardware.is_gpu));
        let passes = given.unwrap_or(usual_rows).div_ceil(pass_rows) * accumulation;
        StepPlan { pass_rows, passes, uses_muon: is_new && optim == OptimizerKind::Muon }
    };
    let speed_of = &|config: &Config, step: StepPlan| {
        let may_sample = !hardware.is_gpu && (is_new || inputs.teacher.is_some());
        let samples =
            data.softmax_samples.or(Sampler::worthwhile_samples(config).filter(|_| may_sample));
        let samples = samples.filter(|samples| (1..config.vocab_size).contains(samples));
        // Most of a run has sequences of the first length.
        let pieces = row_length.div_ceil(data.first_seq_length.unwrap_or(row_length));
        let step = StepPlan { pass_rows: step.pass_rows * pieces, ..step };
        Some(ranks as f64 * speed(config, samples, row_length / pieces, step, hardware)?)
    };
    let planner = Planner {
        step_of,
        speed_of,
        text_tokens,
        row_length,
        budget,
        fewest_rows,
        teacher_weights: inputs
            .teacher
            .as_ref()
            .map_or(0, |teacher| teacher.checkpoint.config.non_embedding_parameters()),
        most_epochs: MOST_EPOCHS[usize::from(!is_new)],
        batches_in_step: (length.max_steps.is_none() && data.per_device_train_batch_size.is_none())
            .then_some(accumulation * ranks),
    };
    let config_of = match planned {
        Planned::Given(config) => {
            return Ok(planner.for_model(config, ranks as f64 * most_flops(hardware)));
        }
        Planned::Chosen(config_of) => config_of,
    };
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
    let Some(teacher) = &inputs.teacher else { return Ok(planner.with_best_size(config_of)) };
    let (teacher, reading) = inputs.survey(teacher)?;
    Ok(planner.with_best_route(&teacher, &reading, config_of))
}
