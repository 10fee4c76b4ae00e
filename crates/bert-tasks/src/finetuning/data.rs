//! A task's files, read and checked.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bert_infer::{Checkpoint, commits_of};
use corpus_reader::rows::Content;
use toolkit::console::{self, count};
use toolkit::{Commits, Digest, Error, Result};

use super::config::Defaults;
use super::encoded::{Encoded, default_length};
use super::flags::TaskFlags;
use super::journal::{Columns, Journal};
use super::report::{Baselines, Report};
use super::task::{Prepared, TaskData};
use super::teacher::{Taught, Teacher};
use super::trial::Shared;
use super::{card, hold_out, linear};
use crate::labelled::columns::Wanted;
use crate::labelled::meaning::Meaning;
use crate::labelled::scores::Metric;
use crate::labelled::{LabelShape, LabelledTask, RecordFile, TaskType};

pub struct Data {
    pub(crate) task_type: TaskType,
    pub task: Arc<dyn LabelledTask>,
    pub train: RecordFile,
    pub validation: HeldOutFile,
    pub test: Option<HeldOutFile>,
    /// Whether the validation rows were taken from the training file.
    pub(super) is_held_out: bool,
    /// False under `--no-balancing`.
    pub(super) balances: bool,
    pub(super) taught: Option<Taught>,
    /// If the teacher comes from the Hub.
    pub(super) teachers_commits: Commits,
    /// The teacher and the file that it labels.
    pub(super) teachers_inputs: Vec<PathBuf>,
    linear_baseline: OnceLock<linear::Baseline>,
}

pub struct HeldOutFile {
    pub file: RecordFile,
    /// How many of its labels training never saw.
    pub(crate) unseen_labels: u64,
    /// How many of its records are in the training file too.
    pub(crate) also_in_training: u64,
}

impl Data {
    /// A `stored` job's files are read as they were when it started.
    pub fn read(flags: &TaskFlags, stored: Option<&Journal>) -> Result<Self> {
        Self::read_or_take(flags, stored, None)
    }

    /// The same, with the rows of the `unlabelled` file as `teacher` labels them. There need be no training file.
    pub fn read_and_label(
        flags: &TaskFlags,
        stored: Option<&Journal>,
        teacher: &Teacher,
        unlabelled: &Path,
    ) -> Result<Self> {
        let read = |form, like| {
            RecordFile::read_unlabelled(
                unlabelled,
                form,
                (like, &flags.text_column[..]),
                &flags.reading,
            )
        };
        let (mut data, more) = if flags.train_file.is_some() {
            let data = Self::read(flags, stored)?;
            let more = read(data.train.form, Some(&data.train))?;
            (data, Some(more))
        } else {
            let mut file = read(teacher.form(), None)?;
            teacher.label(&mut file)?;
            (Self::read_or_take(flags, stored, Some((file, teacher.task())))?, None)
        };
        teacher.teach(&mut data, more)?;
        let repository = &teacher.checkpoint().repository;
        data.teachers_commits = commits_of([repository]);
        data.teachers_inputs = vec![repository.name().into(), unlabelled.into()];
        Ok(data)
    }

    /// Rows that a teacher has `labelled` for a task take the place of the training file.
    fn read_or_take(
        flags: &TaskFlags,
        stored: Option<&Journal>,
        labelled: Option<(RecordFile, TaskType)>,
    ) -> Result<Self> {
        flags.training.search.require_only(&[], "a task on labels")?;
        let (labelled, task_type) = labelled.unzip();
        let task_type = task_type.or(flags.task_on_labels());
        let settings = stored.map(|stored| &stored.manifest.settings);
        let is_literal =
            flags.labels.literal_labels || settings.is_some_and(|stored| stored.literal_labels);
        let balances =
            !(flags.training.no_balancing || settings.is_some_and(|stored| stored.no_balancing));
        let mut wanted = Wanted {
            texts: &flags.text_column,
            label: flags.label_column.as_deref(),
            content: match task_type.map(|task| task.label_shape) {
                None => Content::Unknown,
                Some(LabelShape::PerWord) => Content::Words,
                Some(LabelShape::One | LabelShape::List) => Content::Texts,
            },
            remembered: stored.map_or(&[], Journal::text_columns),
            is_for_tagger: stored
                .is_some_and(|stored| stored.manifest.settings.task == crate::tagging::TASK.name),
            like: None,
            is_literal,
            takes_rarer_pairs: !stored.is_some_and(Journal::read_one_unnamed_text),
        };
        let has_own_labels = labelled.is_none();
        let given =
            flags.train_file.as_ref().map(|path| RecordFile::read(path, &wanted, &flags.reading));
        let mut train = labelled.map(Ok).or(given).expect("the flags ask for one of the two")?;
        let meaning = Meaning::of(&mut train, task_type, &flags.labels)?;
        let taken = flags
            .validation_file
            .is_none()
            .then(|| hold_out::take(&mut train, meaning.task))
            .transpose()?;
        let task = (meaning.task.open)(&train, balances)?;

        wanted.content = if train.has_words() { Content::Words } else { Content::Texts };
        wanted.like = Some(&train).filter(|_| has_own_labels);
        let check = |mut file: RecordFile| -> Result<HeldOutFile> {
            let unseen_labels = task.check_held_out(&mut file)?;
            let also_in_training = if has_own_labels { count_repeats(&file, &train) } else { 0 };
            Ok(HeldOutFile { also_in_training, unseen_labels, file })
        };
        let read = |path| {
            let mut file = RecordFile::read(path, &wanted, &flags.reading)?;
            if file.text_count != train.text_count {
                let cause = "has pairs where the training file has single texts, or the reverse";
                return Err(Error::at(path, cause).help("name the columns with --text-column"));
            }
            meaning.apply(&mut file)?;
            check(file)
        };
        let is_held_out = taken.is_some();
        let given = flags.validation_file.as_deref().map(read);
        let validation = given.or(taken.map(check)).expect("one of the two is there")?;
        let test = flags.test_file.as_deref().map(read).transpose()?;
        if let Some(test) = &test {
            count_repeats(&test.file, &validation.file);
        }
        if !has_own_labels {
            train.remove_texts_of([&validation].into_iter().chain(&test).map(|own| &own.file));
            if train.records.is_empty() {
                let cause = "has no text but those that are held out";
                return Err(Error::at(&train.path, cause).help("give other texts to label"));
            }
        }
        let task_type = meaning.task;
        Ok(Self {
            task_type,
            task,
            train,
            validation,
            test,
            is_held_out,
            balances,
            taught: None,
            teachers_commits: Commits::new(),
            teachers_inputs: Vec::new(),
            linear_baseline: OnceLock::new(),
        })
    }

