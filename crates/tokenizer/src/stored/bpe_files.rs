//! RoBERTa's older files, `vocab.json` and `merges.txt`, as the `tokenizer.json` that they stand for.

use std::collections::HashMap;

use serde_json::json;
use toolkit::{Error, Result};

use super::{AddedToken, Family, File, Files, Impostor};
use crate::Special;

pub(super) const VOCAB_JSON: &str = "vocab.json";
/// BPE's merges, beside a `vocab.json`.
pub const MERGES_TXT: &str = "merges.txt";

const FETCH_AGAIN: &str = "copy or download the file again";

fn text_of(file: &File) -> Result<&str> {
    if Impostor::detect(&file.bytes) == Some(Impostor::LfsPointer) {
        return Err(Error::at(&file.label, format!("is {}", Impostor::LfsPointer))
            .help("run `git lfs pull` in its folder"));
    }
    file.text()
}

fn read_merges(file: &File) -> Result<Vec<[&str; 2]>> {
    let text = text_of(file)?;
    if text.trim().is_empty() {
        return Err(Error::at(&file.label, "is empty").help(FETCH_AGAIN));
    }
    let line_end = if text.contains('\n') { '\n' } else { '\r' };
    let lines = text.split(line_end).map(str::trim_ascii).zip(1..);
    let lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with("#version"));
    let merges = lines.map(|(line, number)| {
        <[&str; 2]>::try_from(Vec::from_iter(line.split(' '))).map_err(|_| {
            Error::at(&file.label, "a merge must be two tokens with one space between them")
                .line(number)
                .help(FETCH_AGAIN)
        })
    });
    merges.collect()
}

/// `None` if these files belong to another class, such as XLM's, which splits words in Python.
/// `others` are the files beside them.
pub(super) fn to_tokenizer_json(
    vocab: &File,
    merges: &File,
    others: &Files,
) -> Result<Option<File>> {
    let settings = others.settings()?;
    let is_robertas = settings.family == Some(Family::Roberta);
    let has_class = settings.is_beside_model || settings.value("tokenizer_class").is_some();
    if has_class && !is_robertas {
        return Ok(None);
    }
    let text = text_of(vocab)?;
    let ids: HashMap<String, u32> = serde_json::from_str(text).map_err(|cause| {
        Error::at(&vocab.label, format!("is not a map from tokens to ids: {cause}"))
            .help(FETCH_AGAIN)
    })?;
    let has_robertas_tokens = ids.contains_key("Ġ") && ids.contains_key(Special::ROBERTA.cls);
    if !is_robertas && !has_robertas_tokens {
        return Ok(None);
    }

    let names = settings.special_names_or(Special::ROBERTA);
    let mut added = others.tokens_added_by(&settings)?;
    // Transformers appends the special tokens that no file has, in this order.
    for name in [&names.cls, &names.sep, &names.unk, &names.pad, &names.mask] {
        if added.iter().all(|token| token.content != *name) {
            let appended = added.iter().filter(|token| !ids.contains_key(&token.content));
            let id = ids.get(name).copied().unwrap_or((ids.len() + appended.count()) as u32);
            added.push(AddedToken::special(id, name));
        }
    }
    for token in added.iter_mut().filter(|token| names.all().contains(&&token.content)) {
        // RoBERTa's mask stands for a word together with the space before it.
        let lstrip = token.lstrip.or(Some(token.content == names.mask));
        let rstrip = token.rstrip;
        *token = AddedToken { lstrip, rstrip, ..AddedToken::special(token.id, &token.content) };
    }
    added.sort_by_key(|token| token.id);

    let with_id = |name: &String| {
        json!([name, added.iter().find(|token| token.content == *name).map(|token| token.id)])
    };
    let byte_level =
        json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true });
    let template = json!({
        "type": "RobertaProcessing", "cls": with_id(&names.cls), "sep": with_id(&names.sep),
        "add_prefix_space": false, "trim_offsets": settings.switch("trim_offsets").unwrap_or(true),
    });
    let added = json!(Vec::from_iter(added.iter().map(AddedToken::to_json)));
    let merges = json!(read_merges(merges)?);
    // The vocabulary goes in as it is written, so that a finding's line is its line in vocab.json.
    let whole = format!(
        r#"{{"version": "1.0", "model": {{"type": "BPE", "vocab": {text}, "merges": {merges}}},
        "added_tokens": {added}, "pre_tokenizer": {byte_level}, "decoder": {byte_level},
        "post_processor": {template}}}"#
    );
    Ok(Some(File { label: vocab.label.clone(), bytes: whole.into_bytes() }))
}
