//! The classes of a task: finding them in its files, and among the outputs of a finetuned head.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bert_model::{Output, OutputMap, StockHead, no_and_yes};
use bert_train::Label;
use toolkit::console::{self, count};
use toolkit::{Error, Result};
use unicode_normalization_alignments::UnicodeNormalization;

use super::RecordFile;
use super::task::{Answer, KeptHead, LabelledTask};

/// Past this, the column is not one of classes.
const MAX_CLASSES: usize = 100_000;
const UNSEEN_LABELS_SHOWN: usize = 5;
const RENAMINGS_SHOWN: usize = 4;

/// The labels' names, in the order of a head's outputs.
pub struct Classes(pub Vec<String>);

/// The share of the training rows that have each label.
#[derive(Clone)]
pub(crate) struct Shares {
    counts: BTreeMap<String, usize>,
    rows: usize,
}

impl Shares {
    pub(crate) fn of(train: &RecordFile) -> Self {
        let counts = train.label_counts().into_iter().map(|(label, rows)| (label.into(), rows));
        Self { counts: counts.collect(), rows: train.records.len() }
    }

    /// Half a row is added with and without each label, so that no share is 0 or 1.
    pub(crate) fn in_order(&self, classes: &Classes) -> impl Iterator<Item = f32> {
        let rows_with = |label| self.counts.get(label).map_or(0, |&rows| rows.min(self.rows));
        classes
            .0
            .iter()
            .map(move |label| (rows_with(label) as f32 + 0.5) / (self.rows as f32 + 1.0))
    }
}

impl Classes {
    /// The training file's labels: in its own order if it has one, by their values if they are whole
    /// numbers, and else by name.
    pub fn of(train: &RecordFile) -> Result<Self> {
        let counts = train.label_counts();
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
        if !train.label_order.is_empty() {
            labels.clone_from(&train.label_order);
        }
        warn_of_odd_labels(train, &counts);
        Ok(Self(labels))
    }

    /// Gives a held-out file's labels the training file's spelling, names those that it lacks, and counts them.
    pub(crate) fn respell(&self, file: &mut RecordFile) -> Result<u64> {
        let known = &self.0;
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
            let cause =
                format!("training never saw the label \"{label:.40}\", nor most others here");
            return Err(file
                .error(*place, cause)
                .help("check that both files name their labels alike"));
        }
        for (label, (place, times)) in unseen.iter().take(UNSEEN_LABELS_SHOWN) {
            let times = count(*times);
            let result = format!("so no model can be right about it ({times} time(s))");
            file.warn(
                *place,
                format_args!("training never saw the label \"{label:.40}\", {result}"),
            );
        }
        if let more @ 1.. = unseen.len().saturating_sub(UNSEEN_LABELS_SHOWN) {
            console::warn(format_args!("{} has {more} more such label(s)", file.path.display()));
        }
        Ok(total)
    }

    /// Each label's index.
    pub fn ids(&self) -> HashMap<&str, u32> {
        self.0.iter().map(String::as_str).zip(0..).collect()
    }

    /// The class of each label of the training file.
    pub(crate) fn training_labels(&self, train: &RecordFile) -> Vec<Label> {
        let ids = self.ids();
        train.labels().map(|(label, _)| Label::Class(ids[label])).collect()
    }

    /// The label of the class that was answered.
    pub(crate) fn label(&self, answer: &Answer) -> &str {
        &self.0[answer.class()]
    }

    /// Keeps `head` if it has an output for each class. `task_of` makes the task for the classes in that order.
    pub(crate) fn keep_head(
        &self,
        head: &StockHead,
        task_of: impl FnOnce(Self) -> Arc<dyn LabelledTask>,
    ) -> Option<KeptHead> {
        let labels = &self.0;
        if head.output == Output::Value {
            return None;
        }
        let by_output = outputs_by(&head.labels, labels, str::to_owned)
            .or_else(|| outputs_by(&head.labels, labels, folded))
            .or_else(|| outputs_by_id(&head.labels, labels))
            .or_else(|| {
                let [stored, ours] = [no_and_yes(&head.labels)?, no_and_yes(labels)?];
                Some(stored.into_iter().zip(ours.map(|at| &labels[at])).collect())
            })?;
        let renamed = by_output.iter().filter(|&(&output, &label)| head.labels[output] != *label);
        let mut changes = Vec::from_iter(renamed.take(RENAMINGS_SHOWN).map(|(&output, label)| {
            format!("its \"{:.40}\" is \"{label:.40}\"", head.labels[output])
        }));
        if let unused @ 1.. = head.labels.len() - labels.len() {
            changes.push(format!("it loses {unused} label(s) that the training file lacks"));
        }
        Some(KeptHead {
            task: task_of(Self(by_output.values().map(|&label| label.clone()).collect())),
            map: OutputMap {
                stored_outputs: head.labels.len(),
                outputs: by_output.keys().map(|&output| vec![(output, 1.0)]).collect(),
            },

            changes,
        })
    }
}

fn warn_of_odd_labels(train: &RecordFile, counts: &BTreeMap<&str, usize>) {
    let (first, place) = train.labels().next().expect("there is a label");
    if !train.has_header && !train.has_words() && counts[first] == 1 {
        let doubt = "if this line is a header, name the columns instead of giving their indices";
        train.warn(place, format_args!("no other row has the label \"{first:.40}\"; {doubt}"));
    }
    if train.has_words() && counts.keys().all(|label| label.parse::<u32>().is_ok()) {
        let doubt =
            "if they mark entities, span F1 needs their names, as a Parquet file keeps them";
        train.warn(
            place,
            format_args!("the tags are numbers, and are scored word by word; {doubt}"),
        );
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
pub(crate) fn folded(label: &str) -> String {
    String::from_iter(label.nfkc().map(|(letter, _)| letter)).to_lowercase()
}

/// The `labels` by the indices of the `stored` ones with the same `key`, if each has exactly one.
fn outputs_by<'a>(
    stored: &[String],
    labels: &'a [String],
    key: fn(&str) -> String,
) -> Option<BTreeMap<usize, &'a String>> {
    let mut outputs: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (output, label) in stored.iter().enumerate() {
        outputs.entry(key(label)).or_default().push(output);
    }
    let matched = labels.iter().filter_map(|label| match outputs.get(&key(label))?[..] {
        [output] => Some((output, label)),
        _ => None,
    });
    Some(BTreeMap::from_iter(matched)).filter(|matched| matched.len() == labels.len())
}

/// The `labels` by their own values, if they are the ids of all the outputs, as in GLUE's files.
fn outputs_by_id<'a>(
    stored: &[String],
    labels: &'a [String],
) -> Option<BTreeMap<usize, &'a String>> {
    let ids = labels.iter().filter_map(|label| Some((label.parse().ok()?, label)));
    let matched: BTreeMap<usize, _> = ids.collect();
    let are_all_ids = labels.len() == stored.len() && matched.keys().copied().eq(0..stored.len());
    are_all_ids.then_some(matched)
}
