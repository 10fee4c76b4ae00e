//! CoSENT (Su, 2022), as in sentence-transformers: of any two pairs in a step, the one with the higher score must
//! have the higher cosine.

use bert_infer::{Role, Sequence};
use bert_model::embedding::Differentiated;
use ndarray::{Array1, ArrayView2, Axis, concatenate};
use toolkit::Result;
use toolkit::random::Random;

use super::{Lessons, Reader, SCALE, StepLoss, on_cosines, sequence};
use crate::search::ScoredPair;

pub(in crate::search) struct Scored {
    pairs: Vec<([Vec<u32>; 2], f32)>,
    dimensions: Vec<usize>,
}

impl Scored {
    pub(in crate::search) fn new(
        pairs: &[ScoredPair],
        dimensions: &[usize],
        reader: &mut Reader,
    ) -> Result<Self> {
        let read = |ScoredPair { texts: [first, second], score }: &ScoredPair| {
            Ok(([reader.ids(Role::Query, first)?, reader.ids(Role::Query, second)?], *score))
        };
        Ok(Self {
            pairs: pairs.iter().map(read).collect::<Result<_>>()?,
            dimensions: dimensions.into(),
        })
    }
}

impl Lessons for Scored {
    fn rows(&self) -> usize {
        self.pairs.len()
    }

    fn step(&self, indices: &[usize], _: &mut Random) -> Result<(Vec<Sequence>, StepLoss)> {
        let side = |side: usize| {
            indices.iter().map(move |&index| sequence(self.pairs[index].0[side].clone()))
        };
        let scores = Vec::from_iter(indices.iter().map(|&index| self.pairs[index].1));
        Ok((
            side(0).chain(side(1)).collect(),
            on_cosines(&self.dimensions, move |vectors| loss(vectors, &scores)),
        ))
    }
}

/// `log(1 + Σ exp(lower - higher))` over the logits of all pairs with a lower and a higher score. `vectors` are
/// the first texts, and then the second ones.
fn loss(vectors: ArrayView2<f32>, scores: &[f32]) -> Differentiated {
    let (first, second) = vectors.split_at(Axis(0), scores.len());
    // A cosine is at most 1, so no term overflows.
    let powers =
        (&first * &second).sum_axis(Axis(1)).mapv(|cosine| f64::from(SCALE * cosine).exp());
    let (mut total, mut slopes) = (1.0, Array1::<f64>::zeros(scores.len()));
    for lower in 0..scores.len() {
        for higher in (0..scores.len()).filter(|&higher| scores[lower] < scores[higher]) {
            let term = powers[lower] / powers[higher];
            total += term;
            slopes[lower] += term;
            slopes[higher] -= term;
        }
    }
    let slopes = slopes.mapv(|slope| SCALE * (slope / total) as f32).insert_axis(Axis(1));
    (total.ln() as f32, concatenate![Axis(0), &second * &slopes, &first * &slopes])
}
