//! Which columns hold the texts and the labels: those of the flags, or those with the usual names.

use corpus_reader::rows::{Content, Expected, RowFile};
use toolkit::{Error, Result};

use super::RecordFile;

const PAIR_NAMES: [[&str; 2]; 11] = [
    ["sentence1", "sentence2"],
    ["sentence_a", "sentence_b"],
    ["text1", "text2"],
    ["text_a", "text_b"],
    ["text", "text_pair"],
    ["premise", "hypothesis"],
    ["question1", "question2"],
    ["question", "sentence"],
    ["question", "passage"],
    ["query", "passage"],
    ["query", "document"],
];
/// In each list the first name goes before the others, of which a file may have only one.
pub(crate) const TEXT_NAMES: [&str; 10] = [
    "text",
    "sentence",
    "content",
    "review",
    "document",
    "utterance",
    "tweet",
    "message",
    "question",
    "query",
];
pub(crate) const LABEL_NAMES: [&str; 11] = [
    "label",
    "labels",
    "gold_label",
    "class",
    "category",
    "intent",
    "sentiment",
    "target",
    "score",
    "rating",
    "relevance",
];
/// These are a pair only beside a label, since the second may be the label itself.
const RARER_PAIR_NAMES: [[&str; 2]; 4] = [
    ["question", "answer"],
    ["claim", "evidence"],
    ["prompt", "response"],
    ["#1 string", "#2 string"],
];
/// These are looked for only if none of the names above is there.
pub(crate) const RARER_TEXT_NAMES: [&str; 7] =
    ["body", "comment_text", "comment", "description", "abstract", "tweet_text", "review_text"];
pub(crate) const RARER_LABEL_NAMES: [&str; 9] =
    ["tags", "categories", "topics", "topic", "emotion", "quality", "entities", "spans", "ner"];
pub(crate) const WORD_NAMES: [&str; 2] = ["tokens", "words"];
const TAG_NAMES: [&str; 6] = ["ner_tags", "tags", "labels", "label", "upos", "pos_tags"];
/// Such a column is never taken for want of another. pandas leaves its index unnamed.
const ID_NAMES: [&str; 6] = ["", "id", "_id", "idx", "index", "unnamed: 0"];

/// What the flags say about the columns.
pub struct Wanted<'a> {
    pub texts: &'a [String],
    pub label: Option<&'a str>,
    pub content: Content,
    /// The text columns that a model was trained on. They go before the usual names.
    pub remembered: &'a [String],
    /// Whether the model that is to read a file without labels is a tagger.
    pub is_for_tagger: bool,
    /// A file of the same task, whose columns are taken where this one has them too.
    pub like: Option<&'a RecordFile>,
    /// Whether the labels are taken as they are written.
    pub is_literal: bool,
    pub takes_rarer_pairs: bool,
}

pub struct Found {
    pub texts: Vec<usize>,
    /// One column, or one for each label. Empty if labels are not read, or only the rows can tell.
    pub(crate) labels: Vec<usize>,
    /// Whether the label's column has only one of the rarer names, which may be one label among several.
    pub(crate) is_label_doubtful: bool,
    /// `None` if only the rows can tell.
    pub has_words: Option<bool>,
}

/// Whether a column only numbers the rows.
pub(crate) fn is_id(name: &str) -> bool {
    ID_NAMES.contains(&name.to_lowercase().as_str())
}

pub fn is_index(column: &str) -> bool {
    column.parse::<usize>().is_ok()
}

/// The column that `flag` names, or gives the index of.
pub fn given(file: &RowFile, column: &str, flag: &str) -> Result<usize> {
    let is_there = |&index: &usize| file.header.width.is_some_and(|width| index < width);
    let found = file.named(column.trim())?.or(column.parse().ok().filter(is_there));
    found.ok_or_else(|| missing(file, &format!("has no column \"{column}\""), flag))
}

/// The first of `names` that the file has.
pub fn first_of(file: &RowFile, names: &[&str]) -> Result<Option<usize>> {
    names.iter().find_map(|name| file.named(name).transpose()).transpose()
}

