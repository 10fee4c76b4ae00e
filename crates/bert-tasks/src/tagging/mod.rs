//! Tagging: a label for each word, which is predicted at the word's first token. Tags that mark spans
//! are scored by whole spans.

pub mod offsets;
pub mod spans;

use std::collections::BTreeMap;
use std::sync::Arc;

use bert_model::{Classifier, Export, Head, StockHead, Unit};
use bert_train::{Label, Objective};
use toolkit::console::count;
use toolkit::{Error, Result};

use self::spans::Scheme;
use crate::labelled::classes::Classes;
use crate::labelled::scores::{Hits, Metric, Scores};
use crate::labelled::{Answered, KeptHead, LabelShape, LabelledTask, RecordFile, TaskType};
use crate::losses::CrossEntropy;

pub const TASK: TaskType = TaskType {
    name: "tokens",
    about: "A tag for each word",
    label_shape: LabelShape::PerWord,
    open,
};

/// A file with more words than this and no end of a sentence marks them in some other way.
const MAX_LONE_SENTENCE: usize = 300;

struct Tagging {
    tags: Classes,
    /// `None` if the tags mark no spans.
    scheme: Option<Scheme>,
}

fn open(train: &RecordFile, _: bool) -> Result<Arc<dyn LabelledTask>> {
    check_sentences(train)?;
    let tags = Classes::of(train)?;
    let scheme =
        Scheme::of(&tags.0).filter(|&scheme| scheme == Scheme::Prefixed || !train.is_literal);
    if scheme == Some(Scheme::Prefixed) {
        check_spans(train)?;
    }
    Ok(Arc::new(Tagging { tags, scheme }))
}

/// A sentence's expected and predicted tags.
type Sentence<'a> = (&'a [String], Vec<&'a str>);

impl Tagging {
    fn scores_of(&self, sentences: &[Sentence]) -> Scores {
        let words = sentences.iter().flat_map(|(expected, predicted)| {
            expected.iter().map(String::as_str).zip(predicted.iter().copied())
        });
        let by_word = Scores::of_classes(words);
        let Some(scheme) = self.scheme else { return by_word };
        Scores {
            accuracy: by_word.accuracy,
            ..Scores::micro_averaged(span_hits(sentences, scheme))
        }
    }
}

impl LabelledTask for Tagging {
    fn describe(&self) -> String {
        format!("tagging with {} tags", self.tags.0.len())
    }

    fn check_held_out(&self, file: &mut RecordFile) -> Result<u64> {
        check_sentences(file)?;
        if self.scheme == Some(Scheme::Prefixed) {
            check_spans(file)?;
        }
        self.tags.respell(file)
    }

    fn objective(&self) -> Arc<dyn Objective> {
        let Classes(tags) = &self.tags;
        let classifier = Classifier::stock(Unit::Token, tags.len(), Export::token(tags));
        Arc::new(CrossEntropy(Head::classifying("tagging", classifier)))
    }

    fn training_labels(&self, train: &RecordFile) -> Vec<Label> {
        self.tags.training_labels(train)
    }

    fn classes(&self) -> Option<&Classes> {
        Some(&self.tags)
    }

    fn metric(&self) -> Metric {
        if self.scheme.is_some() {
            Metric { key: "f1", name: "span F1", is_share: true }
        } else {
            Metric::ACCURACY
        }
    }

    fn needs_all_outputs(&self) -> bool {
        false
    }

    fn scores(&self, rows: &[Answered]) -> Scores {
        let sentences = rows.iter().map(|row| {
            (row.labels, row.answers.iter().map(|answer| self.tags.label(answer)).collect())
        });
        self.scores_of(&Vec::from_iter(sentences))
    }

    fn baseline(&self, train: &RecordFile, file: &RecordFile) -> f64 {
        let commonest = train.commonest_label();
        let sentences = file
            .records
            .iter()
            .map(|record| (&record.labels[..], vec![commonest; record.labels.len()]));
        self.scores_of(&Vec::from_iter(sentences)).score
    }

    fn keep_head(&self, stored: &StockHead) -> Option<KeptHead> {
        if stored.unit != Unit::Token {
            return None;
        }
        self.tags.keep_head(stored, |tags| Arc::new(Self { tags, scheme: self.scheme }))
    }
}

/// Fails if the words do not seem to be grouped into sentences.
fn check_sentences(file: &RecordFile) -> Result<()> {
    if file.records.iter().all(|record| record.texts.len() == 1) {
        return Err(Error::at(&file.path, "every sentence has only one word").help(
            "a table needs a sentence in each row; a word on each line is --input-format conll, \
             with tabs or spaces",
        ));
    }
    if file.records.len() == 1 && file.records[0].texts.len() > MAX_LONE_SENTENCE {
        return Err(Error::at(&file.path, "all its words are in one sentence")
            .help("put a blank line after each sentence"));
    }
    Ok(())
}

/// Fails at a tag that marks no span, and warns of one that continues none.
fn check_spans(file: &RecordFile) -> Result<()> {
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

fn span_hits<'a>(sentences: &[Sentence<'a>], scheme: Scheme) -> BTreeMap<&'a str, Hits> {
    let mut hits: BTreeMap<&str, Hits> = BTreeMap::new();
    for (labels, predicted) in sentences {
        let expected = scheme.spans(labels.iter().map(String::as_str));
        for span in &expected {
            hits.entry(span.kind).or_default().expected += 1;
        }
        for span in scheme.spans(predicted.iter().copied()) {
            let gold = expected.binary_search_by_key(&span.words.start, |span| span.words.start);
            let of_kind = hits.entry(span.kind).or_default();
            of_kind.predicted += 1;
            of_kind.right += u64::from(gold.is_ok_and(|at| expected[at] == span));
        }
    }
    hits
}
