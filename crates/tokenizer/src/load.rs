//! From stored files to a checked [`Tokenizer`].

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use toolkit::{At, Error, Repository, Result, console};

use crate::amend::amended;
use crate::general::{General, Pipeline};
use crate::inherited::Inherited;
use crate::repeats::rename_repeats;
use crate::stored::{
    AddedToken, File, Files, ForeignClass, Impostor, MAX_TOKENS, Settings, TokenizerJson,
    USE_ANOTHER_MODEL,
};
use crate::tokenizer::{Engine, SEE_VOCAB_CHECK, special_ids};
use crate::{PREFIX, Tokenizer};

impl Tokenizer {
    /// Loads a `vocab.txt`, a `tokenizer.json`, a folder or a Hub id.
    pub fn load(name: &Path) -> Result<Self> {
        Self::from_repository(&Repository::open(name)?)
    }

    /// Loads the tokenizer of a folder or Hub model that is already open.
    pub fn from_repository(repository: &Repository) -> Result<Self> {
        Self::from_files(&Files::read(repository)?)
    }

    /// Checks files that were already read. `tokenizer.json` comes before `vocab.txt`.
    pub fn from_files(files: &Files) -> Result<Self> {
        let settings = files.settings()?;
        if let Some(ForeignClass { file, cause, remedy }) = settings.foreign_class(files) {
            return Err(Error::at(file, cause).help(remedy));
        }
        Self::with_settings(files, &settings)
    }

    pub(crate) fn with_settings(files: &Files, settings: &Settings) -> Result<Self> {
        let added = files.tokens_added_by(settings)?;
        match (files.json.as_ref().or(files.json_of_list.as_ref()), &files.vocab) {
            (Some(file), _) => {
                let json = parse(file)?;
                match amended(file, &json, added, settings)? {
                    Some(file) => from_json(&file, settings),
                    None => from_parsed(file, &json, settings),
                }
            }
            (None, Some(file)) => from_list(file, added, settings),
            (None, None) => Err(Error::new("there is no vocabulary")),
        }
    }
}

fn broken(file: &File, cause: impl std::fmt::Display) -> Error {
    Error::at(&file.label, cause).help(SEE_VOCAB_CHECK)
}

fn from_list(file: &File, mut extra: Vec<AddedToken>, settings: &Settings) -> Result<Tokenizer> {
    if let Some(impostor) = Impostor::detect(&file.bytes) {
        let error = broken(file, format!("is {impostor}, not a list of tokens"));
        return Err(if impostor == Impostor::CountTable && settings.is_beside_model {
            error.help(USE_ANOTHER_MODEL)
        } else {
            error
        });
    }
    let mut text = Cow::from(file.text()?);
    if !text.contains('\n') {
        // Transformers also reads a list whose lines end with CR alone.
        text = text.replace('\r', "\n").into();
    }
    let lines = text.trim_end_matches(['\n', '\r']).lines();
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
    if let Some(difference) = settings.overrides(&rules).first() {
        console::warn(format_args!(
            "{}: {difference} by the tokens, which we go by; set it, or Transformers gives other ids",
            file.label.display()
        ));
    } else if settings.switch("do_lower_case").is_none() {
        console::note(format_args!(
            "{}: no tokenizer_config.json sets the casing; by its tokens, do_lower_case is {} and strip_accents is {}",
            file.label.display(),
            rules.lowercase,
            rules.strip_accents
        ));
    }
    if settings.is_general_class() {
        console::warn(format_args!(
            "{}: any further rules in tokenizer.json are not applied; name its folder instead",
            file.label.display()
        ));
    }
    let mut tokens = Vec::from_iter(tokens);
    rename_repeats(file, &mut tokens, &names, settings);
    let mut tokenizer = Tokenizer::new(&file.label, tokens, rules, &names)?;

    extra.retain(|token| !names.all().contains(&&token.content));
    if extra.is_empty() {
        tokenizer.special_ids.extend(placeholder_ids(file, &tokenizer.tokens, settings)?);
        tokenizer.inherited = Inherited::new(&tokenizer, settings, None);
        return Ok(tokenizer);
    }
    let bytes = tokenizer.json_with(&extra).into_bytes();
    from_json(&File { label: file.label.clone(), bytes }, settings)
}

fn parse(file: &File) -> Result<TokenizerJson<'_>> {
    if Impostor::detect(&file.bytes) == Some(Impostor::LfsPointer) {
        return Err(broken(file, format!("is {}", Impostor::LfsPointer)));
    }
    TokenizerJson::parse(file)
}

pub(crate) fn from_json(file: &File, settings: &Settings) -> Result<Tokenizer> {
    from_parsed(file, &parse(file)?, settings)
}

