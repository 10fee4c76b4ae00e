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
const TEXT_NAMES: [&str; 10] = [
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
const LABEL_NAMES: [&str; 11] = [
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
const WORD_NAMES: [&str; 2] = ["tokens", "words"];
const TAG_NAMES: [&str; 6] = ["ner_tags", "tags", "labels", "label", "upos", "pos_tags"];
/// Such a column is never taken for want of another. pandas leaves its index unnamed.
const ID_NAMES: [&str; 5] = ["", "id", "idx", "index", "unnamed: 0"];

/// What the flags say about the columns.
pub struct Wanted<'a> {
    pub texts: &'a [String],
    pub label: Option<&'a str>,
    pub content: Content,
    /// Whether a text has a list of labels, which may be empty.
    pub has_label_lists: bool,
    /// Whether the model that is to read a file without labels is a tagger.
    pub is_for_tagger: bool,
    /// A file of the same task, whose columns are taken where this one has them too.
    pub like: Option<&'a RecordFile>,
}

pub struct Found {
    /// The columns of the texts, then the label's column if it is read.
    pub(crate) indices: Vec<usize>,
    /// `None` if only the rows can tell.
    pub has_words: Option<bool>,
}

pub fn is_index(column: &str) -> bool {
    column.parse::<usize>().is_ok()
}

/// The column that `flag` names, or gives the index of.
pub fn given(sheet: &RowFile, column: &str, flag: &str) -> Result<usize> {
    let is_there = |&index: &usize| sheet.header.width.is_some_and(|width| index < width);
    let found = sheet.named(column.trim())?.or(column.parse().ok().filter(is_there));
    found.ok_or_else(|| missing(sheet, &format!("has no column \"{column}\""), flag))
}

/// The first of `names` that the file has.
pub fn first_of(sheet: &RowFile, names: &[&str]) -> Result<Option<usize>> {
    names.iter().find_map(|name| sheet.named(name).transpose()).transpose()
}

/// The first of `pairs` of which the file has both columns.
pub fn first_pair(sheet: &RowFile, pairs: &[[&str; 2]]) -> Result<Option<Vec<usize>>> {
    for [first, second] in pairs {
        if let (Some(first), Some(second)) = (sheet.named(first)?, sheet.named(second)?) {
            return Ok(Some(vec![first, second]));
        }
    }
    Ok(None)
}

pub fn missing(sheet: &RowFile, cause: &str, flag: &str) -> Error {
    let names = &sheet.header.names;
    let columns = match sheet.header.width {
        Some(width) if names.is_empty() => format!("it has {width} columns without names"),
        _ => format!("the columns are: {}", names[..names.len().min(30)].join(", ")),
    };
    Error::at(sheet.path(), format!("{cause}; {columns}"))
        .help(format!("choose with --{flag}, by name or by index from 0"))
}

pub fn require_distinct(sheet: &RowFile, indices: &[usize], flag: &str) -> Result<()> {
    if (1..indices.len()).any(|at| indices[..at].contains(&indices[at])) {
        return Err(missing(sheet, "one column would be read twice", flag));
    }
    Ok(())
}

/// The one column with a usual name.
fn usual(sheet: &RowFile, names: &[&str], flag: &str) -> Result<Option<usize>> {
    let mut found = Vec::new();
    for name in names {
        found.extend(sheet.named(name)?);
    }
    if found.len() > 1 && sheet.named(names[0])?.is_none() {
        return Err(missing(sheet, "more than one column has a usual name", flag));
    }
    Ok(found.first().copied())
}

impl Wanted<'_> {
    pub fn expected(&self) -> Expected {
        let flagged = || self.texts.iter().map(String::as_str).chain(self.label);
        let mut names = Vec::from_iter(flagged().filter(|column| !is_index(column)));
        if self.texts.is_empty() || self.content == Content::Unlabelled {
            names.extend(PAIR_NAMES.as_flattened().iter().chain(&TEXT_NAMES).chain(&WORD_NAMES));
        }
        names.extend(LABEL_NAMES.iter().chain(&TAG_NAMES));
        let like = self.like.filter(|like| like.has_header);
        names.extend(like.iter().flat_map(|like| &like.columns).map(String::as_str));
        Expected {
            names: names.into_iter().map(|name| name.trim().to_lowercase()).collect(),
            has_indices: flagged().any(is_index),
            content: self.content,
        }
    }

    pub fn find(&self, sheet: &RowFile) -> Result<Found> {
        let conll = sheet.header.words_and_tags;
        let mut has_words = match self.content {
            Content::Texts => Some(false),
            Content::Words => Some(true),
            Content::Unknown | Content::Unlabelled => conll.map(|_| true),
        };
        if let Some(indices) = self.columns_of_like(sheet)? {
            return Ok(Found { indices, has_words });
        }
        let mut texts = Vec::new();
        for column in self.texts {
            texts.push(given(sheet, column, "text-column")?);
        }
        if self.is_for_tagger && self.texts.iter().any(|name| WORD_NAMES.contains(&name.as_str())) {
            has_words = Some(true);
        }
        if texts.is_empty() {
            texts = match conll {
                Some([words, _]) => vec![words],
                None => self.usual_texts(sheet, &mut has_words)?,
            };
        }
        let mut label = match (self.label, conll) {
            _ if self.content == Content::Unlabelled => None,
            (Some(column), _) => Some(given(sheet, column, "label-column")?),
            (None, Some([_, tags])) => Some(tags),
            (None, None) if has_words == Some(true) => usual(sheet, &TAG_NAMES, "label-column")?,
            (None, None) => usual(sheet, &LABEL_NAMES, "label-column")?,
        };

        // Where only one column is left, it is the one that is missing.
        let names = &sheet.header.names;
        let is_id = |name: &String| ID_NAMES.contains(&name.to_lowercase().as_str());
        let is_left = |at: &usize| {
            !texts.contains(at) && label != Some(*at) && !names.get(*at).is_some_and(is_id)
        };
        let left = Vec::from_iter((0..sheet.header.width.unwrap_or(names.len())).filter(is_left));
        match left[..] {
            _ if self.like.is_some_and(|like| like.has_header) && !names.is_empty() => {}
            [only] if texts.is_empty() => texts.push(only),
            [only] if label.is_none() && self.content != Content::Unlabelled => label = Some(only),
            _ => {}
        }
        if texts.is_empty() {
            return Err(missing(sheet, "no column has a usual name for the text", "text-column"));
        }
        if label.is_none() && self.content != Content::Unlabelled {
            return Err(missing(sheet, "no column has a usual name for the label", "label-column"));
        }
        if texts.len() > 2 || (texts.len() > 1 && has_words == Some(true)) {
            return Err(Error::new("--text-column takes a text or a pair, or one column of words"));
        }
        let indices = Vec::from_iter(texts.into_iter().chain(label));
        require_distinct(sheet, &indices, "label-column")?;
        Ok(Found { indices, has_words })
    }

    /// By their names or, between two files of CoNLL without names, by their places.
    fn columns_of_like(&self, sheet: &RowFile) -> Result<Option<Vec<usize>>> {
        let Some(like) = self.like else { return Ok(None) };
        if like.has_header {
            return like.columns.iter().map(|name| sheet.named(name)).collect();
        }
        let header = &sheet.header;
        let is_alike = header.words_and_tags.is_some() && header.width == like.width;
        Ok(like.columns.iter().map(|index| index.parse().ok().filter(|_| is_alike)).collect())
    }

    /// Empty if no name is a usual one. Words go before a text unless the text has a label.
    fn usual_texts(&self, sheet: &RowFile, has_words: &mut Option<bool>) -> Result<Vec<usize>> {
        let wants_words = match self.content {
            Content::Texts => false,
            Content::Words => true,
            Content::Unlabelled => self.is_for_tagger,
            Content::Unknown => {
                first_of(sheet, &TEXT_NAMES)?.is_none() || first_of(sheet, &LABEL_NAMES)?.is_none()
            }
        };
        if let Some(words) = first_of(sheet, &WORD_NAMES)?.filter(|_| wants_words) {
            *has_words = Some(true);
            return Ok(vec![words]);
        }
        match first_pair(sheet, &PAIR_NAMES)? {
            Some(pair) => Ok(pair),
            None => Ok(Vec::from_iter(usual(sheet, &TEXT_NAMES, "text-column")?)),
        }
    }
}
