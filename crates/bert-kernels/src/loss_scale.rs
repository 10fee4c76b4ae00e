//! Dynamic loss scaling, which keeps small gradients from vanishing in fp16.
//!
//! The loss is multiplied by the scale, and the optimizer divides it out of the gradients again. A step
//! whose gradients overflow is skipped and halves the scale, and a long run of sound steps doubles it.
//! All that happens on the device, so the host need not wait for any step.

/// The scale of the next step, and when it will grow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LossScale {
    /// A power of two, so that it adds no rounding.
    pub scale: f32,
    /// The scale doubles after this many more sound steps.
    pub steps_to_growth: u32,
}

impl LossScale {
    /// The scale doubles at every step until it, or the scaled gradient's norm, reaches this. PyTorch
    /// starts here, and loses several steps where the gradients are large, as in finetuning.
    pub const USUAL: f32 = 65_536.0;
    /// The sound steps before the scale doubles otherwise, as in PyTorch.
    pub const GROWTH_INTERVAL: u32 = 2000;
}

impl Default for LossScale {
    fn default() -> Self {
        Self { scale: 1024.0, steps_to_growth: 1 }
    }
}
