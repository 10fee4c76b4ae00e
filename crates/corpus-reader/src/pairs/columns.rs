//! Finds the query, the passage and the label in a table of pairs, from its first lines.

use std::str::FromStr;

use toolkit::{Error, Result};

use super::number;
use crate::reading::Format;
use crate::records::is_same_name;
use crate::records::table::{FirstLines, Layout};

/// What a header usually calls the three columns.
const QUERY_NAMES: [&str; 2] = ["query", "question"];
const PASSAGE_NAMES: [&str; 3] = ["passage", "document", "answer"];
const LABEL_NAMES: [&str; 6] = ["label", "labels", "score", "relevance", "rating", "target"];
/// The last words of names whose columns hold no text.
const ID_NAMES: [&str; 6] = ["id", "qid", "pid", "docid", "idx", "index"];

const HELP: &str = "give the columns' names or indices with --columns";

/// The columns of the query, the passage and the label.
#[derive(Clone, Default)]
pub enum Columns {
    /// Where a header has their usual names, or else the first three.
    #[default]
    Usual,
    /// Counted from 0.
    Indices([usize; 3]),
    /// As in the header.
    Names([String; 3]),
}

impl FromStr for Columns {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Vec<String> = text.split(',').map(|part| part.trim().to_lowercase()).collect();
        let [a, b, c]: [String; 3] =
            parts.try_into().map_err(|_| "expected three columns: query,passage,label")?;
        match [&a, &b, &c].map(|part| part.parse::<u16>().ok().map(usize::from)) {
            _ if a == b || b == c || a == c => Err("a column is given twice"),
            [Some(a), Some(b), Some(c)] => Ok(Self::Indices([a, b, c])),
            [None, None, None] => Ok(Self::Names([a, b, c])),
            _ => Err("expected three indices or three names"),
        }
    }
}

impl Columns {
    /// The table's layout, and the indices of the three columns.
    pub(super) fn find(&self, first: &FirstLines) -> Result<(Layout, [usize; 3])> {
        let refuse = |cause: String| Error::at(first.file.path(), cause).help(HELP);
        match self {
            Self::Names(names) => {
                let names = names.each_ref().map(String::as_str);
                let layout = first.header_with_all(&names, HELP)?;
                let columns = names.map(|name| layout.column(name).expect("the header has it"));
                Ok((layout, columns))
            }
            Self::Indices(columns) => {
                let header =
                    first.header(&usual_names(), |line| names_label(first, line, columns[2]));
                Ok((header.unwrap_or_else(|| without_names(first, columns[2])), *columns))
            }
            Self::Usual => usual(first).map_err(refuse),
        }
    }
}

/// The columns with the usual names or, without a header, the only three.
fn usual(first: &FirstLines) -> Result<(Layout, [usize; 3]), String> {
    let header = first.header(&usual_names(), |line| {
        line.columns >= 3
            && line.names.iter().all(|name| number(name).is_none())
            && (0..line.columns).any(|column| names_label(first, line, column))
    });
    let layout = header.unwrap_or_else(|| without_names(first, 2));
    let rows = (layout.header_lines..first.lines.len()).map(|at| first.cells(at, layout.delimiter));
    let is_wide = |row: Vec<String>| row.iter().skip(3).any(|cell| !cell.is_empty());
    let columns = if !layout.names.is_empty() {
        by_usual_names(&Vec::from_iter(layout.names.iter().map(|name| name.to_lowercase())))?
    } else if layout.columns > 3 && rows.clone().any(is_wide) {
        return Err(format!("has {} columns, and no header that names a label", layout.columns));
    } else {
        [0, 1, 2]
    };
    // A column of ids or indices must not be taken for text.
    let labelled = Vec::from_iter(rows.filter(|row| has_number(row, columns[2])));
    for column in &columns[..2] {
        if !labelled.is_empty() && labelled.iter().all(|row| has_number(row, *column)) {
            return Err(format!("column {column} would be text, but holds only numbers"));
        }
    }
    Ok((layout, columns))
}

