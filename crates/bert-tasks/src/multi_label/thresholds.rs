//! The logit above which each label is predicted.
//!
//! A threshold of its own for each label would fit the few held-out rows that have it. So all follow from
//! two numbers: a level, and a slope by which a rarer label's threshold differs.

use crate::labelled::Answered;
use crate::labelled::classes::Classes;
use crate::labelled::scores::{Hits, mean};

const LEVEL_STEP: f32 = 0.05;
const LEVEL_STEPS: i16 = 80;
const SLOPES: [f32; 11] = [0.0, 0.05, 0.1, -0.1, 0.2, -0.2, 0.3, -0.3, 0.45, -0.45, 0.6];

/// One label's logits in ascending order: of the rows that have it, and of all rows.
#[derive(Clone, Default)]
struct Logits {
    positive: Vec<f32>,
    all: Vec<f32>,
}

impl Logits {
    fn hits(&self, offset: f32) -> Hits {
        let above = |logits: &[f32]| {
            (logits.len() - logits.partition_point(|logit| logit + offset <= 0.0)) as u64
        };
        Hits {
            expected: self.positive.len() as u64,
            predicted: above(&self.all),
            right: above(&self.positive),
        }
    }
}

/// What to add to each logit, so that a threshold of 0 gives the best sum of micro and macro F1.
pub(super) fn offsets(classes: &Classes, log_odds: &[f32], rows: &[Answered]) -> Vec<f32> {
    let mut by_label = vec![Logits::default(); log_odds.len()];
    for row in rows {
        for ((logits, label), &logit) in
            by_label.iter_mut().zip(&classes.0).zip(row.answers[0].outputs())
        {
            logits.all.push(logit);
            logits.positive.extend(row.labels.contains(label).then_some(logit));
        }
    }
    for Logits { positive, all } in &mut by_label {
        positive.sort_by(f32::total_cmp);
        all.sort_by(f32::total_cmp);
    }
    let middle = log_odds.iter().sum::<f32>() / log_odds.len() as f32;
    let merit = |offsets: &[f32]| {
        let hits = Vec::from_iter(
            by_label.iter().zip(offsets).map(|(logits, &offset)| logits.hits(offset)),
        );
        let occurring = hits.iter().filter(|hits| hits.expected + hits.predicted > 0);
        let macro_f1 = mean(&Vec::from_iter(occurring.map(|hits| hits.scores().f1)));
        macro_f1 + Hits::total(&hits).scores().f1
    };
    // Of equally good candidates the first wins, which is the one that changes least.
    let levels =
        (0..=LEVEL_STEPS).flat_map(|step| [step, -step]).map(|step| f32::from(step) * LEVEL_STEP);
    let candidates = levels.flat_map(|level| {
        SLOPES.map(|slope| {
            Vec::from_iter(log_odds.iter().map(|odds| level + slope * (middle - odds)))
        })
    });
    let best = candidates
        .map(|offsets| (merit(&offsets), offsets))
        .reduce(|best, next| if next.0 > best.0 { next } else { best });
    best.expect("there is a candidate").1
}
