//! Tokenizers as earlier releases read their files. Shards, vocabularies and runs from those releases
//! record the digest of such a tokenizer, and an unfinished run must go on with the same ids.

use serde_json::{Map, Value};
use toolkit::{Input, Repository, Result};

use crate::load::from_json;
use crate::stored::{Files, Settings};
use crate::{Special, Tokenizer};

/// An earlier release that ignored some of a tokenizer's settings.
#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    /// 0.1.0 ignored all that 0.2.0 did, and also special tokens beside the five roles, whether an
    /// added token is normalized, and tokens that other files add to a `tokenizer.json`.
    V0_1,
    /// 0.2.0 ignored the tokenizer's class, `add_prefix_space`, the white space that an added token
    /// strips, and the `tokenizer.json` beside a named `vocab.txt`.
    V0_2,
}

impl Release {
    /// Removes the settings that this release ignored.
    fn remove_ignored(self, settings: &mut Settings) {
        settings.family = None;
        let Some(keys) = settings.keys.as_object_mut() else { return };
        keys.remove("add_prefix_space");
        remove_from_added_tokens(keys, &["lstrip", "rstrip"]);
        if self == Self::V0_1 {
            remove_from_added_tokens(keys, &["normalized"]);
            keys.retain(|key, _| {
                Special::KEYS.all().contains(&&key.as_str())
                    || !(key.ends_with("_token") || key.ends_with("_special_tokens"))
            });
        }
    }
}

fn remove_from_added_tokens(settings: &mut Map<String, Value>, keys: &[&str]) {
    let added = settings.get_mut("added_tokens_decoder").and_then(Value::as_object_mut);
    for token in added.into_iter().flatten().filter_map(|(_, token)| token.as_object_mut()) {
        token.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

impl Tokenizer {
    /// The tokenizer that `release` loaded from these files, if it could load them.
    pub fn as_read_by(release: Release, repository: &Repository) -> Result<Option<Self>> {
        let files = Files { json_of_list: None, ..Files::read(repository)? };
        let mut settings = files.settings()?;
        release.remove_ignored(&mut settings);
        Ok(match (release, &files.json) {
            (Release::V0_1, Some(file)) => from_json(file, &settings).ok(),
            _ => Self::with_settings(&files, &settings).ok(),
        })
    }

    /// The tokenizer that a job recorded among its `inputs`, if that is not this one but an earlier
    /// release's reading of the same `repository`.
    pub fn as_recorded(&self, repository: &Repository, inputs: &[Input]) -> Result<Option<Self>> {
        let is_recorded = |tokenizer: &Self| {
            let digest = tokenizer.digest();
            inputs.iter().any(|input| input.digest == digest)
        };
        if inputs.is_empty() || is_recorded(self) {
            return Ok(None);
        }
        match Self::as_read_by(Release::V0_2, repository)?.filter(is_recorded) {
            Some(recorded) => Ok(Some(recorded)),
            None => Ok(Self::as_read_by(Release::V0_1, repository)?.filter(is_recorded)),
        }
    }
}
