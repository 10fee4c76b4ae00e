//! A task's files: what is to be predicted, its labels, and what is wrong with them.

use std::collections::{BTreeMap, HashMap};

use corpus_reader::sheet::Content;
use corpus_reader::{may_group_thousands, number};
use toolkit::console::{self, count};
use toolkit::{Error, Result};
use unicode_normalization_alignments::UnicodeNormalization;

use super::flags::{TaskFlags, TaskKind};
use super::metrics::Metric;
use crate::labelled::columns::Wanted;
use crate::labelled::{Record, RecordFile, spans};

/// Past this, the column is not one of classes.
const MAX_CLASSES: usize = 100_000;
/// A file with more words than this and no end of a sentence marks them in some other way.
const MAX_LONE_SENTENCE: usize = 300;
const UNSEEN_LABELS_SHOWN: usize = 5;

pub(crate) struct Data {
    pub(super) task: TaskKind,
    pub(super) metric: Metric,
    /// The training file's classes, in order. In regression, the name of the label's column.
    pub(super) labels: Vec<String>,
    pub(super) train: RecordFile,
    pub(super) validation: HeldOutFile,
    pub(super) test: Option<HeldOutFile>,
}

pub(super) struct HeldOutFile {
    pub(super) file: RecordFile,
    /// How many of its labels training never saw.
    pub(super) unseen_labels: u64,
    /// How many of its records are in the training file too.
    pub(super) also_in_training: u64,
}

impl Data {
    pub(crate) fn read(flags: &TaskFlags) -> Result<Self> {
        let mut wanted = Wanted {
            texts: &flags.text_column,
            label: flags.label_column.as_deref(),
            content: match flags.task {
                None => Content::Unknown,
                Some(TaskKind::Tokens) => Content::Words,
                Some(_) => Content::Texts,
            },
            is_for_tagger: false,
            like: None,
        };
        let mut train = RecordFile::read(&flags.train_file, &wanted, &flags.reading)?;
        let task = flags.task.map_or_else(|| find_task(&train), Ok)?;
        check_labels(&mut train, task)?;
        let labels = match task {
            TaskKind::Regression if train.has_header => {
                train.columns.last().cloned().into_iter().collect()
            }
            TaskKind::Regression => vec!["score".into()],
            _ => classes(&train)?,
        };
        let metric = match task {
            TaskKind::Regression => Metric::Pearson,
            TaskKind::Tokens if spans::are_span_tags(&labels) => Metric::F1,
            _ => Metric::Accuracy,
        };
        check_spans(&train, metric)?;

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
            check_labels(&mut file, task)?;
            check_spans(&file, metric)?;
            let is_regression = task == TaskKind::Regression;
            let unseen_labels = if is_regression { 0 } else { match_labels(&mut file, &labels)? };
            Ok(HeldOutFile { also_in_training: count_repeats(&file, &train), unseen_labels, file })
        };
        let validation = read_held_out(&flags.validation_file)?;
        let test = flags.test_file.as_deref().map(read_held_out).transpose()?;
        if let Some(test) = &test {
            count_repeats(&test.file, &validation.file);
        }
        Ok(Self { task, metric, labels, train, validation, test })
    }

    pub(super) fn has_pairs(&self) -> bool {
        self.train.columns.len() == 3
    }

    pub(super) fn describe_task(&self) -> String {
        match self.task {
            TaskKind::Classification => format!("classification into {} labels", self.labels.len()),
            TaskKind::Regression => "regression".into(),
            TaskKind::Tokens => format!("tagging with {} tags", self.labels.len()),
        }
    }

    /// Says how the training file was understood.
    pub(crate) fn summarize(&self, name: &str) {
        let (label, texts) = self.train.columns.split_last().expect("there is a label");
        let task = self.describe_task();
        console::note(format_args!(
            "{name}:  {task}, from column {} to column {label}; {} rows to train on, {} to validate",
            texts.join(" and "),
            count(self.train.records.len()),
            count(self.validation.file.records.len()),
        ));
    }
}

/// A label of regression. [`check_labels`] has found that it is one.
pub(super) fn value(label: &str) -> f32 {
    number(label).expect("the labels were checked")
}

