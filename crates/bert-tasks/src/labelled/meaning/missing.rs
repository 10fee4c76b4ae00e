//! Labels which mean that a row has none, such as `NA` and `-1`. Each can also be a real class.

use std::collections::BTreeSet;

use toolkit::{Error, Result};

use crate::labelled::classes::folded;
use crate::labelled::{LabelForm, Record, RecordFile};

/// What R, pandas, databases and spreadsheets write for no value, in lower case.
const MARKERS: [&str; 18] = [
    "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "-", "--", "–", "—", "?", "#value!",
    "#ref!", "#div/0!", "#name?", "#num!", "#null!",
];
const MINUS_ONE: [&str; 2] = ["-1", "-1.0"];
/// Beside 0 and 1, a -1 on this percentage of the rows is the negative class.
const CLASS_PERCENT: usize = 15;

/// The labels that are missing, in lower case.
pub(super) struct Missing(BTreeSet<String>);

impl Missing {
    /// `given` are missing in any case.
    pub(super) fn of(train: &RecordFile, given: &[String], is_regression: bool) -> Result<Self> {
        let given = BTreeSet::from_iter(given.iter().map(|label| folded(label.trim())));
        if train.is_literal || train.has_words() || !train.label_order.is_empty() {
            return Ok(Self(given));
        }
        let counts = train.label_counts();
        let rows_with = |marker: &str| -> usize {
            counts
                .iter()
                .filter(|(label, _)| label.eq_ignore_ascii_case(marker))
                .map(|(_, rows)| rows)
                .sum()
        };
        let is_real = |label: &&str| {
            let label = folded(label);
            !(label.is_empty()
                || given.contains(&label)
                || MARKERS.contains(&&*label)
                || MINUS_ONE.contains(&&*label))
        };
        let real = Vec::from_iter(counts.keys().copied().filter(is_real));
        let ask = |label: &str| {
            Error::at(
                &train.path,
                format!("the label \"{label}\" may be a class, or mark rows without one"),
            )
            .help(format!(
                "give --literal-labels if it is a class, and else --missing-label={label}"
            ))
        };

        let mut missing = given.clone();
        for marker in MARKERS.into_iter().filter(|&marker| !given.contains(marker)) {
            // NA is North America beside EU and AS, and - is a sign beside +.
            let is_region = |label: &&str| {
                label.len() == 2 && label.bytes().all(|byte| byte.is_ascii_uppercase())
            };
            let may_be_class =
                marker == "na" && counts.contains_key("NA") && real.iter().any(is_region);
            if marker == "-" && real.contains(&"+") {
                continue;
            }
            if may_be_class || (2 * rows_with(marker) >= train.records.len() && !real.is_empty()) {
                return Err(ask(counts
                    .keys()
                    .find(|label| label.eq_ignore_ascii_case(marker))
                    .unwrap_or(&marker)));
            }
            missing.insert(marker.into());
        }

        let numbers = Vec::from_iter(real.iter().filter_map(|label| corpus_reader::number(label)));
        if numbers.len() + 1 >= real.len() && !numbers.is_empty() && real.len() > 2 {
            missing.insert("none".into());
        }
        let has = |value: f32| numbers.contains(&value);
        let minus_ones: usize = MINUS_ONE.map(rows_with).iter().sum();
        let is_value =
            is_regression || numbers.iter().any(|number| *number < 0.0 || number.fract() != 0.0);
        let is_sign = !numbers.is_empty() && numbers.iter().all(|number| *number <= 1.0);
        if is_sign && !is_value && minus_ones > 0 && !given.contains("-1") {
            if has(0.0) && has(1.0) && 100 * minus_ones < CLASS_PERCENT * train.records.len() {
                return Err(ask("-1"));
            }
        } else if !is_value || given.contains("-1") {
            missing.extend(MINUS_ONE.map(Into::into));
        }
        Ok(Self(missing))
    }

    /// An empty cell is always missing. An empty list is not, since a row may have none of the labels.
    pub(super) fn drop_from(&self, file: &mut RecordFile) -> Result<()> {
        file.leave_out(|record| record.labels.iter().any(String::is_empty), "lacks a label");
        let is_missing = |label: &str| self.0.contains(&folded(label));
        let first = file
            .labels()
            .find(|(label, _)| is_missing(label))
            .filter(|_| file.form != LabelForm::Indicators);
        if let Some((label, _)) = first {
            let why = format!(
                "has the label \"{label:.40}\", which counts as none unless you give --literal-labels"
            );
            file.leave_out(
                |record: &Record| record.labels.iter().any(|label| is_missing(label)),
                &why,
            );
        }
        require_labels(file)
    }
}

pub(super) fn require_labels(file: &RecordFile) -> Result<()> {
    if file.labels().next().is_some() {
        return Ok(());
    }
    Err(Error::at(&file.path, "no row has a label")
        .help("check --label-column; `predict` runs a model on texts without labels"))
}
