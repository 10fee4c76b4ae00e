//! The principal components of a teacher's embeddings, from which a student's start.

use bert_kernels::Cpu;
use ndarray::{Array2, ArrayView2, Axis};
use toolkit::random::Random;

use super::INIT_STREAM;

/// Only the space that the leading components span matters, and near its edge they are about equally good.
const ITERATIONS: usize = 24;

/// In bf16 a product has the same bits on every processor, so all ranks start from the same weights.
fn multiply(a: ArrayView2<f32>, b: ArrayView2<f32>) -> Array2<f32> {
    let product = Cpu::best().in_bf16().multiply(a, b);
    Array2::from_shape_vec((a.nrows(), b.ncols()), product).expect("it has that shape")
}

fn normalize_rows(matrix: &mut Array2<f32>) {
    for mut row in matrix.rows_mut() {
        let norm = row.dot(&row).sqrt();
        row /= norm.max(f32::MIN_POSITIVE);
    }
}

/// Gram and Schmidt's process.
fn orthonormalize_rows(matrix: &mut Array2<f32>) {
    for index in 0..matrix.nrows() {
        let (done, mut rest) = matrix.view_mut().split_at(Axis(0), index);
        let mut row = rest.row_mut(0);
        for earlier in done.rows() {
            let shared = row.dot(&earlier);
            row.scaled_add(-shared, &earlier);
        }
        let norm = row.dot(&row).sqrt();
        row /= norm.max(f32::MIN_POSITIVE);
    }
}

/// The directions of `vectors` from their mean, in the `width` dimensions that keep most of them, as rows of
/// length 1. If they have no more dimensions than that, they keep their own.
pub fn principal_directions(mut vectors: Array2<f32>, width: usize) -> Array2<f32> {
    vectors -= &vectors.mean_axis(Axis(0)).expect("there is a vector");
    normalize_rows(&mut vectors);
    if vectors.ncols() <= width {
        return vectors;
    }
    let covariance = multiply(vectors.t(), vectors.view());
    let mut random = Random::new(&[INIT_STREAM]);
    let mut basis = Array2::from_shape_simple_fn((width, vectors.ncols()), || random.normal());
    for _ in 0..ITERATIONS {
        basis = multiply(basis.view(), covariance.view());
        orthonormalize_rows(&mut basis);
    }
    let mut directions = multiply(vectors.view(), basis.t());
    normalize_rows(&mut directions);
    directions
}