fn from_parsed(file: &File, json: &TokenizerJson, settings: &Settings) -> Result<Tokenizer> {
    if let Some(difference) =
        json.rules().and_then(|rules| settings.overrides(&rules).into_iter().next())
    {
        let cause = format!("Transformers would read it otherwise: {difference} in this file");
        return Err(broken(file, cause).help("make tokenizer_config.json beside it say the same"));
    }
    for warning in
        [settings.replaces_pipeline(json), settings.splits_versions(json)].iter().flatten()
    {
        console::warn(format_args!("{}: {warning}", file.label.display()));
    }
    if let Some(empty) = json.added_tokens.iter().find(|token| token.content.is_empty()) {
        return Err(broken(file, format!("the added token with id {} is empty", empty.id)));
    }
    if let Some([first, second]) = json.impossible_merge() {
        return Err(broken(
            file,
            format!("the merge of \"{first}\" and \"{second}\" gives no token"),
        ));
    }
    let (tokens, names) = (tokens_by_id(file, json)?, settings.special_names(Some(json)));
    // A piece that Unigram lists twice leaves no gap.
    let repeatable = if json.is_unigram() { json.entries().len() } else { 0 };
    let mut special = special_ids(&file.label, &tokens, &names, repeatable)?;
    // Of two copies of the unknown token, as CamemBERT has, unknown text may get the earlier.
    if let Some(id) = json.unk_id().filter(|&id| tokens.get(id as usize) == Some(&names.unk)) {
        special.unk = id;
    }
    let has_role = |id: &u32| names.all().contains(&&tokens[*id as usize]);
    let marked = json.added_tokens.iter().filter(|token| token.special).map(|token| token.id);
    let mut placeholders =
        BTreeSet::from_iter(marked.chain(placeholder_ids(file, &tokens, settings)?));
    placeholders.retain(|id| !has_role(id) && !settings.splits_special_tokens());
    let is_plain = |token: &AddedToken| {
        let is_matched_as_written = !token.normalized && !token.single_word;
        token.special && (is_matched_as_written || !placeholders.contains(&token.id))
    };
    let adds_nothing = tokens.len() == json.entries().len()
        && json.added_tokens.iter().all(is_plain)
        && json.unk_token() == Some(&names.unk);
    let mut tokenizer = match json.rules().filter(|_| adds_nothing) {
        Some(rules) => {
            // Runs record the hash of this text. With a normalization form, it must stay the text
            // that `tokenizers` writes.
            let stored = rules.form.map(|_| general(file, &tokens, &placeholders)).transpose()?;
            let tokenizer = Tokenizer::new(&file.label, tokens, rules, &names)?;
            Tokenizer { json: stored.map(|(_, json)| json), ..tokenizer }
        }
        None => {
            let (engine, text) = general(file, &tokens, &placeholders)?;
            let special_ids = (0..tokens.len() as u32).filter(has_role).collect();
            let (kind, inherited) = (json.kind(), Inherited::default());
            Tokenizer { tokens, special, special_ids, engine, kind, json: Some(text), inherited }
        }
    };
    tokenizer.special_ids.extend(placeholders);
    tokenizer.inherited = Inherited::new(&tokenizer, settings, Some(json));
    Ok(tokenizer)
}

/// The ids of the special tokens that the settings name beside the five roles.
fn placeholder_ids(file: &File, tokens: &[String], settings: &Settings) -> Result<Vec<u32>> {
    if settings.splits_special_tokens() {
        return Ok(Vec::new());
    }
    let names =
        HashSet::<&str>::from_iter(settings.role_tokens().chain(settings.extra_special_tokens()));
    let named =
        tokens.iter().map(String::as_str).zip(0..).filter(|(token, _)| names.contains(token));
    let ids: HashMap<&str, u32> = named.collect();
    // Settings are often copied from another model, with roles that this vocabulary lacks.
    let mut found =
        Vec::from_iter(settings.role_tokens().filter_map(|name| ids.get(name).copied()));
    for name in settings.extra_special_tokens() {
        let missing = || broken(file, format!("the special token \"{name}\" is missing"));
        found.push(*ids.get(name).ok_or_else(missing)?);
    }
    Ok(found)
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

/// An engine from the `tokenizers` crate, and the file as that crate writes it.
fn general(
    file: &File,
    tokens: &[String],
    placeholders: &BTreeSet<u32>,
) -> Result<(Engine, String)> {
    let mut tokenizer: Pipeline = serde_json::from_str(file.text()?).map_err(|cause| {
        Error::at(&file.label, format!("`tokenizers` cannot load it: {cause}"))
            .help("undo any edit by hand, or save the tokenizer again")
    })?;
    // Stored truncation would lose the end of every long document.
    tokenizer.with_padding(None).with_truncation(None).at(&file.label)?;
    let added = tokenizer.get_added_tokens_decoder();
    let unlisted = placeholders.iter().filter(|id| !added.contains_key(*id));
    let unlisted = unlisted.map(|&id| tokenizers::AddedToken::from(&tokens[id as usize], true));
    tokenizer.add_special_tokens(unlisted.collect::<Vec<_>>()).at(&file.label)?;
    let json = tokenizer.to_string(true).at(&file.label)?;
    if !placeholders.is_empty() {
        // The crate matches all special tokens in a text or none, so these are made ordinary ones.
        let added = BTreeMap::from_iter(tokenizer.get_added_tokens_decoder()).into_iter();
        let added = added.map(|(id, token)| tokenizers::AddedToken {
            special: token.special && !placeholders.contains(&id),
            ..token
        });
        tokenizer.with_added_vocabulary(tokenizers::AddedVocabulary::new());
        tokenizer.add_tokens(added).at(&file.label)?;
    }
    tokenizer.set_encode_special_tokens(true);
    Ok((Engine::General(Arc::new(General::new(tokenizer))), json))
}
