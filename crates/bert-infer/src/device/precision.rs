//! Which of a device's precisions a model gets.

use std::fmt;
use std::sync::Arc;

use bert_kernels::{Backend, Cpu, CpuInference, DType, Isa};
use bert_model::Model;
use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::{Error, Result, console};

use super::Hardware;

/// The value of `--precision`.
#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum PrecisionChoice {
    Auto,
    F32,
    Bf16,
    Fp16,
    Int8,
}

impl PrecisionChoice {
    /// The precision that a run would be in.
    fn named(self) -> Option<Precision> {
        match self {
            Self::Auto | Self::Int8 => None,
            Self::F32 => Some(Precision::F32),
            Self::Bf16 => Some(Precision::Bf16),
            Self::Fp16 => Some(Precision::Fp16),
        }
    }
}

/// The number format of a run's matrix products.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    Bf16,
    Fp16,
}

impl Precision {
    pub fn of(backend: &dyn Backend) -> Self {
        match backend.precision() {
            DType::BF16 => Self::Bf16,
            DType::F16 => Self::Fp16,
            _ => Self::F32,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
            Self::Fp16 => "fp16",
        })
    }
}

/// What a model is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Inference,
    /// Forward passes whose results are only learnt from, so that the fastest precision will do.
    Teacher,
    NewRun,
    /// With the precision that the run has had, if it recorded that.
    ResumedRun(Option<Precision>),
    /// A run whose ranks have no other precision in common.
    RunInF32,
}

impl Purpose {
    pub(crate) fn is_forward_only(self) -> bool {
        matches!(self, Self::Inference | Self::Teacher)
    }
}

/// One device in each of its precisions, of which f32 is one. The first is the best for training.
pub(crate) struct Backends(pub Vec<Arc<dyn Backend>>);

impl Backends {
    /// The CPU's backends: f32, and bf16 if that is faster or asked for.
    pub(crate) fn of_cpu(choice: PrecisionChoice) -> Self {
        let is_faster = Isa::best().is_faster_in_bf16();
        if choice == PrecisionChoice::Bf16 && !is_faster {
            console::note("precision: on this processor f32 is likely to be faster than bf16");
        }
        if choice == PrecisionChoice::Int8 && !Isa::best().is_faster_in_int8() {
            console::note("precision: on this processor f32 is likely to be faster than int8");
        }
        let bf16 = (is_faster || choice == PrecisionChoice::Bf16).then(|| Cpu::best().in_bf16());
        Self(bf16.into_iter().chain([Cpu::best()]).map(|cpu| Arc::new(cpu) as _).collect())
    }

    fn find(&self, precision: Precision) -> Option<&Arc<dyn Backend>> {
        self.0.iter().find(|backend| Precision::of(&***backend) == precision)
    }

    fn f32(&self) -> &Arc<dyn Backend> {
        self.find(Precision::F32).expect("every device has f32")
    }

    pub(crate) fn name(&self) -> String {
        self.f32().name()
    }

    pub(crate) fn require(&self, choice: PrecisionChoice) -> Result<()> {
        if choice == PrecisionChoice::Int8 && self.f32().is_gpu() {
            return Err(Error::new(format!(
                "int8 is for the CPU, and the device is {}",
                self.name()
            ))
            .help("leave out --precision, which is faster still, or add --device cpu"));
        }
        let Some(missing) = choice.named().filter(|&named| self.find(named).is_none()) else {
            return Ok(());
        };
        let best = Precision::of(&*self.0[0]);
        Err(Error::new(format!("{} has no {missing}", self.name()))
            .help(format!("use --precision {best}")))
    }

    /// The backend for a resumed run, which keeps its precision `so_far` if the device has it.
    fn to_resume(&self, so_far: Precision) -> &Arc<dyn Backend> {
        let best = Precision::of(&*self.0[0]);
        let Some(same) = self.find(so_far) else {
            console::warn(format_args!(
                "the run was in {so_far}, which gains nothing here, so it goes on in {best}"
            ));
            return &self.0[0];
        };
        if so_far == Precision::F32 && best != so_far {
            console::note(format_args!(
                "precision: the run goes on in f32; --precision {best} is faster here"
            ));
        }
        same
    }
}

