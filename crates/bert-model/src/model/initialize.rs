//! A new encoder's weights and a new head's, and the scale that finetuning starts best from.

use std::path::Path;
use std::sync::Arc;

use bert_kernels::Backend;
use toolkit::Result;

use super::Model;
use crate::config::Config;
use crate::heads::Head;
use crate::init::{Init, Values, root_mean_square};
use crate::layers::Embedding;
use crate::parameters::{Parameter, Slot};

/// The gain before the decoder under [`Init::Transfer`]. Small embeddings then give confident logits sooner.
const DECODER_GAIN: f32 = 2.0;
/// Keeps the weights that make up for smaller embeddings within the range of f16.
const MAX_HALVINGS: i32 = 6;

impl Model {
    /// A new encoder, which depends on `seed` alone, with room for `heads`.
    pub fn new(
        config: Config,
        heads: &[Head],
        init: Init,
        seed: u64,
        backend: Arc<dyn Backend>,
    ) -> Self {
        let model = Self::zeros(config, heads, backend);
        let mut values = Values::default();
        for (parameter, stream) in model.parameters().into_iter().zip(0..) {
            model.draw(&mut values, parameter, seed, stream);
        }
        model.network.encoder.initialize(&mut values, &model.config, init, seed);
        values.write_to(&model.weights);
        model
    }

    /// Brings a head into use, with new weights for the parts that the model does not have.
    /// `origin` is for messages.
    pub fn add_head(&mut self, head: &Head, init: Init, seed: u64, origin: &Path) -> Result<()> {
        let missing = self.adopt_head(head, origin)?;
        let layers = self.network.layers_of(head);
        let slots = layers.slots();
        let mut values = Values::default();
        for (index, slot) in slots.iter().enumerate().filter(|(_, slot)| missing.contains(slot)) {
            let (parameter, place) = self.network.parameters.in_slot(*slot);
            self.draw(
                &mut values,
                parameter,
                seed,
                layers.random_stream(index).unwrap_or(place as u64),
            );
        }
        if let (Init::Transfer(log_frequencies), Some(bias)) = (init, layers.decoder_bias())
            && missing == slots
        {
            values.of(bias).copy_from_slice(log_frequencies);
            values.of(layers.decoder_norm_slots()[0]).fill(DECODER_GAIN);
        }
        values.write_to(&self.weights);
        Ok(())
    }

    fn draw(&self, values: &mut Values, parameter: &Parameter, seed: u64, stream: u64) {
        let distribution = self.network.encoder.distribution(&self.config, parameter);
        values.draw(parameter, distribution, seed, stream);
    }

    /// Pretraining at a high rate grows the embeddings several times over, and then finetuning
    /// hardly moves them. This is the power of two that takes them back to their starting size.
    /// `None` if they need no change, or this family cannot make up for one.
    pub fn embedding_scale_for_finetuning(&self) -> Option<f32> {
        let encoder = &self.network.encoder;
        if encoder.scale_free_embeddings().is_empty() {
            return None;
        }
        let table = self.weights.read(encoder.token_embeddings().table);
        let growth = root_mean_square(&table) / self.config.initializer_range as f32;
        let halvings = (growth.log2().ceil() as i32).min(MAX_HALVINGS);
        (halvings > 0).then(|| 0.5_f32.powi(halvings))
    }

    /// Multiplies the embeddings by `scale`, and makes up for it before the decoder, so that the
    /// logits stay as they are. A power of two can be undone exactly, except in subnormal weights.
    pub fn scale_embeddings(&self, scale: f32) {
        self.scale_tables(&self.network.encoder.scale_free_embeddings(), scale);
    }

    pub(super) fn scale_tables(&self, tables: &[Embedding], scale: f32) {
        let multiply = |slot: Slot, factor: f32| {
            let mut values = self.weights.read(slot);
            values.iter_mut().for_each(|value| *value *= factor);
            self.weights.write(slot, &values);
        };
        for embedding in tables {
            multiply(embedding.table, scale);
        }
        for head in self.heads() {
            for slot in self.network.layers_of(head).decoder_norm_slots() {
                multiply(slot, 1.0 / scale);
            }
        }
    }
}
