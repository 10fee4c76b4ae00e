//! Activations, and how an operation with a hand-written backward pass enters burn's autodiff.
//!
//! A graph may span the CPU and a GPU. Its root is always a scalar on the CPU, so starting a
//! backward pass launches none of burn's kernels.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use burn_autodiff::Autodiff;
use burn_autodiff::checkpoint::base::Checkpointer;
use burn_autodiff::checkpoint::strategy::NoCheckpointing;
use burn_autodiff::grads::Gradients;
use burn_autodiff::ops::{self, Ops, OpsKind};
use burn_flex::Flex;
use burn_tensor::{Device, Tensor};

use crate::{Backend, tensor};

/// What flows between operations: a row for each token.
#[derive(Clone)]
pub struct Activations {
    tensor: Tensor<2>,
    /// The f32 values that `tensor` was rounded from. A backend keeps them for the residual stream,
    /// and the gradient is then f32 too.
    unrounded: Option<Tensor<2>>,
    gradient: Arc<GradientState>,
}

/// What the operations that read some activations tell each other, and the one that wrote them, in a
/// backward pass.
#[derive(Default)]
pub(crate) struct GradientState {
    /// Whether a recorded operation has given them a gradient.
    is_set: AtomicBool,
    /// That gradient in half precision, if the last operation that added to it wrote that too.
    rounded: Mutex<Option<Tensor<2>>>,
}

impl GradientState {
    /// Replaces the rounded gradient, and returns the one before.
    pub(crate) fn replace_rounded(&self, rounded: Option<Tensor<2>>) -> Option<Tensor<2>> {
        std::mem::replace(&mut self.rounded.lock().expect(POISONED), rounded)
    }
}

impl From<Tensor<2>> for Activations {
    fn from(tensor: Tensor<2>) -> Self {
        Self::new(tensor, None)
    }
}

impl Activations {
    pub(crate) fn new(tensor: Tensor<2>, unrounded: Option<Tensor<2>>) -> Self {
        Self { tensor, unrounded, gradient: Arc::default() }
    }

    /// Its most precise values.
    pub fn exact(&self) -> &Tensor<2> {
        self.unrounded.as_ref().unwrap_or(&self.tensor)
    }

