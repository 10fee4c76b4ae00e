//! Random inputs for an operation, and the passes that give its results.

use toolkit::random::Random;

use super::{Results, Sizes, normal};
use crate::{Activations, Backend, Dropout, Flat, Gradients, Indices, Layout, Root, Weight};

/// One run of a case on one backend.
pub(super) struct Trial<'a> {
    pub(super) backend: &'a dyn Backend,
    pub(super) sizes: &'a Sizes,
    pub(super) tokens: usize,
    /// Without it there are only the outputs.
    pub(super) with_gradients: bool,
}

/// A group of weights: its name, the number of its tensors, their shape and their deviation.
pub(super) type Group = (&'static str, usize, [usize; 2], f32);

impl Trial<'_> {
    pub(super) fn linear_groups(&self, count: usize, inputs: usize, outputs: usize) -> [Group; 2] {
        [
            ("weight", count, [outputs, inputs], (inputs as f32).powf(-0.5)),
            ("bias", count, [1, outputs], 1.0),
        ]
    }

    pub(super) fn norm_groups(&self) -> [Group; 2] {
        ["norm weight", "norm bias"].map(|name| (name, 1, [1, self.sizes.hidden], 1.0))
    }

    pub(super) fn dropout(&self) -> Option<Dropout> {
        let keys = (0..self.tokens as u64).map(|token| Random::new(&[token]).bits() as u32);
        Dropout::new(self.sizes.dropout, 5, &self.backend.indices(keys.collect()))
    }

    /// `count` indices below `below`, of which some occur often and others never.
    pub(super) fn indices(&self, count: usize, below: usize) -> Indices {
        self.backend.indices((0..count).map(|n| (n * n % below) as u32).collect())
    }

    pub(super) fn random_weights(&self, groups: &[Group]) -> Flat {
        let layout = Layout::new(groups.iter().map(|&(_, count, shape, _)| vec![shape; count]));
        let weights = self.backend.allocate_weights(layout);
        let deviations = groups.iter().flat_map(|&(_, count, _, deviation)| vec![deviation; count]);
        for (slot, deviation) in deviations.enumerate() {
            weights
                .write(slot, &normal(slot as u64, weights.layout().range(slot).len(), deviation));
        }
        weights
    }

    /// The output without autodiff, and every gradient with it. `operation` returns its output's
    /// values and, when it is tracked, its root.
    ///
    /// The tracked pass uses the operation twice, so that it must both replace a stale gradient and
    /// add to a fresh one.
    pub(super) fn differentiate<const N: usize>(
        &self,
        input_widths: [usize; N],
        groups: &[Group],
        operation: impl Fn([Activations; N], &[Weight], bool) -> (Vec<f32>, Option<Root>),
    ) -> Results {
        let backend = self.backend;
        let weights = self.random_weights(groups);
        let gradients = Gradients::new(backend.allocate(weights.layout().clone()));
        for slot in 0..weights.layout().slots() {
            gradients.write(slot, &vec![7.0; weights.layout().range(slot).len()]);
        }
        gradients.clear();
        let mut end = 0;
        let slots = Vec::from_iter(groups.iter().map(|&(_, count, ..)| {
            end += count;
            end - count..end
        }));
        let weights_with = |gradients| {
            Vec::from_iter(slots.iter().map(|own| weights.weight(own.clone(), gradients)))
        };
        let inputs: [Activations; N] = std::array::from_fn(|index| {
            let shape = [self.tokens, input_widths[index]];
            backend.upload(normal(100 + index as u64, shape[0] * shape[1], 1.0), shape).into()
        });

        let mut results =
            vec![("output".into(), operation(inputs.clone(), &weights_with(None), false).0)];
        if !self.with_gradients {
            return results;
        }
        let tracked = inputs.map(Activations::tracked);
        let uses = [(); 2].map(|()| {
            operation(
                tracked.each_ref().map(|(input, _)| input.clone()),
                &weights_with(Some(&gradients)),
                true,
            )
        });
        results.push(("output with autodiff".into(), uses[0].0.clone()));
        backend.backward(uses.into_iter().filter_map(|(_, root)| root).collect());
        for (index, (_, caught)) in tracked.into_iter().enumerate() {
            let gradient = caught.take().map(|gradient| backend.values(&gradient));
            results
                .push((format!("gradient of input {}", index + 1), gradient.unwrap_or_default()));
        }
        for (&(name, ..), own) in groups.iter().zip(slots) {
            let gradient = own.flat_map(|slot| gradients.read(slot).unwrap_or_default());
            results.push((format!("gradient of the {name}"), gradient.collect()));
        }
        results
    }

    /// [`Trial::differentiate`] with a random gradient for the output.
    pub(super) fn layer<const N: usize>(
        &self,
        input_widths: [usize; N],
        groups: &[Group],
        operation: impl Fn([Activations; N], &[Weight]) -> Activations,
    ) -> Results {
        self.differentiate(input_widths, groups, |inputs, weights, is_tracked| {
            let y = operation(inputs, weights);
            let values = self.backend.values(y.exact());
            let shape = y.exact().dims();
            let gradient = || self.backend.upload(normal(99, values.len(), 1.0), shape);
            let root = is_tracked.then(|| y.with_gradient(gradient()));
            (values, root)
        })
    }
}
