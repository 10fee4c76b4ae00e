//! The training folders of shards, as one stream of examples.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bert_infer::HeadTargets;
use bert_train::{Examples, LocalBatch, Objective, Position, Ranks, RunConfig, Stream};
use hdf5_loader::{Dataset, LastBatch, Loader, Masking, Rows};
use shard_format::Layout;
use toolkit::{Result, console};

use super::config::PretrainingConfig;
use super::shards;
use super::taught::lessons_of;
use crate::distillation::{Lesson, Teaching};
use crate::mlm::MaskedLanguageModel;
use crate::mlm::sampler::Sampler;

pub(super) struct Mixture {
    pub(crate) dirs: Vec<PathBuf>,
    pub datasets: Vec<Dataset>,
    /// The indices of the datasets that have a weight above 0.
    drawn: Vec<usize>,
    loader: Loader,
    /// Whether a step may hold rows of several sources.
    steps_mix_sources: bool,
    micro_batch_size: usize,
    seed: u64,
    pub mlm: MaskedLanguageModel,
    /// Draws each step's sample of the vocabulary, if the softmax is sampled.
    pub sampler: Option<Arc<Sampler>>,
    /// With a teacher: the objective, and the teacher once it is loaded.
    pub(super) teachers_states: Option<Arc<dyn Objective>>,
    pub(super) teaching: Option<Rc<RefCell<Teaching>>>,
    pub(super) cached_bytes: Option<u64>,
}

impl Mixture {
    pub(super) fn new(
        dirs: Vec<PathBuf>,
        datasets: Vec<Dataset>,
        run: &RunConfig,
        settings: &PretrainingConfig,
        ranks: &Ranks,
    ) -> Result<Self> {
        let loader = loader(datasets.clone(), run, settings, ranks)?.with_checked_reads();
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
            micro_batch_size: run.micro_batch_size(),
            seed: run.seed,
            mlm: MaskedLanguageModel::default(),
            sampler: None,
            teachers_states: None,
            teaching: None,
            cached_bytes: None,
        })
    }

    /// What rows of these layouts are trained on.
    fn objectives_of(&self, layouts: impl IntoIterator<Item = Layout>) -> Vec<Arc<dyn Objective>> {
        let mut objectives = shards::objectives_of(layouts, &self.mlm);
        if has_mlm(&objectives) {
            objectives.extend(self.teachers_states.clone());
        }
        objectives
    }

    pub(crate) fn warn_if_slow_to_shuffle(&self) {
        for &index in &self.drawn {
            self.datasets[index].warn_if_slow_to_shuffle();
        }
    }
}

fn has_mlm(objectives: &[Arc<dyn Objective>]) -> bool {
    objectives.iter().any(|objective| objective.head().is_language_model())
}

/// Makes every token of `batch` a target of `objective`, with the labels that the teacher gives its `lessons`.
fn teach(
    batch: &mut LocalBatch,
    lessons: &[Lesson],
    objective: &Arc<dyn Objective>,
    teaching: &mut Teaching,
) -> Result<()> {
    let started = Instant::now();
    let mut labels = teaching.labels(lessons)?.into_iter();
    for pass in &mut batch.micro_batches {
        let tokens = Vec::from_iter(0..pass.batch.tokens() as u32);
        pass.targets
            .push(HeadTargets { labels: labels.by_ref().take(tokens.len()).collect(), tokens });
    }
    batch.objectives.push(objective.clone());
    batch.teaching = started.elapsed();
    Ok(())
}

impl Examples for Mixture {
    fn steps_after(&self, position: Position) -> Stream<LocalBatch> {
        let Self { micro_batch_size, seed, .. } = *self;
        let mlm = self.mlm.clone();
        let teacher = self.teachers_states.clone().zip(self.teaching.clone());
        let has_teacher = teacher.is_some();
        let batches = self.loader.seek(position.rows).map_rows(move |rows: Rows| {
            let objectives = shards::objectives_of([rows.layout], &mlm);
            let micro_batches = shards::micro_batches(&rows, micro_batch_size, &objectives, seed);
            let lessons = (has_teacher && has_mlm(&objectives)).then(|| lessons_of(&rows));
            let Rows { source, rows, .. } = rows;
            (
                LocalBatch {
                    source,
                    objectives,
                    rows: rows.len(),
                    micro_batches,
                    teaching: Duration::ZERO,
                },
                lessons,
            )
        });
        // The teacher runs on the training thread, since it needs the same cores or the same GPU.
        let batches = batches.map(move |batch| {
            let (mut batch, lessons) = batch?;
            if let Some((lessons, (objective, teaching))) = lessons.zip(teacher.as_ref()) {
                teach(&mut batch, &lessons, objective, &mut teaching.borrow_mut())?;
            }
            Ok(batch)
        });
        let Some(sampler) = self.sampler.clone() else { return Box::new(batches) };
        let mlm = self.mlm.clone();
        Box::new(batches.zip(position.steps..).map(move |(batch, step)| {
            let mut batch = batch?;
            for objective in
                batch.objectives.iter_mut().filter(|objective| objective.head().is_language_model())
            {
                *objective = Arc::new(mlm.with_sample(sampler.draw(step)));
            }
            Ok(batch)
        }))
    }

    fn objectives(&self) -> Vec<Arc<dyn Objective>> {
        self.objectives_of(self.drawn.iter().map(|&index| self.datasets[index].layout()))
    }

    fn logged_losses(&self) -> Vec<(Option<usize>, Arc<dyn Objective>)> {
        if self.steps_mix_sources {
            return self.objectives().into_iter().map(|objective| (None, objective)).collect();
        }
        let by_source = self.datasets.iter().enumerate().flat_map(|(index, dataset)| {
            let objectives = self.objectives_of([dataset.layout()]);
            objectives.into_iter().map(move |objective| (Some(index), objective))
        });
        by_source.collect()
    }

    fn epoch_rows(&self) -> u64 {
        self.loader.epoch_rows()
    }

    fn epoch_steps(&self) -> u64 {
        self.loader.epoch_steps()
    }

    fn cached_bytes(&self) -> Option<u64> {
        self.cached_bytes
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

fn loader(
    datasets: Vec<Dataset>,
    run: &RunConfig,
    settings: &PretrainingConfig,
    ranks: &Ranks,
) -> Result<Loader> {
    let mut loading = hdf5_loader::Settings::new(run.global_batch_size / ranks.count);
    loading.rank = ranks.rank;
    loading.world_size = ranks.count;
    loading.shuffle = !run.no_shuffle;
    loading.seed = run.seed;
    loading.weights.clone_from(&settings.weights);
    // The last step of an epoch may have fewer rows, as in Transformers.
    loading.last_batch = LastBatch::Short;
    loading.masking = settings.mlm_probability.map_or(Masking::Stored, Masking::Dynamic);
    match settings.refresh_bucket_size {
        Some(steps) => Loader::by_source(datasets, loading, steps),
        None => Loader::new(datasets, loading),
    }
}
