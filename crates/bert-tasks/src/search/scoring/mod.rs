//! How well a model, or BM25, ranks held-out passages or pairs.

pub(super) mod bm25;
pub(super) mod dense;
mod metrics;
pub(super) mod ranking;

use bert_infer::{Embedder, Role, Sequences};
use bert_model::{Head, Model};
use ndarray::Axis;
use tokenizer::Tokenizer;
use toolkit::{Progress, Result, console};

use super::collection::{CHUNK, Collection};
use super::hold_out::HeldOut;
use crate::labelled::scores::Scores;

/// The most passages that a metric looks at.
const DEPTH: usize = 100;

/// The mean score of a random order. Its correlation with any scores is 0.
pub(super) fn of_guessing(held_out: &HeldOut) -> Result<Scores> {
    let HeldOut::Retrieval(collection) = held_out else { return Ok(Scores::default()) };
    Ok(Scores { score: metrics::ndcg_by_chance(collection)?, ..Scores::default() })
}

/// `None` for scored pairs.
pub(super) fn of_bm25(held_out: &HeldOut) -> Result<Option<Scores>> {
    let HeldOut::Retrieval(Collection { queries, passages }) = held_out else { return Ok(None) };
    let texts = Vec::from_iter(queries.iter().map(|query| query.text.as_str()));
    Ok(Some(metrics::scores(queries, &bm25::search(&texts, passages, DEPTH)?)))
}

pub(super) fn of_embedder(
    held_out: &HeldOut,
    embedder: &Embedder,
    model: &Model,
) -> Result<Scores> {
    match held_out {
        HeldOut::Retrieval(Collection { queries, passages }) => {
            let vectors = dense::unit_vectors(
                embedder,
                model,
                Role::Query,
                queries.iter().map(|query| query.text.as_str()),
            )?;
            Ok(metrics::scores(
                queries,
                &dense::search(embedder, model, vectors.view(), passages, DEPTH, |_, _| true)?,
            ))
        }
        HeldOut::Similarity(pairs) => {
            let side = |side: usize| {
                dense::unit_vectors(
                    embedder,
                    model,
                    Role::Query,
                    pairs.iter().map(|pair| pair.texts[side].as_str()),
                )
            };
            let cosines = (side(0)? * side(1)?).sum_axis(Axis(1)).mapv(f64::from).to_vec();
            let expected = Vec::from_iter(pairs.iter().map(|pair| f64::from(pair.score)));
            let scores = Scores::of_values(&expected, &cosines);
            Ok(Scores {
                score: scores.spearman.unwrap_or_default(),
                mean_squared_error: None,
                ..scores
            })
        }
    }
}

/// A cross-encoder, but for its weights.
pub(super) struct Reranker {
    pub(super) head: Head,
    pub(super) tokenizer: std::sync::Arc<Tokenizer>,
    pub(super) max_length: usize,
    /// How many of BM25's best passages it reorders.
    pub(super) depth: usize,
}

pub(super) fn of_reranker(
    held_out: &HeldOut,
    reranker: &Reranker,
    model: &Model,
) -> Result<Scores> {
    let HeldOut::Retrieval(Collection { queries, passages }) = held_out else {
        unreachable!("a reranker's scored pairs are judgements")
    };
    let texts = Vec::from_iter(queries.iter().map(|query| query.text.as_str()));
    let mut rankings = bm25::search(&texts, passages, DEPTH.max(reranker.depth))?;
    let (at_once, mut progress) =
        (CHUNK.div_ceil(reranker.depth), Progress::new("reranking", 0, texts.len() as u64));
    for (index, (texts, rankings)) in
        texts.chunks(at_once).zip(rankings.chunks_mut(at_once)).enumerate()
    {
        let pairs = texts.iter().zip(&*rankings).flat_map(|(query, hits)| {
            hits.iter()
                .take(reranker.depth)
                .map(|hit| [query.to_string(), hit.passage.text.clone()])
        });
        let pairs = Vec::from_iter(pairs);
        let sequences = Sequences::new(
            pairs.iter().map(|pair| &pair[..]),
            None,
            &reranker.tokenizer,
            reranker.max_length,
        )?;
        let mut scores = sequences
            .predict_with(model, &reranker.head, |outputs| outputs[0], |_| {})?
            .into_iter();
        for hits in rankings {
            let depth = hits.len().min(reranker.depth);
            hits[..depth].iter_mut().zip(&mut scores).for_each(|(hit, score)| hit.score = score);
            hits[..depth].sort();
        }
        let done = index * at_once + texts.len();
        progress.update(done as u64, || format!("{} queries", console::count(done)));
    }
    Ok(metrics::scores(queries, &rankings))
}
