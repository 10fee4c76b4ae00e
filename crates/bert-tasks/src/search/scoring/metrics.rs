//! nDCG, reciprocal rank and recall, as trec_eval counts them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use toolkit::Result;

use super::ranking::Hit;
use crate::labelled::scores::{RankingScores, Scores, mean};
use crate::search::collection::{Collection, Query};

/// Of the first ten `grades`.
fn discounted_gain(grades: &[f32]) -> f64 {
    // An empty `sum` would be a negative zero.
    grades
        .iter()
        .zip(2..12)
        .fold(0.0, |sum, (&grade, rank)| sum + f64::from(grade) / f64::from(rank).log2())
}

/// The grades of the best possible ranking.
fn ideal(query: &Query) -> Arc<[f32]> {
    let mut grades = Vec::from_iter(query.grades.values().copied().filter(|&grade| grade > 0.0));
    grades.sort_by(|a, b| b.total_cmp(a));
    grades.into()
}

/// The mean nDCG@10 over all orders of the passages, in which each place has the corpus's mean grade.
pub(super) fn ndcg_by_chance(Collection { queries, passages }: &Collection) -> Result<f64> {
    let judged =
        HashSet::<&String>::from_iter(queries.iter().flat_map(|query| query.grades.keys()));
    let (mut in_corpus, mut count) = (HashSet::<&String>::new(), 0);
    passages.for_each_chunk(|chunk| {
        in_corpus.extend(chunk.iter().filter_map(|passage| judged.get(&passage.id).copied()));
        count += chunk.len();
        Ok(())
    })?;
    let gain_of_ones = discounted_gain(&[1.0; 10][..count.min(10)]);
    Ok(mean(&Vec::from_iter(queries.iter().map(|query| {
        let grades = query.grades.iter().filter(|(id, _)| in_corpus.contains(id));
        let total = grades.fold(0.0, |sum, (_, &grade)| sum + f64::from(grade.max(0.0)));
        total / count.max(1) as f64 * gain_of_ones / discounted_gain(&ideal(query))
    }))))
}

/// Each of `queries` has a relevant passage, and a ranking.
pub(super) fn scores(queries: &[Query], rankings: &[Vec<Hit>]) -> Scores {
    // The queries of a class share their grades, which may be many.
    let mut ideals = HashMap::new();
    let by_query = queries.iter().zip(rankings).map(|(query, hits)| {
        // A corpus may repeat an id, which must not count twice.
        let mut seen = HashSet::new();
        let hits = hits.iter().filter(|hit| seen.insert(&hit.passage.id));
        let found = Vec::from_iter(hits.map(|hit| query.grade_of(&hit.passage)));
        let ideal = ideals.entry(Arc::as_ptr(&query.grades)).or_insert_with(|| ideal(query));
        (found, ideal.clone())
    });
    let by_query = Vec::from_iter(by_query);
    let over_queries = |metric: &dyn Fn(&[f32], &[f32]) -> f64| {
        mean(&Vec::from_iter(by_query.iter().map(|(found, ideal)| metric(found, ideal))))
    };
    let recall = |depth: usize| {
        over_queries(&|found, ideal| {
            found.iter().take(depth).filter(|&&grade| grade > 0.0).count() as f64
                / ideal.len() as f64
        })
    };
    let ranking = RankingScores {
        ndcg_at_10: over_queries(&|found, ideal| discounted_gain(found) / discounted_gain(ideal)),
        mrr_at_10: over_queries(&|found, _| {
            found
                .iter()
                .take(10)
                .position(|&grade| grade > 0.0)
                .map_or(0.0, |place| 1.0 / (place + 1) as f64)
        }),
        recall_at_1: recall(1),
        recall_at_10: recall(10),
        recall_at_100: recall(100),
    };
    Scores { score: ranking.ndcg_at_10, ranking: Some(ranking), ..Scores::default() }
}
