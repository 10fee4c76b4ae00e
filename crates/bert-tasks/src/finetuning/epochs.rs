//! On little data a run takes many epochs, and may be best before the last. This keeps what it takes to
//! choose among them, also across a checkpoint.

use std::collections::BTreeSet;
use std::path::Path;

use bert_model::Model;
use serde::{Deserialize, Serialize};
use toolkit::{At, Digest, Result, files};

use crate::labelled::Answer;

pub(super) const FILE: &str = "epochs.bin";
const MAX_CANDIDATES: u64 = 8;

/// The steps after which a run of `epochs` is scored before its end. Scoring, which takes a third of the
/// time of training on as many rows, gets at most half of the time of the training.
pub(super) fn steps_to_score(
    epochs: u64,
    epoch_steps: u64,
    train_rows: usize,
    validation_rows: usize,
) -> BTreeSet<u64> {
    let affordable = 3 * epochs * train_rows as u64 / (2 * validation_rows as u64);
    let candidates = affordable.min(MAX_CANDIDATES).min(epochs);
    (1..candidates).map(|index| epochs * index / candidates * epoch_steps).collect()
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Epochs {
    /// Each scored step, with the model's answers for the validation file.
    pub(super) answers: Vec<(u64, Vec<Answer>)>,
    /// The weights at the best of them, by slot.
    weights: Vec<Vec<f32>>,
}

impl Epochs {
    /// The answers at each scored step, and then `last`.
    pub(super) fn candidates<'a>(&'a self, last: &'a [Answer]) -> Vec<&'a [Answer]> {
        self.answers.iter().map(|(_, answers)| &answers[..]).chain([last]).collect()
    }

    pub(super) fn keep_weights(&mut self, model: &Model) {
        let weights = model.weights();
        self.weights = (0..weights.layout().slots()).map(|slot| weights.read(slot)).collect();
    }

    pub(super) fn restore_weights(&self, model: &Model) {
        self.weights
            .iter()
            .enumerate()
            .for_each(|(slot, values)| model.weights().write(slot, values));
    }

    pub(super) fn save(&self, dir: &Path) -> Result<Digest> {
        files::write(&dir.join(FILE), &postcard::to_stdvec(self).at(dir)?)
    }

    /// A checkpoint from before the first scored step has no such file.
    pub(super) fn load(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE);
        files::find(&path)?
            .map_or_else(|| Ok(Self::default()), |bytes| postcard::from_bytes(&bytes).at(&path))
    }
}
