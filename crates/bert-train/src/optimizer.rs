//! The update of the weights, and `optimizer.safetensors`.

use std::collections::BTreeMap;
use std::path::Path;

use bert_kernels::{Flat, Gradients, Layout, Rule, SlotUpdate, Tensor, Update};
use bert_model::tensor_file::{self, Source};
use bert_model::{Model, Parameter, Role};
use toolkit::{At, Digest, Error, Result};

use crate::config::OptimizerKind;
use crate::distributed::{Exchange, Ranks};
use crate::state::State;

pub(crate) const FILE: &str = "optimizer.safetensors";
const VERSION: (&str, &str) = ("format_version", "1");

/// A weight that is trained.
struct Weight {
    parameter: Parameter,
    uses_muon: bool,
    /// Under Muon, the rank that takes this weight's steps and keeps its momentum.
    owner: usize,
}

pub(crate) struct Optimizer {
    rank: usize,
    trained: Vec<Weight>,
    first_moments: Flat,
    /// Muon keeps none, so its weights' slots are empty here.
    second_moments: Flat,
}

/// Gives each of Muon's matrices, the costliest first, to the rank that has least to do.
fn share_out(trained: &mut [Weight], ranks: usize) {
    let cost = |weight: &Weight| {
        weight.parameter.size() * weight.parameter.shape[0].min(weight.parameter.shape[1])
    };
    let mut matrices = Vec::from_iter(trained.iter_mut().filter(|weight| weight.uses_muon));
    matrices.sort_by_key(|weight| std::cmp::Reverse(cost(weight)));
    let mut loads = vec![0; ranks];
    for weight in matrices {
        weight.owner = (0..ranks).min_by_key(|&rank| loads[rank]).expect("there is a rank");
        loads[weight.owner] += cost(weight);
    }
}

impl Optimizer {
    pub(crate) fn new(model: &Model, kind: OptimizerKind, ranks: &Ranks) -> Self {
        let mut trained = Vec::from_iter(model.parameters().into_iter().map(|parameter| Weight {
            uses_muon: kind == OptimizerKind::Muon && parameter.role == Role::Linear,
            parameter: parameter.clone(),
            owner: 0,
        }));
        share_out(&mut trained, ranks.count);
        let layout = model.weights().layout();
        let mut second_shapes = vec![vec![[0, 0]]; layout.slots()];
        for weight in trained.iter().filter(|weight| !weight.uses_muon) {
            second_shapes[weight.parameter.slot] = vec![weight.parameter.shape];
        }
        Self {
            rank: ranks.rank,
            trained,
            first_moments: model.backend().allocate(layout.clone()),
            second_moments: model.backend().allocate(Layout::new(second_shapes)),
        }
    }

    /// The optimizer's buffers, named by weight with PyTorch's suffix, such as `.exp_avg`.
    fn buffers(&self) -> BTreeMap<String, (&Weight, &Flat)> {
        let mut buffers = BTreeMap::new();
        for weight in &self.trained {
            let kinds: &[_] = if weight.uses_muon {
                &[("momentum_buffer", &self.first_moments)]
            } else {
                &[("exp_avg", &self.first_moments), ("exp_avg_sq", &self.second_moments)]
            };
            for &(kind, flat) in kinds {
                buffers.insert(format!("{}.{kind}", weight.parameter.name), (weight, flat));
            }
        }
        buffers
    }

