//! The forward and backward passes.

use bert_kernels::{Activations, Gradients, Loss, Root};

use super::Model;
use crate::batch::Batch;
use crate::families::Pooling;
use crate::heads::{Head, HeadOutput};
use crate::pass::{Inputs, Mode, Pass};

/// The tokens of a batch for which a head gives logits. A sequence's target is its first token.
#[derive(Clone, Copy)]
pub struct Targets<'a> {
    /// One of the model's heads.
    pub head: &'a Head,
    /// The tokens' indices in the batch.
    pub tokens: &'a [u32],
}

impl Model {
    /// The logits of `targets`, `[N, outputs]` in row-major order, without dropout.
    pub fn logits(&self, batch: &Batch, targets: Targets) -> Vec<f32> {
        self.logits_in(Mode::Inference, batch, targets)
    }

    /// The same with the dropout that [`Model::backward`] has for this batch.
    pub fn logits_with_dropout(&self, batch: &Batch, targets: Targets) -> Vec<f32> {
        self.logits_in(Mode::Untracked, batch, targets)
    }

    fn logits_in(&self, mode: Mode, batch: &Batch, targets: Targets) -> Vec<f32> {
        let read = |_, output: HeadOutput| bert_kernels::values(&output.logits());
        self.forward_in(mode, batch, &[targets], read).pop().flatten().unwrap_or_default()
    }

    /// The last layer's state of every token, `[T, H]` in row-major order, without dropout.
    pub fn states(&self, batch: &Batch) -> Vec<f32> {
        let all = Vec::from_iter(0..batch.tokens() as u32);
        let inputs = self.inputs_for(batch, [(&all[..], Pooling::Cls)].into_iter());
        self.backend.values(self.run_encoder(&self.pass(&inputs, Mode::Inference)).exact())
    }

    /// Runs the batch without dropout. `read` gets the index and the output of each of `targets` that
    /// has a token.
    pub fn forward<T>(
        &self,
        batch: &Batch,
        targets: &[Targets],
        read: impl FnMut(usize, HeadOutput) -> T,
    ) -> Vec<Option<T>> {
        self.forward_in(Mode::Inference, batch, targets, read)
    }

    fn forward_in<T>(
        &self,
        mode: Mode,
        batch: &Batch,
        targets: &[Targets],
        read: impl FnMut(usize, HeadOutput) -> T,
    ) -> Vec<Option<T>> {
        let Some(inputs) = self.inputs(batch, targets) else { return nothing_for(targets) };
        let pass = self.pass(&inputs, mode);
        self.run_heads(&pass, self.run_encoder(&pass), targets, read)
    }

    /// Runs the batch with dropout, and adds to `gradients` those of the losses that `loss` makes of the
    /// heads' outputs.
    ///
    /// With `checkpointing`, only each layer's input is kept, and the layer is computed again when
    /// the backward pass reaches it.
    pub fn backward(
        &self,
        batch: &Batch,
        targets: &[Targets],
        checkpointing: bool,
        gradients: &Gradients,
        mut loss: impl FnMut(usize, HeadOutput) -> Loss,
    ) -> Vec<Option<Loss>> {
        let mut losses = nothing_for(targets);
        let Some(inputs) = self.inputs(batch, targets) else { return losses };
        let tracked = self.pass(&inputs, Mode::Tracked(gradients));
        let mut roots_of_losses = |states: Activations| -> Vec<Root> {
            losses = self.run_heads(&tracked, states, targets, &mut loss);
            losses.iter_mut().flatten().filter_map(Loss::take_root).collect()
        };
        if checkpointing {
            self.backward_layer_by_layer(&tracked, &mut roots_of_losses);
        } else {
            self.backend.backward(roots_of_losses(self.run_encoder(&tracked)));
        }
        losses
    }

    fn backward_layer_by_layer(
        &self,
        tracked: &Pass,
        roots_of_losses: &mut dyn FnMut(Activations) -> Vec<Root>,
    ) {
        let encoder = &self.network.encoder;
        let untracked = self.pass(tracked.inputs, Mode::Untracked);
        let mut layer_inputs = vec![encoder.embed(&untracked)];
        for layer in 0..self.config.num_hidden_layers - 1 {
            layer_inputs.push(encoder.layer(&untracked, layer, layer_inputs[layer].clone()));
        }
        let mut upstream = None;
        while let Some(input) = layer_inputs.pop() {
            let (input, input_gradient) = input.tracked();
            let output = encoder.layer(tracked, layer_inputs.len(), input);
            match upstream {
                Some(gradient) => self.backend.backward(vec![output.with_gradient(gradient)]),
                None => self.backend.backward(roots_of_losses(output)),
            }
            upstream = input_gradient.take();
        }
        let upstream = upstream.expect("the loss depends on the embeddings");
        self.backend.backward(vec![encoder.embed(tracked).with_gradient(upstream)]);
    }

    /// `None` if there is no target, and so nothing to compute.
    fn inputs<'a>(&self, batch: &'a Batch, targets: &[Targets]) -> Option<Inputs<'a>> {
        if targets.iter().all(|targets| targets.tokens.is_empty()) {
            return None;
        }
        let pooled = |targets: &Targets| self.network.layers_of(targets.head).pooling();
        Some(
            self.inputs_for(batch, targets.iter().map(|targets| (targets.tokens, pooled(targets)))),
        )
    }

    fn inputs_for<'a, 't>(
        &self,
        batch: &'a Batch,
        by_head: impl Iterator<Item = (&'t [u32], Pooling)>,
    ) -> Inputs<'a> {
        let ids = match &self.narrowed {
            Some(narrowed) => batch.ids.iter().map(|&id| narrowed.row_of(id)).collect(),
            None => batch.ids.clone(),
        };
        Inputs::new(batch, ids, by_head, &self.config, self.backend())
    }

    fn pass<'a>(&'a self, inputs: &'a Inputs, mode: Mode<'a>) -> Pass<'a> {
        Pass { config: &self.config, backend: self.backend(), inputs, weights: &self.weights, mode }
    }

    /// The last layer's states of the tokens that some head reads.
    fn run_encoder(&self, pass: &Pass) -> Activations {
        let encoder = &self.network.encoder;
        (0..self.config.num_hidden_layers)
            .fold(encoder.embed(pass), |x, layer| encoder.layer(pass, layer, x))
    }

    fn run_heads<T>(
        &self,
        pass: &Pass,
        states: Activations,
        targets: &[Targets],
        mut read: impl FnMut(usize, HeadOutput) -> T,
    ) -> Vec<Option<T>> {
        let results = targets.iter().enumerate().map(|(index, &Targets { head, tokens })| {
            let layers = self.network.layers_of(head);
            let output = || layers.forward(pass, pass.states_of(index, &states), tokens);
            (!tokens.is_empty()).then(|| read(index, output()))
        });
        results.collect()
    }
}

fn nothing_for<T>(targets: &[Targets]) -> Vec<Option<T>> {
    targets.iter().map(|_| None).collect()
}
