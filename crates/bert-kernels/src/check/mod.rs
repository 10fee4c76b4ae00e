//! Runs each operation on two backends with the same random inputs, and compares the results. It
//! serves the tests, where the reference is the twins, and the check of a device before a run.

mod cases;
mod trial;

use std::panic::{AssertUnwindSafe, catch_unwind};

use burn_tensor::DType;
use toolkit::random::Random;

pub use self::cases::{ACTIVATIONS, LAYERS, OPTIMIZERS, PRE_NORM_LAYERS, SAMPLED_DECODER};
use self::trial::Trial;
use crate::{Backend, Failure};

/// The sizes that the operations are tried at.
#[derive(Clone, Debug)]
pub struct Sizes {
    /// The sequences' lengths.
    pub sequences: Vec<usize>,
    /// The width of the input, a multiple of `heads`.
    pub hidden: usize,
    /// The number of attention heads.
    pub heads: usize,
    /// The other side of a linear layer, the vocabulary, and the height of a table.
    pub outputs: usize,
    /// The rate of dropout.
    pub dropout: f32,
    /// Attention's window.
    pub window: Option<usize>,
}

/// Named lists of numbers: outputs and gradients.
pub type Results = Vec<(String, Vec<f32>)>;

/// How far a backend is from the reference in one operation.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The operation.
    pub operation: &'static str,
    /// The result that differs most, or why there is none.
    pub result: String,
    /// Its largest difference, as a share of its largest value, or of 1 if that is more. Infinite
    /// where the backend failed or gave NaN.
    pub error: f32,
}

impl Comparison {
    /// Runs `run` on `backend`, and compares what it gives with `expected`.
    pub fn new(
        operation: &'static str,
        backend: &dyn Backend,
        expected: &Results,
        run: impl FnOnce(&dyn Backend) -> Results,
    ) -> Self {
        let found = match catch_unwind(AssertUnwindSafe(|| run(backend))) {
            Ok(found) => found,
            Err(panic) => {
                return Self {
                    operation,
                    result: Failure::from_panic(&*panic).to_string(),
                    error: f32::INFINITY,
                };
            }
        };
        assert_eq!(found.len(), expected.len());
        let errors = found
            .iter()
            .zip(expected)
            .map(|((name, found), (_, expected))| (name, error(found, expected)));
        let (result, error) = errors.max_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a result");
        Self { operation, result: result.clone(), error }
    }
}

fn error(found: &[f32], expected: &[f32]) -> f32 {
    if found.len() != expected.len() || !found.iter().chain(expected).all(|value| value.is_finite())
    {
        return f32::INFINITY;
    }
    let size = expected.iter().fold(1.0_f32, |size, value| size.max(value.abs()));
    found.iter().zip(expected).fold(0.0_f32, |most, (a, b)| most.max((a - b).abs())) / size
}

/// The error that rounding stays below in a precision, and that a wrong kernel does not.
pub fn tolerance(precision: DType) -> f32 {
    match precision {
        DType::F32 => 1e-4,
        DType::F16 => 1e-2,
        _ => 4e-2,
    }
}

/// One of a backend's operations, with inputs for it.
#[derive(Clone, Copy)]
pub struct Operation {
    /// What messages call it.
    pub name: &'static str,
    run: fn(&Trial) -> Results,
}

impl Operation {
    /// Every case there is. With RoPE the head size must be even.
    pub fn all() -> impl Iterator<Item = Self> {
        let activations = ACTIVATIONS.map(|(_, operation)| operation);
        let layers = LAYERS.into_iter().chain(cases::COMPOSED).chain(PRE_NORM_LAYERS);
        layers.chain(activations).chain([SAMPLED_DECODER]).chain(OPTIMIZERS)
    }

    /// Its outputs and gradients.
    pub fn results(self, backend: &dyn Backend, sizes: &Sizes) -> Results {
        self.try_on(backend, sizes, true)
    }

    /// Its outputs alone, for a comparison with a forward-only backend.
    pub fn outputs(self, backend: &dyn Backend, sizes: &Sizes) -> Results {
        self.try_on(backend, sizes, false)
    }

    fn try_on(self, backend: &dyn Backend, sizes: &Sizes, with_gradients: bool) -> Results {
        (self.run)(&Trial { backend, sizes, tokens: sizes.sequences.iter().sum(), with_gradients })
    }

    /// Compares `backend` with `reference`.
    pub fn compare(
        self,
        backend: &dyn Backend,
        reference: &dyn Backend,
        sizes: &Sizes,
    ) -> Comparison {
        let expected = self.results(reference, sizes);
        Comparison::new(self.name, backend, &expected, |backend| self.results(backend, sizes))
    }
}

/// Normal numbers that depend on the seed alone.
pub fn normal(seed: u64, count: usize, deviation: f32) -> Vec<f32> {
    let mut random = Random::new(&[seed]);
    (0..count).map(|_| deviation * random.normal()).collect()
}
