//! The update of the weights, and `optimizer.safetensors`.

use std::collections::BTreeMap;
use std::path::Path;

use bert_kernels::{AdamW, Moments, Muon};
use bert_model::tensor_file::{self, Source};
use bert_model::{Model, Parameter, Role, Weights};
use burn::tensor::Tensor;
use toolkit::{At, Digest, Error, Result};

use super::flags::OptimizerName;
use super::state::State;

pub(super) const FILE: &str = "optimizer.safetensors";
const VERSION: (&str, &str) = ("format_version", "1");

pub(super) struct Optimizer {
    parameters: Vec<Parameter>,
    kind: OptimizerName,
    /// Under a weight's name and PyTorch's name for the buffer, such as
    /// `cls.predictions.bias.exp_avg`.
    state: Weights,
}

fn take(tensors: &mut Weights, name: &str) -> Tensor<2> {
    tensors.remove(name).expect("there is one for each parameter")
}

impl Optimizer {
    fn without_state(model: &Model, kind: OptimizerName) -> Self {
        Self { parameters: model.parameters(), kind, state: Weights::new() }
    }

    pub(super) fn new(model: &Model, kind: OptimizerName) -> Self {
        let empty = Self::without_state(model, kind);
        let zeros = empty
            .owners()
            .into_iter()
            .map(|(name, owner)| (name, model.weights[&owner.name].zeros_like()));
        Self { state: zeros.collect(), ..empty }
    }

    /// Muon keeps one buffer for a weight, and AdamW two.
    fn buffers(&self, parameter: &Parameter) -> Vec<String> {
        let buffers: &[&str] = match (self.kind, parameter.role) {
            (OptimizerName::Muon, Role::Linear) => &["momentum_buffer"],
            _ => &["exp_avg", "exp_avg_sq"],
        };
        buffers.iter().map(|buffer| format!("{}.{buffer}", parameter.name)).collect()
    }

    fn owners(&self) -> BTreeMap<String, &Parameter> {
        let named =
            |parameter| self.buffers(parameter).into_iter().map(move |name| (name, parameter));
        self.parameters.iter().flat_map(named).collect()
    }

    /// Takes the step that `state` has counted, with the gradients multiplied by `gradient_scale`.
    /// As in PyTorch, a weight without a gradient stays as it is, and so does its step number.
    pub(super) fn step(
        &mut self,
        model: &mut Model,
        mut gradients: Weights,
        State { manifest, global_step, steps_without_gradient, .. }: &mut State,
        learning_rate: f64,
        gradient_scale: &Tensor<2>,
    ) {
        let settings = &manifest.settings;
        let (betas, epsilon) = ((settings.adam_beta1, settings.adam_beta2), settings.adam_epsilon);
        for parameter in &self.parameters {
            let (name, buffers) = (&parameter.name, self.buffers(parameter));
            let Some(gradient) = gradients.remove(name) else {
                *steps_without_gradient.entry(name.clone()).or_default() += 1;
                continue;
            };
            let step = *global_step - steps_without_gradient.get(name).unwrap_or(&0);
            let weight_decay = if parameter.is_matrix() { settings.weight_decay } else { 0.0 };
            // Taken out of the maps, so that no clone is alive and they are updated in place.
            let weight = take(&mut model.weights, name);
            let first = take(&mut self.state, &buffers[0]);
            let (weight, state) = match buffers.get(1).map(|second| take(&mut self.state, second)) {
                Some(second) => {
                    let adamw =
                        AdamW { learning_rate, betas, epsilon, weight_decay, step, gradient_scale };
                    let (weight, moments) =
                        model.kernels.adamw(weight, gradient, Moments { first, second }, &adamw);
                    (weight, vec![moments.first, moments.second])
                }
                None => {
                    let muon = Muon { learning_rate, weight_decay, gradient_scale };
                    let [weight, momentum] = model.kernels.muon(weight, gradient, first, &muon);
                    (weight, vec![momentum])
                }
            };
            model.weights.insert(name.clone(), weight);
            self.state.extend(buffers.into_iter().zip(state));
        }
    }

    pub(super) fn save(&self, path: &Path) -> Result<Digest> {
        let owners = self.owners();
        let tensors = self
            .state
            .iter()
            .map(|(name, tensor)| (name.clone(), Source::Live(owners[name], tensor)));
        tensor_file::write(path, VERSION, tensors.collect())
    }

    pub(super) fn load(path: &Path, model: &Model, kind: OptimizerName) -> Result<Self> {
        let (empty, mut state) = (Self::without_state(model, kind), Weights::new());
        let owners = empty.owners();
        let metadata = tensor_file::read(path, |name, stored| {
            if let Some(owner) = owners.get(&name) {
                state.insert(
                    name,
                    stored.into_tensor(owner, &model.weights[&owner.name].device()).at(path)?,
                );
            }
            Ok(())
        })?;
        if metadata.get(VERSION.0).is_none_or(|version| version != VERSION.1) {
            return Err(Error::at(path, "has a format_version that this build does not read")
                .help("use a newer bertsmith"));
        }
        match owners.keys().find(|name| !state.contains_key(*name)) {
            Some(name) => Err(Error::at(path, format!("{name} is missing"))),
            None => Ok(Self { state, ..empty }),
        }
    }
}
