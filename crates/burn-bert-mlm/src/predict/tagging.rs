//! A tag for each word, from the word's first token, and the entities that the tags mark.

use std::ops::Range;

use bert_infer::Checkpoint;
use bert_model::StockHead;
use bert_tasks::tagging::spans::Scheme;
use schemars::JsonSchema;
use serde::Serialize;
use tokenizer::{Kind, WordFinder, split_words};
use toolkit::Result;

use super::Prediction;
use super::chunks::Chunk;
use super::classifier::{Classifier, Scored};
use bert_tasks::input::Item;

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
pub(super) struct Sentence {
    pub(super) text: String,
    pub(super) words: Vec<Range<usize>>,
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
    fn tagged(&self, answers: impl Iterator<Item = Scored>) -> Vec<Tagged> {
        let starts = Vec::from_iter(self.text.char_indices().map(|(at, _)| at));
        let characters_before = |byte: usize| starts.partition_point(|&start| start < byte);
        let tagged = self.words.iter().zip(answers).map(|(word, Scored { label, score })| Tagged {
            text: self.text[word.clone()].into(),
            label,
            score,
            start: characters_before(word.start),
            end: characters_before(word.end),
        });
        tagged.collect()
    }

    fn entities(&self, tagged: &[Tagged], scheme: Scheme) -> Vec<Tagged> {
        let spans = scheme.spans(tagged.iter().map(|word| word.label.as_str()));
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

pub(super) struct Tagger {
    /// `None` where the tokenizer's words will not do: SentencePiece's end only at spaces, so that `Oslo,`
    /// and a Chinese sentence are one each, and a model that learnt from offsets was given other words.
    finder: Option<WordFinder>,
    scheme: Option<Scheme>,
}

impl Tagger {
    pub(super) fn new(
        checkpoint: &Checkpoint,
        head: &StockHead,
        has_offsets: bool,
    ) -> Result<Self> {
        let has_own_words = !has_offsets && checkpoint.tokenizer.kind() != Kind::SentencePiece;
        Ok(Self {
            finder: has_own_words.then(|| WordFinder::new(&checkpoint.tokenizer)).transpose()?,
            scheme: Scheme::of(&head.labels),
        })
    }

    pub(super) fn sentence(&self, item: &Item) -> Result<Sentence> {
        if item.has_words {
            return Ok(Sentence::joining(&item.texts));
        }
        let text = item.texts[0].clone();
        let words = match &self.finder {
            Some(finder) => finder.find(&text)?,
            None => split_words(&text),
        };
        Ok(Sentence { text, words })
    }

    pub(super) fn tag(
        &self,
        Chunk { items, sentences, sequences }: &Chunk,
        classifier: &Classifier,
    ) -> Result<Vec<Prediction>> {
        let mut answers = classifier.answers(sequences, |_| 1)?.into_iter().flatten();
        let predictions = items.iter().zip(sentences).map(|(item, sentence)| {
            let words = sentence.tagged(&mut answers);
            Prediction {
                line: item.place,
                entities: self.scheme.map(|scheme| sentence.entities(&words, scheme)),
                words: Some(words),
                text: sentence.text.clone(),
                ..Prediction::default()
            }
        });
        Ok(predictions.collect())
    }
}
