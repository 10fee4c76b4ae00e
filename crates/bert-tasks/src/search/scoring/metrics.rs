//! nDCG, reciprocal rank and recall, as trec_eval counts them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::ranking::Hit;
use crate::labelled::scores::{RankingScores, Scores, mean};
use crate::search::collection::Query;

/// Of the first ten `grades`.
fn discounted_gain(grades: &[f32]) -> f64 {
    // An empty `sum` would be a negative zero.
    grades
        .iter()
        .zip(2..12)
        .fold(0.0, |sum, (&grade, rank)| sum + f64::from(grade) / f64::from(rank).log2())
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
        let ideal = ideals.entry(Arc::as_ptr(&query.grades)).or_insert_with(|| {
            let mut grades =
                Vec::from_iter(query.grades.values().copied().filter(|&grade| grade > 0.0));
            grades.sort_by(|a, b| b.total_cmp(a));
            Arc::<[f32]>::from(grades)
        });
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
