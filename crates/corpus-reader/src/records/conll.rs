//! CoNLL-U and the older CoNLL columns: a word on each line, and a blank line after each sentence.

use std::collections::BTreeMap;

use toolkit::{Error, Result};

use super::{Content, Expected, Header, NextRecord, Record, RecordReader, RowSource, Value, empty};
use crate::ReadCounts;
use crate::lines::Lines;

const CONLLU_NAMES: [&str; 10] =
    ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"];
const CONLLU_WORDS_AND_TAGS: [usize; 2] = [1, 3];
/// What a header, which few files have, calls the words and their tags.
const WORD_NAMES: [&str; 5] = ["word", "words", "token", "tokens", "form"];
const TAG_NAMES: [&str; 9] =
    ["tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags", "pos", "upos"];
/// CoNLL-U Plus names its columns in a comment.
const COLUMNS_COMMENT: &str = "# global.columns =";

/// How a file's lines are cut into fields.
#[derive(Clone, Copy)]
struct Shape {
    has_tabs: bool,
    /// The number of fields that most lines have.
    width: usize,
}

fn trimmed(line: &str) -> &str {
    line.trim_start_matches('\u{feff}').trim_ascii_end()
}

impl Shape {
    /// `None` if there is no word.
    fn of(first: &[String]) -> Option<Self> {
        let lines = first.iter().map(|line| trimmed(line));
        let lines =
            Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with("# ")));
        let has_tabs = 2 * lines.iter().filter(|line| line.contains('\t')).count() > lines.len();
        let mut counts: BTreeMap<usize, usize> = BTreeMap::new();
        for line in lines {
            *counts.entry(Self { has_tabs, width: 0 }.fields(line).len()).or_default() += 1;
        }
        let (width, _) = counts.into_iter().max_by_key(|&(_, lines)| lines)?;
        Some(Self { has_tabs, width })
    }

    fn fields(self, line: &str) -> Vec<&str> {
        if self.has_tabs {
            line.split('\t').map(str::trim_ascii).collect()
        } else {
            line.split_ascii_whitespace().collect()
        }
    }

    /// A hashtag, or `#` itself, is a word wherever its line has a word's fields.
    fn is_comment(self, line: &str) -> bool {
        let is_like_word = self.fields(line).len() == self.width
            && !["# id ", "#begin document", "#end document"]
                .iter()
                .any(|start| line.starts_with(start))
            && !line.contains(" = ");
        let is_marked = line.starts_with("# ") || line.starts_with('#') && self.width > 2;
        line.starts_with("-DOCSTART-") || (is_marked && !is_like_word)
    }

    /// The fields of the lines that are words.
    fn words(self, first: &[String]) -> Vec<Vec<&str>> {
        let lines = first.iter().map(|line| trimmed(line));
        let lines = lines.filter(|line| !line.is_empty() && !self.is_comment(line));
        lines.map(|line| self.fields(line)).collect()
    }
}

fn position_among(names: &[&str], fields: &[&str]) -> Option<usize> {
    fields.iter().position(|field| names.contains(&field.to_lowercase().as_str()))
}

/// Whether a file whose name does not say so is CoNLL, and not a table.
pub(crate) fn is_likely(first: &[String], expected: &Expected) -> bool {
    let Some(shape) = Shape::of(first) else { return false };
    let words = shape.words(first);
    let fits = |fields: &&Vec<&str>| {
        fields.len() == shape.width && fields.iter().all(|field| !field.contains(' '))
    };
    let has_columns = shape.width > 1 && 10 * words.iter().filter(fits).count() >= 8 * words.len();
    let is_blank = |line: &String| trimmed(line).is_empty();
    let sentences = first.split(is_blank).filter(|group| !group.is_empty()).count();
    let names = Vec::from_iter(expected.names.iter().map(String::as_str));
    let has_tables_header = words.first().is_some_and(|top| {
        position_among(&names, top).is_some() && position_among(&WORD_NAMES, top).is_none()
    });
    let has_sentences = has_columns && sentences > 1 && words.len() >= 2 * sentences;
    match expected.content {
        Content::Texts => false,
        Content::Words => has_columns,
        Content::Unknown => has_sentences && !has_tables_header,
        // A few lines of plain text may have equally many words by chance.
        Content::Unlabelled => has_sentences && !has_tables_header && words.len() >= 20,
    }
}

/// A word's number or, in CoNLL-U, a range such as `1-2` or an empty node such as `1.1`.
fn is_id(field: &str) -> bool {
    field.split(['-', '.']).all(|part| part.parse::<u32>().is_ok())
}

