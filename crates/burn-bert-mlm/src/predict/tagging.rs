//! A tag for each word, from the word's first token, and the entities that the tags mark.

use std::ops::Range;

use bert_infer::Spacing;
use bert_tasks::labelled::Record;
use bert_tasks::tagging::spans;
use schemars::JsonSchema;
use serde::Serialize;
use tokenizer::WordFinder;
use toolkit::Result;

use super::{Classifier, Prediction};

/// A word, or a span of words.
#[derive(Serialize, JsonSchema)]
pub(super) struct Tagged {
    pub(super) text: String,
    pub(super) label: String,
    pub(super) score: f32,
    /// Its place in the whole text, in characters from 0, as Python slices it.
    pub(super) start: usize,
    pub(super) end: usize,
}

/// A text, and the bytes of its words.
struct Sentence {
    text: String,
    words: Vec<Range<usize>>,
}

impl Sentence {
    fn joining(words: &[String]) -> Self {
        let ranges = words.iter().scan(0, |start, word| {
            let range = *start..*start + word.len();
            *start = range.end + 1;
            Some(range)
        });
        Self { text: words.join(" "), words: ranges.collect() }
    }

    /// The words, with one of `answers` each.
    fn tagged<'a>(&self, answers: impl Iterator<Item = (&'a str, f32)>) -> Vec<Tagged> {
        let starts = Vec::from_iter(self.text.char_indices().map(|(at, _)| at));
        let characters_before = |byte: usize| starts.partition_point(|&start| start < byte);
        let tagged = self.words.iter().zip(answers).map(|(word, (label, score))| Tagged {
            text: self.text[word.clone()].into(),
            label: label.into(),
            score,
            start: characters_before(word.start),
            end: characters_before(word.end),
        });
        tagged.collect()
    }

    fn entities(&self, tagged: &[Tagged]) -> Vec<Tagged> {
        let spans = spans::spans(tagged.iter().map(|word| word.label.as_str()));
        let entities = spans.into_iter().map(|span| {
            let (first, last) = (span.words.start, span.words.end - 1);
            let words = &tagged[span.words];
            Tagged {
                text: self.text[self.words[first].start..self.words[last].end].into(),
                label: span.kind.into(),
                score: words.iter().map(|word| word.score).sum::<f32>() / words.len() as f32,
                start: tagged[first].start,
                end: tagged[last].end,
            }
        });
        entities.collect()
    }
}

/// Unless the records are lists of words, the model's tokenizer says what a word is.
pub(super) fn tag(
    mut records: Vec<Record>,
    has_words: bool,
    classifier: &Classifier,
) -> Result<Vec<Prediction>> {
    let finder = (!has_words).then(|| WordFinder::new(&classifier.checkpoint.tokenizer));
    let finder = finder.transpose()?;
    let mut sentences = Vec::new();
    for record in &mut records {
        let Some(finder) = &finder else {
            sentences.push(Sentence::joining(&record.texts));
            continue;
        };
        let text = record.texts.remove(0);
        let words = finder.find(&text)?;
        let with_space = |word: &Range<usize>| {
            word.start - usize::from(text[..word.start].ends_with(' '))..word.end
        };
        record.texts = words.iter().map(|word| text[with_space(word)].into()).collect();
        sentences.push(Sentence { text, words });
    }
    let spacing = if has_words { Spacing::Bare } else { Spacing::AsWritten };
    let mut answers =
        classifier.answers(&classifier.sequences(&records, Some(spacing))?)?.into_iter();
    let has_spans = spans::are_span_tags(&classifier.head.labels);
    let predictions = records.iter().zip(sentences).map(|(record, sentence)| {
        let words = sentence.tagged(&mut answers);
        Prediction {
            line: record.place,
            entities: has_spans.then(|| sentence.entities(&words)),
            words: Some(words),
            text: sentence.text,
            ..Prediction::default()
        }
    });
    Ok(predictions.collect())
}