impl Hardware {
    /// An unchecked backend for `purpose`. To run a model, use [`Hardware::verified`].
    pub fn backend(&self, purpose: Purpose) -> Arc<dyn Backend> {
        if purpose.is_forward_only() && !self.is_gpu {
            return Arc::new(CpuInference::new(Isa::best(), self.of_forward_passes(purpose)));
        }
        let backends = &self.backends;
        let by_purpose = || match purpose {
            Purpose::Inference | Purpose::Teacher | Purpose::NewRun => &backends.0[0],
            Purpose::RunInF32 => backends.f32(),
            Purpose::ResumedRun(so_far) => {
                // A run without a record is from a release that had only bf16 on a GPU, and f32.
                let had_bf16 = self.is_gpu && backends.find(Precision::Bf16).is_some();
                backends.to_resume(so_far.unwrap_or(if had_bf16 {
                    Precision::Bf16
                } else {
                    Precision::F32
                }))
            }
        };
        self.precision
            .named()
            .and_then(|named| backends.find(named))
            .unwrap_or_else(by_purpose)
            .clone()
    }

    /// The CPU's precision for a model that is not being trained.
    fn of_forward_passes(&self, purpose: Purpose) -> DType {
        match self.precision {
            PrecisionChoice::Int8 => DType::I8,
            PrecisionChoice::Auto
                if purpose == Purpose::Teacher && Isa::best().is_faster_in_int8() =>
            {
                DType::I8
            }
            PrecisionChoice::Bf16 => DType::BF16,
            _ => DType::F32,
        }
    }

    /// Calls `score` with a `model` that is being trained, in the form that `eval` and `predict` would load, so
    /// that it gets their figures.
    pub fn scoring<T>(&self, model: &Model, score: impl FnOnce(&Model) -> T) -> T {
        if self.is_gpu {
            return score(model);
        }
        score(&model.copy_for(self.backend(Purpose::Inference)))
    }

    /// Fails if the precision is one in which nothing can be trained.
    pub fn require_training(&self) -> Result<()> {
        if self.precision != PrecisionChoice::Int8 {
            return Ok(());
        }
        Err(Error::new("int8 is for running a model, not for training one")
            .help("leave out --precision here, and give it to predict, score, eval or fill-mask"))
    }

    /// What a long job of inference should say about the precision that `auto` has chosen.
    pub fn faster_precision(&self) -> Option<String> {
        let isa = Isa::best();
        if self.is_gpu || self.precision != PrecisionChoice::Auto || !isa.is_faster_in_int8() {
            return None;
        }
        let share = if isa.has_vnni() { "a third" } else { "two thirds" };
        let bf16 = if isa.is_faster_in_bf16() { ", and bf16 about half" } else { "" };
        Some(format!(
            "precision: --precision int8 would take about {share} of the time{bf16}, with slightly different results"
        ))
    }
}

#[test]
fn auto_trains_in_bf16_where_that_is_faster_and_a_resumed_run_keeps_its_precision() {
    use Precision::{Bf16, F32, Fp16};
    use Purpose::{Inference, NewRun, ResumedRun, RunInF32};

    let purposes = [
        NewRun,
        Inference,
        ResumedRun(None),
        ResumedRun(Some(F32)),
        ResumedRun(Some(Bf16)),
        RunInF32,
    ];
    let chosen = |choice, halves: &[DType], is_gpu| {
        let plain = |&precision| {
            Arc::new(bert_kernels::Plain { precision, ..bert_kernels::Plain::f32() }) as _
        };
        let backends = Backends(halves.iter().chain(&[DType::F32]).map(plain).collect());
        let hardware = Hardware { backends, precision: choice, is_gpu };
        purposes.map(|purpose| Precision::of(&*hardware.backend(purpose)))
    };
    assert!(
        chosen(PrecisionChoice::Auto, &[DType::BF16], false) == [Bf16, F32, F32, F32, Bf16, F32]
    );
    assert!(
        chosen(PrecisionChoice::Auto, &[DType::BF16], true) == [Bf16, Bf16, Bf16, F32, Bf16, F32]
    );
    assert!(chosen(PrecisionChoice::Auto, &[], false) == [F32; 6]);
    assert!(
        chosen(PrecisionChoice::Auto, &[DType::F16], true) == [Fp16, Fp16, F32, F32, Fp16, F32]
    );
    assert!(chosen(PrecisionChoice::Fp16, &[DType::BF16, DType::F16], true) == [Fp16; 6]);
    assert!(chosen(PrecisionChoice::F32, &[DType::BF16], false) == [F32; 6]);
    assert!(chosen(PrecisionChoice::Bf16, &[DType::BF16], false) == [Bf16; 6]);
}
