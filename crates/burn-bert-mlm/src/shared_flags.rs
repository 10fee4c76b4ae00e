//! The flags that several commands have: the model, the hardware, and the ranks.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bert_infer::{
    Checkpoint, DeviceChoice, Hardware, Loaded, PrecisionChoice, Purpose, advise_in_a_long_job,
};
use bert_model::Head;
use bert_tasks::pretraining::shards;
use bert_train::{DdpBackend, Plan, RankCount, Timeouts, local_rank};
use clap::Args;
use toolkit::{Commits, Error, Input, Outcome, Repository, Result, Threads};

#[derive(Args)]
pub(crate) struct ModelFlags {
    /// A model's folder or Hub id
    #[arg(long, value_name = "MODEL", help_heading = "Model")]
    model_name_or_path: PathBuf,

    /// The tokenizer [default: the model's]
    #[arg(long, value_name = "TOKENIZER", help_heading = "Model")]
    tokenizer: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) hardware: HardwareFlags,
}

impl ModelFlags {
    /// A Hub id among `commits` stands for that commit.
    pub(crate) fn open(&self, commits: &Commits) -> Result<Checkpoint> {
        Checkpoint::open(&self.model_name_or_path, self.tokenizer.as_deref(), commits)
    }

    /// Gives `checkpoint` its tokenizer as an earlier release understood it, if a job that is to be
    /// resumed has recorded that one among its `inputs`.
    pub(crate) fn use_recorded_tokenizer(
        &self,
        checkpoint: &mut Checkpoint,
        inputs: &[Input],
    ) -> Result<()> {
        let named = self.tokenizer.as_deref().map(Repository::open).transpose()?;
        let source = named.unwrap_or_else(|| checkpoint.repository.folder());
        if let Some(recorded) = checkpoint.tokenizer.as_recorded(&source, inputs)? {
            checkpoint.tokenizer = Arc::new(recorded);
        }
        Ok(())
    }

    /// Runs `job` on the masked language model.
    pub(crate) fn run(
        &self,
        job: impl FnOnce(Loaded) -> Result<Outcome> + Send,
    ) -> Result<Outcome> {
        self.hardware.infer(|hardware| {
            let checkpoint = self.open(&Commits::new())?;
            let backend = hardware.verified(&checkpoint.config, Purpose::Inference)?;
            let mut loaded = checkpoint.load(&shards::all_heads(), backend)?;
            loaded.model.require_head(&Head::LANGUAGE_MODEL, loaded.repository.name())?;
            job(loaded)
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Hardware")]
pub(crate) struct HardwareFlags {
    /// Where to compute; auto takes a GPU if the build and the machine have one
    #[arg(long, value_enum, default_value = "auto")]
    pub(crate) device: DeviceChoice,

    /// The number format of the matrix products; auto takes bf16 on a GPU that has it, or else fp16,
    /// and bf16 to train on a CPU where that is faster; int8 runs a trained model on a CPU
    #[arg(long, value_enum, default_value = "auto")]
    precision: PrecisionChoice,

    #[command(flatten)]
    threads: Threads,
}

impl HardwareFlags {
    /// Runs a `job` that trains.
    pub(crate) fn run<T: Send>(
        &self,
        job: impl FnOnce(&Hardware) -> Result<T> + Send,
    ) -> Result<T> {
        self.run_as_one_of(1, job)
    }

    /// The same in one of several processes that share the cores.
    pub(crate) fn run_as_one_of<T: Send>(
        &self,
        processes: usize,
        job: impl FnOnce(&Hardware) -> Result<T> + Send,
    ) -> Result<T> {
        self.on_pool(processes, |hardware| hardware.require_training().and_then(|()| job(hardware)))
    }

    /// Runs a `job` that has only forward passes.
    pub(crate) fn infer<T: Send>(
        &self,
        job: impl FnOnce(&Hardware) -> Result<T> + Send,
    ) -> Result<T> {
        self.on_pool(1, |hardware| {
            advise_in_a_long_job(hardware.faster_precision());
            job(hardware)
        })
    }

    /// Runs `job` on one of the pool's own threads, so that no kernel waits for a handover.
    fn on_pool<T: Send>(
        &self,
        processes: usize,
        job: impl FnOnce(&Hardware) -> Result<T> + Send,
    ) -> Result<T> {
        let threads = self.threads.for_one_of(processes);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20);
        pool.build()
            .map_err(Error::new)?
            .install(|| job(&Hardware::open(self.device, self.precision, local_rank())?))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Several processes")]
pub(crate) struct RankFlags {
    /// Train in this many processes on this machine, without MPI; auto takes one for each CUDA card
    /// [default: 1, or those that mpirun or srun started]
    #[arg(long, value_name = "N|auto", value_parser = RankCount::parse)]
    ranks: Option<RankCount>,

    #[command(flatten)]
    timeout: TimeoutFlag,

    /// What sums the ranks' gradients; auto takes NCCL where it works, and otherwise the host (the CPU)
    #[arg(long, value_name = "NAME", value_enum, default_value_t)]
    ddp_backend: DdpBackend,

    /// Give up on NCCL if joining it and a first exchange take longer than this, or than half of
    /// --ddp-timeout [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = seconds_or_time)]
    nccl_timeout: Option<Duration>,
}

impl RankFlags {
    pub(crate) fn plan(&self, device: DeviceChoice) -> Result<Plan> {
        let timeouts = Timeouts { ranks: self.timeout.ddp_timeout, nccl: self.nccl_timeout };
        Plan::new(self.ranks, || device.cuda_cards(), self.ddp_backend, timeouts)
    }
}

#[derive(Args)]
pub(crate) struct TimeoutFlag {
    /// End the job when nothing has come from the other ranks for this long [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = seconds_or_time, help_heading = "Several processes")]
    ddp_timeout: Option<Duration>,
}

impl TimeoutFlag {
    /// For a command that has several ranks only under mpirun or srun, and no gradients.
    pub(crate) fn plan(&self) -> Result<Plan> {
        Plan::new(None, || 1, DdpBackend::Auto, Timeouts { ranks: self.ddp_timeout, nccl: None })
    }
}

/// Transformers takes a number of seconds.
fn seconds_or_time(text: &str) -> Result<Duration, String> {
    let time = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    let time = time.ok().filter(|time| time.as_secs() > 0);
    time.ok_or_else(|| "expected a time of a second or more, such as 90s or 10m".into())
}
