//! From a file or folder to what it holds: a table's columns decide that, or a folder's layout.

pub(super) mod beir;
mod columns;

use std::path::Path;

use corpus_reader::rows::{Cell, Row, RowFile};
use corpus_reader::{Corpus, may_group_thousands, number};
use toolkit::console::{self, count};
use toolkit::{Error, Result};

use self::columns::Columns;
use super::collection::Collection;
use super::{Material, ScoredPair, passages};
use crate::finetuning::TaskFlags;
use crate::labelled::cells;
use crate::labelled::classes::folded;

/// What was read, and how.
pub(super) struct Read {
    pub(super) material: Material,
    /// Where it came from, such as "column question and answer".
    pub(super) origin: String,
    /// Whether the first text of a pair is a query, and not another wording of the second.
    pub(super) has_queries: bool,
}

/// The file or folder at `path`. Of a BEIR folder, the first of these `splits` that it has is read or, without
/// any, its passages alone.
pub(super) fn read(path: &Path, splits: &[&str], flags: &TaskFlags) -> Result<Read> {
    if !path.is_dir() {
        return table(path, flags, splits != beir::TRAIN);
    }
    if beir::is_beir_folder(path)? {
        return beir::read(path, splits);
    }
    let reading = flags.reading.for_documents(flags.text_column.first().map(String::as_str));
    let (mut texts, mut document) = (Vec::new(), String::new());
    for batch in Corpus::open(&[path.into()], &reading, None)?.documents() {
        for part in batch?.documents() {
            document.extend([part.text, "\n"]);
            if part.is_last {
                texts.extend(passages::cut(std::mem::take(&mut document).trim().into()));
            }
        }
    }
    Ok(Read {
        material: Material::Texts(texts),
        origin: "a folder of documents".into(),
        has_queries: false,
    })
}

/// A cell's texts that are not blank: one, or those of a list.
fn texts_in(cell: Cell, may_be_list: bool) -> Result<Vec<String>, &'static str> {
    let mut texts = match cell {
        Cell::Text(text) => {
            cells::list(&text).filter(|_| may_be_list).unwrap_or_else(|| vec![text])
        }
        Cell::List(texts) if may_be_list => texts,
        Cell::List(_) | Cell::Nested(_) => {
            return Err("a list or an object, where a text is expected");
        }
    };
    texts.retain(|text| !text.trim().is_empty());
    Ok(texts)
}

/// One row of a table.
struct Entry {
    place: u64,
    /// The texts of each column: the first text, the second, and then any negatives.
    texts: Vec<Vec<String>>,
    label: String,
}

fn table(path: &Path, flags: &TaskFlags, is_held_out: bool) -> Result<Read> {
    let file = RowFile::open(path, &flags.reading, &columns::expected(flags))?;
    let mut columns = Columns::find(&file, flags, is_held_out)?;
    let all = Vec::from_iter(columns.texts.iter().copied().chain(columns.label));
    let names = Vec::from_iter(all.iter().map(|&column| file.name_of(column)));
    let mut entries = file.read(&all, |Row { place, mut cells, .. }| {
        let error = |cause| {
            Error::at(path, cause)
                .line(place)
                .help("check the columns, or drop such rows with --skip-invalid")
        };
        let label = cells.split_off(columns.texts.len()).pop().map(|cell| texts_in(cell, false));
        let label = label.transpose().map_err(error)?.unwrap_or_default().concat().trim().into();
        let may_be_list = |at| at > 0 && columns.label.is_none();
        let texts = cells.into_iter().enumerate().map(|(at, cell)| texts_in(cell, may_be_list(at)));
        Ok(Entry { place, texts: texts.collect::<Result<_, _>>().map_err(error)?, label })
    })?;
    entries.retain(|entry| {
        !entry.label.is_empty() || entry.texts.iter().any(|texts| !texts.is_empty())
    });
    let lacks_cell = |entry: &mut Entry| {
        entry.texts.iter().take(2).any(Vec::is_empty)
            || (columns.label.is_some() && entry.label.is_empty())
    };
    let lacking = Vec::from_iter(entries.extract_if(.., lacks_cell));
    if entries.is_empty() {
        return Err(Error::at(path, format!("has no row with a value in {}", names.join(" and ")))
            .help("check --text-column"));
    }
    if let Some(first) = lacking.first() {
        let (path, place, rows) = (path.display(), first.place, count(lacking.len()));
        console::warn(format_args!(
            "{path}:{place}: this row has an empty cell; {rows} such row(s) are left out"
        ));
    }
    if columns.may_have_classes && repeats_second_text(&entries) {
        columns.label = columns.texts.pop();
        entries.iter_mut().for_each(|entry| entry.label = entry.texts.swap_remove(1).concat());
    }
    let material = match (columns.texts.len(), columns.label) {
        (1, None) => Material::Texts(
            entries
                .into_iter()
                .flat_map(|entry| passages::cut(entry.texts.concat().concat()))
                .collect(),
        ),
        (1, Some(_)) => Material::Classes(
            entries
                .into_iter()
                .map(|entry| [entry.texts.concat().concat(), folded(&entry.label)])
                .collect(),
        ),
        (_, None) => Material::Judged(judged(entries)),
        (_, Some(_)) => Material::Scored(
            entries.into_iter().map(|entry| scored(entry, path)).collect::<Result<_>>()?,
        ),
    };
    Ok(Read {
        material,
        origin: format!("column {}", names.join(" and ")),
        has_queries: columns.has_queries,
    })
}

/// Whether the second column has so few values that they are classes.
fn repeats_second_text(entries: &[Entry]) -> bool {
    let values: std::collections::HashSet<_> =
        entries.iter().map(|entry| &entry.texts[1]).collect();
    3 * values.len() <= entries.len()
        && values.iter().all(|texts| texts.len() == 1 && texts[0].len() <= 60)
}

fn judged(entries: Vec<Entry>) -> Collection {
    Collection::of_rows(entries.into_iter().flat_map(|Entry { mut texts, .. }| {
        let query = texts.remove(0).concat();
        let graded = texts
            .into_iter()
            .enumerate()
            .flat_map(|(at, texts)| texts.into_iter().map(move |text| (text, f32::from(at == 0))));
        graded.map(move |(passage, grade)| (query.clone(), passage, grade))
    }))
}

fn scored(Entry { place, texts, label }: Entry, path: &Path) -> Result<ScoredPair> {
    let score = number(&label)
        .filter(|_| !may_group_thousands(&label))
        .or(cells::truth(&label).map(f32::from));
    let score = score.ok_or_else(|| {
        Error::at(path, format!("the pair's label \"{label:.40}\" is no plain number, yes or no")).line(place).help(
            "give each pair a number that is higher the more alike its texts are, or keep only the pairs that belong together, without a label",
        )
    })?;
    Ok(ScoredPair { texts: [texts[0].concat(), texts[1].concat()], score })
}
