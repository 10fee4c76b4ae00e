//! A target's files, parsed once for all rules.

use std::borrow::Cow;
use std::path::Path;

use hashbrown::{HashMap, HashSet};
use tokenizer::stored::{AddedToken, File, Files, Impostor, MAX_TOKENS, Settings, TokenizerJson};
use tokenizer::{Kind, Rules, Special};
use toolkit::{Error, Repository, Result};

use crate::corpus::Coverage;
use crate::model::ModelFiles;

pub(crate) struct Entry<'a> {
    pub(crate) token: Cow<'a, str>,
    pub(crate) id: usize,
    pub(crate) line: usize,
}

/// The entries of `vocab.txt`, or of the model in `tokenizer.json`.
pub(crate) struct Table<'a> {
    pub(crate) file: &'a Path,
    pub(crate) entries: Vec<Entry<'a>>,
    /// Each token's first entry.
    first: HashMap<Cow<'a, str>, usize>,
    /// Each entry that repeats a token, after the token's first entry.
    repeats: Vec<(usize, usize)>,
}

impl<'a> Table<'a> {
    fn new(file: &'a File, entries: impl Iterator<Item = Entry<'a>>) -> Result<Self> {
        let entries: Vec<Entry> = entries.take(MAX_TOKENS + 1).collect();
        if entries.len() > MAX_TOKENS {
            return Err(Error::at(
                &file.label,
                format!("has more than the limit of {MAX_TOKENS} tokens"),
            )
            .help("check that this is the file you meant"));
        }
        let (mut first, mut repeats) = (HashMap::with_capacity(entries.len()), Vec::new());
        for (index, entry) in entries.iter().enumerate() {
            let earliest = *first.entry(entry.token.clone()).or_insert(index);
            repeats.extend((earliest != index).then_some((earliest, index)));
        }
        Ok(Self { file: &file.label, entries, first, repeats })
    }

    pub(crate) fn find(&self, token: &str) -> Option<&Entry<'a>> {
        self.first.get(token).map(|&index| &self.entries[index])
    }

    /// A token's first entry, with each later one.
    pub(crate) fn repeats(&self) -> impl Iterator<Item = (&Entry<'a>, &Entry<'a>)> {
        self.repeats.iter().map(|&(first, later)| (&self.entries[first], &self.entries[later]))
    }

    pub(crate) fn tokens(&self) -> impl Iterator<Item = &str> + Clone {
        self.entries.iter().map(|entry| &*entry.token)
    }
}

