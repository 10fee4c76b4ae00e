//! Sets a trainer up: from a checkpoint, or for the first step.

use std::sync::Arc;
use std::time::Instant;

use bert_infer::Precision;
use bert_kernels::{Backend, LossScale};
use bert_model::Model;
use toolkit::{Result, console};

use super::Trainer;
use super::batch_limit::MicroBatchLimit;
use super::pending::Pending;
use super::saving::Output;
use super::timetable::Timetable;
use super::timing::Timing;
use crate::checkpoint::checkpoint_dir;
use crate::checkpoint::store::Store;
use crate::distributed::Exchange;
use crate::evaluation::eval_batch_size;
use crate::host_memory::require_room_for_first_step;
use crate::job::Job;
use crate::optimizer::Optimizer;
use crate::schedule::intervals::Timer;
use crate::state::State;
use crate::task::Task;
use crate::{optimizer, signals, state};

impl<'a> Trainer<'a> {
    /// Builds a trainer from `state`'s checkpoint, or with a new model at step 0. Without a
    /// `store`, the trainer writes nothing.
    pub(crate) fn restore(
        job: &'a Job,
        task: &'a mut dyn Task,
        store: Option<Store>,
        mut state: State,
        process_started: Instant,
    ) -> Result<Self> {
        require_room_for_first_step(job, task)?;
        let backend = job.backend_for(&task.model_config(), &state)?;
        state.precision = Some(Precision::of(&*backend));
        job.ranks.require_same(&state.precision, "their precision")?;
        let exchange = Exchange::open(job.ranks, &*backend)?;
        let (model, optimizer) = model_and_optimizer(job, task, &mut state, backend.clone())?;
        let interrupted = signals::catch()?;
        // Nothing in the folder is deleted until every rank has loaded its model.
        job.ranks.barrier();
        let output =
            store.map(|store| Output::open(store, job, task, &model, &state)).transpose()?;

        let execution = job.execution();
        let timetable = Timetable::new(job, task);
        let earlier_seconds = state.seconds.unwrap_or(0.0);
        let timer = |interval| Timer::new(interval, state.global_step, earlier_seconds);
        let loss_scale = state.loss_scale.map(LossScale::from).unwrap_or_default();
        let eval_batch_size = eval_batch_size(
            execution.per_device_eval_batch_size,
            &*backend,
            &task.held_out(),
            job.ranks,
        )?;
        Ok(Self {
            job,
            is_in_sweep: false,
            output,
            stream: task.examples().steps_after(state.data_position()),
            objectives: task.examples().objectives(),
            task,
            gradients: model.new_gradients().scaled(&*backend, loss_scale),
            backend,
            model,
            optimizer,
            exchange,
            batch_limit: job
                .hardware
                .is_gpu
                .then(|| MicroBatchLimit::new(execution.gradient_checkpointing)),
            // Ranks sum their losses as they read them, so they must all do that at the same step.
            pending: Pending::new(job.hardware.is_gpu && job.ranks.count == 1),
            logging: timer(timetable.logging),
            evaluating: timetable.eval.map(timer),
            eval_batch_size,
            saving: timer(timetable.save),
            save_seconds: timetable.save_seconds,
            last_saved: Instant::now(),
            first_step: state.global_step,
            is_out_of_patience: state.is_out_of_patience(execution.early_stopping_patience),
            state,
            grad_norm: 0.0,
            skipped_in_a_row: 0,
            diverged_at: None,
            interrupted,
            timing: Timing::default(),
            process_started,
            earlier_seconds,
        })
    }
}

/// Loads the model and the optimizer from `state`'s checkpoint, or creates them at step 0.
fn model_and_optimizer(
    job: &Job,
    task: &mut dyn Task,
    state: &mut State,
    backend: Arc<dyn Backend>,
) -> Result<(Model, Optimizer)> {
    let kind = job.config().optimizer.optim;
    if state.global_step == 0 {
        let model = task.new_model(job, backend)?;
        let optimizer = Optimizer::new(&model, kind, job.ranks);
        return Ok((model, optimizer));
    }
    let dir = checkpoint_dir(&job.output_dir, state.global_step);
    console::note(format_args!("resuming from {}", dir.display()));
    let model = task.load_model(job, &dir, backend)?;
    let restored = task.before_training(&model, &mut state.task_state);
    restored.map_err(|error| error.in_file(dir.join(state::FILE)))?;
    let optimizer = Optimizer::load(&dir.join(optimizer::FILE), &model, kind, job.ranks)?;
    Ok((model, optimizer))
}
