//! What a file's author meant by its labels: which are missing, which cells hold several, which
//! spellings are one label, and so which task it is. Where that is not clear, the error asks.
//!
//! The training file settles each question, and the held-out files follow it.

pub mod markers;
mod missing;
mod numbers;
mod several;

use std::collections::{BTreeSet, HashMap};

use clap::Args;
use toolkit::{Error, Result, console};

use self::missing::Missing;
use self::numbers::Codes;
use super::classes::folded;
use super::{LabelForm, LabelShape, Record, RecordFile, TaskType, cells};
use crate::{classification, multi_label, regression, tagging};

/// What the last row of a spreadsheet may be called.
const TOTALS: [&str; 12] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "average",
    "mean",
    "count",
    "gesamt",
    "summe",
    "totale",
    "totaal",
];

#[derive(Args)]
#[command(next_help_heading = "Labels")]
pub struct LabelFlags {
    /// What parts several labels in one cell [default: the one of | ; and , that fits]
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    label_separator: Option<String>,

    /// A label which means that a row has none, beside NA and the like; repeatable
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    missing_label: Vec<String>,

    /// Take each label as it is written, even NA, -1 or a|b, and keep every row that has one
    #[arg(long)]
    pub(crate) literal_labels: bool,
}

pub(crate) struct Meaning {
    pub(crate) task: TaskType,
    missing: Missing,
    /// The separator that a flag gives, or that the training file has.
    separator: Option<String>,
    /// Whether a list has a 0 or 1 for each label.
    has_vectors: bool,
    codes: Codes,
    /// Whether the labels are amounts, whose thousands may be grouped.
    has_amounts: bool,
    /// Whether `true` and `yes` stand for 1.
    has_numbered_truths: bool,
}

impl Meaning {
    /// Finds it in the training file, and rewrites that file's labels by it.
    pub(crate) fn of(
        train: &mut RecordFile,
        task: Option<TaskType>,
        flags: &LabelFlags,
    ) -> Result<Self> {
        let shape = task.map(|task| task.label_shape);
        let is_regression = task.is_some_and(|task| task.name == regression::TASK.name);
        let is_literal = train.is_literal;
        tidy_rows(train)?;
        let missing = Missing::of(train, &flags.missing_label, is_regression)?;
        missing.drop_from(train)?;

        let may_be_amounts =
            !is_literal && flags.label_separator.is_none() && (task.is_none() || is_regression);
        let has_amounts = may_be_amounts && numbers::ungroup(train);
        let may_split = !has_amounts
            && train.form == LabelForm::Cells
            && train.label_order.is_empty()
            && shape.is_none_or(|shape| shape == LabelShape::List);
        let separator = match &flags.label_separator {
            None if may_split && !is_literal => several::separator(train, shape.is_some())?,
            given => given.clone(),
        };
        let mut meaning = Self {
            task: classification::TASK,
            missing,
            separator,
            has_vectors: several::has_vectors(train),
            codes: Codes::No,
            has_amounts,
            has_numbered_truths: false,
        };
        meaning.split_cells(train);
        if !is_literal {
            meaning.codes = numbers::codes(train);
        }
        meaning.task = task.map_or_else(|| meaning.find_task(train), Ok)?;
        meaning.has_amounts |= meaning.task.name == regression::TASK.name;
        if shape == Some(LabelShape::One) && !is_regression && !is_literal {
            several::warn_if_likely(train);
        }
        let labels = train.label_counts();
        meaning.has_numbered_truths = labels.keys().all(|label| cells::truth(label).is_some())
            && labels.keys().any(|label| label.parse::<f64>().is_ok());
        meaning.respell(train)?;
        if !is_literal
            && train.label_order.is_empty()
            && !train.has_words()
            && meaning.task.name != regression::TASK.name
        {
            merge_spellings(train);
        }
        Ok(meaning)
    }

    /// Rewrites a held-out file's labels as the training file's were.
    pub(crate) fn apply(&self, file: &mut RecordFile) -> Result<()> {
        tidy_rows(file)?;
        self.missing.drop_from(file)?;
        if !file.is_literal && self.has_amounts {
            numbers::ungroup(file);
        }
        self.split_cells(file);
        self.respell(file)
    }

    fn split_cells(&self, file: &mut RecordFile) {
        match (file.form, &self.separator) {
            (LabelForm::Cells, Some(separator)) if file.label_order.is_empty() => {
                several::split(file, separator)
            }
            (LabelForm::Lists, _) if self.has_vectors => several::read_vectors(file),
            _ => {}
        }
    }

