//! The training folders of shards, as one stream of examples.

use std::path::PathBuf;

use bert_model::tasks::{self, Task};
use hdf5_loader::{Dataset, LastBatch, Loader, Masking, Rows};
use toolkit::{Result, console};

use super::settings::Settings;
use crate::examples::{Examples, LocalBatch, Stream};
use crate::ranks::Ranks;
use crate::shards;

pub(super) struct Mixture {
    pub(super) dirs: Vec<PathBuf>,
    pub(super) datasets: Vec<Dataset>,
    /// The indices of those that have a weight above 0.
    drawn: Vec<usize>,
    loader: Loader,
    /// Whether a step may hold rows of several sources.
    steps_mix_sources: bool,
    micro_batch_size: usize,
    seed: u64,
}

impl Mixture {
    pub(super) fn new(
        dirs: Vec<PathBuf>,
        datasets: Vec<Dataset>,
        settings: &Settings,
        micro_batch_size: usize,
        ranks: &Ranks,
    ) -> Result<Self> {
        let loader = loader(datasets.clone(), settings, ranks)?.with_checked_reads();
        let has_weight =
            |&index: &usize| settings.weights.as_ref().is_none_or(|all| all[index] > 0.0);
        let drawn = Vec::from_iter((0..datasets.len()).filter(has_weight));
        let steps_mix_sources = settings.refresh_bucket_size.is_none() && datasets.len() > 1;
        Ok(Self {
            dirs,
            datasets,
            drawn,
            loader,
            steps_mix_sources,
            micro_batch_size,
            seed: settings.seed,
        })
    }

    pub(super) fn warn_if_slow_to_shuffle(&self) {
        for &index in &self.drawn {
            self.datasets[index].warn_if_slow_to_shuffle();
        }
    }
}

impl Examples for Mixture {
    fn steps_after(&self, rows: u64) -> Stream<LocalBatch> {
        let Self { micro_batch_size, seed, .. } = *self;
        Box::new(self.loader.seek(rows).map_rows(move |rows: Rows| {
            let tasks = shards::tasks_of(rows.layout);
            let micro_batches = shards::batches(&rows, micro_batch_size, &tasks, seed);
            LocalBatch { source: rows.source, tasks, rows: rows.rows.len(), micro_batches }
        }))
    }

    fn tasks(&self) -> Vec<Task> {
        let drawn = self.drawn.iter().map(|&index| self.datasets[index].layout());
        let names = Vec::from_iter(drawn.flat_map(|layout| layout.task_names()));
        tasks::all().into_iter().filter(|task| names.contains(&task.name())).collect()
    }

    fn sources_and_tasks(&self) -> Vec<(Option<usize>, Task)> {
        if self.steps_mix_sources {
            return self.tasks().into_iter().map(|task| (None, task)).collect();
        }
        let mut all = Vec::new();
        for (index, dataset) in self.datasets.iter().enumerate() {
            all.extend(
                shards::tasks_of(dataset.layout()).into_iter().map(|task| (Some(index), task)),
            );
        }
        all
    }

    fn epoch_rows(&self) -> u64 {
        self.loader.epoch_rows()
    }

    fn epoch_steps(&self) -> u64 {
        self.loader.epoch_steps()
    }

    fn require_unchanged(&self) -> Result<()> {
        self.datasets.iter().try_for_each(Dataset::require_unchanged)
    }

    fn warn_of_missed_sources(&self, steps: u64) {
        for &index in self.drawn.iter().filter(|&&index| self.loader.misses(index, steps)) {
            console::warn(format_args!(
                "no step drew from {}: train for longer, or lower --refresh-bucket-size",
                self.dirs[index].display()
            ));
        }
    }
}

fn loader(datasets: Vec<Dataset>, settings: &Settings, ranks: &Ranks) -> Result<Loader> {
    let mut loading = hdf5_loader::Settings::new(settings.global_batch_size / ranks.count);
    loading.rank = ranks.rank;
    loading.world_size = ranks.count;
    loading.shuffle = !settings.no_shuffle;
    loading.seed = settings.seed;
    loading.weights.clone_from(&settings.weights);
    // The last step of an epoch may have fewer rows, as in Transformers.
    loading.last_batch = LastBatch::Short;
    loading.masking = settings.mlm_probability.map_or(Masking::Stored, Masking::Dynamic);
    match settings.refresh_bucket_size {
        Some(steps) => Loader::by_source(datasets, loading, steps),
        None => Loader::new(datasets, loading),
    }
}
