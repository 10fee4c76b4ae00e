//! burn's matrix product, autotuned only where that pays. Each kind of product tries many
//! kernels, and NVRTC takes seconds for each.

use std::sync::LazyLock;

use burn::tensor::Tensor;
use burn_cubecl::kernel::matmul::{MatmulStrategy, matmul};

use super::launch::{enqueue, floats};

/// Fewer multiplications than this take a card about as long as a launch takes the host.
const WORTH_TUNING: usize = 1 << 30;
/// With all three sides below this, burn also tries kernels that take minutes to compile.
const SMALL: usize = 512;

static MAY_TUNE: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("BERTSMITH_AUTOTUNE").is_none_or(|value| value != "0"));

/// It stays out of burn's fusion, which would tune it again for each operation that follows.
pub(crate) fn product<const D: usize>(a: Tensor<D>, b: Tensor<D>) -> Tensor<D> {
    let (mut shape, dtype) = (a.dims(), a.dtype());
    let inner = std::mem::replace(&mut shape[D - 1], b.dims()[D - 1]);
    let longest = inner.max(shape[D - 2]).max(shape[D - 1]);
    let is_tuned =
        *MAY_TUNE && longest >= SMALL && inner * shape.iter().product::<usize>() >= WORTH_TUNING;
    let [result] = enqueue("product", [floats(&a), floats(&b)], [(shape, dtype)], move |[a, b]| {
        let strategy = if is_tuned { MatmulStrategy::default() } else { MatmulStrategy::Cube };
        [matmul(a, b, None, strategy, dtype).unwrap_or_else(|cause| panic!("{cause:?}"))]
    });
    result
}