/// Words have tags, fractions are values, and anything else is a class.
fn find_task(train: &RecordFile) -> Result<TaskKind> {
    if train.has_words {
        return Ok(TaskKind::Tokens);
    }
    let rows = train.records.len();
    let numbers = Vec::from_iter(train.labels().filter_map(|(label, _)| number(label)));
    let fractions = numbers.iter().filter(|number| number.fract() != 0.0).count();
    let has_commas = train.labels().any(|(label, _)| label.contains(','));
    let distinct = counts_of(train).len();
    let doubt = if 2 * numbers.len() <= rows {
        return Ok(TaskKind::Classification);
    } else if fractions > 0 && has_commas && 4 * fractions < rows {
        "a few labels have a comma, which may mark decimals or part several labels"
    } else if fractions > 0 {
        return Ok(TaskKind::Regression);
    } else if distinct > 20 && 4 * distinct > rows {
        "the labels are whole numbers of which few repeat"
    } else {
        return Ok(TaskKind::Classification);
    };
    Err(Error::at(&train.path, format!("the task is not clear: {doubt}"))
        .help("give --task classification or --task regression"))
}

pub(super) fn counts_of(file: &RecordFile) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for (label, _) in file.labels() {
        *counts.entry(label).or_default() += 1;
    }
    counts
}

/// Requires numbers for regression. A class that pandas wrote as `1.0` becomes `1`.
fn check_labels(file: &mut RecordFile, task: TaskKind) -> Result<()> {
    if task == TaskKind::Tokens && file.records.iter().all(|record| record.texts.len() == 1) {
        return Err(Error::at(&file.path, "every sentence has only one word").help(
            "a table needs a sentence in each row; a word on each line is --input-format conll, \
             with tabs or spaces",
        ));
    }
    if file.has_words && file.records.len() == 1 && file.records[0].texts.len() > MAX_LONE_SENTENCE
    {
        return Err(Error::at(&file.path, "all its words are in one sentence")
            .help("put a blank line after each sentence"));
    }
    if task != TaskKind::Regression {
        for label in file.records.iter_mut().flat_map(|record| &mut record.labels) {
            if let Some(whole) = label.strip_suffix(".0").filter(|own| own.parse::<i64>().is_ok()) {
                *label = whole.into();
            }
        }
        return Ok(());
    }
    for (label, place) in file.labels() {
        if number(label).is_none() {
            return Err(file
                .error(place, format!("the label \"{label:.40}\" is not a number"))
                .help("correct it; if the labels are classes, give --task classification"));
        }
        if may_group_thousands(label) {
            let cause = format!("the comma in {label} may group thousands or mark decimals");
            return Err(file.error(place, cause).help("use a decimal point, and no grouping"));
        }
    }
    let first = value(&file.records[0].labels[0]);
    if file.labels().all(|(label, _)| value(label) == first) {
        return Err(Error::at(
            &file.path,
            format!("every label is {first}, so none can correlate"),
        )
        .help("check --label-column"));
    }
    Ok(())
}

/// The training file's labels: by their values if they are whole numbers, and else by name.
fn classes(train: &RecordFile) -> Result<Vec<String>> {
    let counts = counts_of(train);
    let mut labels = Vec::from_iter(counts.keys().map(|&label| label.to_owned()));
    let is_mostly_unique = labels.len() > 100 && 10 * labels.len() > 9 * train.labels().count();
    if labels.len() < 2 || labels.len() > MAX_CLASSES || is_mostly_unique {
        let cause = match &labels[..] {
            [only] => format!("every label is \"{only:.40}\", so there is nothing to learn"),
            _ => format!("has {} different labels, which are too many", count(labels.len())),
        };
        return Err(Error::at(&train.path, cause).help("check --label-column and --task"));
    }
    labels.sort_by_key(|label| label.parse::<i64>().ok());
    warn_of_odd_labels(train, &counts);
    Ok(labels)
}

