//! The changes that Transformers makes to a `tokenizer.json` as it loads it.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use serde_json::{Value, json};
use toolkit::{At, Result};

use crate::repeats::fill_gaps;
use crate::stored::{AddedToken, Family, File, Settings, TokenizerJson};

/// `file`, which parses as `json`, with the tokens that the files beside it add, and with their
/// `settings` applied. `None` if nothing changes.
pub(crate) fn amended(
    file: &File,
    json: &TokenizerJson,
    added_beside: Vec<AddedToken>,
    settings: &Settings,
) -> Result<Option<File>> {
    let added = added_tokens(json, added_beside, settings);
    let fillers = fill_gaps(file, json, &added, settings);
    // RoBERTa's class goes by the setting, which is off where it is absent.
    let prefix_space = settings.switch("add_prefix_space").unwrap_or(false);
    let sets_prefix_space = settings.family == Some(Family::Roberta)
        && json.byte_level_prefix_space() == Some(!prefix_space);
    if added == json.added_tokens && fillers.is_empty() && !sets_prefix_space {
        return Ok(None);
    }

    let mut whole: Value = serde_json::from_str(file.text()?).at(&file.label)?;
    if let Some(parts) = whole.as_object_mut() {
        parts.insert("added_tokens".into(), added.iter().map(AddedToken::to_json).collect());
    }
    if let Some(vocabulary) = whole.pointer_mut("/model/vocab").and_then(Value::as_object_mut) {
        vocabulary.extend(fillers.into_iter().map(|(token, id)| (token, json!(id))));
    }
    for pointer in ["/pre_tokenizer/add_prefix_space", "/post_processor/add_prefix_space"] {
        if let Some(stored) = whole.pointer_mut(pointer).filter(|_| sets_prefix_space) {
            *stored = prefix_space.into();
        }
    }
    Ok(Some(File { label: file.label.clone(), bytes: whole.to_string().into_bytes() }))
}

/// The added tokens of `json` as the files beside it describe them, and then those that it lacks.
fn added_tokens(
    json: &TokenizerJson,
    mut beside: Vec<AddedToken>,
    settings: &Settings,
) -> Vec<AddedToken> {
    let mut added = without_second_ids(json);
    // WordPiece drops white space anyway.
    if !json.is_wordpiece() {
        let described = HashMap::<&str, _>::from_iter(beside.iter().map(|t| (&*t.content, t)));
        for token in &mut added {
            if let Some(described) = described.get(&*token.content) {
                token.lstrip = described.lstrip.or(token.lstrip);
                token.rstrip = described.rstrip.or(token.rstrip);
            }
        }
    }
    let roles = settings.special_names(Some(json));
    let listed = json.added_tokens.iter().map(|token| &token.content);
    let known = BTreeSet::from_iter(listed.chain(roles.all()));
    beside.retain(|token| !known.contains(&token.content));
    [added, beside].concat()
}

/// The added tokens of `json`, with one id for each special token, as `tokenizers` gives it: its
/// last in the vocabulary, or else that of its first listing.
fn without_second_ids(json: &TokenizerJson) -> Vec<AddedToken> {
    let special = json.added_tokens.iter().filter(|token| token.special);
    let mut ids: HashMap<&str, u32> = special.rev().map(|t| (&*t.content, t.id)).collect();
    let mut taken_by_others = HashSet::new();
    for entry in json.entries() {
        match ids.get_mut(&*entry.token) {
            Some(id) => *id = entry.id,
            None => drop(taken_by_others.insert(entry.id)),
        }
    }
    let mut added = json.added_tokens.clone();
    // An id that is another token's is no second listing, but a fault that loading reports.
    for token in added.iter_mut().filter(|t| t.special && !taken_by_others.contains(&t.id)) {
        token.id = ids[&*token.content];
    }
    added
}
