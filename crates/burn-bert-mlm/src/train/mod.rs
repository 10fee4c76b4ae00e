//! `train`: builds a `Job` and a `Pretraining` task from the flags, and runs the loop on them.

mod defaults;
mod flags;
mod plan;
mod report;
mod resolve;

use std::path::PathBuf;
use std::time::Instant;

use bert_infer::Hardware;
use bert_tasks::mlm::plateau::warn_if_worse_than_guessing;
use bert_tasks::pretraining::sizing::RunLength;
use bert_tasks::pretraining::{InputPaths, Inputs, Pretraining};
use bert_train::{
    Job, Length, Ranks, State, SteeringRequest, Task, TaskKeys, dry_run, require_same_run,
    stored_run,
};
use toolkit::{Given, InUse, Outcome, Result, console};

pub(crate) use self::flags::{EXAMPLE, Flags};
pub(crate) use self::report::Report;
use self::resolve::Resolved;

pub(crate) fn run(
    flags: &Flags,
    given: &Given,
    ranks: &Ranks,
    hardware: &Hardware,
) -> Result<Outcome> {
    let started = Instant::now();
    let dir = &flags.output_dir;
    let stored =
        ranks.on_rank_0(|| if flags.overwrite_output_dir { Ok(None) } else { stored_run(dir) })?;
    let paths = InputPaths {
        train_data: flags.train_data.clone(),
        eval_data: flags.eval_data.clone(),
        model: flags.model.model_name_or_path.clone(),
        teacher: flags.teacher.teacher.clone(),
        tokenizer: flags.model.tokenizer.clone(),
    };
    let input_paths = paths.all();
    let mut inputs =
        Inputs::open(paths, resolve::keep_layers(flags, stored.as_ref()), dir, stored.as_ref())?;

    let Resolved { model, config, task_state } =
        resolve::config(flags, &mut inputs, stored.as_ref(), ranks, hardware)?;
    let allows_mlm = flags.model.allow_mlm_on_embedding_model || stored.is_some();
    let mut task = Pretraining::new(inputs, model, &config, allows_mlm, ranks)?;
    resolve::check_flags(flags, given, &config)?;
    let epoch_steps = task.examples().epoch_steps();
    let length = resolve::length(&flags.length, stored.as_ref(), task_state.choice(), epoch_steps);

    let _in_use = InUse::lock(input_paths.iter().map(PathBuf::as_path));
    let mut run = State::new(config, task.inputs.digests()?, length);
    run.hub_commits = task.inputs.commits.clone();
    run.task_state = TaskKeys::of(&task_state);
    ranks.require_same(&run, "their data or settings")?;
    if flags.check_resume {
        let is_same = stored.map_or(Ok(()), |stored| require_same_run(&stored, &run, dir));
        return is_same.map(|()| Outcome::printed()).map_err(|error| ranks.together(error));
    }
    warn_of_idle_cards(flags, ranks, hardware);
    let job = Job {
        run,
        tokenizer: task.inputs.tokenizer.clone(),
        output_dir: dir.clone(),
        overwrite: flags.overwrite_output_dir,
        input_paths,
        steering: SteeringRequest {
            finish_in: flags.length.finish_in,
            recovery_learning_rate: flags.optimizer.recovery_learning_rate,
        },
        ranks,
        hardware,
        backend: None,
    };
    if flags.dry_run {
        return estimate(&job, &mut task, started);
    }
    let trained = bert_train::train(&job, &mut task, started)?;
    if ranks.rank == 0 && task.inputs.teacher.is_some() {
        task.clean_up(dir)?;
    }
    if !trained.was_up_to_date {
        warn_if_worse_than_guessing(&trained.state);
    } else if let (Some(_), Length::MaxSteps(_)) = (flags.length.max_time, length) {
        console::note(
            "this run ended before its time, since more epochs would gain little; to go \
             on anyway, give a larger --num-train-epochs in place of --max-time",
        );
    }
    Ok(report::outcome(dir, &trained, started))
}

/// `--dry-run`.
fn estimate(job: &Job, task: &mut Pretraining, started: Instant) -> Result<Outcome> {
    task.is_dry_run = true;
    let mut estimate = dry_run(job, task, started)?;
    estimate.advice = task.advice_for(Some(RunLength {
        steps: estimate.steps,
        tokens: estimate.tokens as f64,
        is_timed: matches!(job.run.length, Length::MaxSeconds(_)),
    }));
    Ok(Outcome::new(&estimate, estimate.to_string()))
}

fn warn_of_idle_cards(flags: &Flags, ranks: &Ranks, hardware: &Hardware) {
    let here = ranks.on_this_machine();
    let cards = flags.hardware.device.cuda_cards();
    if hardware.is_gpu && cards > here {
        console::warn(format_args!(
            "{} of this machine's {cards} cards will be idle. --ranks auto (or `ranks=auto`) \
             uses all, and CUDA_VISIBLE_DEVICES chooses some",
            cards - here
        ));
    }
}
