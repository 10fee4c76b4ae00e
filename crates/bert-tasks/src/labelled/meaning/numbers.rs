//! Labels that are written with digits: values, classes with numbers, or codes.

use corpus_reader::number;
use toolkit::{Error, Result};

use crate::labelled::{LabelForm, RecordFile};

const UNITS: [char; 4] = ['%', '$', '€', '£'];
/// The names of columns whose numbers are never amounts.
const CODE_COLUMNS: [&str; 6] = ["class", "category", "intent", "code", "section", "topic"];

/// `12.4%` is 12.4.
pub(super) fn without_unit(label: &str) -> &str {
    label.trim_matches(UNITS).trim()
}

/// An amount such as `1,250.5`, `1.250,5` or `1 250`, with a point and no grouping. `None` for any other
/// label, and where the marks could also be decimals or part several labels.
fn ungrouped(label: &str) -> Option<String> {
    const SPACES: [char; 4] = [' ', '\u{a0}', '\u{202f}', '\''];
    let label = without_unit(label);
    let (whole, fraction) = label.rsplit_once([',', '.']).unwrap_or((label, ""));
    let decimal_mark = label[whole.len()..].chars().next();
    let is_grouping = |c: char| {
        SPACES.contains(&c) || (decimal_mark.is_some_and(|mark| mark != c) && ",.".contains(c))
    };
    let groups = Vec::from_iter(whole.split(is_grouping));
    let is_grouped = groups.len() > 1 && groups[1..].iter().all(|group| group.len() == 3);
    let plain = format!("{}.{fraction}", groups.concat());
    (is_grouped && plain.parse::<f64>().is_ok()).then(|| plain.trim_end_matches('.').into())
}

/// Takes the grouping out of the labels, if they are all amounts. Returns whether any had one.
pub(super) fn ungroup(file: &mut RecordFile) -> bool {
    let is_amount = |label| ungrouped(label).is_some() || number(without_unit(label)).is_some();
    if file.form != LabelForm::Cells || !file.labels().all(|(label, _)| is_amount(label)) {
        return false;
    }
    let changed =
        file.labels_mut().filter_map(|label| ungrouped(label).map(|plain| *label = plain));
    changed.count() > 0
}

/// A whole number that was saved as a float, such as `1.0` or `1.00`, is that number. Even a literal label
/// loses pandas's `.0`.
pub(super) fn without_zero_decimals(label: &str, is_literal: bool) -> &str {
    let is_whole = |(whole, zeros): &(&str, &str)| {
        whole.parse::<i64>().is_ok()
            && (*zeros == "0"
                || (!is_literal && zeros.starts_with('0') && zeros.trim_matches('0').is_empty()))
    };
    label.split_once('.').filter(is_whole).map_or(label, |(whole, _)| whole)
}

/// Whether labels with a point in them, such as `1.2`, name classes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codes {
    No,
    /// Some fractions end with 0 and others do not, as in `1.2` and `1.10`. Amounts that are typed may too.
    Perhaps,
    Yes,
}

pub(super) fn codes(train: &RecordFile) -> Codes {
    let counts = train.label_counts();
    let fractions = counts.keys().filter_map(|label| Some(label.split_once('.')?.1));
    let fractions = Vec::from_iter(
        fractions.filter(|digits| digits.parse::<u32>().is_ok_and(|value| value > 0)),
    );
    let is_padded_unevenly = fractions.iter().any(|digits| digits.ends_with('0'))
        && fractions.iter().any(|digits| digits.len() != fractions[0].len());
    let column = train.columns.last().map(|name| name.to_lowercase()).unwrap_or_default();
    let has_code_column = !fractions.is_empty() && CODE_COLUMNS.contains(&column.as_str());
    let with_three_parts = counts.iter().filter(|(label, _)| {
        label.split('.').filter(|part| part.parse::<u32>().is_ok()).count() > 2
    });
    let has_parts =
        10 * with_three_parts.map(|(_, rows)| rows).sum::<usize>() > train.records.len();
    match (has_code_column || has_parts, is_padded_unevenly) {
        // Codes repeat.
        _ if 2 * counts.len() > train.records.len() => Codes::No,
        (true, _) => Codes::Yes,
        (false, true) => Codes::Perhaps,
        (false, false) => Codes::No,
    }
}

/// Whether the labels are amounts, and not classes.
pub(super) fn are_values(train: &RecordFile) -> Result<bool> {
    let rows = train.records.len();
    let value = |label| number(if train.is_literal { label } else { without_unit(label) });
    let numbers = Vec::from_iter(train.labels().filter_map(|(label, _)| value(label)));
    if 2 * numbers.len() <= rows {
        return Ok(false);
    }
    let counts = train.label_counts();
    if numbers.iter().any(|number| number.fract() != 0.0)
        || counts.keys().all(|label| label.contains(UNITS))
    {
        return Ok(true);
    }
    if counts.len() > 20 && 4 * counts.len() > rows {
        let cause = "the task is not clear: the labels are whole numbers of which few repeat";
        return Err(
            Error::at(&train.path, cause).help("give --task classification or --task regression")
        );
    }
    Ok(false)
}
