//! The update of the weights, and `optimizer.safetensors`.

use std::collections::BTreeMap;
use std::path::Path;

use bert_kernels::{AdamW, Moments};
use bert_model::tensor_file::{self, Source};
use bert_model::{Model, Parameter, Role, Weights};
use toolkit::{At, Digest, Error, Result};

use super::settings::Settings;

pub(super) const FILE: &str = "optimizer.safetensors";
const VERSION: (&str, &str) = ("format_version", "1");

/// State is kept under a weight's name and PyTorch's name for the buffer, such as
/// `cls.predictions.bias.exp_avg`.
pub(super) struct Optimizer {
    parameters: Vec<Parameter>,
    state: Weights,
}

fn buffers(parameter: &Parameter) -> [String; 2] {
    ["exp_avg", "exp_avg_sq"].map(|buffer| format!("{}.{buffer}", parameter.name))
}

fn take(tensors: &mut Weights, name: &str) -> burn::tensor::Tensor<2> {
    tensors.remove(name).expect("there is one for each parameter")
}

impl Optimizer {
    pub(super) fn new(model: &Model) -> Self {
        let parameters = model.config.parameters();
        let zeros = parameters.iter().flat_map(|parameter| {
            buffers(parameter).map(|name| (name, model.weights[&parameter.name].zeros_like()))
        });
        Self { state: zeros.collect(), parameters }
    }

    /// Takes step number `step`, with the gradients multiplied by `gradient_scale`.
    pub(super) fn step(
        &mut self,
        model: &mut Model,
        mut gradients: Weights,
        settings: &Settings,
        step: u64,
        learning_rate: f64,
        gradient_scale: f32,
    ) {
        for parameter in &self.parameters {
            let decays = matches!(parameter.role, Role::Embedding | Role::Linear);
            let adamw = AdamW {
                learning_rate,
                betas: (settings.adam_beta1, settings.adam_beta2),
                epsilon: settings.adam_epsilon,
                weight_decay: if decays { settings.weight_decay } else { 0.0 },
                step,
                gradient_scale,
            };
            // Taken out of the maps, so that no clone is alive and they are updated in place.
            let (name, [first, second]) = (&parameter.name, buffers(parameter));
            let moments = Moments {
                first: take(&mut self.state, &first),
                second: take(&mut self.state, &second),
            };
            let (weight, gradient) = (take(&mut model.weights, name), take(&mut gradients, name));
            let (weight, moments) = model.kernels.adamw(weight, gradient, moments, &adamw);
            model.weights.insert(name.clone(), weight);
            self.state.extend([(first, moments.first), (second, moments.second)]);
        }
    }

    fn owners(parameters: &[Parameter]) -> BTreeMap<String, &Parameter> {
        parameters
            .iter()
            .flat_map(|parameter| buffers(parameter).map(|name| (name, parameter)))
            .collect()
    }

    pub(super) fn save(&self, path: &Path) -> Result<Digest> {
        let owners = Self::owners(&self.parameters);
        let tensors = self
            .state
            .iter()
            .map(|(name, tensor)| (name.clone(), Source::Live(owners[name], tensor)));
        tensor_file::write(path, VERSION, tensors.collect())
    }

    pub(super) fn load(path: &Path, model: &Model) -> Result<Self> {
        let (parameters, mut state) = (model.config.parameters(), Weights::new());
        let owners = Self::owners(&parameters);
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
            None => Ok(Self { parameters, state }),
        }
    }
}
