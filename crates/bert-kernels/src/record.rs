//! Enters an operation with a hand-written backward pass in burn's autodiff graph.

use std::fmt;
use std::sync::{Arc, Mutex};

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{self, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Backend, DispatchKindConversion, DispatchTensor};
use burn::tensor::Tensor;

/// A tensor as one back end's kernels hold it.
pub(crate) trait Value: Sized + 'static {
    type Backend: Backend;

    fn from_primitive(primitive: FloatTensor<Self::Backend>) -> Self;
    fn into_primitive(self) -> FloatTensor<Self::Backend>;
}

/// From the output's gradient to the gradients of the `N` inputs.
pub(crate) type Backward<V, const N: usize> = Box<dyn FnOnce(V) -> [V; N] + Send>;

/// Runs `forward`, which is told whether its backward pass will be wanted.
pub(crate) fn record<V: Value, const N: usize>(
    inputs: [Tensor<2>; N],
    forward: impl FnOnce([V; N], bool) -> (V, Backward<V, N>),
) -> Tensor<2>
where
    DispatchTensor:
        DispatchKindConversion<V::Backend> + DispatchKindConversion<Autodiff<V::Backend>>,
{
    const MISPLACED: &str = "kernels are given tensors on their own device";
    if !inputs.iter().any(Tensor::is_tracked) {
        let inputs = inputs.map(|input| {
            let primitive = input.without_autodiff().try_into_primitive::<V::Backend>();
            V::from_primitive(primitive.expect(MISPLACED))
        });
        return Tensor::from_primitive::<V::Backend>(forward(inputs, false).0.into_primitive());
    }
    let inputs = inputs.map(|input| {
        input.autodiff().try_into_primitive::<Autodiff<V::Backend>>().expect(MISPLACED)
    });
    let nodes = inputs.each_ref().map(|input| input.node());
    let (output, backward) =
        forward(inputs.map(|input| V::from_primitive(input.into_primitive())), true);
    let fused = Fused::<V>(std::marker::PhantomData);
    let prepared = ops::Backward::<V::Backend, N>::prepare::<NoCheckpointing>(fused, nodes);
    let output = match prepared.compute_bound().stateful() {
        OpsKind::Tracked(step) => {
            step.finish(Once(Arc::new(Mutex::new(Some(backward)))), output.into_primitive())
        }
        OpsKind::UnTracked(step) => step.finish(output.into_primitive()),
    };
    Tensor::from_primitive::<Autodiff<V::Backend>>(output)
}

struct Fused<V>(std::marker::PhantomData<fn(V)>);

/// Burn wants a state that can be cloned; the closure frees what it saved by running once.
struct Once<V, const N: usize>(Arc<Mutex<Option<Backward<V, N>>>>);

impl<V, const N: usize> Clone for Once<V, N> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> fmt::Debug for Fused<V> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a fused operation")
    }
}

impl<V, const N: usize> fmt::Debug for Once<V, N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("its backward pass")
    }
}

impl<V: Value, const N: usize> ops::Backward<V::Backend, N> for Fused<V> {
    type State = Once<V, N>;

    fn backward(self, ops: Ops<Once<V, N>, N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let backward = ops.state.0.lock().ok().and_then(|mut state| state.take());
        let upstream = V::from_primitive(gradients.consume::<V::Backend>(&ops.node));
        let results = backward.expect("burn runs each backward step once")(upstream);
        for (parent, gradient) in ops.parents.into_iter().zip(results) {
            if let Some(parent) = parent {
                gradients.register::<V::Backend>(parent.id, gradient.into_primitive());
            }
        }
    }
}
