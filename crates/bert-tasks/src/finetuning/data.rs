//! A task's files, read and checked.

use std::collections::HashMap;
use std::sync::Arc;

use corpus_reader::number;
use corpus_reader::rows::Content;
use toolkit::console::{self, count};
use toolkit::{Error, Result};

use super::flags::TaskFlags;
use crate::labelled::columns::Wanted;
use crate::labelled::{LabelShape, LabelledTask, Record, RecordFile, TaskType};
use crate::{classification, regression, tagging};

pub struct Data {
    pub(crate) task_type: TaskType,
    pub task: Arc<dyn LabelledTask>,
    pub train: RecordFile,
    pub validation: HeldOutFile,
    pub test: Option<HeldOutFile>,
}

pub struct HeldOutFile {
    pub file: RecordFile,
    /// How many of its labels training never saw.
    pub(crate) unseen_labels: u64,
    /// How many of its records are in the training file too.
    pub(crate) also_in_training: u64,
}

impl Data {
    pub fn read(flags: &TaskFlags) -> Result<Self> {
        let label_shape = flags.task.map(|task| task.label_shape);
        let mut wanted = Wanted {
            texts: &flags.text_column,
            label: flags.label_column.as_deref(),
            content: match label_shape {
                None => Content::Unknown,
                Some(LabelShape::PerWord) => Content::Words,
                Some(LabelShape::One | LabelShape::List) => Content::Texts,
            },
            has_label_lists: label_shape == Some(LabelShape::List),
            is_for_tagger: false,
            like: None,
        };
        let mut train = RecordFile::read(&flags.train_file, &wanted, &flags.reading)?;
        let task_type = flags.task.map_or_else(|| find_task(&train), Ok)?;
        let task = (task_type.open)(&mut train)?;

        wanted.content = if train.has_words { Content::Words } else { Content::Texts };
        wanted.like = Some(&train);
        let read_held_out = |path| -> Result<HeldOutFile> {
            let mut file = RecordFile::read(path, &wanted, &flags.reading)?;
            if file.columns.len() != train.columns.len() {
                return Err(Error::at(
                    path,
                    "has pairs where the training file has single texts, or the reverse",
                )
                .help("name the columns with --text-column"));
            }
            let unseen_labels = task.check_held_out(&mut file)?;
            Ok(HeldOutFile { also_in_training: count_repeats(&file, &train), unseen_labels, file })
        };
        let validation = read_held_out(&flags.validation_file)?;
        let test = flags.test_file.as_deref().map(read_held_out).transpose()?;
        if let Some(test) = &test {
            count_repeats(&test.file, &validation.file);
        }
        Ok(Self { task_type, task, train, validation, test })
    }

    pub fn has_pairs(&self) -> bool {
        self.train.columns.len() == 3
    }

    /// Says how the training file was understood.
    pub fn summarize(&self, name: &str) {
        let (label, texts) = self.train.columns.split_last().expect("there is a label");
        let task = self.task.describe();
        console::note(format_args!(
            "{name}:  {task}, from column {} to column {label}; {} rows to train on, {} to validate",
            texts.join(" and "),
            count(self.train.records.len()),
            count(self.validation.file.records.len()),
        ));
    }
}

/// Words have tags, fractions are values, and anything else is a class.
fn find_task(train: &RecordFile) -> Result<TaskType> {
    if train.has_words {
        return Ok(tagging::TASK);
    }
    let rows = train.records.len();
    let numbers = Vec::from_iter(train.labels().filter_map(|(label, _)| number(label)));
    let fractions = numbers.iter().filter(|number| number.fract() != 0.0).count();
    let has_commas = train.labels().any(|(label, _)| label.contains(','));
    let distinct = train.label_counts().len();
    let doubt = if 2 * numbers.len() <= rows {
        return Ok(classification::TASK);
    } else if fractions > 0 && has_commas && 4 * fractions < rows {
        "a few labels have a comma, which may mark decimals or part several labels"
    } else if fractions > 0 {
        return Ok(regression::TASK);
    } else if distinct > 20 && 4 * distinct > rows {
        "the labels are whole numbers of which few repeat"
    } else {
        return Ok(classification::TASK);
    };
    Err(Error::at(&train.path, format!("the task is not clear: {doubt}"))
        .help("give --task classification or --task regression"))
}

/// Counts the records of `file` whose texts `other` has too, but for letter case and spaces, and
/// names the first.
fn count_repeats(file: &RecordFile, other: &RecordFile) -> u64 {
    let key = |record: &Record| {
        let texts =
            record.texts.iter().map(|text| Vec::from_iter(text.split_whitespace()).join(" "));
        blake3::hash(Vec::from_iter(texts).join("\n").to_lowercase().as_bytes())
    };
    let places: HashMap<_, _> =
        other.records.iter().rev().map(|record| (key(record), record.place)).collect();
    let mut repeats =
        file.records.iter().filter_map(|record| Some((record.place, *places.get(&key(record))?)));
    let Some((place, other_place)) = repeats.next() else { return 0 };
    let total = 1 + repeats.count() as u64;
    file.warn(
        place,
        format_args!(
            "this text is also at {}:{other_place}; {} of {} are in both files, which flatters \
             the score",
            other.path.display(),
            count(total),
            count(file.records.len())
        ),
    );
    total
}
