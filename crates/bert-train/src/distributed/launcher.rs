//! What Open MPI, MPICH, Slurm and our own rank 0 tell a process about its job.

pub(crate) const LOCAL_RANK: &str = "BERTSMITH_RANK";
pub(crate) const LOCAL_COUNT: &str = "BERTSMITH_RANKS";

fn number(variable: &str) -> Option<usize> {
    std::env::var(variable).ok()?.parse().ok()
}

/// Whether this process was started by hand, in the shell of `srun --pty`. That shell is one task
/// of its step, and passes the step's variables on to all that it runs.
fn is_in_slurm_shell() -> bool {
    // The tasks of a further `srun` in that shell inherit the port, but have no terminal.
    let input = number("SLURM_TASK_PID")
        .and_then(|task| std::fs::read_link(format!("/proc/{task}/fd/0")).ok());
    std::env::var_os("SLURM_PTY_PORT").is_some()
        && input.is_none_or(|input| input.starts_with("/dev/pts"))
}

/// The number of ranks, if our own rank 0 started this one.
pub(crate) fn started_with() -> Option<usize> {
    number(LOCAL_COUNT)
}

/// The number of processes that a launcher started together with this one.
pub(crate) fn job_size() -> Option<usize> {
    let by_mpich = || number("MPI_LOCALRANKID").and(number("PMI_SIZE"));
    let by_slurm =
        || number("PMI_SIZE").or(number("SLURM_STEP_NUM_TASKS")).filter(|_| !is_in_slurm_shell());
    number("OMPI_COMM_WORLD_SIZE").or_else(by_mpich).or_else(by_slurm)
}

/// This process's number among the job's processes on this machine.
pub fn local_rank() -> usize {
    [LOCAL_RANK, "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"]
        .into_iter()
        .find_map(number)
        .unwrap_or(0)
}