/// The last column with tags such as `B-PER`, or else the last that is not a placeholder. A column of
/// nested entities, as in GermEval, gives way to the fuller one before it, which has the same types.
fn tag_column(words: &[Vec<&str>], width: usize) -> usize {
    let cells = |column: usize| words.iter().map(move |fields| fields[column]);
    let types = |column| {
        let types =
            cells(column).filter_map(|tag| tag.strip_prefix("B-").or(tag.strip_prefix("I-")));
        Vec::from_iter(types)
    };
    let Some(last) = (1..width).rfind(|&column| !types(column).is_empty()) else {
        let is_filled = |&column: &usize| cells(column).any(|cell| !["-", "_"].contains(&cell));
        return (1..width).rfind(is_filled).unwrap_or(width - 1);
    };
    let (outer, inner) = (types(last - 1), types(last));
    let is_nested =
        last > 1 && outer.len() > inner.len() && inner.iter().any(|kind| outer.contains(kind));
    last - usize::from(is_nested)
}

pub(crate) struct Conll {
    lines: Lines,
    shape: Shape,
    /// Whether the first column numbers the words.
    has_ids: bool,
    /// Whether the file has a header that is still to be skipped.
    is_before_header: bool,
    keeps_source: bool,
}

impl Conll {
    pub(crate) fn open(mut lines: Lines) -> Result<(Header, Self)> {
        let first = lines.sample()?;
        let shape = Shape::of(&first).ok_or_else(|| empty(lines.path()))?;
        let mut words = shape.words(&first);
        let is_header = |top: &Vec<&str>| {
            position_among(&WORD_NAMES, top).is_some() && position_among(&TAG_NAMES, top).is_some()
        };
        let has_header = words.first().is_some_and(is_header);
        let mut names = if has_header { words.remove(0) } else { Vec::new() };
        words.retain(|fields| fields.len() == shape.width);
        let has_ids = shape.width > 2 && words.iter().all(|fields| is_id(fields[0]));

        let mut words_and_tags = [usize::from(has_ids), tag_column(&words, shape.width)];
        if let Some(listed) = trimmed(&first[0]).strip_prefix(COLUMNS_COMMENT) {
            names = listed.split_whitespace().collect();
        } else if has_ids && shape.width == CONLLU_NAMES.len() && !has_header {
            names = CONLLU_NAMES.into();
            words_and_tags = CONLLU_WORDS_AND_TAGS;
        }
        names.truncate(shape.width);
        words_and_tags[0] = position_among(&WORD_NAMES, &names).unwrap_or(words_and_tags[0]);
        words_and_tags[1] = position_among(&["upos"], &names).unwrap_or(words_and_tags[1]);
        let header = Header {
            names: names.into_iter().map(Into::into).collect(),
            width: Some(shape.width),
            words_and_tags: Some(words_and_tags),
            ..Header::default()
        };
        Ok((
            header,
            Self { lines, shape, has_ids, is_before_header: has_header, keeps_source: false },
        ))
    }

    fn ragged(&self, fields: usize) -> Error {
        let cause = format!("{fields} field(s), where other words have {}", self.shape.width);
        self.lines.error(self.lines.number, cause).help(
            "each line needs a word and its tags, and a blank line ends a sentence; \
             --skip-invalid drops such sentences",
        )
    }

    /// The line's fields in `columns`. `None` for a comment, the header, a range or an empty node.
    fn word(&mut self, line: &[u8], columns: &[usize]) -> Result<Option<Vec<String>>> {
        let line = trimmed(self.lines.text(line, self.lines.number)?);
        if line.is_empty()
            || self.shape.is_comment(line)
            || std::mem::take(&mut self.is_before_header)
        {
            return Ok(None);
        }
        let mut fields = self.shape.fields(line);
        // An editor may have put spaces in place of a line's tabs.
        if fields.len() == 1 {
            fields = line.split_ascii_whitespace().collect();
        }
        if fields.len() != self.shape.width {
            return Err(self.ragged(fields.len()));
        }
        let is_range_or_empty_node = self.has_ids && fields[0].contains(['-', '.']);
        Ok((!is_range_or_empty_node).then(|| columns.iter().map(|&at| fields[at].into()).collect()))
    }
}

impl RecordReader for Conll {
    fn next(&mut self, columns: &[usize], _: &mut ReadCounts) -> Result<NextRecord> {
        let mut lists = Vec::from_iter(columns.iter().map(|_| Vec::new()));
        let mut word_places = Vec::new();
        let mut first_error = None;
        let mut source = Vec::new();
        while let Some(line) = self.lines.row()? {
            if line.trim_ascii().is_empty() && (first_error.is_some() || !word_places.is_empty()) {
                break;
            }
            if self.keeps_source {
                source.push((self.lines.number, String::from_utf8_lossy(&line).into()));
            }
            match self.word(&line, columns) {
                Ok(None) => {}
                Ok(Some(fields)) => {
                    word_places.push(self.lines.number);
                    for (list, field) in lists.iter_mut().zip(fields) {
                        list.push(Value::Text(field));
                    }
                }
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        if let Some(error) = first_error {
            return Ok(Some(Err(error)));
        }
        let Some(&place) = word_places.first() else { return Ok(None) };
        let values = lists.into_iter().map(Value::List).collect();
        Ok(Some(Ok(Record { place, values, word_places, source: RowSource::Conll(source) })))
    }

    fn keep_whole_rows(&mut self) {
        self.keeps_source = true;
    }
}