/// The first of `pairs` of which the file has both columns.
pub fn first_pair(file: &RowFile, pairs: &[[&str; 2]]) -> Result<Option<Vec<usize>>> {
    for [first, second] in pairs {
        if let (Some(first), Some(second)) = (file.named(first)?, file.named(second)?) {
            return Ok(Some(vec![first, second]));
        }
    }
    Ok(None)
}

pub fn missing(file: &RowFile, cause: &str, flag: &str) -> Error {
    let names = &file.header.names;
    let columns = match file.header.width {
        Some(width) if names.is_empty() => format!("it has {width} columns without names"),
        _ => format!("the columns are: {}", names[..names.len().min(30)].join(", ")),
    };
    Error::at(file.path(), format!("{cause}; {columns}"))
        .help(format!("choose with --{flag}, by name or by index from 0"))
}

pub fn require_distinct(file: &RowFile, indices: &[usize], flag: &str) -> Result<()> {
    if (1..indices.len()).any(|at| indices[..at].contains(&indices[at])) {
        return Err(missing(file, "one column would be read twice", flag));
    }
    Ok(())
}

/// The one column with a usual name.
fn usual(file: &RowFile, names: &[&str], flag: &str) -> Result<Option<usize>> {
    let mut found = Vec::new();
    for name in names {
        found.extend(file.named(name)?);
    }
    if found.len() > 1 && file.named(names[0])?.is_none() {
        return Err(missing(file, "more than one column has a usual name", flag));
    }
    Ok(found.first().copied())
}

pub(crate) fn usual_or(
    file: &RowFile,
    names: &[&str],
    rarer: &[&str],
    flag: &str,
) -> Result<Option<usize>> {
    usual(file, names, flag)?.map_or_else(|| usual(file, rarer, flag), |found| Ok(Some(found)))
}

/// One column, whose name may have a comma in it, or several with commas between them.
fn given_labels(file: &RowFile, columns: &str) -> Result<Vec<usize>> {
    match file.named(columns.trim())? {
        Some(column) => Ok(vec![column]),
        None => columns.split(',').map(|column| given(file, column, "label-column")).collect(),
    }
}

