//! Tokens that a vocabulary lists twice. In Transformers the last copy wins, and the earlier id
//! belongs to no token. Giving that id a name of its own keeps every other id, in every reader.
//!
//! A repeated word is mended only under a trained model, whose ids are fixed. Anywhere else it is
//! refused, while the vocabulary can still be corrected.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use toolkit::console;

use crate::Special;
use crate::stored::{AddedToken, File, Settings, TokenizerJson};

/// Names such as `[unused7]` for these ids of `file`, which no text is tokenized into.
fn name_unused(file: &File, ids: Vec<u32>, is_taken: impl Fn(&str) -> bool) -> Vec<(String, u32)> {
    let names = (0..).map(|number| format!("[unused{number}]")).filter(|name| !is_taken(name));
    let named = Vec::from_iter(names.zip(ids));
    if let Some((name, id)) = named.first() {
        console::warn(format_args!(
            "{}: {} id(s) belong to no token, as happens when one is listed twice; as in \
             Transformers they stay unused, and id {id} is saved as {name}",
            file.label.display(),
            named.len()
        ));
    }
    named
}

/// Renames all copies but the last of each repeated token in a list.
pub(crate) fn rename_repeats(
    file: &File,
    tokens: &mut [String],
    roles: &Special<String>,
    settings: &Settings,
) {
    let last: HashMap<&str, u32> = tokens.iter().map(String::as_str).zip(0..).collect();
    let extra = settings.extra_special_tokens();
    let is_special = |token: &String| roles.all().contains(&token) || extra.contains(&&**token);
    let earlier = tokens.iter().zip(0..).filter(|&(token, id)| {
        last[&**token] != id && !token.is_empty() && (settings.is_beside_model || is_special(token))
    });
    let earlier = earlier.map(|(_, id)| id).collect();
    let renamed = name_unused(file, earlier, move |name| last.contains_key(name));
    for (name, id) in renamed {
        tokens[id as usize] = name;
    }
}

/// Entries for the ids that repeated tokens have left unused in `json`.
pub(crate) fn fill_gaps(
    file: &File,
    json: &TokenizerJson,
    added: &[AddedToken],
    settings: &Settings,
) -> Vec<(String, u32)> {
    // Unigram's ids are positions in a list, so it has no gaps.
    if json.is_unigram() {
        return Vec::new();
    }
    let last: HashMap<&str, u32> = json.entries().iter().map(|e| (&*e.token, e.id)).collect();
    let top = last.values().copied().max().unwrap_or(0);
    // `tokenizers` numbers further tokens from the count of these, so filling would change their ids.
    let adds_tokens = added.iter().any(|token| !last.contains_key(&*token.content));
    if adds_tokens || !(last.len()..2 * last.len()).contains(&(top as usize)) {
        return Vec::new();
    }
    let used = HashSet::<u32>::from_iter(last.values().copied());
    let special =
        HashSet::<&str>::from_iter(added.iter().filter(|t| t.special).map(|t| &*t.content));
    let copies = json.entries().iter().filter(|entry| special.contains(&*entry.token));
    let ids_of_special = BTreeSet::from_iter(copies.map(|entry| entry.id));
    let gaps = (0..top).filter(|id| !used.contains(id));
    let gaps = gaps.filter(|id| settings.is_beside_model || ids_of_special.contains(id));
    name_unused(file, gaps.collect(), |name| last.contains_key(name))
}
