//! Hard negatives for the queries whose file gives none: passages that rank high, but were not judged relevant.

use std::collections::HashSet;

use bert_infer::{Embedder, Purpose, Role};
use toolkit::Result;
use toolkit::console::{self, count};

use crate::finetuning::trial::Shared;
use crate::search::collection::{Judged, Passages, key};
use crate::search::scoring::ranking::Hit;
use crate::search::scoring::{bm25, dense};

/// A passage whose cosine is nearer than this share to that of a positive may well be relevant too (Moreira and
/// others, NV-Retriever, 2024).
const MARGIN: f32 = 0.05;
/// A query's negatives are drawn from so many times their number, so that each epoch has others.
const POOL: usize = 5;

fn lacking<'a, 'b>(judged: &'a mut [Judged<'b>]) -> Vec<&'a mut Judged<'b>> {
    judged.iter_mut().filter(|judged| judged.negatives.is_empty()).collect()
}

fn take(lacking: Vec<&mut Judged>, rankings: Vec<Vec<Hit>>, most: usize) {
    let queries = lacking.len();
    let mut found = 0;
    for (judged, hits) in lacking.into_iter().zip(rankings) {
        let texts =
            judged.positives.iter().map(|passage| &passage.text).chain([&judged.query.text]);
        let mut known: HashSet<_> = texts.map(|text| key(text)).collect();
        let others = hits
            .into_iter()
            .map(|hit| hit.passage)
            .filter(|passage| known.insert(key(&passage.text)));
        judged.negatives = others.take(most).collect();
        found += usize::from(!judged.negatives.is_empty());
    }
    console::note(format_args!(
        "mined: hard negatives for {} of {} queries",
        count(found),
        count(queries)
    ));
}

/// By the starting model, for steps with the `wanted` number of them.
pub(super) fn by_cosine(
    judged: &mut [Judged],
    passages: &Passages,
    wanted: usize,
    embedder: &Embedder,
    shared: &Shared,
) -> Result<()> {
    let lacking = lacking(judged);
    if lacking.is_empty() {
        return Ok(());
    }
    let backend = shared.hardware.verified(&shared.config, Purpose::Teacher)?;
    let model = shared.first_model(&embedder.head(), shared.settings.seed, backend)?;
    let queries = dense::unit_vectors(
        embedder,
        &model,
        Role::Query,
        lacking.iter().map(|judged| judged.query.text.as_str()),
    )?;
    let positives =
        lacking.iter().flat_map(|judged| &judged.positives).map(|passage| passage.text.as_str());
    let positives = dense::unit_vectors(embedder, &model, Role::Document, positives)?;
    let mut positives = positives.rows().into_iter();
    let ceilings = lacking.iter().zip(queries.rows()).map(|(judged, query)| {
        let cosines =
            positives.by_ref().take(judged.positives.len()).map(|positive| query.dot(&positive));
        let least = cosines.fold(f32::MAX, f32::min);
        least - MARGIN * least.abs()
    });
    let ceilings = Vec::from_iter(ceilings);
    let rankings = dense::search(
        embedder,
        &model,
        queries.view(),
        passages,
        POOL * wanted,
        |query, cosine| cosine < ceilings[query],
    )?;
    take(lacking, rankings, POOL * wanted);
    Ok(())
}

/// Among BM25's first so many, which are what a reranker is given.
pub(super) fn by_words(judged: &mut [Judged], passages: &Passages, depth: usize) -> Result<()> {
    let lacking = lacking(judged);
    if !lacking.is_empty() {
        let queries = Vec::from_iter(lacking.iter().map(|judged| judged.query.text.as_str()));
        let rankings = bm25::search(&queries, passages, depth)?;
        take(lacking, rankings, depth);
    }
    Ok(())
}
