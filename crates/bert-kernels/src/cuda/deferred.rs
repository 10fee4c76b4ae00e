//! Weights' gradients that wait for the end of the backward pass.
//!
//! Nothing in a pass reads them, and one layer's are too little work to fill a card. So the matmuls of
//! one shape go to cuBLAS as one batch, and one launch finishes the sums of all vectors. What they hold
//! meanwhile is about what the layers have freed.

use std::collections::BTreeMap;
use std::sync::MutexGuard;

use burn_tensor::DType;

use super::launch::Matmul;
use super::storage::{Buffers, Gradient};
use super::sums::VectorSum;
use super::{Cuda, Matrix};
use crate::Weight;
use crate::flat::Destination;

/// `gradient = dmatmul_outᵀ x`.
struct MatrixGradient {
    dmatmul_out: Matrix,
    x: Matrix,
    gradient: Gradient,
}

#[derive(Default)]
pub(super) struct Deferred {
    matrices: Vec<MatrixGradient>,
    vectors: Vec<VectorSum>,
}

impl Cuda {
    fn deferred(&self) -> MutexGuard<'_, Deferred> {
        // A failure leaves the lists whole.
        self.card.deferred.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Marks a weight's gradient as set, so the caller must write it. `shape` may take in the rows of
    /// zeros that follow the weight.
    pub(super) fn gradient_of(&self, weight: &Weight, shape: [usize; 2]) -> Gradient {
        let Destination { flat, span, accumulates } = weight.gradient();
        let matrix = Buffers::of(flat).values.view(span.start, shape);
        let is_waiting = {
            let Deferred { matrices, vectors } = &*self.deferred();
            let waiting = matrices.iter().map(|own| &own.gradient);
            waiting
                .chain(vectors.iter().map(|own| &own.gradient))
                .any(|own| own.matrix.starts_like(&matrix))
        };
        if is_waiting {
            self.finish_gradients();
        }
        Gradient { matrix, accumulates }
    }

    /// Adds `dmatmul_outᵀ x` to a weight's gradient, in f32.
    pub(super) fn add_matrix_gradient(&self, weight: &Weight, dmatmul_out: &Matrix, x: &Matrix) {
        let gradient = self.gradient_of(weight, weight.shape);
        // In f32 the factors may be the residual stream's own buffers, which later layers overwrite.
        if weight.is_watched() || self.precision == DType::F32 {
            return self.matmul_into(
                Matmul::new(dmatmul_out.t(), x),
                &gradient.matrix,
                gradient.beta(),
            );
        }
        let own = MatrixGradient { dmatmul_out: dmatmul_out.clone(), x: x.clone(), gradient };
        self.deferred().matrices.push(own);
    }

    /// Adds the column sums of each f32 matrix to a vector's gradient, leaving out any columns beyond it.
    pub(super) fn add_vector_gradients<'a>(
        &self,
        parts: impl IntoIterator<Item = (&'a Weight, Matrix)>,
    ) {
        let mut at_once = Vec::new();
        for (vector, partial_sums) in parts {
            let sum = VectorSum { partial_sums, gradient: self.gradient_of(vector, vector.shape) };
            if vector.is_watched() { at_once.push(sum) } else { self.deferred().vectors.push(sum) }
        }
        self.finish_sums(&at_once);
    }

    /// Queues all that has been waiting.
    pub(super) fn finish_gradients(&self) {
        // The lock is held to the end, so that no other thread takes its own gradients for queued too early.
        let mut deferred = self.deferred();
        let Deferred { matrices, vectors } = std::mem::take(&mut *deferred);
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for MatrixGradient { dmatmul_out, x, gradient } in &matrices {
            let kind = (dmatmul_out.shape(), x.shape(), x.dtype.name(), gradient.accumulates);
            alike
                .entry(kind)
                .or_default()
                .push((Matmul::new(dmatmul_out.t(), x), &gradient.matrix));
        }
        for ((.., accumulates), matmuls) in alike {
            self.matmuls_into(&matmuls, accumulates.into());
        }
        self.finish_sums(&vectors);
    }

    /// Drops what a pass that failed has left.
    pub(super) fn forget_gradients(&self) {
        *self.deferred() = Deferred::default();
    }
}
