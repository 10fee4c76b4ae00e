//! The settings of an optimizer step, and the numbers that every backend derives from them.

use crate::{Flat, Gradients};

/// One step for all weights that have a gradient.
pub struct Update<'a> {
    /// Changed in place, like the two states.
    pub weights: &'a Flat,
    /// Set for each of `slots`.
    pub gradients: &'a Gradients,
    /// AdamW's `exp_avg` or Muon's `momentum_buffer`, in the weights' layout.
    pub first_moments: &'a Flat,
    /// AdamW's `exp_avg_sq`. Its slots are the weights', but those under Muon may be empty.
    pub second_moments: &'a Flat,
    /// The weights to change.
    pub slots: Vec<SlotUpdate>,
    /// The decay of AdamW's two moments.
    pub betas: (f64, f64),
    /// Added to the root of AdamW's second moment.
    pub epsilon: f64,
    /// Gradients with a larger norm are scaled down to this. 0 never clips.
    pub max_grad_norm: f64,
}

/// How one weight is changed.
#[derive(Clone, Copy)]
pub struct SlotUpdate {
    /// The weight's slot.
    pub slot: usize,
    /// The optimizer.
    pub rule: Rule,
    /// Its learning rate in this step.
    pub learning_rate: f64,
    /// Decoupled decay, per unit of learning rate.
    pub weight_decay: f64,
}

/// An optimizer, as PyTorch defines it.
#[derive(Clone, Copy)]
pub enum Rule {
    /// AdamW.
    AdamW {
        /// How many steps this weight has taken, this one included.
        step: u64,
    },
    /// Muon with Nesterov momentum and `match_rms_adamw`: a matrix moves along its momentum made
    /// nearly orthogonal, by as much as AdamW would move it.
    Muon,
    /// Another rank changes this weight. Here its gradient only counts for the norm.
    OnOtherRank,
}

/// Keeps the clipping factor finite, as in PyTorch's `clip_grad_norm_`.
pub(crate) const CLIP_EPSILON: f32 = 1e-6;

/// With `g` the clipped gradient, a step of AdamW is
///
/// ```text
/// exp_avg    = exp_avg × β₁ + g × (1 - β₁)
/// exp_avg_sq = exp_avg_sq × β₂ + g² × (1 - β₂)
/// weight     = weight × shrink - exp_avg / (√exp_avg_sq × unbias + epsilon) × step_size
/// ```
#[derive(Clone, Copy)]
pub(crate) struct AdamW {
    pub(crate) betas: [f32; 2],
    pub(crate) one_minus_betas: [f32; 2],
    /// The learning rate with the first moment's bias correction, `lr / (1 - β₁^step)`.
    pub(crate) step_size: f32,
    /// The bias correction of the second moment, `1 / √(1 - β₂^step)`.
    pub(crate) unbias: f32,
    /// The decoupled weight decay, `1 - lr × weight_decay`.
    pub(crate) shrink: f32,
    pub(crate) epsilon: f32,
}

/// With `g` the clipped gradient, a step of Muon is
///
/// ```text
/// momentum = momentum × MOMENTUM + g × (1 - MOMENTUM)
/// update   = momentum × MOMENTUM + g × (1 - MOMENTUM)
/// weight   = weight × shrink - newton_schulz(update / ‖update‖) × step_size
/// ```
#[derive(Clone, Copy)]
pub(crate) struct Muon {
    pub(crate) step_size: f32,
    /// The decoupled weight decay, `1 - lr × weight_decay`.
    pub(crate) shrink: f32,
}

impl Muon {
    pub(crate) const MOMENTUM: f32 = 0.95;
    /// Each Newton–Schulz step maps a singular value `s` to `A s + B s³ + C s⁵`.
    pub(crate) const A: f32 = 3.4445;
    pub(crate) const B: f32 = -4.775;
    pub(crate) const C: f32 = 2.0315;
    pub(crate) const STEPS: usize = 5;
    pub(crate) const MIN_NORM: f32 = 1e-7;
}

/// The numbers of one weight's step.
#[derive(Clone, Copy)]
pub(crate) enum Factors {
    AdamW(AdamW),
    Muon(Muon),
    OnOtherRank,
}

impl Update<'_> {
    /// Each slot with its numbers.
    pub(crate) fn factors(&self) -> impl Iterator<Item = (usize, Factors)> {
        self.slots.iter().map(|own| (own.slot, self.factors_of(own)))
    }

    fn factors_of(
        &self,
        &SlotUpdate { slot, rule, learning_rate, weight_decay }: &SlotUpdate,
    ) -> Factors {
        let (beta1, beta2) = self.betas;
        let shrink = (1.0 - learning_rate * weight_decay) as f32;
        match rule {
            Rule::AdamW { step } => {
                let correction = |beta: f64| 1.0 - beta.powf(step as f64);
                Factors::AdamW(AdamW {
                    betas: [beta1 as f32, beta2 as f32],
                    one_minus_betas: [(1.0 - beta1) as f32, (1.0 - beta2) as f32],
                    step_size: (learning_rate / correction(beta1)) as f32,
                    unbias: correction(beta2).powf(-0.5) as f32,
                    shrink,
                    epsilon: self.epsilon as f32,
                })
            }
            Rule::OnOtherRank => Factors::OnOtherRank,
            Rule::Muon => {
                let [rows, columns] = self.weights.layout().shape(slot);
                let step_size = learning_rate * 0.2 * (rows.max(columns) as f64).sqrt();
                Factors::Muon(Muon { step_size: step_size as f32, shrink })
            }
        }
    }
}
