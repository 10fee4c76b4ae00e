//! A cross-encoder must score a query's relevant passage above some of its negatives, by a softmax over them
//! (Gao, Dai and Callan, 2021).

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use bert_infer::{Sequence, Sequences};
use tokenizer::{Encoder, Tokenizer};
use toolkit::Result;
use toolkit::random::Random;

use super::{Lessons, StepLoss, Tally, cross_entropy, draw, mining};
use crate::search::collection::{Collection, Passage};
use crate::search::scoring::Reranker;

struct Row {
    query: Rc<str>,
    positive: Arc<Passage>,
    negatives: Rc<[Arc<Passage>]>,
}

/// A step tokenizes its own pairs, since each query has dozens of passages to draw from.
pub(in crate::search) struct Reranking {
    rows: Vec<Row>,
    hard_negatives: usize,
    tokenizer: Arc<Tokenizer>,
    encoder: RefCell<Encoder>,
    max_length: usize,
}

impl Reranking {
    /// A query without a negative makes no row.
    pub(in crate::search) fn new(
        collection: &Collection,
        hard_negatives: usize,
        reranker: &Reranker,
        tally: &mut Tally,
    ) -> Result<Self> {
        let Reranker { ref tokenizer, max_length, depth, .. } = *reranker;
        let mut judged = collection.judged()?;
        mining::by_words(&mut judged, &collection.passages, depth)?;
        let (mut rows, mut known, mut encoder) = (Vec::new(), HashSet::new(), tokenizer.encoder());
        for judged in judged.iter().filter(|judged| !judged.negatives.is_empty()) {
            let passages = judged
                .positives
                .iter()
                .chain(&judged.negatives)
                .filter(|passage| known.insert(&passage.text));
            let texts = passages
                .map(|passage| &passage.text)
                .chain([&judged.query.text])
                .map(std::slice::from_ref);
            tally.add(&Sequences::with_encoder(texts, None, tokenizer, &mut encoder, max_length)?);
            let (query, negatives) =
                (Rc::from(judged.query.text.as_str()), Rc::from(&judged.negatives[..]));
            rows.extend(judged.positives.iter().map(|positive| Row {
                query: Rc::clone(&query),
                positive: positive.clone(),
                negatives: Rc::clone(&negatives),
            }));
        }
        Ok(Self {
            rows,
            hard_negatives,
            tokenizer: tokenizer.clone(),
            encoder: encoder.into(),
            max_length,
        })
    }
}

impl Lessons for Reranking {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn step(&self, indices: &[usize], random: &mut Random) -> Result<(Vec<Sequence>, StepLoss)> {
        let (mut pairs, mut groups) = (Vec::new(), Vec::new());
        for Row { query, positive, negatives } in indices.iter().map(|&index| &self.rows[index]) {
            let passages =
                [positive].into_iter().chain(draw(negatives, self.hard_negatives, random));
            let start = pairs.len();
            pairs.extend(passages.map(|passage| [query.to_string(), passage.text.clone()]));
            groups.push(start..pairs.len());
        }
        let (pairs, encoder) = (pairs.iter().map(|pair| &pair[..]), &mut self.encoder.borrow_mut());
        let sequences =
            Sequences::with_encoder(pairs, None, &self.tokenizer, encoder, self.max_length)?;
        let loss: StepLoss = Box::new(move |scores| {
            let (mut gradient, count) = (scores.to_owned(), groups.len() as f32);
            let logits = gradient.as_slice_mut().expect("it has one column");
            let total: f32 =
                groups.iter().map(|group| cross_entropy(&mut logits[group.clone()], 0)).sum();
            (total / count, gradient / count)
        });
        Ok((sequences.all, loss))
    }
}