fn usual_names() -> Vec<&'static str> {
    [&QUERY_NAMES[..], &PASSAGE_NAMES, &LABEL_NAMES].concat()
}

fn has_number(row: &[String], column: usize) -> bool {
    row.get(column).is_some_and(|cell| number(cell).is_some())
}

/// Whether `line` has a label's name in `column`, and no row with a label stands above it.
fn names_label(first: &FirstLines, line: &Layout, column: usize) -> bool {
    let is_label = |name: &String| LABEL_NAMES.iter().any(|label| is_same_name(name, label));
    line.names.get(column).is_some_and(is_label)
        && !(0..line.header_lines).any(|at| has_number(&first.cells(at, line.delimiter), column))
}

/// Of three columns, those without a usual name are taken in their order.
fn by_usual_names(names: &[String]) -> Result<[usize; 3], String> {
    // A role's first name goes before its others.
    let find = |role: &[&str]| {
        let role = if names.iter().any(|name| name == role[0]) { &role[..1] } else { role };
        let mut found = (0..names.len()).filter(|&at| role.contains(&names[at].as_str()));
        match (found.next(), found.next()) {
            (Some(one), Some(other)) => {
                Err(format!("the {} may be `{}` or `{}`", role[0], names[one], names[other]))
            }
            (one, _) => Ok(one),
        }
    };
    let found = [find(&QUERY_NAMES)?, find(&PASSAGE_NAMES)?, find(&LABEL_NAMES)?];
    let rest = (0..names.len()).filter(|&at| !names[at].is_empty() && !found.contains(&Some(at)));
    let mut rest: Vec<usize> = rest.collect();
    if rest.iter().any(|&at| is_id(&names[at])) {
        rest.clear();
    }
    match (found, &rest[..]) {
        ([Some(query), Some(passage), Some(label)], _)
        | ([Some(query), None, Some(label)], &[passage])
        | ([None, Some(passage), Some(label)], &[query])
        | ([None, None, Some(label)], &[query, passage]) => Ok([query, passage, label]),
        _ => Err("the header does not say which columns are the query and the passage".into()),
    }
}

fn is_id(name: &str) -> bool {
    let names_text = |stem| QUERY_NAMES.contains(&stem) || PASSAGE_NAMES.contains(&stem);
    ID_NAMES.contains(&name.rsplit(['_', '-', ' ']).next().unwrap_or(name))
        || name.strip_suffix("id").is_some_and(names_text)
}

/// The layout of a table whose columns have no names. The delimiter is the one that most often puts
/// a number in the column `label`. A comma loses a tie, since decimal commas put one there by chance.
fn without_names(first: &FirstLines, label: usize) -> Layout {
    let usual = if first.format == Format::Csv { b',' } else { b'\t' };
    let labelled_widths = |delimiter| {
        let rows = (0..first.lines.len()).map(|at| first.cells(at, delimiter));
        Vec::from_iter(rows.filter(|row| has_number(row, label)).map(|row| row.len()))
    };
    let merit = |&delimiter: &u8| {
        let count = labelled_widths(delimiter).len();
        (count, count > 0 && delimiter != b',', delimiter == usual)
    };
    let delimiter = first.delimiters.iter().copied().max_by_key(merit).unwrap_or(usual);
    let mut widths = labelled_widths(delimiter);
    widths.sort_unstable();

    // pandas numbers the columns that have no name.
    let top = first.cells(0, delimiter);
    let mut numbers = top.iter().filter(|cell| !cell.is_empty()).zip(0..);
    let is_numbering =
        first.filled(0, delimiter) >= 3 && numbers.all(|(cell, at)| cell.parse() == Ok(at));
    let titles = (0..first.lines.len()).take_while(|&at| first.filled(at, delimiter) <= 1);
    let (header_lines, columns) = match widths.get(widths.len().saturating_sub(1) / 2) {
        _ if is_numbering => (1, top.len()),
        Some(&median) => (titles.count(), median),
        None => (0, label + 1),
    };
    Layout { header_lines, delimiter, columns, names: Vec::new() }
}
