//! When the loop writes to the output folder: checkpoints, their deletion, and the finished model.

use bert_model::Model;
use toolkit::{Digest, Error, Result};

use super::Trainer;
use crate::train::history::{self, History};
use crate::train::job::{Job, Trainee};
use crate::train::settings::InitName;
use crate::train::state::State;
use crate::train::store::{Parts, Store};
use crate::train::timing::Timing;
use crate::train::watch::Watch;

/// The output folder, and the logs in it.
pub(super) struct Output {
    pub(super) store: Store,
    pub(super) watch: Watch,
    pub(super) history: History,
}

impl Output {
    /// Cuts the folder and the logs back to `state`.
    pub(super) fn open(
        mut store: Store,
        job: &Job,
        trainee: &Trainee,
        state: &State,
    ) -> Result<Self> {
        store.cut_back_to(state, job.options.overwrite_output_dir)?;
        let history = History::create(store.output.reserve(history::FILE)?, &state.log_history)?;
        job.stage.summarize(job, trainee);
        let watch = Watch::start(job, state, &mut store.output)?;
        Ok(Self { store, watch, history })
    }
}

impl Trainer<'_> {
    pub(super) fn save(&mut self) -> Result<()> {
        self.read_pending_steps()?;
        self.require_same_on_all_ranks()?;
        let Some(Output { store, watch, history }) = &mut self.output else { return Ok(()) };
        self.examples.require_unchanged()?;
        let mut stored = history.shortened(&self.state)?;
        stored.embedding_scale = shrink_embeddings(self.job, &self.trainee.model);
        store.save(parts(self.job, &self.trainee), &self.optimizer, &mut stored)?;
        if let Some(scale) = stored.embedding_scale {
            self.trainee.model.scale_embeddings(1.0 / scale);
        }
        self.state.manifest.outputs = stored.manifest.outputs;
        watch.plot(&self.state)
    }

    fn require_same_on_all_ranks(&self) -> Result<()> {
        if self.job.ranks.count == 1 {
            return Ok(());
        }
        let weights = self.trainee.model.weights();
        let digest = |slot| Digest::of(bytemuck::cast_slice(&weights.read(slot)));
        let digests = Vec::from_iter((0..weights.layout().slots()).map(digest));
        self.job.ranks.require_same(&(digests, &self.state.log_history), "their weights or results")
    }

    /// Called a step after saving, when the newest checkpoint's weights have given a loss.
    pub(super) fn delete_old_checkpoints(&mut self) -> Result<()> {
        self.read_pending_steps()?;
        let Some(limit) = self.job.options.save_total_limit else { return Ok(()) };
        if self.needs_old_checkpoints() {
            return Ok(());
        }
        let Some(output) = &mut self.output else { return Ok(()) };
        output.store.rotate(limit, &self.state)
    }

    /// Writes the finished model, with the last weights or the best.
    pub(in crate::train) fn export(self) -> Result<(State, Timing)> {
        let Self {
            job, output, mut state, backend, mut trainee, gradients, optimizer, timing, ..
        } = self;
        drop(gradients);
        drop(optimizer);
        let Some(Output { mut store, .. }) = output else { return Ok((state, timing)) };
        let best =
            state.step_to_export(&store.steps()?, job.options.intervals.load_best_model_at_end);
        if best != state.global_step {
            let dir = store.checkpoint_dir(best);
            if store.whole(best)?.is_none() {
                return Err(Error::at(dir, "the best checkpoint is damaged")
                    .help("delete it to export the next best"));
            }
            trainee = job.stage.restore(job, &dir, backend)?;
        }
        state.exported_step = Some(best);
        shrink_embeddings(job, &trainee.model);
        store.export(parts(job, &trainee), &mut state)?;
        Ok((state, timing))
    }

    /// Takes the remaining steps, and hands the model over instead of writing it.
    pub(in crate::train) fn fit(mut self) -> Result<Fitted> {
        let model = match self.train() {
            Ok(()) => Some(self.trainee.model),
            Err(_) if self.has_diverged => None,
            Err(error) => return Err(error),
        };
        let Output { store, watch, .. } = self.output.expect("a lone process writes");
        watch.plot(&self.state)?;
        Ok(Fitted { model, store })
    }
}

/// A run that has ended, and whose checkpoints are still there.
pub(crate) struct Fitted {
    /// `None` if the run diverged.
    pub(crate) model: Option<Model>,
    store: Store,
}

impl Fitted {
    pub(crate) fn remove_checkpoints(mut self) -> Result<()> {
        self.store.remove_checkpoints()
    }
}

/// Scales the embeddings as a saved model has them, and returns the factor if that changed them.
fn shrink_embeddings(job: &Job, model: &Model) -> Option<f32> {
    if job.settings.init != Some(InitName::Transfer) {
        return None;
    }
    model.embedding_scale_for_finetuning().inspect(|&scale| model.scale_embeddings(scale))
}

fn parts<'a>(job: &'a Job, Trainee { model, unigram }: &'a Trainee) -> Parts<'a> {
    let base_model = job.base_model.as_deref();
    Parts { model, tokenizer: &job.tokenizer, unigram: unigram.as_ref(), base_model }
}
