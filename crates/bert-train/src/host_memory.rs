//! The host's memory: what this process holds, and whether a run can fit.

use bert_infer::recovery::Recovery;
use bert_model::Config;
use sysinfo::{MemoryRefreshKind, Process, ProcessRefreshKind, ProcessesToUpdate, System};
use toolkit::{Error, Result, console};

use crate::examples::Position;
use crate::job::Job;
use crate::task::Task;

/// The memory that this process holds. The allocator keeps what is freed, so that is near its peak.
pub(crate) fn resident() -> u64 {
    let Ok(pid) = sysinfo::get_current_pid() else { return 0 };
    let mut system = System::new();
    let wanted = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    system.process(pid).map_or(0, Process::memory)
}

/// The most that this process could ever hold: its control group's memory or else the machine's,
/// with the swap.
fn capacity() -> Option<u64> {
    let mut system = System::new();
    let pid = sysinfo::get_current_pid().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::everything());
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing(),
    );
    let limits = system.process(pid).and_then(Process::cgroup_limits);
    let memory = limits.map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory());
    (memory > 0).then(|| memory + system.total_swap())
}

/// Fails if a pass of so many `tokens` on the CPU cannot fit. Linux would grant the memory, and kill
/// the process once it is used. The estimate errs low, so no run that fits is refused.
pub fn require_room_to_train(config: &Config, tokens: usize, checkpointing: bool) -> Result<()> {
    let bytes = |values: usize| values as u64 * size_of::<f32>() as u64;
    // The weights, their gradients, and at least one buffer of the optimizer.
    let weights = bytes(3 * config.parameter_count());
    // The last layer runs mostly on the targets, so it is left out.
    let layers = config.num_hidden_layers - 1;
    let hidden = config.hidden_size;
    let per_layer = 6 * hidden + config.intermediate_size;
    let per_token = if checkpointing {
        layers * hidden + layers.min(1) * per_layer
    } else {
        layers * per_layer
    };
    let activations = bytes(tokens).saturating_mul(per_token as u64);
    match capacity().filter(|&capacity| weights.saturating_add(activations) > capacity) {
        None => Ok(()),
        Some(capacity) => {
            let [weights, activations, capacity] =
                [weights, activations, capacity].map(console::size);
            let cause = format!(
                "too little memory: the weights with their optimizer take at least {weights} and \
                 a batch {activations}, and there are {capacity}"
            );
            Err(Error::new(cause).help(Recovery::installed().for_lack_of_memory))
        }
    }
}

/// Fails if the first step of a job on the CPU cannot fit.
pub(crate) fn require_room_for_first_step(job: &Job, task: &dyn Task) -> Result<()> {
    if job.hardware.is_gpu {
        return Ok(());
    }
    let first =
        task.examples().steps_after(Position::default()).next().expect("the stream is endless")?;
    let tokens = first.micro_batches.first().map_or(0, |pass| pass.batch.tokens());
    require_room_to_train(&task.model_config(), tokens, job.execution().gradient_checkpointing)
}
