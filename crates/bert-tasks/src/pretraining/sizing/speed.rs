//! A model's speed in training, measured before there is a run.

use std::sync::Arc;
use std::time::Instant;

use bert_infer::{Hardware, Purpose, if_it_fits};
use bert_kernels::Backend;
use bert_model::{Config, SyntheticTraining};
use bert_train::require_room_to_train;

use crate::mlm::sampler::Sampler;

/// What one rank does in a step.
#[derive(Clone, Copy, PartialEq)]
pub struct StepPlan {
    pub pass_rows: usize,
    pub passes: usize,
    pub uses_muon: bool,
}

/// More FLOP/s than one rank reaches on such hardware.
pub fn most_flops(hardware: &Hardware) -> f64 {
    if hardware.is_gpu { 2e15 } else { 5e11 * rayon::current_num_threads() as f64 }
}

/// Tokens a second in such steps, from a few on made-up rows. `None` if the model does not fit.
pub fn speed(
    config: &Config,
    samples: Option<usize>,
    row_length: usize,
    step: StepPlan,
    hardware: &Hardware,
) -> Option<f64> {
    // A CPU's time grows evenly with the rows, so a few tell it. A GPU cuts a pass that does not fit.
    let mut rows = if hardware.is_gpu {
        step.pass_rows
    } else {
        2048_usize.div_ceil(row_length).min(step.pass_rows)
    };
    if !hardware.is_gpu {
        require_room_to_train(config, rows * row_length, false).ok()?;
    }
    let backend: Arc<dyn Backend> = hardware.backend(Purpose::NewRun);
    let repeats = if hardware.is_gpu { 10 } else { 2 };
    let time = |rows: usize| {
        let mut training =
            SyntheticTraining::new(config.clone(), backend.clone(), rows, row_length);
        if let Some(samples) = samples {
            training.sample_softmax(Sampler::new(&[], config.vocab_size, samples, 0).draw(0));
        }
        if step.uses_muon {
            training.use_muon();
        }
        training.run(1);
        let mut seconds_of = |work: fn(&mut SyntheticTraining, usize)| {
            let started = Instant::now();
            work(&mut training, repeats);
            started.elapsed().as_secs_f64() / repeats as f64
        };
        let with_one_pass = seconds_of(SyntheticTraining::run);
        let step_rows = step.pass_rows * step.passes;
        let more_passes = (step_rows - rows) as f64 / rows as f64;
        let more = if step_rows > rows {
            more_passes * seconds_of(SyntheticTraining::run_passes)
        } else {
            0.0
        };
        (step_rows * row_length) as f64 / (with_one_pass + more)
    };
    loop {
        let speed = if_it_fits(&*backend, || time(rows));
        if speed.is_some() || rows == 1 {
            return speed;
        }
        rows /= 2;
    }
}
