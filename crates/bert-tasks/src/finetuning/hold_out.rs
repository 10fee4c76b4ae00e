//! The validation rows, where no file has any: a part of the training file, with the labels in the same
//! shares. The rows' order and the seed play no part, so every job on a file gets the same ones.

use std::collections::{BTreeMap, HashSet};

use toolkit::{Error, Result};

use crate::labelled::{Record, RecordFile, TaskType};
use crate::regression;

pub(crate) const MIN_TEXTS: usize = 10;

/// A fifth of few rows, and a tenth of many, up to 10,000.
pub(crate) fn size(rows: usize) -> usize {
    (rows / 5).min((rows / 10).clamp(1000, 10_000))
}

/// Takes them out of `train`. Copies of a text stay together, and each label keeps a row to train on.
pub(super) fn take(train: &mut RecordFile, task: TaskType) -> Result<RecordFile> {
    let counts = train.label_counts();
    // A row counts under its rarest label. Values are taken in their order instead.
    let stratum = |record: &Record| match corpus_reader::number(
        record.labels.first().map_or("", |label| label),
    ) {
        Some(value) if task.name == regression::TASK.name => (None, value),
        _ => (
            record.labels.iter().min_by_key(|label| (counts[label.as_str()], *label)).cloned(),
            0.0,
        ),
    };
    let texts = BTreeMap::from_iter(
        train.records.iter().map(|record| (record.text_key(), stratum(record))),
    );
    let mut texts = Vec::from_iter(texts);
    texts.sort_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));

    // Every so many texts, one is due. A stratum's first text is passed over, and the next takes its turn.
    let (all, wanted) = (texts.len(), size(texts.len()));
    let mut chosen = HashSet::new();
    for (at, pair) in texts.windows(2).enumerate() {
        let [(_, before), (key, stratum)] = pair else { continue };
        if before.0 == stratum.0 && chosen.len() < ((at + 2) * wanted + all / 2) / all {
            chosen.insert(*key);
        }
    }
    if all < MIN_TEXTS || chosen.len() < 2 {
        return Err(Error::at(&train.path, "has too few rows of each label to hold some out")
            .help("label more rows, or give a --validation-file"));
    }
    let taken =
        train.records.extract_if(.., |record| chosen.contains(&record.text_key())).collect();
    Ok(train.with_records(taken))
}
