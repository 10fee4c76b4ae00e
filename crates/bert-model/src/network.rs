//! An encoder joined to its heads, and the forward and backward passes through them.

use bert_kernels::{Activations, Gradients, Loss, Root};

use crate::families::Encoder;
use crate::parameters::{Parameter, Parameters};
use crate::pass::{Inputs, Mode, Pass};
use crate::tasks::{Head, Prediction, Task};
use crate::{Batch, Config, Model, Targets};

/// The structure of a model, without its values.
pub(crate) struct Network {
    pub(crate) parameters: Parameters,
    pub(crate) encoder: Box<dyn Encoder>,
    /// How many of `parameters` are the encoder's. They come first.
    encoder_parameters: usize,
    heads: Vec<(Task, Box<dyn Head>)>,
}

impl Network {
    pub(crate) fn new(config: &Config, tasks: &[Task]) -> Self {
        let mut parameters = Parameters::default();
        let encoder = (config.family.encoder)(config, &mut parameters);
        let encoder_parameters = parameters.all().len();
        let heads =
            tasks.iter().map(|task| (task.clone(), task.head(config, &*encoder, &mut parameters)));
        Self { heads: heads.collect(), parameters, encoder, encoder_parameters }
    }

    pub(crate) fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.heads.iter().map(|(task, _)| task)
    }

    pub(crate) fn head(&self, task: &Task) -> &dyn Head {
        let found = self.heads.iter().find(|(own, _)| own.name() == task.name());
        &*found.expect("the model was made with room for this task").1
    }

    pub(crate) fn head_parameters(&self, task: &Task) -> Vec<&Parameter> {
        self.head(task).slots().into_iter().map(|slot| self.parameters.in_slot(slot).0).collect()
    }

    pub(crate) fn parameters_for(&self, tasks: &[Task]) -> Vec<&Parameter> {
        let mut all = Vec::from_iter(&self.parameters.all()[..self.encoder_parameters]);
        for parameter in tasks.iter().flat_map(|task| self.head_parameters(task)) {
            if all[self.encoder_parameters..].iter().all(|known| known.slot != parameter.slot) {
                all.push(parameter);
            }
        }
        all
    }
}

impl Model {
    /// The logits of the first task's targets, `[N, classes]` in row-major order, without dropout.
    /// There must be a target.
    pub fn logits(&self, batch: &Batch) -> Vec<f32> {
        let inputs = Inputs::new(batch, self);
        let pass = self.pass(&inputs, Mode::Inference);
        let states = pass.states_of(0, &self.encode(&pass));
        let targets = &batch.targets()[0];
        bert_kernels::values(&self.network.head(&targets.task).logits(&pass, states, targets))
    }

    /// For each task of the batch, how well each of its targets is predicted, without dropout.
    pub fn predict(&self, batch: &Batch) -> Vec<Vec<Prediction>> {
        let mut predictions = vec![Vec::new(); batch.targets().len()];
        if batch.target_count() == 0 {
            return predictions;
        }
        let inputs = Inputs::new(batch, self);
        let pass = self.pass(&inputs, Mode::Inference);
        let states = self.encode(&pass);
        for (index, targets) in with_labels(batch) {
            let own = pass.states_of(index, &states);
            predictions[index] = self.network.head(&targets.task).predict(&pass, own, targets);
        }
        predictions
    }

    /// Adds to `gradients` those of the batch's loss: for each task, the sum over its targets
    /// divided by its number in `divisors`. Returns each task's terms of that sum, if it has any.
    ///
    /// With `checkpointing`, only each layer's input is kept, and the layer is computed again when
    /// its turn comes.
    pub fn backward(
        &self,
        batch: &Batch,
        divisors: &[f64],
        checkpointing: bool,
        gradients: &Gradients,
    ) -> Vec<Option<Loss>> {
        let mut losses = Vec::from_iter(batch.targets().iter().map(|_| None));
        if batch.target_count() == 0 {
            return losses;
        }
        let inputs = Inputs::new(batch, self);
        let tracked = self.pass(&inputs, Mode::Tracked(gradients));
        let mut roots_of_losses = |states: Activations| -> Vec<Root> {
            for (index, targets) in with_labels(batch) {
                let own = tracked.states_of(index, &states);
                let scale = 1.0 / divisors[index] as f32;
                losses[index] =
                    Some(self.network.head(&targets.task).loss(&tracked, own, targets, scale));
            }
            losses.iter_mut().flatten().filter_map(Loss::take_root).collect()
        };
        if checkpointing {
            self.backward_layer_by_layer(&tracked, roots_of_losses);
        } else {
            self.backend.backward(roots_of_losses(self.encode(&tracked)));
        }
        losses
    }

    fn backward_layer_by_layer(
        &self,
        tracked: &Pass,
        mut roots_of_losses: impl FnMut(Activations) -> Vec<Root>,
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
        self.backend.backward(vec![
            encoder
                .embed(tracked)
                .with_gradient(upstream.expect("the loss depends on the embeddings")),
        ]);
    }

    fn pass<'a>(&'a self, inputs: &'a Inputs, mode: Mode<'a>) -> Pass<'a> {
        Pass { config: &self.config, backend: self.backend(), inputs, weights: &self.weights, mode }
    }

    /// The last layer's states of the tokens that some head reads.
    fn encode(&self, pass: &Pass) -> Activations {
        let encoder = &self.network.encoder;
        (0..self.config.num_hidden_layers)
            .fold(encoder.embed(pass), |x, layer| encoder.layer(pass, layer, x))
    }
}

/// The batch's tasks that have a target in it, with their indices.
fn with_labels(batch: &Batch) -> impl Iterator<Item = (usize, &Targets)> {
    batch.targets().iter().enumerate().filter(|(_, targets)| !targets.labels.is_empty())
}