impl Wanted<'_> {
    pub fn expected(&self) -> Expected {
        let labels = || self.label.into_iter().flat_map(|all| all.split(',').chain([all]));
        let flagged = || self.texts.iter().map(String::as_str).chain(labels());
        let mut names = Vec::from_iter(flagged().filter(|column| !is_index(column)));
        if self.texts.is_empty() || self.content == Content::Unlabelled {
            names.extend(PAIR_NAMES.as_flattened().iter().chain(&TEXT_NAMES).chain(&WORD_NAMES));
            names.extend(RARER_PAIR_NAMES.as_flattened());
            names.extend(
                RARER_TEXT_NAMES.into_iter().chain(self.remembered.iter().map(String::as_str)),
            );
        }
        names.extend(LABEL_NAMES.iter().chain(&TAG_NAMES).chain(&RARER_LABEL_NAMES));
        let like = self.like.filter(|like| like.has_header);
        names.extend(like.iter().flat_map(|like| &like.columns).map(String::as_str));
        Expected {
            names: names.into_iter().map(|name| name.trim().to_lowercase()).collect(),
            has_indices: flagged().any(is_index),
            content: self.content,
        }
    }

    pub fn find(&self, file: &RowFile) -> Result<Found> {
        let conll = file.header.words_and_tags;
        let mut has_words = match self.content {
            Content::Texts => Some(false),
            Content::Words => Some(true),
            Content::Unknown | Content::Unlabelled => conll.map(|_| true),
        };
        if let Some((like, mut texts)) = self.like.zip(self.columns_of_like(file)?) {
            let labels = texts.split_off(like.text_count);
            return Ok(Found { texts, labels, is_label_doubtful: false, has_words });
        }
        let mut texts = Vec::new();
        for column in self.texts {
            texts.push(given(file, column, "text-column")?);
        }
        if texts.is_empty() {
            let remembered = self.remembered.iter().map(|name| file.named(name));
            texts = remembered.collect::<Result<Option<_>>>()?.unwrap_or_default();
        }
        let names_words = |&column: &usize| WORD_NAMES.contains(&file.name_of(column).as_str());
        if self.is_for_tagger && texts.iter().any(names_words) {
            has_words = Some(true);
        }
        if texts.is_empty() {
            texts = match conll {
                Some([words, _]) => vec![words],
                None => self.usual_texts(file, &mut has_words)?,
            };
        }
        let mut labels = match (self.label, conll) {
            _ if self.content == Content::Unlabelled => Vec::new(),
            (Some(columns), _) => given_labels(file, columns)?,
            (None, Some([_, tags])) => vec![tags],
            (None, None) => {
                let names: &[&str] =
                    if has_words == Some(true) { &TAG_NAMES } else { &LABEL_NAMES };
                Vec::from_iter(usual_or(file, names, &RARER_LABEL_NAMES, "label-column")?)
            }
        };

        // Where only one column is left, it is the one that is missing.
        let mut left = file.other_columns(&[&texts[..], &labels].concat());
        left.retain(|&column| !is_id(&file.name_of(column)));
        let may_guess =
            file.header.names.is_empty() || !self.like.is_some_and(|like| like.has_header);
        let lacks_label = labels.is_empty() && self.content != Content::Unlabelled;
        match left[..] {
            [only] if may_guess && texts.is_empty() => texts.push(only),
            [only] if may_guess && lacks_label => labels.push(only),
            _ => {}
        }
        if texts.is_empty() {
            return Err(missing(file, "no column has a usual name for the text", "text-column"));
        }
        if texts.len() > 2 || (texts.len() > 1 && has_words == Some(true)) {
            return Err(Error::new("--text-column takes a text or a pair, or one column of words"));
        }
        require_distinct(file, &[&texts[..], &labels].concat(), "label-column")?;
        let has_rarer_name = |&column: &usize| {
            RARER_LABEL_NAMES.contains(&file.name_of(column).to_lowercase().as_str())
        };
        let is_label_doubtful = self.label.is_none() && labels.iter().any(has_rarer_name);
        Ok(Found { texts, labels, is_label_doubtful, has_words })
    }

    /// By their names or, between two files of CoNLL without names, by their places.
    fn columns_of_like(&self, file: &RowFile) -> Result<Option<Vec<usize>>> {
        let Some(like) = self.like else { return Ok(None) };
        if like.has_header {
            return like.columns.iter().map(|name| file.named(name)).collect();
        }
        let header = &file.header;
        let is_alike = header.words_and_tags.is_some() && header.width == like.width;
        Ok(like.columns.iter().map(|index| index.parse().ok().filter(|_| is_alike)).collect())
    }

    fn rarer_pair(&self, file: &RowFile) -> Result<Option<Vec<usize>>> {
        if !self.takes_rarer_pairs || file.named("text")?.is_some() {
            return Ok(None);
        }
        let labels = match self.label {
            Some(columns) => given_labels(file, columns)?,
            None => Vec::from_iter(
                first_of(file, &LABEL_NAMES)?.or(first_of(file, &RARER_LABEL_NAMES)?),
            ),
        };
        let is_beside_label = |pair: &Vec<usize>| {
            !labels.is_empty() && !pair.iter().any(|column| labels.contains(column))
        };
        Ok(first_pair(file, &RARER_PAIR_NAMES)?.filter(is_beside_label))
    }

    /// Empty if no name is a usual one. Words go before a text unless the text has a label.
    fn usual_texts(&self, file: &RowFile, has_words: &mut Option<bool>) -> Result<Vec<usize>> {
        let wants_words = match self.content {
            Content::Texts => false,
            Content::Words => true,
            Content::Unlabelled => self.is_for_tagger,
            Content::Unknown => {
                let has_label =
                    first_of(file, &LABEL_NAMES)?.is_some() || file.named("spans")?.is_some();
                first_of(file, &TEXT_NAMES)?.is_none() || !has_label
            }
        };
        if let Some(words) = first_of(file, &WORD_NAMES)?.filter(|_| wants_words) {
            *has_words = Some(true);
            return Ok(vec![words]);
        }
        match first_pair(file, &PAIR_NAMES)?.or(self.rarer_pair(file)?) {
            Some(pair) => Ok(pair),
            None => {
                Ok(Vec::from_iter(usual_or(file, &TEXT_NAMES, &RARER_TEXT_NAMES, "text-column")?))
            }
        }
    }
}
