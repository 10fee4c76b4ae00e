//! Brings a `trainer_state.json` that an earlier release wrote into today's form.

use crate::config::{EvalStrategy, Execution, TaskKeys};
use crate::schedule::intervals::Every;
use crate::state::State;

/// The steps between logs, evaluations and checkpoints in 0.1.0, where no flag gave them.
const FIRST_INTERVAL: Every = Every::Steps(500);

/// Fills in what 0.1.0 and 0.2.0 left to their defaults, and drops the keys that nothing reads now.
pub(crate) fn migrate(mut state: State) -> State {
    let config = &mut state.manifest.settings;
    if config.execution.batch_split.is_some() {
        return state;
    }
    // 0.2.0 named its set of defaults. A run without that name has those of 0.1.0.
    if state.task_state.0.remove("defaults").is_none() {
        config.execution = Execution {
            logging_steps: Some(FIRST_INTERVAL),
            eval_strategy: Some(EvalStrategy::No),
            eval_steps: Some(FIRST_INTERVAL),
            save_steps: Some(FIRST_INTERVAL),
            ..Execution::default()
        };
    }
    // 0.2.0 gave a run of `finetune` the keys of pretraining, with values that meant nothing.
    if state.manifest.inputs.iter().any(|input| input.name == "train-file") {
        config.task = TaskKeys::default();
    }
    state
}