    /// Clips the gradients and updates the weights. `global_step` must already count this step.
    /// Returns the gradients' L2 norm before clipping, which stays on the device.
    ///
    /// As in PyTorch, a weight that is frozen or has no gradient keeps its value and its AdamW step
    /// count. Unlike under `GradScaler`, a step that overflows in fp16 still advances that count:
    /// the device skips the update, and the host learns of it only later.
    pub(crate) fn step(
        &self,
        model: &Model,
        gradients: &Gradients,
        State { manifest, global_step, steps_without_gradient, .. }: &mut State,
        learning_rate: f64,
    ) -> Tensor<2> {
        let settings = &manifest.settings.optimizer;
        let is_frozen = settings.embeddings_only_steps.is_some_and(|steps| *global_step <= steps);
        let by_token = model.slots_by_token();
        let mut slots = Vec::new();
        for &Weight { ref parameter, uses_muon, owner } in &self.trained {
            let slot = parameter.slot;
            let is_embedding = by_token.contains(&slot);
            if !gradients.is_set(slot) || (is_frozen && !is_embedding) {
                *steps_without_gradient.entry(parameter.name.clone()).or_default() += 1;
                continue;
            }
            let step = *global_step - steps_without_gradient.get(&parameter.name).unwrap_or(&0);
            slots.push(SlotUpdate {
                slot,
                rule: match uses_muon {
                    false => Rule::AdamW { step },
                    true if owner == self.rank => Rule::Muon,
                    true => Rule::OnOtherRank,
                },
                learning_rate: learning_rate
                    * settings.embedding_rate_factor.filter(|_| is_embedding).unwrap_or(1.0),
                weight_decay: if parameter.is_matrix() { settings.weight_decay } else { 0.0 },
            });
        }
        model.backend().update(&Update {
            weights: model.weights(),
            gradients,
            first_moments: &self.first_moments,
            second_moments: &self.second_moments,
            slots,
            betas: (settings.adam_beta1, settings.adam_beta2),
            epsilon: settings.adam_epsilon,
            max_grad_norm: settings.max_grad_norm,
        })
    }

    /// After a step, gives every rank the matrices that the others have changed.
    pub(crate) fn share_weights(&self, model: &Model, gradients: &Gradients, exchange: &Exchange) {
        let mut owners = self.owners();
        owners.retain(|&(slot, _)| gradients.is_set(slot));
        exchange.broadcast(model.weights(), &owners);
    }

    /// Before saving, gives every rank all of Muon's momentum buffers.
    pub(crate) fn share_momenta(&self, exchange: &Exchange) {
        exchange.broadcast(&self.first_moments, &self.owners());
    }

    fn owners(&self) -> Vec<(usize, usize)> {
        let under_muon = self.trained.iter().filter(|weight| weight.uses_muon);
        under_muon.map(|weight| (weight.parameter.slot, weight.owner)).collect()
    }

    /// The size of the tensors in `optimizer.safetensors`.
    pub(crate) fn bytes(&self) -> u64 {
        let values: usize =
            self.buffers().values().map(|(weight, _)| weight.parameter.size()).sum();
        (values * size_of::<f32>()) as u64
    }

    pub(crate) fn save(&self, path: &Path) -> Result<Digest> {
        let buffers = self.buffers().into_iter();
        let tensors =
            buffers.map(|(name, (weight, flat))| (name, Source::Live(&weight.parameter, flat)));
        tensor_file::write(path, VERSION, tensors.collect())
    }

    pub(crate) fn load(
        path: &Path,
        model: &Model,
        kind: OptimizerKind,
        ranks: &Ranks,
    ) -> Result<Self> {
        let optimizer = Self::new(model, kind, ranks);
        let mut wanted = optimizer.buffers();
        let metadata = tensor_file::read(path, |name, stored| {
            if let Some((weight, flat)) = wanted.remove(&name) {
                flat.write(weight.parameter.slot, &stored.into_values(&weight.parameter).at(path)?);
            }
            Ok(())
        })?;
        if metadata.get(VERSION.0).is_none_or(|version| version != VERSION.1) {
            return Err(Error::at(path, "has a format_version that this build does not read")
                .help("use a newer bertsmith"));
        }
        if let Some(name) = wanted.into_keys().next() {
            return Err(Error::at(path, format!("{name} is missing")));
        }
        Ok(optimizer)
    }
}
