//! Which of a device's precisions a model gets.

use std::sync::Arc;

use bert_kernels::{Backend, Cpu, Isa};
use burn_tensor::DType;
use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console;

use super::Hardware;

/// The value of `--precision`.
#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub(super) enum Wish {
    Auto,
    F32,
    Bf16,
}

/// The number format of a run's matrix products.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Precision {
    F32,
    Bf16,
}

impl Precision {
    pub(crate) fn of(backend: &dyn Backend) -> Self {
        if backend.precision() == DType::BF16 { Self::Bf16 } else { Self::F32 }
    }
}

/// What a model is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Inference,
    NewRun,
    /// With the precision that the run has had, if it recorded that.
    ResumedRun(Option<Precision>),
    /// A run in which another rank has only f32.
    RunInF32,
}

/// One device in each of its precisions.
pub(super) struct Backends {
    pub(super) f32: Arc<dyn Backend>,
    /// If that is faster or, on the CPU, asked for.
    pub(super) bf16: Option<Arc<dyn Backend>>,
}

impl Backends {
    pub(super) fn of_cpu(wish: Wish) -> Self {
        let is_faster = Isa::best().is_faster_in_bf16();
        if wish == Wish::Bf16 && !is_faster {
            console::note("precision: on this processor f32 is likely to be faster than bf16");
        }
        let offers_bf16 = is_faster || wish == Wish::Bf16;
        Self {
            f32: Arc::new(Cpu::best()),
            bf16: offers_bf16.then(|| Arc::new(Cpu::best().in_bf16()) as _),
        }
    }
}

impl Hardware {
    /// It has not been checked yet, so a model gets [`Hardware::verified`].
    pub(crate) fn backend(&self, purpose: Purpose) -> Arc<dyn Backend> {
        let wants_bf16 = match (self.wish, purpose) {
            (Wish::F32, _) | (Wish::Auto, Purpose::RunInF32) => false,
            (Wish::Bf16, _) | (Wish::Auto, Purpose::NewRun) => true,
            (Wish::Auto, Purpose::ResumedRun(Some(so_far))) => so_far == Precision::Bf16,
            // A run without a record is from a release whose CPU had only f32.
            (Wish::Auto, Purpose::Inference | Purpose::ResumedRun(None)) => self.is_gpu,
        };
        let Backends { f32, bf16 } = &self.backends;
        if wants_bf16 && bf16.is_none() && purpose == Purpose::ResumedRun(Some(Precision::Bf16)) {
            console::warn("the run was in bf16, which gains nothing here, so it goes on in f32");
        }
        let keeps_its_own = self.wish == Wish::Auto && matches!(purpose, Purpose::ResumedRun(_));
        if keeps_its_own && !wants_bf16 && bf16.is_some() {
            console::note("precision: the run goes on in f32; --precision bf16 is faster here");
        }
        bf16.as_ref().filter(|_| wants_bf16).unwrap_or(f32).clone()
    }

    /// What scores a model that is being trained on `training`, so that it gets the figures of `eval`
    /// and `predict`. A GPU's precisions do not share their buffers.
    pub(crate) fn for_scores(&self, training: &Arc<dyn Backend>) -> Arc<dyn Backend> {
        if self.is_gpu { training.clone() } else { self.backend(Purpose::Inference) }
    }
}

#[test]
fn auto_trains_in_bf16_where_that_is_faster_and_a_resumed_run_keeps_its_precision() {
    use Precision::{Bf16, F32};
    use Purpose::{Inference, NewRun, ResumedRun, RunInF32};

    let purposes = [
        NewRun,
        Inference,
        ResumedRun(None),
        ResumedRun(Some(F32)),
        ResumedRun(Some(Bf16)),
        RunInF32,
    ];
    let chosen = |wish, has_bf16: bool, is_gpu| {
        let mut backends = Backends::of_cpu(Wish::Bf16);
        backends.bf16.take_if(|_| !has_bf16);
        let hardware = Hardware { backends, wish, is_gpu };
        purposes.map(|purpose| Precision::of(&*hardware.backend(purpose)))
    };
    assert!(chosen(Wish::Auto, true, false) == [Bf16, F32, F32, F32, Bf16, F32]);
    assert!(chosen(Wish::Auto, true, true) == [Bf16, Bf16, Bf16, F32, Bf16, F32]);
    assert!(chosen(Wish::Auto, false, false) == [F32; 6]);
    assert!(chosen(Wish::F32, true, false) == [F32; 6]);
    assert!(chosen(Wish::Bf16, true, false) == [Bf16; 6]);
}