fn warn_of_odd_labels(train: &RecordFile, counts: &BTreeMap<&str, usize>) {
    let (first, place) = train.labels().next().expect("there is a label");
    if !train.has_header && !train.has_words && counts[first] == 1 {
        let doubt = "if this line is a header, name the columns instead of giving their indices";
        train.warn(place, format_args!("no other row has the label \"{first:.40}\"; {doubt}"));
    }
    if train.has_words && counts.keys().all(|label| label.parse::<u32>().is_ok()) {
        let doubt =
            "if they mark entities, span F1 needs their names, as a Parquet file keeps them";
        train.warn(
            place,
            format_args!("the tags are numbers, and are scored word by word; {doubt}"),
        );
    }
    let is_rare_marker = |&(label, _): &(&str, u64)| {
        ["-", "-1"].contains(&label) && 20 * counts[label] < train.records.len() && !train.has_words
    };
    if let Some((label, place)) = train.labels().find(is_rare_marker) {
        let doubt = "if it means that a row has none, leave such labels empty";
        train.warn(place, format_args!("the rare label \"{label}\" is taken as a class; {doubt}"));
    }
    let mut first_spellings = HashMap::new();
    for (label, place) in train.labels() {
        let name = label.strip_suffix('.').unwrap_or(label);
        let earlier = *first_spellings.entry(folded(name)).or_insert(label);
        if earlier != label {
            let doubt = "differ only in letter case, Unicode form or a full stop, and are taken as \
                         two labels";
            train.warn(place, format_args!("\"{label:.40}\" and \"{earlier:.40}\" {doubt}"));
            break;
        }
    }
}

/// What a label's spellings in any letter case and Unicode form have in common.
pub(super) fn folded(label: &str) -> String {
    String::from_iter(label.nfkc().map(|(letter, _)| letter)).to_lowercase()
}

fn check_spans(file: &RecordFile, metric: Metric) -> Result<()> {
    if metric != Metric::F1 {
        return Ok(());
    }
    if let Some((tag, place)) = file.labels().find(|(tag, _)| !spans::is_span_tag(tag)) {
        return Err(file
            .error(place, format!("\"{tag:.40}\" is no BIO tag, and the others are"))
            .help("a tag is O, or a type after B- or I-"));
    }
    let mut breaks = file.records.iter().flat_map(|record| {
        spans::breaks(&record.labels).map(|at| (&record.labels[at], record.place_of(at)))
    });
    if let Some((tag, place)) = breaks.next() {
        file.warn(
            place,
            format_args!(
                "a broken BIO sequence: {tag:.40} follows no tag of its type. {} such tag(s) are \
                 each taken to start a span, as in IOB1",
                count(1 + breaks.count())
            ),
        );
    }
    Ok(())
}

/// Gives labels the training file's spelling, names those that it lacks, and counts them.
fn match_labels(file: &mut RecordFile, known: &[String]) -> Result<u64> {
    let mut spellings: HashMap<String, &String> =
        known.iter().map(|label| (folded(label), label)).collect();
    spellings.extend(known.iter().map(|label| (label.clone(), label)));
    // For each unseen label, its first line and its count.
    let mut unseen: BTreeMap<String, (u64, u64)> = BTreeMap::new();
    for record in &mut file.records {
        for index in 0..record.labels.len() {
            let place = record.place_of(index);
            let label = &mut record.labels[index];
            match spellings.get(label).or_else(|| spellings.get(&folded(label))) {
                Some(&spelling) => label.clone_from(spelling),
                None => unseen.entry(label.clone()).or_insert((place, 0)).1 += 1,
            }
        }
    }
    let mut unseen = Vec::from_iter(unseen);
    unseen.sort_by_key(|(_, (place, _))| *place);
    let total: u64 = unseen.iter().map(|(_, (_, times))| times).sum();
    if let Some((label, (place, _))) = unseen.first()
        && 2 * total > file.labels().count() as u64
    {
        let cause = format!("training never saw the label \"{label:.40}\", nor most others here");
        return Err(file
            .error(*place, cause)
            .help("check that both files name their labels alike"));
    }
    for (label, (place, times)) in unseen.iter().take(UNSEEN_LABELS_SHOWN) {
        let times = count(*times);
        let result = format!("so no model can be right about it ({times} time(s))");
        file.warn(*place, format_args!("training never saw the label \"{label:.40}\", {result}"));
    }
    if let more @ 1.. = unseen.len().saturating_sub(UNSEEN_LABELS_SHOWN) {
        console::warn(format_args!("{} has {more} more such label(s)", file.path.display()));
    }
    Ok(total)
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
        other.records.iter().rev().map(|own| (key(own), own.place)).collect();
    let mut repeats =
        file.records.iter().filter_map(|own| Some((own.place, *places.get(&key(own))?)));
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
