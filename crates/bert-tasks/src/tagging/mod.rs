//! Tagging: a label for each word, which is predicted at the word's first token. Tags that mark spans
//! are scored by whole spans.

pub mod spans;

use std::collections::BTreeMap;
use std::sync::Arc;

use bert_infer::Sequences;
use bert_model::{Classifier, Export, Head, Model, StockHead, Unit};
use bert_train::{Label, Objective};
use toolkit::console::count;
use toolkit::{Error, Result};

use crate::labelled::classes::Classes;
use crate::labelled::scores::{Hits, Metric, Scores};
use crate::labelled::{KeptHead, LabelShape, LabelledTask, Record, RecordFile, TaskType};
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
    marks_spans: bool,
}

fn open(train: &mut RecordFile) -> Result<Arc<dyn LabelledTask>> {
    check_sentences(train)?;
    let tags = Classes::of(train)?;
    let marks_spans = spans::are_span_tags(&tags.0);
    if marks_spans {
        check_spans(train)?;
    }
    Ok(Arc::new(Tagging { tags, marks_spans }))
}

impl Tagging {
    /// `predicted` has a tag for each word of `file`.
    fn scores_of<'a>(&self, file: &'a RecordFile, predicted: &[&'a str]) -> Scores {
        let by_word = Scores::of_classes(file, predicted);
        if !self.marks_spans {
            return by_word;
        }
        Scores {
            accuracy: by_word.accuracy,
            ..Scores::micro_averaged(span_hits(&file.records, predicted))
        }
    }
}

impl LabelledTask for Tagging {
    fn describe(&self) -> String {
        format!("tagging with {} tags", self.tags.0.len())
    }

    fn check_held_out(&self, file: &mut RecordFile) -> Result<u64> {
        check_sentences(file)?;
        if self.marks_spans {
            check_spans(file)?;
        }
        self.tags.respell(file)
    }

    fn objective(&self) -> Arc<dyn Objective> {
        let Classes(tags) = &self.tags;
        let classifier = Some(Classifier::stock(Unit::Token, tags.len(), Export::token(tags)));
        Arc::new(CrossEntropy(Head { name: "tagging", classifier }))
    }

    fn training_labels(&self, train: &RecordFile) -> Vec<Label> {
        self.tags.training_labels(train)
    }

    fn metric(&self) -> Metric {
        if self.marks_spans {
            Metric { key: "f1", name: "span F1", is_share: true }
        } else {
            Metric::ACCURACY
        }
    }

    fn scores(&self, model: &Model, sequences: &Sequences, file: &RecordFile) -> Result<Scores> {
        Ok(self.scores_of(file, &self.tags.predict(model, self.objective().head(), sequences)?))
    }

    fn baseline(&self, train: &RecordFile, file: &RecordFile) -> f64 {
        self.scores_of(file, &vec![train.commonest_label(); file.labels().count()]).score
    }

    fn keep_head(&self, stored: &StockHead) -> Option<KeptHead> {
        if stored.unit != Unit::Token {
            return None;
        }
        self.tags.keep_head(stored, |tags| Arc::new(Self { tags, marks_spans: self.marks_spans }))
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

fn span_hits<'a>(records: &'a [Record], predicted: &[&'a str]) -> BTreeMap<&'a str, Hits> {
    let mut hits: BTreeMap<&str, Hits> = BTreeMap::new();
    let mut predicted = predicted.iter().copied();
    for Record { labels, .. } in records {
        let expected = spans::spans(labels.iter().map(String::as_str));
        for span in &expected {
            hits.entry(span.kind).or_default().expected += 1;
        }
        for span in spans::spans(predicted.by_ref().take(labels.len())) {
            let gold = expected.binary_search_by_key(&span.words.start, |span| span.words.start);
            let of_kind = hits.entry(span.kind).or_default();
            of_kind.predicted += 1;
            of_kind.right += u64::from(gold.is_ok_and(|at| expected[at] == span));
        }
    }
    hits
}
