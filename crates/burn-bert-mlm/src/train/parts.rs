//! The files of a saved model, in a checkpoint or at the end.

use std::collections::BTreeMap;
use std::path::Path;

use bert_model::tasks::Task;
use bert_model::{CONFIG_FILE, HEADS_FILE, Model, WEIGHTS_FILE};
use shard_format::TokenCounts;
use toolkit::{Digest, Result, files};
use wordpiece::stored::{SPECIAL_TOKENS_MAP, TOKENIZER_CONFIG, TOKENIZER_JSON, VOCAB_TXT};
use wordpiece::{ModelInputs, Tokenizer};

use super::state;
use crate::unigram::Unigram;

pub(crate) const MODEL_FILES: [&str; 9] = [
    CONFIG_FILE,
    WEIGHTS_FILE,
    HEADS_FILE,
    TOKENIZER_JSON,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS_MAP,
    VOCAB_TXT,
    TokenCounts::FILE,
    state::FILE,
];

/// What every saved model consists of.
#[derive(Clone, Copy)]
pub(super) struct Parts<'a> {
    pub(super) model: &'a Model,
    pub(super) tokenizer: &'a Tokenizer,
    pub(super) unigram: Option<&'a Unigram>,
    /// The Hub id of the model that it was continued from.
    pub(super) base_model: Option<&'a str>,
}

impl Parts<'_> {
    pub(super) fn write(self, dir: &Path) -> Result<BTreeMap<String, Digest>> {
        let Some(unigram) = self.unigram else {
            return self.write_export(dir, &self.model.tasks()[0]);
        };
        let mut outputs = self.model.save(dir)?;
        let counts = unigram.0.to_json();
        outputs.insert(
            TokenCounts::FILE.into(),
            files::write(&dir.join(TokenCounts::FILE), counts.as_bytes())?,
        );
        self.add_tokenizer(dir, outputs)
    }

    pub(super) fn write_export(self, dir: &Path, task: &Task) -> Result<BTreeMap<String, Digest>> {
        files::create_folder(dir)?;
        self.add_tokenizer(dir, self.model.export(dir, task)?)
    }

    fn add_tokenizer(
        self,
        dir: &Path,
        mut outputs: BTreeMap<String, Digest>,
    ) -> Result<BTreeMap<String, Digest>> {
        let config = &self.model.config;
        let inputs = ModelInputs {
            max_length: config.max_length(),
            has_token_types: config.has_token_types(),
        };
        for (name, text) in self.tokenizer.files(Some(inputs)) {
            outputs.insert(name.into(), files::write(&dir.join(name), text.as_bytes())?);
        }
        Ok(outputs)
    }
}
