//! From stored files to a checked [`Tokenizer`].

use std::path::Path;
use std::sync::Arc;

use toolkit::{At, Error, Repository, Result, console};

use crate::stored::{
    AddedToken, File, Files, Impostor, MAX_TOKENS, SWITCHES, Settings, TokenizerJson,
};
use crate::tokenizer::{Engine, SEE_VOCAB_CHECK, special_ids};
use crate::{PREFIX, Special, Tokenizer};

impl Tokenizer {
    /// Loads a `vocab.txt`, a `tokenizer.json`, a folder or a Hub id.
    pub fn load(name: &Path) -> Result<Self> {
        Self::from_files(&Files::read(&Repository::open(name)?)?)
    }

    /// Checks files that were already read. `tokenizer.json` comes before `vocab.txt`.
    pub fn from_files(files: &Files) -> Result<Self> {
        let settings = files.settings()?;
        match (&files.json, &files.vocab) {
            (Some(file), _) => from_json(file, &settings),
            (None, Some(file)) => from_list(file, files.added_tokens()?, &settings),
            (None, None) => Err(Error::new("there is no vocabulary")),
        }
    }
}

fn broken(file: &File, cause: impl std::fmt::Display) -> Error {
    Error::at(&file.label, cause).help(SEE_VOCAB_CHECK)
}

fn from_list(file: &File, added: Vec<AddedToken>, settings: &Settings) -> Result<Tokenizer> {
    if let Some(impostor) = Impostor::detect(&file.bytes) {
        return Err(broken(file, format!("is {impostor}, not a list of tokens")));
    }
    let lines = file.text()?.trim_end_matches(['\n', '\r']).lines();
    if lines.clone().count() > MAX_TOKENS {
        return Err(broken(file, format!("has more than {MAX_TOKENS} tokens")));
    }
    // `tokenizers` trims each line. A token of white space alone can match nothing either way,
    // and is kept so that it is not written back as an empty line.
    let tokens = lines.clone().map(|line| match line.trim_end() {
        "" | PREFIX => line.to_owned(),
        trimmed => trimmed.to_owned(),
    });
    let (rules, names) = (settings.rules(lines.map(str::trim_end)), settings.special_names(None));
    if settings.switch("do_lower_case").is_none() {
        console::note(format_args!(
            "{}: no tokenizer_config.json sets the casing; by its tokens, do_lower_case is {} and strip_accents is {}",
            file.label.display(),
            rules.lowercase,
            rules.strip_accents
        ));
    }
    if !settings.builds_normalizer() {
        console::warn(format_args!(
            "{}: any further rules in tokenizer.json are not applied; name its folder instead",
            file.label.display()
        ));
    }
    let tokenizer = Tokenizer::new(&file.label, tokens.collect(), rules, &names)?;

    let mut extra = settings.added_tokens();
    extra.extend(added);
    extra.sort_by_key(|token| token.id);
    extra.dedup_by(|a, b| a.id == b.id && a.content == b.content);
    extra.retain(|token| !names.all().contains(&&token.content));
    if extra.is_empty() {
        return Ok(tokenizer);
    }
    let bytes = tokenizer.json_with(&extra).into_bytes();
    from_json(&File { label: file.label.clone(), bytes }, settings)
}

fn from_json(file: &File, settings: &Settings) -> Result<Tokenizer> {
    if Impostor::detect(&file.bytes) == Some(Impostor::LfsPointer) {
        return Err(broken(file, format!("is {}", Impostor::LfsPointer)));
    }
    let json = TokenizerJson::parse(file)?;
    let own =
        json.rules().map(|rules| [rules.lowercase, rules.strip_accents, rules.split_ideographs]);
    for (key, own) in SWITCHES.into_iter().zip(own.into_iter().flatten()) {
        if settings.switch(key) == Some(!own) {
            let cause = format!("{key} is {own} here, but {} in tokenizer_config.json", !own);
            return Err(broken(file, cause));
        }
    }
    if let Some(empty) = json.added_tokens.iter().find(|token| token.content.is_empty()) {
        return Err(broken(file, format!("the added token with id {} is empty", empty.id)));
    }
    let (tokens, names) = (tokens_by_id(file, &json)?, settings.special_names(Some(&json)));
    let marked = json.added_tokens.iter().filter(|token| token.special).map(|token| token.id);
    let adds_nothing = tokens.len() == json.entries().len()
        && json.added_tokens.iter().all(|token| token.special)
        && json.unk_token() == Some(&names.unk);
    let mut tokenizer = match json.rules().filter(|_| adds_nothing) {
        Some(rules) => Tokenizer::new(&file.label, tokens, rules, &names)?,
        None => general(file, tokens, &names)?,
    };
    tokenizer.special_ids.extend(marked);
    Ok(tokenizer)
}

fn tokens_by_id(file: &File, json: &TokenizerJson) -> Result<Vec<String>> {
    let model = json.entries().iter().map(|entry| (entry.id, &*entry.token));
    let mut entries: Vec<_> =
        model.chain(json.added_tokens.iter().map(|t| (t.id, &*t.content))).collect();
    entries.sort_unstable();
    entries.dedup();
    let tokens =
        entries.into_iter().zip(0..).map(|((id, token), expected)| match id.cmp(&expected) {
            std::cmp::Ordering::Equal => Ok(token.to_owned()),
            std::cmp::Ordering::Less => Err(broken(file, format!("two tokens have the id {id}"))),
            std::cmp::Ordering::Greater => {
                Err(broken(file, format!("no token has the id {expected}")))
            }
        });
    tokens.collect()
}

fn general(file: &File, tokens: Vec<String>, names: &Special<String>) -> Result<Tokenizer> {
    let special = special_ids(&file.label, &tokens, names)?;
    let mut tokenizer: tokenizers::Tokenizer = file.text()?.parse().map_err(|cause| {
        Error::at(&file.label, format!("`tokenizers` cannot load it: {cause}"))
            .help("undo any edit by hand, or save the tokenizer again")
    })?;
    // Stored truncation would lose the end of every long document.
    tokenizer.with_padding(None).with_truncation(None).at(&file.label)?;
    tokenizer.set_encode_special_tokens(true);
    let json = tokenizer.to_string(true).at(&file.label)?;
    let engine = Engine::General { tokenizer: Arc::new(tokenizer), json };
    Ok(Tokenizer {
        tokens,
        special,
        special_ids: special.all().into_iter().copied().collect(),
        engine,
    })
}
