//! burn's matrix product, autotuned only where that pays. Each kind of product tries a dozen
//! kernels, and NVRTC takes seconds for each.

use burn::tensor::Tensor;
use burn_cubecl::kernel::matmul::{MatmulStrategy, matmul};

use super::launch::{enqueue, floats};

/// Fewer multiplications than this take a card about as long as a launch takes the host.
const WORTH_TUNING: usize = 1 << 30;
/// With all three sides below this, burn also tries kernels that take minutes to compile.
const SMALL: usize = 512;

pub(crate) fn product<const D: usize>(a: Tensor<D>, b: Tensor<D>) -> Tensor<D> {
    let (mut shape, dtype) = (a.dims(), a.dtype());
    let inner = std::mem::replace(&mut shape[D - 1], b.dims()[D - 1]);
    let longest = inner.max(shape[D - 2]).max(shape[D - 1]);
    if longest >= SMALL && inner * shape.iter().product::<usize>() >= WORTH_TUNING {
        return a.matmul(b);
    }
    let [result] = enqueue("product", [floats(&a), floats(&b)], [(shape, dtype)], move |[a, b]| {
        [matmul(a, b, None, MatmulStrategy::Cube, dtype).expect("burn has a kernel for any shape")]
    });
    result
}
