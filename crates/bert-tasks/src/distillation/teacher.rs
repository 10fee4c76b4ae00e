//! The model that a run learns from, before it is loaded.

use std::path::Path;

use bert_infer::Checkpoint;
use bert_model::SentenceModules;
use toolkit::{Commits, Error, Repository, Result, advice};

pub struct Teacher {
    pub checkpoint: Checkpoint,
    is_embedding_model: bool,
}

impl Teacher {
    pub fn open(name: &Path, commits: &Commits) -> Result<Self> {
        let checkpoint = Checkpoint::open(name, None, commits).map_err(|error| {
            match advice::names_flag(&error.to_string(), "tokenizer") {
                true => error.help("put its tokenizer.json into the teacher's folder"),
                false => error,
            }
        })?;
        let modules = SentenceModules::load(&checkpoint.repository, &checkpoint.config)?;
        Ok(Self { checkpoint, is_embedding_model: modules.is_some() })
    }

    /// The layer whose states are taught, from 1. A model's last layers serve its own objective, more of
    /// them in a masked language model, and the earlier ones other tasks.
    pub fn layer(&self, given: Option<usize>) -> Result<usize> {
        let layers = self.checkpoint.config.num_hidden_layers;
        let by_default = match layers {
            ..=4 => layers,
            _ if self.is_embedding_model => layers * 5 / 6,
            _ => layers * 2 / 3,
        };
        let layer = given.unwrap_or(by_default);
        if layer > layers {
            return Err(Error::at(
                self.checkpoint.repository.name(),
                format!("has {layers} layers"),
            )
            .help("lower --teacher-layer"));
        }
        Ok(layer)
    }
}

/// A paragraph for a student's model card, with its teacher's name and licence. A local path is the user's own, and
/// is left out.
pub(crate) fn credit(teacher: &Repository) -> String {
    let name = teacher
        .hub_commit()
        .map_or("a local model, whose hash is among its inputs".into(), |(id, _)| {
            format!("`{id}`")
        });
    let terms = match licence(&teacher.folder()) {
        Some(licence) => format!("The teacher's licence is `{licence}`, and its terms may apply to this model too."),
        None => "The teacher's card names no licence, so find out its terms before you share this model.".into(),
    };
    format!("Its teacher was {name}. {terms}\n\n")
}

/// The `license` in the header of a model card, if that is a plain identifier such as `apache-2.0`.
fn licence(model: &Repository) -> Option<String> {
    let card = std::fs::read_to_string(model.get("README.md").ok()??).ok()?;
    let header = card.trim_start_matches('\u{feff}').strip_prefix("---")?.split("\n---").next()?;
    let (_, rest) = header.split_once("\nlicense:")?;
    let name = rest.split_whitespace().find(|word| *word != "-")?.trim_matches(['"', '\'']);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.+_".contains(c);
    (!name.is_empty() && name.len() <= 64 && name.chars().all(is_plain)).then(|| name.into())
}
