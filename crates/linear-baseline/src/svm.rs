//! Dual coordinate descent for linear models with an L2 penalty (Hsieh et al., 2008), as in LIBLINEAR.
//!
//! Each output is a model of its own. Several are trained side by side, with a feature's weights next to
//! each other, so that one pass over a row's features serves them all in vector instructions.

use rayon::prelude::*;
use toolkit::random::Random;

use crate::{Features, Row};

/// The weight of the loss against the penalty.
const C: f32 = 1.0;
/// Training ends when the root mean square of an epoch's steps, in units of the output, is below this.
const TOLERANCE: f32 = 0.02;
const MAX_EPOCHS: usize = 30;
/// The outputs that are trained side by side. Sixteen weights fill a cache line.
const MANY: usize = 16;
const FEW: usize = 4;

/// What a model minimizes.
#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    /// For targets of 1 and -1.
    SquaredHinge,
    /// For any numbers. This is ridge regression.
    Squared,
}

/// Gives the target of a training row and an output.
trait Targets: Fn(usize, usize) -> f32 + Sync {}
impl<T: Fn(usize, usize) -> f32 + Sync> Targets for T {}

impl Features {
    /// Trains on `target(row, output)`, and returns the outputs of each held-out row.
    pub fn predict(
        &self,
        outputs: usize,
        loss: Loss,
        target: impl Fn(usize, usize) -> f32 + Sync,
    ) -> Vec<Vec<f32>> {
        let blocks: Vec<_> = self.blocks(outputs, loss, &target).collect();
        let row = |at: usize| blocks.iter().flat_map(|block| block.row(at)).copied().collect();
        (0..self.held_out.len()).map(row).collect()
    }

    /// Trains each of `count` classes against the rest, and returns the best class of each held-out row.
    pub fn predict_classes(&self, classes: &[u32], count: usize) -> Vec<u32> {
        let target =
            |row: usize, class: usize| if classes[row] as usize == class { 1.0 } else { -1.0 };
        let better = |a: (f32, usize), b: (f32, usize)| if b.0 > a.0 { b } else { a };
        let best_in_blocks = self.blocks(count, Loss::SquaredHinge, &target).map(|block| {
            let best = |at| block.row(at).iter().copied().zip(block.first..).reduce(better);
            Vec::from_iter((0..self.held_out.len()).filter_map(best))
        });
        let best = best_in_blocks
            .reduce_with(|a, b| a.into_iter().zip(b).map(|(a, b)| better(a, b)).collect());
        best.into_iter().flatten().map(|(_, class)| class as u32).collect()
    }

    fn blocks(
        &self,
        outputs: usize,
        loss: Loss,
        target: &impl Targets,
    ) -> impl IndexedParallelIterator<Item = Block> {
        let lanes = if outputs <= 2 * FEW { FEW } else { MANY };
        (0..outputs).into_par_iter().step_by(lanes).map(move |first| {
            let width = lanes.min(outputs - first);
            let target = |row, lane| target(row, first + lane);
            let outputs = match lanes {
                FEW => self.fit_and_predict::<FEW>(width, loss, target),
                _ => self.fit_and_predict::<MANY>(width, loss, target),
            };
            Block { first, width, outputs }
        })
    }

    /// Trains `width` models in the first of `N` lanes.
    fn fit_and_predict<const N: usize>(
        &self,
        width: usize,
        loss: Loss,
        target: impl Targets,
    ) -> Vec<f32> {
        let mut model = Model::<N> { weights: vec![[0.0; N]; self.width], biases: [0.0; N] };
        let mut duals = vec![[0.0; N]; self.train.len()];
        let curvature =
            |row: &Row| row.iter().map(|(_, value)| value * value).sum::<f32>() + 1.0 + 0.5 / C;
        let curvatures = Vec::from_iter(self.train.iter().map(curvature));
        let mut order = Vec::from_iter(0..self.train.len());
        for epoch in 0..MAX_EPOCHS {
            Random::new(&[epoch as u64]).shuffle(&mut order);
            let (mut squares, mut moved) = (0.0, 0);
            for &at in &order {
                let outputs = model.outputs(&self.train[at]);
                let mut steps = [0.0; N];
                for lane in 0..width {
                    let (target, dual) = (target(at, lane), duals[at][lane]);
                    let best = dual - (outputs[lane] - target + dual * 0.5 / C) / curvatures[at];
                    // Under the hinge, a row beyond the margin has no pull.
                    let is_idle = loss == Loss::SquaredHinge && best * target < 0.0;
                    duals[at][lane] = if is_idle { 0.0 } else { best };
                    steps[lane] = duals[at][lane] - dual;
                    squares += (steps[lane] * curvatures[at]).powi(2);
                    moved += usize::from(steps[lane] != 0.0);
                }
                if steps != [0.0; N] {
                    model.add(&self.train[at], steps);
                }
            }
            if squares <= TOLERANCE.powi(2) * moved as f32 {
                break;
            }
        }
        self.held_out.iter().flat_map(|row| model.outputs(row).into_iter().take(width)).collect()
    }
}

/// Some neighbouring outputs of every held-out row.
struct Block {
    /// The index of its first output, and the number of them.
    first: usize,
    width: usize,
    outputs: Vec<f32>,
}

impl Block {
    fn row(&self, at: usize) -> &[f32] {
        &self.outputs[at * self.width..][..self.width]
    }
}

struct Model<const N: usize> {
    weights: Vec<[f32; N]>,
    biases: [f32; N],
}

impl<const N: usize> Model<N> {
    fn outputs(&self, row: &Row) -> [f32; N] {
        row.iter().fold(self.biases, |sums, &(feature, value)| {
            add_scaled(sums, self.weights[feature as usize], value)
        })
    }

    /// Adds the row, times each lane's step, to that lane's weights.
    fn add(&mut self, row: &Row, steps: [f32; N]) {
        for &(feature, value) in row {
            let weights = &mut self.weights[feature as usize];
            *weights = add_scaled(*weights, steps, value);
        }
        self.biases = add_scaled(self.biases, steps, 1.0);
    }
}

fn add_scaled<const N: usize>(sums: [f32; N], values: [f32; N], factor: f32) -> [f32; N] {
    std::array::from_fn(|lane| sums[lane] + factor * values[lane])
}
