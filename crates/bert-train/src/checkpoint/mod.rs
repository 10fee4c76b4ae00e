//! A run's output folder: its checkpoints, where it resumes, and the finished model.

pub mod card;
pub(crate) mod history;
pub(crate) mod resume;
pub(crate) mod store;

use std::path::{Path, PathBuf};

use bert_model::{CONFIG_FILE, HEADS_FILE, WEIGHTS_FILE};
use tokenizer::stored::{SPECIAL_TOKENS_MAP, TOKENIZER_CONFIG, TOKENIZER_JSON, VOCAB_TXT};
use toolkit::{CHECKPOINT_PREFIX, Result, checkpoint_step, files};

use crate::migrations::migrate;
use crate::state;
use crate::state::State;

/// The files that any saved model may have. A task may add to them.
pub const MODEL_FILES: [&str; 8] = [
    CONFIG_FILE,
    WEIGHTS_FILE,
    HEADS_FILE,
    TOKENIZER_JSON,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS_MAP,
    VOCAB_TXT,
    state::FILE,
];

pub(crate) const START_AGAIN: &str = "choose another --output-dir (or `out=`); or, to delete that run with \
    its checkpoints and start again, add --overwrite-output-dir (or `overwrite=1`)";

pub(crate) fn checkpoint_name(step: u64) -> String {
    format!("{CHECKPOINT_PREFIX}{step}")
}

pub(crate) fn checkpoint_dir(output_dir: &Path, step: u64) -> PathBuf {
    output_dir.join(checkpoint_name(step))
}

pub(crate) fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The latest state of the run in `dir`, without its log. A command fills in its absent flags from
/// this. The checkpoint's files are verified later, by [`resume`].
pub fn stored_run(dir: &Path) -> Result<Option<State>> {
    let mut steps =
        Vec::from_iter(files::list(dir)?.iter().filter_map(|path| checkpoint_step(&name_of(path))));
    steps.sort_unstable();
    let checkpoints = steps.into_iter().rev().map(|step| checkpoint_dir(dir, step));
    for place in [dir.to_owned()].into_iter().chain(checkpoints) {
        if let Some(state) = files::find_json(&place.join(state::FILE))? {
            return Ok(Some(State { log_history: Vec::new(), ..migrate(state) }));
        }
    }
    Ok(None)
}
