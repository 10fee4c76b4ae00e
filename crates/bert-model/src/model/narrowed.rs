//! A model that holds only the embeddings of the tokens that its data has.
//!
//! The others get no gradient, so AdamW leaves them as they are. Yet it would go over all of them in
//! every step, and in a small or a multilingual model they are most of the weights.

use super::Model;
use crate::config::Config;
use crate::parameters::Slot;

/// The tokens that are in the model's table, and the rows that are not.
pub(crate) struct Narrowed {
    /// In ascending order. A token's place here is its row in the model's table.
    kept: Vec<u32>,
    /// The whole table, as it was before.
    table: Vec<f32>,
}

impl Narrowed {
    pub(crate) fn row_of(&self, id: u32) -> u32 {
        self.kept.binary_search(&id).expect("the model kept every token of its data") as u32
    }
}

impl Model {
    /// Sets the embeddings of all tokens but `kept` aside, which must ascend. Until it is
    /// [widened](Model::widen_vocabulary) it takes no other token, and it must have no head for the
    /// vocabulary. An export has the whole table.
    pub fn narrow_vocabulary(&mut self, kept: Vec<u32>) {
        let table = self.weights.read(self.table_slot());
        let width = self.config.hidden_size;
        let rows = kept.iter().flat_map(|&id| &table[id as usize * width..][..width]);
        self.replace_table(&Vec::from_iter(rows.copied()));
        self.narrowed = Some(Narrowed { kept, table }.into());
    }

    /// Brings back the embeddings that were set aside.
    pub fn widen_vocabulary(&mut self) {
        if let Some(table) = self.whole_table() {
            self.replace_table(&table);
            self.narrowed = None;
        }
    }

    /// The slot of the tokens' embeddings.
    pub fn table_slot(&self) -> Slot {
        self.network.encoder.token_embeddings().table
    }

    /// The table for the whole vocabulary, if the model's own is narrowed.
    pub(crate) fn whole_table(&self) -> Option<Vec<f32>> {
        let Narrowed { kept, table } = self.narrowed.as_deref()?;
        let width = self.config.hidden_size;
        let mut table = table.clone();
        for (&id, row) in kept.iter().zip(self.weights.read(self.table_slot()).chunks(width)) {
            table[id as usize * width..][..width].copy_from_slice(row);
        }
        Some(table)
    }

    fn replace_table(&mut self, table: &[f32]) {
        let vocab_size = table.len() / self.config.hidden_size;
        let config = Config { vocab_size, ..self.config.clone() };
        let Self { network, weights, .. } = self.zeros_like(config);
        for parameter in
            self.parameters().into_iter().filter(|other| other.slot != self.table_slot())
        {
            weights.write(parameter.slot, &self.weights.read(parameter.slot));
        }
        weights.write(self.table_slot(), table);
        self.network = network;
        self.weights = weights;
    }
}
