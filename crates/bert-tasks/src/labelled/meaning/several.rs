//! Several labels in one cell, as in `pin; card` and `4,27`, and lists of zeros and ones.

use std::collections::{BTreeMap, BTreeSet};

use toolkit::{Error, Result, console};

use crate::labelled::{LabelForm, RecordFile, cells};

const SEPARATORS: [&str; 3] = ["|", ";", ","];
/// If more than this share of the parts recur in other cells, they are labels. In paths such as
/// `sport|tennis`, half do.
const RECURRING: f64 = 0.6;

type Counts<'a> = BTreeMap<&'a str, usize>;

enum Verdict {
    One,
    Several,
    Unclear,
}

fn parts<'a>(cell: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    cell.split(separator).map(str::trim).filter(|part| !part.is_empty())
}

/// What parts the labels in the file's cells, if anything. `is_multi_label` if a flag says that it is.
pub(super) fn separator(train: &RecordFile, is_multi_label: bool) -> Result<Option<String>> {
    let counts = train.label_counts();
    let cells_with =
        |separator: &str| counts.keys().filter(|cell| cell.contains(separator)).count();
    let mut doubt = None;
    for separator in
        SEPARATORS.into_iter().chain([" "]).filter(|separator| cells_with(separator) > 0)
    {
        match verdict(&counts, separator) {
            Verdict::Several => return Ok(Some(separator.into())),
            Verdict::Unclear => doubt = doubt.or(Some(separator)),
            Verdict::One => {}
        }
    }
    if is_multi_label {
        let spaces = (recurring_share(&counts, " ") > RECURRING).then_some(" ");
        let commonest = SEPARATORS
            .into_iter()
            .filter(|found| cells_with(found) > 0)
            .max_by_key(|found| cells_with(found));
        return Ok(commonest.or(spaces).map(Into::into));
    }
    let Some(separator) = doubt else { return Ok(None) };
    let (label, place) =
        train.labels().find(|(label, _)| label.contains(separator)).expect("a cell has it");
    Err(unclear(train, label, place))
}

fn unclear(train: &RecordFile, label: &str, place: u64) -> Error {
    let tasks =
        if corpus_reader::number(label).is_some() { "regression" } else { "classification" };
    train
        .error(place, format!("the task is not clear: \"{label:.40}\" may be one label or several"))
        .help(format!("give --task multi-label or --task {tasks}"))
}

/// Under `--task classification`, each combination of labels would silently be a class.
pub(super) fn warn_if_likely(train: &RecordFile) {
    let counts = train.label_counts();
    let is_likely = |separator: &&str| {
        counts.keys().any(|cell| cell.contains(separator))
            && matches!(verdict(&counts, separator), Verdict::Several)
    };
    if let Some(separator) = SEPARATORS.into_iter().find(is_likely) {
        console::warn(format_args!(
            "{}: \"{separator}\" seems to part several labels, and each combination is taken as a \
             class; --task multi-label reads them one by one",
            train.path.display()
        ));
    }
}

fn verdict(counts: &Counts, separator: &str) -> Verdict {
    let share = recurring_share(counts, separator);
    let is_number =
        |cell: &&str| cell.chars().all(|c| c.is_ascii_digit() || "-+,.%€$£ ".contains(c));
    if separator == "," && counts.keys().all(is_number) {
        return verdict_on_numbers(counts, share);
    }
    if separator == " " {
        // Names of classes often share words, but they do not come in every combination.
        let words = BTreeSet::from_iter(counts.keys().flat_map(|cell| parts(cell, " ")));
        return if share > 0.9 && counts.len() > 2 * words.len() {
            Verdict::Unclear
        } else {
            Verdict::One
        };
    }
    match share {
        0.0 => Verdict::One,
        ..=RECURRING => Verdict::Unclear,
        _ if are_paths(counts, separator) => Verdict::Unclear,
        _ => Verdict::Several,
    }
}

/// Whether each part always has the same one before it, as in `tech|phones|android`.
fn are_paths(counts: &Counts, separator: &str) -> bool {
    let mut parents = BTreeMap::new();
    counts.keys().all(|cell| {
        let before = [""].into_iter().chain(parts(cell, separator));
        parts(cell, separator)
            .zip(before)
            .all(|(part, parent)| *parents.entry(part).or_insert(parent) == parent)
    })
}

/// A comma among digits parts ids, or marks decimals or thousands.
fn verdict_on_numbers(counts: &Counts, recurring: f64) -> Verdict {
    let split = Vec::from_iter(
        counts
            .keys()
            .filter(|cell| cell.contains(','))
            .map(|cell| Vec::from_iter(parts(cell, ","))),
    );
    let id = |part: &&str| part.parse::<u32>().ok().filter(|id| id.to_string() == *part);
    let lists: Option<Vec<Vec<u32>>> =
        split.iter().map(|parts| parts.iter().map(id).collect()).collect();
    let Some(lists) = lists else { return Verdict::One };
    let is_half_or_quarter = |ids: &Vec<u32>| matches!(ids[..], [_, 0 | 5 | 25 | 75]);
    if lists.iter().any(|ids| ids.len() > 2) && recurring > RECURRING {
        Verdict::Several
    } else if lists.iter().all(is_half_or_quarter)
        || lists.iter().any(|ids| matches!(ids[..], [a, b] if a == b))
    {
        Verdict::One
    } else if lists.iter().all(|ids| ids.is_sorted()) && recurring > RECURRING {
        Verdict::Several
    } else if recurring > RECURRING {
        Verdict::Unclear
    } else {
        Verdict::One
    }
}

/// Of the parts of all rows with several, the share that also stand in another kind of cell.
fn recurring_share(counts: &Counts, separator: &str) -> f64 {
    let mut cells_with: BTreeMap<&str, usize> = BTreeMap::new();
    for part in counts.keys().flat_map(|cell| BTreeSet::from_iter(parts(cell, separator))) {
        *cells_with.entry(part).or_default() += 1;
    }
    let (mut recurring, mut all) = (0, 0);
    for (cell, rows) in counts.iter().filter(|(cell, _)| parts(cell, separator).nth(1).is_some()) {
        for part in parts(cell, separator) {
            all += rows;
            recurring += rows * usize::from(cells_with[part] > 1);
        }
    }
    recurring as f64 / all.max(1) as f64
}

pub(super) fn split(file: &mut RecordFile, separator: &str) {
    for record in &mut file.records {
        record.labels = parts(&record.labels[0], separator).map(Into::into).collect();
    }
}

/// Whether every list has a 0 or 1 for each label, as Transformers takes them.
pub(super) fn has_vectors(train: &RecordFile) -> bool {
    let width = train.records[0].labels.len();
    train.form == LabelForm::Lists
        && width > 1
        && train.records.iter().all(|record| record.labels.len() == width)
        && train.labels().all(|(label, _)| cells::truth(label).is_some())
}

/// Turns such lists into the indices of their ones.
pub(super) fn read_vectors(file: &mut RecordFile) {
    let width = file.records[0].labels.len();
    file.label_order = (0..width).map(|index| index.to_string()).collect();
    for record in &mut file.records {
        let ones =
            record.labels.iter().enumerate().filter(|(_, label)| cells::truth(label) == Some(true));
        record.labels = ones.map(|(index, _)| index.to_string()).collect();
    }
}