pub(crate) struct Subject<'a> {
    pub(crate) files: &'a Files,
    /// Files that are not what their names say. They have no table.
    pub(crate) impostors: Vec<(&'a File, Impostor)>,
    /// `vocab.txt`, split on LF alone, without a byte order mark or the CR of a CRLF.
    pub(crate) list: Option<Table<'a>>,
    pub(crate) json: Option<(Table<'a>, TokenizerJson<'a>)>,
    pub(crate) settings: Settings,
    pub(crate) names: Special<String>,
    /// From `tokenizer.json`, `tokenizer_config.json` and `added_tokens.json`.
    pub(crate) added: Vec<(&'a Path, AddedToken)>,
    /// `None` if the pipeline is not BERT's.
    pub(crate) rules: Option<Rules>,
    pub(crate) model: ModelFiles,
    pub(crate) coverage: Option<Coverage>,
}

impl<'a> Subject<'a> {
    pub(crate) fn new(repository: &Repository, files: &'a Files) -> Result<Self> {
        let mut impostors = Vec::new();
        let mut genuine = |file: Option<&'a File>, expected: Option<Impostor>| {
            let Some(file) = file else { return Ok(None) };
            match Impostor::detect(&file.bytes).filter(|&found| Some(found) != expected) {
                None => Ok(Some(file)),
                Some(Impostor::Binary) => {
                    Err(Error::at(&file.label, "is binary data, not a vocabulary")
                        .help("give a vocab.txt, a tokenizer.json, or the folder that holds them"))
                }
                Some(impostor) => {
                    impostors.push((file, impostor));
                    Ok(None)
                }
            }
        };
        let list = genuine(files.vocab.as_ref(), None)?.map(list).transpose()?;
        let json = genuine(files.json.as_ref(), Some(Impostor::Json))?.map(json).transpose()?;
        let (settings, parsed) = (files.settings()?, json.as_ref().map(|(_, parsed)| parsed));
        let from = |file: Option<&'a File>, tokens: Vec<AddedToken>| {
            tokens.into_iter().filter_map(move |token| Some((file?.label.as_path(), token)))
        };
        let added = from(
            files.json.as_ref(),
            parsed.map(|json| json.added_tokens.clone()).unwrap_or_default(),
        )
        .chain(from(files.config.as_ref(), settings.added_tokens()))
        .chain(from(files.added.as_ref(), files.added_tokens()?));
        let json_of_list = files.json_of_list.as_ref().map(TokenizerJson::parse).transpose()?;
        Ok(Self {
            names: settings.special_names(parsed),
            added: added.collect(),
            rules: parsed.or(json_of_list.as_ref()).map_or_else(
                || list.as_ref().map(|list| settings.rules(list.tokens())),
                TokenizerJson::rules,
            ),
            model: ModelFiles::read(repository, files)?,
            coverage: None,
            files,
            impostors,
            list,
            json,
            settings,
        })
    }

    pub(crate) fn kind(&self) -> Kind {
        self.json.as_ref().map_or(Kind::WordPiece, |(_, json)| json.kind())
    }

    /// The entries of the vocabulary, and the tokens that are added to it.
    pub(crate) fn token_count(&self) -> usize {
        let Some(table) = self.main() else { return 0 };
        let added = self.added.iter().map(|(_, added)| added.content.as_str());
        table.entries.len()
            + added.filter(|token| table.find(token).is_none()).collect::<HashSet<_>>().len()
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &Table<'a>> {
        self.list.iter().chain(self.json.as_ref().map(|(table, _)| table))
    }

    /// The one table whose tokens are judged, so that a fault in both files is reported once.
    pub(crate) fn main(&self) -> Option<&Table<'a>> {
        self.tables().next()
    }

    pub(crate) fn id_of(&self, table: &Table, token: &str) -> Option<usize> {
        let added = || {
            self.added
                .iter()
                .find(|(_, added)| added.content == token)
                .map(|(_, added)| added.id as usize)
        };
        table.find(token).map(|entry| entry.id).or_else(added)
    }

    /// Whether `token` may be listed twice: it is special, and every tool gives it its last id.
    pub(crate) fn is_harmless_repeat(&self, token: &str) -> bool {
        let is_unigram = self.json.as_ref().is_some_and(|(_, json)| json.is_unigram());
        let is_marked = self.added.iter().any(|(_, added)| added.special && added.content == token);
        (self.settings.is_beside_model || is_unigram)
            && (is_marked || self.names.all().iter().any(|name| *name == token))
    }

    /// The ids of the earlier copies of harmless repeats, which `duplicate-token` alone reports.
    pub(crate) fn harmless_earlier_ids(&self) -> HashSet<usize> {
        let repeats = self.tables().flat_map(Table::repeats);
        let harmless = repeats.filter(|(first, _)| self.is_harmless_repeat(&first.token));
        harmless.map(|(first, _)| first.id).collect()
    }

    /// The highest id that the tokenizer can give, plus one.
    pub(crate) fn size(&self) -> Option<usize> {
        let entries =
            self.tables().flat_map(|table| &table.entries).filter(|entry| !entry.token.is_empty());
        entries
            .map(|entry| entry.id)
            .chain(self.added.iter().map(|(_, added)| added.id as usize))
            .max()
            .map(|top| top + 1)
    }
}

/// As on the Macintosh before OS X, whose line ends Excel for Mac long kept.
pub(crate) fn ends_lines_with_cr(bytes: &[u8]) -> bool {
    !bytes.contains(&b'\n') && bytes.contains(&b'\r')
}

fn list(file: &File) -> Result<Table<'_>> {
    let bytes = toolkit::files::without_bom(&file.bytes);
    let end = if ends_lines_with_cr(bytes) { b'\r' } else { b'\n' };
    let entries = bytes.split_inclusive(|&byte| byte == end).enumerate().map(|(id, line)| {
        let token = line.strip_suffix(b"\r\n").or(line.strip_suffix(&[end])).unwrap_or(line);
        Entry { token: String::from_utf8_lossy(token), id, line: id + 1 }
    });
    Table::new(file, entries)
}

fn json(file: &File) -> Result<(Table<'_>, TokenizerJson<'_>)> {
    let (parsed, text) = (TokenizerJson::parse(file)?, file.text()?);
    let (mut line, mut counted) = (1, 0);
    let entries = parsed.entries().iter().map(|entry| {
        let offset = entry.place.as_ptr().addr() - text.as_ptr().addr();
        line += text[std::mem::replace(&mut counted, offset)..offset].matches('\n').count();
        Entry { token: entry.token.clone(), id: entry.id as usize, line }
    });
    Ok((Table::new(file, entries)?, parsed))
}