    pub(crate) fn into_tensor(self) -> Tensor<2> {
        self.tensor
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn into_exact(self) -> Tensor<2> {
        self.unrounded.unwrap_or(self.tensor)
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn parts(&self) -> (&Tensor<2>, Option<&Tensor<2>>) {
        (&self.tensor, self.unrounded.as_ref())
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn gradient_state(&self) -> Arc<GradientState> {
        self.gradient.clone()
    }

    /// Starts a graph here. After [`Backend::backward`], the second result holds the gradient.
    pub fn tracked(self) -> (Self, Caught) {
        let caught = Caught::default();
        let place = caught.0.clone();
        let tracked = source(self, move |gradient| *place.lock().expect(POISONED) = Some(gradient));
        (tracked, caught)
    }

    /// Ends a graph here, with the gradient of whatever follows.
    pub fn with_gradient(self, gradient: Tensor<2>) -> Root {
        self.into_root(|_| gradient)
    }

    /// Ends a graph here. The closure returns the gradient, and may take an [earlier](Earlier) one
    /// to add to it in place.
    pub(crate) fn into_root(
        self,
        gradient: impl FnOnce(&mut Option<Tensor<2>>) -> Tensor<2> + Send + 'static,
    ) -> Root {
        let root = record([self], |_, _| {
            (cpu_scalar(), Box::new(move |_, [earlier]| [gradient(earlier)]))
        });
        Root(root.tensor)
    }
}

const POISONED: &str = "no thread panics while it holds this lock";

fn cpu_scalar() -> Activations {
    tensor(vec![0.0], [1, 1], &Device::flex()).into()
}

/// The gradient of a graph's input.
#[derive(Default)]
pub struct Caught(Arc<Mutex<Option<Tensor<2>>>>);

impl Caught {
    /// The gradient, if a backward pass has reached the input.
    pub fn take(self) -> Option<Tensor<2>> {
        self.0.lock().expect(POISONED).take()
    }
}

/// One end of a graph, where a backward pass starts.
pub struct Root(Tensor<2>);

pub(crate) fn backward(roots: Vec<Root>) {
    if let Some(sum) = roots.into_iter().map(|root| root.0).reduce(|a, b| a + b) {
        sum.backward();
    }
}

/// The terms of a loss, which stay on their device until they are read.
pub struct Loss {
    pub(crate) terms: Tensor<2>,
    pub(crate) root: Option<Root>,
}

impl Loss {
    /// The loss `scale × sum(terms)`.
    pub fn new(terms: Tensor<2>, scale: f32) -> Self {
        let values = terms.clone().without_autodiff();
        let root = terms
            .is_tracked()
            .then(|| Activations::from(terms).with_gradient(values.full_like(scale)));
        Self { terms: values, root }
    }

    /// A loss on `outputs`, which are on the CPU. `differentiate` returns its terms, and replaces the outputs' values
    /// by the gradient.
    pub fn by_hand(outputs: Tensor<2>, differentiate: impl FnOnce(&mut [f32]) -> Vec<f32>) -> Self {
        let (mut values, device) = (crate::values(&outputs), Device::flex());
        let (terms, shape) = (differentiate(&mut values), outputs.dims());
        let root = outputs
            .is_tracked()
            .then(|| Activations::from(outputs).with_gradient(tensor(values, shape, &device)));
        let count = terms.len();
        Self { terms: tensor(terms, [count, 1], &device), root }
    }

    /// Where its backward pass starts, if its pass was tracked.
    pub fn take_root(&mut self) -> Option<Root> {
        self.root.take()
    }

    /// The terms, without the scale. This waits for the device.
    pub fn terms(&self, backend: &dyn Backend) -> Vec<f32> {
        if is_on_cpu(&self.terms) {
            crate::values(&self.terms)
        } else {
            backend.values(&self.terms)
        }
    }
}

/// The gradients that other operations have already given each input. An operation may take one
/// and add to it in place; one that it leaves is added by burn.
pub(crate) type Earlier<const N: usize> = [Option<Tensor<2>>; N];

/// From the output's gradient to the gradients of the `N` inputs.
pub(crate) type Backward<const N: usize> =
    Box<dyn FnOnce(Tensor<2>, &mut Earlier<N>) -> [Tensor<2>; N] + Send>;

pub(crate) fn is_on_cpu(tensor: &Tensor<2>) -> bool {
    tensor.device().without_autodiff() == Device::flex()
}

/// Evaluates `$body` with `$B` as the burn backend of the CPU or of the GPUs.
macro_rules! on_backend {
    ($is_cpu:expr, $B:ident => $body:expr) => {
        match $is_cpu {
            #[cfg(feature = "_gpu")]
            false => {
                type $B = burn_cubecl::Cube;
                $body
            }
            _ => {
                type $B = Flex;
                $body
            }
        }
    };
}

const MISPLACED: &str = "a tensor is on the CPU or on a GPU of this build";

/// Runs `forward` on untracked inputs. It is told whether its backward pass will be wanted.
pub(crate) fn record<const N: usize>(
    inputs: [Activations; N],
    forward: impl FnOnce([Activations; N], bool) -> (Activations, Backward<N>),
) -> Activations {
    let untracked =
        |input: Activations| Activations::new(input.tensor.without_autodiff(), input.unrounded);
    if !inputs.iter().any(|input| input.tensor.is_tracked()) {
        return forward(inputs.map(untracked), false).0;
    }
    let parents = inputs.each_ref().map(|input| Parent {
        is_on_cpu: is_on_cpu(&input.tensor),
        gradient: input.gradient.clone(),
    });
    let nodes = inputs.each_ref().map(|input| {
        on_backend!(is_on_cpu(&input.tensor), B => {
            let tensor = input.tensor.clone().autodiff();
            tensor.try_into_primitive::<Autodiff<B>>().expect(MISPLACED).node()
        })
    });
    let (Activations { tensor, unrounded, gradient }, backward) =
        forward(inputs.map(untracked), true);
    let step = Step { is_on_cpu: is_on_cpu(&tensor), parents, backward };
    let tensor = on_backend!(step.is_on_cpu, B => {
        let output = tensor.try_into_primitive::<B>().expect(MISPLACED);
        let prepared = ops::Backward::<B, N>::prepare::<NoCheckpointing>(Fused, nodes);
        Tensor::from_primitive::<Autodiff<B>>(match prepared.compute_bound().stateful() {
            OpsKind::Tracked(op) => op.finish(Once(Arc::new(Mutex::new(Some(step)))), output),
            OpsKind::UnTracked(op) => op.finish(output),
        })
    });
    Activations { tensor, unrounded, gradient }
}

/// Makes `output` the start of a graph. The backward pass hands its gradient to `receive`.
pub(crate) fn source(
    output: Activations,
    receive: impl FnOnce(Tensor<2>) + Send + 'static,
) -> Activations {
    // burn tracks only what descends from a leaf, and copies a leaf's gradient when it is read.
    let leaf = cpu_scalar().tensor.autodiff().require_grad();
    record([leaf.into()], |[leaf], _| {
        let backward = move |gradient, _: &mut _| {
            receive(gradient);
            [leaf.tensor]
        };
        (Activations::new(output.tensor, output.unrounded), Box::new(backward))
    })
}

struct Parent {
    is_on_cpu: bool,
    gradient: Arc<GradientState>,
}

struct Step<const N: usize> {
    is_on_cpu: bool,
    parents: [Parent; N],
    backward: Backward<N>,
}

/// burn wants a state that can be cloned; the step frees what it saved by running once.
#[derive(Clone)]
struct Once<const N: usize>(Arc<Mutex<Option<Step<N>>>>);

impl<const N: usize> fmt::Debug for Once<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a hand-written backward pass")
    }
}

#[derive(Debug)]
struct Fused;

impl<Output: burn_backend::Backend, const N: usize> ops::Backward<Output, N> for Fused {
    type State = Once<N>;

    fn backward(self, ops: Ops<Once<N>, N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let step = ops.state.0.lock().expect(POISONED).take().expect("burn runs each step once");
        let mut consume = |node, is_on_cpu: bool| -> Tensor<2> {
            on_backend!(is_on_cpu, B => Tensor::from_primitive::<B>(gradients.consume::<B>(node)))
        };
        let upstream = consume(&ops.node, step.is_on_cpu);
        let mut earlier = std::array::from_fn(|input| {
            let node = ops.parents[input].as_ref()?;
            let parent = &step.parents[input];
            parent.gradient.replace_rounded(None);
            parent.gradient.is_set.swap(false, Relaxed).then(|| consume(node, parent.is_on_cpu))
        });
        let results = (step.backward)(upstream, &mut earlier);
        for (input, (earlier, result)) in earlier.into_iter().zip(results).enumerate() {
            let (Some(node), parent) = (&ops.parents[input], &step.parents[input]) else {
                continue;
            };
            parent.gradient.is_set.store(true, Relaxed);
            for gradient in earlier.into_iter().chain([result]) {
                on_backend!(parent.is_on_cpu, B => {
                    let gradient = gradient.try_into_primitive::<B>().expect(MISPLACED);
                    gradients.register::<B>(node.id, gradient);
                });
            }
        }
    }
}