    /// Words have tags, lists are several labels, fractions are values, and anything else is a class.
    fn find_task(&self, train: &RecordFile) -> Result<TaskType> {
        let counts = || train.records.iter().map(|record| record.labels.len());
        let may_have_none = train.form == LabelForm::Indicators || self.has_vectors;
        if train.has_words() {
            Ok(tagging::TASK)
        } else if counts().any(|labels| labels > 1 || (labels == 0 && may_have_none)) {
            Ok(multi_label::TASK)
        } else if !train.label_order.is_empty()
            || self.codes == Codes::Yes
            || !numbers::are_values(train)?
        {
            Ok(classification::TASK)
        } else if self.codes == Codes::Perhaps {
            let cause =
                "the task is not clear: labels such as 1.2 and 1.10 may be codes or amounts";
            Err(Error::at(&train.path, cause)
                .help("give --task classification or --task regression"))
        } else {
            Ok(regression::TASK)
        }
    }

    /// Brings each row to the task's shape, and each number to one spelling.
    fn respell(&self, file: &mut RecordFile) -> Result<()> {
        if self.task.label_shape != LabelShape::List {
            file.leave_out(|record| record.labels.is_empty(), "lacks a label");
            missing::require_labels(file)?;
        }
        if self.task.label_shape == LabelShape::One
            && let Some(record) = file.records.iter().find(|record| record.labels.len() > 1)
        {
            let cause = format!("this row has several labels, and {} takes one", self.task.name);
            return Err(file.error(record.place, cause).help("give --task multi-label"));
        }
        if (self.task.label_shape == LabelShape::PerWord) != file.has_words() {
            return Err(Error::at(
                &file.path,
                format!("its labels do not suit --task {}", self.task.name),
            )
            .help("leave out --task, or choose another --label-column"));
        }
        if !file.label_order.is_empty() {
            // The file has named its classes.
            return Ok(());
        }
        let is_literal = file.is_literal || file.has_words();
        for label in file.labels_mut() {
            let truth = cells::truth(label).filter(|_| self.has_numbered_truths && !is_literal);
            *label = match truth {
                _ if self.task.name == regression::TASK.name => numbers::without_unit(label).into(),
                Some(truth) => u8::from(truth).to_string(),
                None if self.codes != Codes::No => continue,
                None => numbers::without_zero_decimals(label, is_literal).into(),
            };
        }
        Ok(())
    }
}

pub(super) fn names_a_total(text: &str) -> bool {
    TOTALS.contains(&text.trim().trim_end_matches(':').to_lowercase().as_str())
}

/// Drops the rows that are no examples, and the markers that are no text.
fn tidy_rows(file: &mut RecordFile) -> Result<()> {
    if file.is_literal {
        return Ok(());
    }
    let columns = file.columns[..file.text_count].join(" and ");
    file.leave_out(|record| record.texts.iter().all(|text| text.trim().is_empty()), "has no text");
    if file.records.is_empty() {
        return Err(Error::at(&file.path, format!("no row has a text in column {columns}"))
            .help("choose another with --text-column"));
    }
    markers::strip(file);
    if file.form == LabelForm::Cells {
        // "Total" may also be a real text, whose label then repeats.
        let counts = file.label_counts().into_iter().filter(|&(_, times)| times == 1);
        let lone = BTreeSet::from_iter(counts.map(|(label, _)| label.to_owned()));
        let is_total = |record: &Record| {
            names_a_total(&record.texts[0])
                && lone.contains(&record.labels[0])
                && record.labels[0].contains(|c: char| c.is_ascii_digit())
        };
        file.leave_out(is_total, "sums up the others");
    }
    Ok(())
}

/// Gives labels that differ only in letter case or Unicode form their commonest spelling.
fn merge_spellings(train: &mut RecordFile) {
    let mut by_count = Vec::from_iter(train.label_counts());
    by_count.sort_by_key(|&(_, times)| std::cmp::Reverse(times));
    let mut commonest = HashMap::new();
    let mut renamed = HashMap::new();
    for (label, _) in by_count {
        let usual = *commonest.entry(folded(label)).or_insert(label);
        if usual != label {
            if renamed.is_empty() {
                console::warn(format_args!(
                    "{}: \"{label:.40}\" is read as \"{usual:.40}\", as is any label that differs from \
                     another only in letter case or Unicode form; --literal-labels keeps them apart",
                    train.path.display()
                ));
            }
            renamed.insert(label.to_owned(), usual.to_owned());
        }
    }
    for label in train.labels_mut() {
        if let Some(usual) = renamed.get(label) {
            label.clone_from(usual);
        }
    }
}
