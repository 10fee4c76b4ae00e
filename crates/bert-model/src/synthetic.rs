//! Training steps on made-up rows, for timing a device and counting what a step asks of it.

use std::path::Path;
use std::sync::Arc;

use bert_kernels::{Backend, Flat, Gradients, LossScale, Rule, Sample, SlotUpdate, Update};
use toolkit::random::Random;

use crate::{Batch, Config, Head, Init, Model, Role, Targets, Tokens};

const HEAD: Head = Head::LANGUAGE_MODEL;

/// A new model with an optimizer's state, and one batch in which 15% of the tokens are targets.
pub struct SyntheticTraining {
    model: Model,
    batch: Batch,
    targets: Vec<u32>,
    labels: Vec<u32>,
    sample: Option<Sample>,
    gradients: Gradients,
    moments: [Flat; 2],
    uses_muon: bool,
    steps: u64,
}

impl SyntheticTraining {
    /// The batch has `rows` sequences of `length` tokens.
    pub fn new(config: Config, backend: Arc<dyn Backend>, rows: usize, length: usize) -> Self {
        let mut batch = Batch::default();
        let (mut targets, mut labels) = (Vec::new(), Vec::new());
        let mut random = Random::new(&[]);
        for row in 0..rows {
            let mut id = || (random.bits() % config.vocab_size as u64) as u32;
            let ids = Vec::from_iter((0..length).map(|_| id()));
            let count = (length * 15).div_ceil(100);
            let start = batch.push_with_dropout(&Tokens::of(&ids), Random::new(&[row as u64]));
            targets.extend((0..count).map(|number| start + (number * length / count) as u32));
            labels.extend((0..count).map(|_| id()));
        }
        let max_position_embeddings = config.max_position_embeddings.max(length);
        let mut model = Model::new(
            Config { max_position_embeddings, ..config },
            &[HEAD],
            Init::Normal,
            0,
            backend,
        );
        model.add_head(&HEAD, Init::Normal, 0, Path::new("")).expect("no checkpoint is read");
        Self {
            gradients: model.new_gradients().scaled(model.backend(), LossScale::default()),
            moments: [(); 2].map(|()| model.backend().allocate(model.weights().layout().clone())),
            uses_muon: false,
            model,
            batch,
            targets,
            labels,
            sample: None,
            steps: 0,
        }
    }

    /// From now on the softmax is over this sample of the vocabulary.
    pub fn sample_softmax(&mut self, sample: Sample) {
        self.sample = Some(sample);
    }

    /// From now on the layers' matrices take steps of Muon, not of AdamW.
    pub fn use_muon(&mut self) {
        self.uses_muon = true;
    }

    fn pass(&self) {
        let targets = Targets { head: &HEAD, tokens: &self.targets };
        let scale = 1.0 / self.targets.len() as f32;
        self.model.backward(&self.batch, &[targets], false, &self.gradients, |_, output| {
            output.cross_entropy(self.labels.clone(), self.sample.as_ref(), scale)
        });
    }

    /// Accumulates gradients without a step, and waits for the device.
    pub fn run_passes(&mut self, passes: usize) {
        (0..passes).for_each(|_| self.pass());
        self.model.backend().values(&self.model.backend().upload(vec![0.0], [1, 1]));
    }

    /// Takes steps with clipping, and waits for the device after the last.
    pub fn run(&mut self, steps: usize) {
        let mut grad_norm = None;
        for _ in 0..steps {
            self.gradients.clear();
            self.pass();
            self.steps += 1;
            let slots = self.model.parameters().into_iter().map(|parameter| {
                let uses_muon = self.uses_muon && parameter.role == Role::Linear;
                let rule = if uses_muon { Rule::Muon } else { Rule::AdamW { step: self.steps } };
                SlotUpdate { slot: parameter.slot, rule, learning_rate: 1e-4, weight_decay: 0.01 }
            });
            grad_norm = Some(self.model.backend().update(&Update {
                weights: self.model.weights(),
                gradients: &self.gradients,
                first_moments: &self.moments[0],
                second_moments: &self.moments[1],
                slots: slots.collect(),
                betas: (0.9, 0.999),
                epsilon: 1e-8,
                max_grad_norm: 1.0,
            }));
        }
        if let Some(grad_norm) = grad_norm {
            self.model.backend().values(&grad_norm);
        }
    }
}
