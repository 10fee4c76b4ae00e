//! Finds the query, the passage and the label in a table of pairs, from its first lines.

use std::str::FromStr;

use toolkit::{Error, Result};

use super::Table;
use super::layout::{self, Layout};
use crate::Reading;
use crate::reading::Format;

/// What a header usually calls them.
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
    pub(super) fn find(&self, first: &[&[u8]], table: &Table) -> Result<(Layout, [usize; 3])> {
        let refuse = |cause: String| Error::at(table.lines.path(), cause).help(HELP);
        match self {
            Self::Names(names) => by_names(first, table, names),
            Self::Indices(at) => Ok((by_label(first, table, at[2]), *at)),
            Self::Usual => match usual_header(first, &table.reading) {
                Some((layout, names)) => {
                    let at = place(&names).and_then(|at| require_text(first, layout, at));
                    Ok((layout, at.map_err(refuse)?))
                }
                None => {
                    let layout = by_label(first, table, 2);
                    let rows = first[layout.header_lines..].iter();
                    let mut rows = rows.map(|line| words(line, layout.delimiter));
                    let is_wide = |row: Vec<String>| row.iter().skip(3).any(|c| !c.is_empty());
                    if layout.columns > 3 && rows.any(is_wide) {
                        Err(refuse(format!(
                            "has {} columns, and no header that names a label",
                            layout.columns
                        )))
                    } else {
                        Ok((layout, require_text(first, layout, [0, 1, 2]).map_err(refuse)?))
                    }
                }
            },
        }
    }
}

/// A label's value: with a decimal point or comma, or `true` or `false`.
pub fn number(text: &str) -> Option<f32> {
    let truth = text.to_ascii_lowercase().parse::<bool>().ok().map(f32::from);
    truth.or(text.replace(',', ".").parse().ok()).filter(|value| value.is_finite())
}

/// A line's cells, trimmed and in lower case.
fn words(line: &[u8], delimiter: u8) -> Vec<String> {
    let cells = layout::cells(line, delimiter).into_iter();
    cells.map(|cell| String::from_utf8_lossy(&cell).trim().to_lowercase()).collect()
}

fn has_label(line: &[u8], delimiter: u8, column: usize) -> bool {
    words(line, delimiter).get(column).is_some_and(|cell| number(cell).is_some())
}

/// The first line that names a label, if it holds no number and stands above every row.
fn usual_header(first: &[&[u8]], reading: &Reading) -> Option<(Layout, Vec<String>)> {
    let header = |index: usize, delimiter| {
        let names = words(first[index], delimiter);
        let label = names.iter().position(|name| LABEL_NAMES.contains(&name.as_str()))?;
        let is_header = names.len() >= 3
            && names.iter().all(|name| number(name).is_none())
            && !first[..index].iter().any(|line| has_label(line, delimiter, label));
        let (header_lines, columns) = (index + 1, names.len());
        is_header
            .then_some((Layout { header_lines, delimiter, columns, text_column: label }, names))
    };
    let delimiters = layout::delimiters(reading);
    (0..first.len()).find_map(|index| delimiters.iter().find_map(|&each| header(index, each)))
}

/// Of three columns, those without a usual name are taken in their order.
fn place(names: &[String]) -> Result<[usize; 3], String> {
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

/// Refuses a query or passage column that holds only numbers, as ids and indices do.
fn require_text(first: &[&[u8]], layout: Layout, at: [usize; 3]) -> Result<[usize; 3], String> {
    let rows = first[layout.header_lines..].iter();
    let rows = rows.filter(|line| has_label(line, layout.delimiter, at[2]));
    let is_numbers = |&&column: &&usize| {
        rows.clone().next().is_some()
            && rows.clone().all(|line| has_label(line, layout.delimiter, column))
    };
    match at[..2].iter().find(is_numbers) {
        Some(column) => Err(format!("column {column} would be text, but holds only numbers")),
        None => Ok(at),
    }
}

fn by_names(first: &[&[u8]], table: &Table, names: &[String; 3]) -> Result<(Layout, [usize; 3])> {
    let find = |name: &String| {
        let reading = Reading { text_column: name.clone(), ..table.reading.clone() };
        layout::find(first, &table.lines, table.format, &reading).map_err(|error| error.help(HELP))
    };
    let found = [find(&names[0])?, find(&names[1])?, find(&names[2])?];
    let header = |layout: Layout| (layout.header_lines, layout.delimiter);
    if found.iter().any(|&layout| header(layout) != header(found[0])) {
        let cause = format!("no one line names all of {}", names.join(", "));
        return Err(Error::at(table.lines.path(), cause).help("check the header and --columns"));
    }
    Ok((found[0], found.map(|layout| layout.text_column)))
}

/// The delimiter is the one that puts a number in the label's place most often. A comma loses a
/// tie, since decimal commas put one there by chance.
fn by_label(first: &[&[u8]], table: &Table, label: usize) -> Layout {
    let usual = if table.format == Format::Csv { b',' } else { b'\t' };
    let rows = |delimiter| first.iter().filter(move |line| has_label(line, delimiter, label));
    let merit = |&delimiter: &u8| {
        let count = rows(delimiter).count();
        (count, count > 0 && delimiter != b',', delimiter == usual)
    };
    let delimiter =
        layout::delimiters(&table.reading).into_iter().max_by_key(merit).unwrap_or(usual);
    let mut widths = Vec::from_iter(rows(delimiter).map(|line| words(line, delimiter).len()));
    widths.sort_unstable();
    let columns = widths.get(widths.len().saturating_sub(1) / 2).map_or(label + 1, |&width| width);
    let layout = Layout { header_lines: 0, delimiter, columns, text_column: label };

    let filled = |line: &[u8]| words(line, delimiter).into_iter().filter(|cell| !cell.is_empty());
    // pandas numbers the columns that have no name.
    let is_numbering = |line: &[u8]| {
        filled(line).count() >= 3 && filled(line).zip(0..).all(|(cell, at)| cell.parse() == Ok(at))
    };
    let is_header = |line: &[u8]| {
        words(line, delimiter).get(label).is_some_and(|cell| LABEL_NAMES.contains(&cell.as_str()))
    };
    let mut above = first.iter().take_while(|line| !has_label(line, delimiter, label));
    let header = above.position(|line| is_header(line)).or(is_numbering(first[0]).then_some(0));
    match header {
        Some(at) => {
            Layout { header_lines: at + 1, columns: words(first[at], delimiter).len(), ..layout }
        }
        None if widths.is_empty() => layout,
        None => {
            let titles = first.iter().take_while(|line| filled(line).count() <= 1);
            Layout { header_lines: titles.count(), ..layout }
        }
    }
}
