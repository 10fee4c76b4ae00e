//! Tokenizers as earlier releases understood their files. What those releases stored records the
//! digest of such a tokenizer, and an unfinished run must go on with the same ids.

use toolkit::{Input, Repository, Result};

use crate::Tokenizer;
use crate::load::{from_json, from_list};
use crate::stored::Files;

impl Tokenizer {
    /// The tokenizer of release 0.1.0, if that could load these files.
    pub fn as_in_first_release(repository: &Repository) -> Result<Option<Self>> {
        let files = Files::read(repository)?;
        let mut settings = files.settings()?;
        settings.reduce_to_first_release();
        Ok(match (&files.json, &files.vocab) {
            (Some(file), _) => from_json(file, &settings).ok(),
            (None, Some(file)) => {
                from_list(file, files.tokens_added_by(&settings)?, &settings).ok()
            }
            (None, None) => None,
        })
    }

    /// The tokenizer of release 0.2.0, if that could load these files.
    pub fn as_in_second_release(repository: &Repository) -> Result<Option<Self>> {
        let files = Files { json_of_list: None, ..Files::read(repository)? };
        let mut settings = files.settings()?;
        settings.reduce_to_second_release();
        Ok(Self::with_settings(&files, &settings).ok())
    }

    /// An earlier release's reading of `repository`, which this tokenizer was loaded from, if that
    /// and not this one is among the `inputs` that a job has recorded.
    pub fn as_recorded(&self, repository: &Repository, inputs: &[Input]) -> Result<Option<Self>> {
        let is_recorded = |tokenizer: &Self| {
            let digest = tokenizer.digest();
            inputs.iter().any(|input| input.digest == digest)
        };
        if inputs.is_empty() || is_recorded(self) {
            return Ok(None);
        }
        match Self::as_in_second_release(repository)?.filter(is_recorded) {
            Some(recorded) => Ok(Some(recorded)),
            None => Ok(Self::as_in_first_release(repository)?.filter(is_recorded)),
        }
    }
}
