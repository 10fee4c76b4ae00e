//! Enters a fused operation in burn's autodiff graph.

use std::fmt;
use std::sync::{Arc, Mutex};

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{self, Ops, OpsKind};
use burn::backend::{Autodiff, Flex};
use burn::tensor::Tensor;

use super::Matrix;

/// From the output's gradient to the gradients of the `N` inputs.
pub(crate) type Backward<const N: usize> = Box<dyn FnOnce(Matrix) -> [Matrix; N] + Send>;

/// Runs `forward`, which is told whether its backward pass will be wanted.
pub(crate) fn record<const N: usize>(
    inputs: [Tensor<2>; N],
    forward: impl FnOnce([Matrix; N], bool) -> (Matrix, Backward<N>),
) -> Tensor<2> {
    if !inputs.iter().any(Tensor::is_tracked) {
        return forward(inputs.map(Matrix::from_tensor), false).0.into_tensor();
    }
    let inputs = inputs.map(|input| {
        let primitive = input.autodiff().try_into_primitive::<Autodiff<Flex>>();
        primitive.expect("fused kernels are given CPU tensors")
    });
    let nodes = inputs.each_ref().map(|input| input.node());
    let (output, backward) =
        forward(inputs.map(|input| Matrix::from_primitive(input.into_primitive())), true);
    let prepared = ops::Backward::<Flex, N>::prepare::<NoCheckpointing>(Fused, nodes);
    let output = match prepared.compute_bound().stateful() {
        OpsKind::Tracked(step) => {
            step.finish(Once(Arc::new(Mutex::new(Some(backward)))), output.into_primitive())
        }
        OpsKind::UnTracked(step) => step.finish(output.into_primitive()),
    };
    Tensor::from_primitive::<Autodiff<Flex>>(output)
}

#[derive(Debug)]
struct Fused;

/// Burn wants a state that can be cloned; the closure frees what it saved by running once.
#[derive(Clone)]
struct Once<const N: usize>(Arc<Mutex<Option<Backward<N>>>>);

impl<const N: usize> fmt::Debug for Once<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a fused backward pass")
    }
}

impl<const N: usize> ops::Backward<Flex, N> for Fused {
    type State = Once<N>;

    fn backward(self, ops: Ops<Once<N>, N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let backward = ops.state.0.lock().ok().and_then(|mut state| state.take());
        let upstream = Matrix::from_primitive(gradients.consume::<Flex>(&ops.node));
        let results = backward.expect("burn runs each backward step once")(upstream);
        for (parent, gradient) in ops.parents.into_iter().zip(results) {
            if let Some(parent) = parent {
                gradients.register::<Flex>(parent.id, gradient.into_primitive());
            }
        }
    }
}