    pub fn has_pairs(&self) -> bool {
        self.train.text_count == 2
    }

    /// The linear model's scores. It is trained when they are first asked for.
    pub(super) fn linear_baseline(&self) -> linear::Baseline {
        *self.linear_baseline.get_or_init(|| linear::Baseline::train(self))
    }
}

impl TaskData for Data {
    fn metric(&self) -> Metric {
        self.task.metric()
    }

    fn digests(&self) -> Vec<(&'static str, Digest)> {
        let files = [("train-file", &self.train), ("validation-file", &self.validation.file)];
        let test = self.test.as_ref().map(|test| ("test-file", &test.file));
        files.into_iter().chain(test).map(|(name, file)| (name, file.digest())).collect()
    }

    fn other_inputs(&self) -> (&[PathBuf], &Commits) {
        (&self.teachers_inputs, &self.teachers_commits)
    }

    fn columns(&self) -> Option<Columns> {
        Some(Columns::of(self))
    }

    fn defaults(&self, checkpoint: &Checkpoint) -> Result<Defaults> {
        Ok(Defaults::for_labels(self, &checkpoint.config, default_length(&self.train, checkpoint)?))
    }

    fn is_as_in(&self, stored: &Journal) -> bool {
        let settings = &stored.manifest.settings;
        self.train.is_literal == settings.literal_labels && self.balances != settings.no_balancing
    }

    fn prepare<'a>(&'a self, shared: &Shared) -> Result<Box<dyn Prepared + 'a>> {
        Ok(Box::new(Encoded::new(self, shared.start, &shared.settings)?))
    }

    fn baselines(&self, _: &Journal) -> ([Baselines; 2], Option<f64>) {
        let linear = self.linear_baseline();
        let files =
            [(Some(&self.validation), Some(linear.validation)), (self.test.as_ref(), linear.test)];
        let baselines = files.map(|(held_out, linear_baseline)| Baselines {
            baseline: held_out
                .map_or(0.0, |held_out| self.task.baseline(&self.train, &held_out.file)),
            linear_baseline,
            ..Baselines::default()
        });
        (baselines, self.taught.as_ref().and_then(|taught| taught.score))
    }

    fn card(&self, report: &Report, start: &Checkpoint) -> String {
        card::text(report, self, start)
    }

    fn summarize(&self, name: &str) {
        let (texts, labels) = self.train.columns.split_at(self.train.text_count);
        let labels = match labels {
            [only] => format!("column {only}"),
            several => format!("the columns {}", several.join(", ")),
        };
        console::note(format_args!(
            "{name}:  {}, from column {} to {labels}; {} rows to train on, {} to validate",
            self.task.describe(),
            texts.join(" and "),
            count(self.train.records.len()),
            count(self.validation.file.records.len()),
        ));
        if self.taught.as_ref().is_some_and(|taught| taught.score.is_none()) {
            console::warn(
                "without a --validation-file, the scores only say how well the model agrees with its teacher",
            );
        } else if self.is_held_out {
            console::note(
                "       those are held out of the training file, with the labels in the same \
                 shares; --validation-file gives others",
            );
        }
    }
}

/// Counts the records of `file` whose texts `other` has too, but for letter case and spaces, and
/// names the first.
fn count_repeats(file: &RecordFile, other: &RecordFile) -> u64 {
    let places: HashMap<_, _> =
        other.records.iter().rev().map(|record| (record.text_key(), record.place)).collect();
    let mut repeats = file
        .records
        .iter()
        .filter_map(|record| Some((record.place, *places.get(&record.text_key())?)));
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
