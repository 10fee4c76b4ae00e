//! Models for search: embedding models, and rerankers.
//!
//! `read/` turns a user's files into [`Material`], and `data.rs` parts that into what is trained on and what is
//! held out. `lessons/` has a file for each loss, which makes a step's sequences. `scoring/` ranks passages with
//! BM25 or a model, and measures the result. `task.rs` and `run.rs` join them for `finetuning/`.

mod card;
mod collection;
mod data;
mod flags;
mod hold_out;
mod lessons;
mod passages;
mod read;
mod run;
mod scoring;
mod task;

use self::collection::Collection;
pub use self::data::SearchData;
pub(crate) use self::flags::SearchFlags;
pub use self::read::beir::is_beir_folder;
use crate::finetuning::{Journal, TaskChoice, TaskFlags};

/// The kind of model to train.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Embedding,
    Reranking,
}

impl Goal {
    pub(crate) const ALL: [Self; 2] = [Self::Embedding, Self::Reranking];

    /// The one that `--task` names or, without that flag, that a `stored` job has.
    pub fn of(flags: &TaskFlags, stored: Option<&Journal>) -> Option<Self> {
        match flags.task {
            Some(TaskChoice::Search(goal)) => Some(goal),
            Some(TaskChoice::Labels(_)) => None,
            None => Self::ALL
                .into_iter()
                .find(|goal| stored.is_some_and(|job| job.manifest.settings.task == goal.name())),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Embedding => "embedding",
            Self::Reranking => "reranking",
        }
    }

    pub(crate) fn about(self) -> &'static str {
        match self {
            Self::Embedding => {
                "A vector for each text, from pairs, scored pairs, classes, texts alone or a --teacher"
            }
            Self::Reranking => {
                "A score for a query and a passage, from queries with their relevant passages"
            }
        }
    }
}

/// What a file or folder holds.
enum Material {
    /// Passages alone.
    Texts(Vec<String>),
    /// Queries with their passages, or any other pairs of texts that belong together.
    Judged(Collection),
    Scored(Vec<ScoredPair>),
    /// Each text with its class.
    Classes(Vec<[String; 2]>),
}

#[derive(serde::Serialize)]
struct ScoredPair {
    texts: [String; 2],
    score: f32,
}

impl ScoredPair {
    /// The same for its texts in either order.
    fn key(&self) -> u64 {
        collection::key(&self.texts[0]).wrapping_add(collection::key(&self.texts[1]))
    }
}
