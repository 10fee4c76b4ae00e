//! Moving a model to a vocabulary that has grown, is trimmed, or is wholly new.

use super::Model;
use crate::config::Config;
use crate::heads::Head;
use crate::parameters::{Parameter, Slot};

/// A row for each list of `sources`: the mean of those rows of `table`.
pub(super) fn means(table: &[f32], width: usize, sources: &[Vec<u32>]) -> Vec<f32> {
    let rows = sources.iter().flat_map(|ids| {
        (0..width).map(move |column| {
            let parts = ids.iter().map(|&id| table[id as usize * width + column]);
            parts.sum::<f32>() / ids.len() as f32
        })
    });
    rows.collect()
}

impl Model {
    /// The weights in use that have a row for each token.
    pub fn slots_by_token(&self) -> Vec<Slot> {
        let of_heads =
            self.heads().into_iter().filter_map(|head| self.network.layers_of(head).decoder_bias());
        [self.table_slot()].into_iter().chain(of_heads).collect()
    }

    /// Takes on `config`, which may differ in its vocabulary and its first position. Each token's
    /// rows become the mean of those of the old tokens that `sources` lists for it.
    pub fn change_vocabulary(&mut self, config: Config, sources: &[Vec<u32>]) {
        let Self { config, network, weights, .. } = self.zeros_like(config);
        let by_token = self.slots_by_token();
        let by_position = self.network.encoder.position_embeddings().map(|layer| layer.table);
        for &Parameter { slot, .. } in self.parameters() {
            let mut values = self.weights.read(slot);
            if by_token.contains(&slot) {
                values = means(&values, values.len() / self.config.vocab_size, sources);
            } else if by_position == Some(slot) {
                let [old, new] = [&self.config, &config]
                    .map(|config| config.first_position() * config.hidden_size);
                if old != new {
                    values.splice(..old, vec![0.0; new]);
                }
            }
            weights.write(slot, &values);
        }
        (self.config, self.network, self.weights) = (config, network, weights);
    }

    /// Makes the decoder's bias the tokens' log-frequencies. Any further rows get the lowest.
    pub fn set_decoder_bias(&self, log_frequencies: &[f32]) {
        let mut bias = log_frequencies.to_vec();
        bias.resize(self.config.vocab_size, log_frequencies.iter().copied().fold(0.0, f32::min));
        if let Some(slot) = self.network.layers_of(&Head::LANGUAGE_MODEL).decoder_bias() {
            self.weights.write(slot, &bias);
        }
    }
}
