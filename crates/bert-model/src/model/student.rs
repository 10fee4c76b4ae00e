//! Starting a new model from a teacher's embeddings.

use ndarray::Array2;

use super::Model;
use super::vocabulary::means;
use crate::init::Init;
use crate::init::components::principal_directions;

/// How much larger than random ones these embeddings start, so that they outlast the first updates.
const GAIN: f32 = 16.0;
/// The same for a vocabulary that is not the teacher's. Its embeddings are rougher, and must move more.
const GAIN_FOR_OTHER_TOKENS: f32 = 8.0;

impl Model {
    /// Gives each token the direction that the `teacher`'s tokens in `sources` have for it. `init` is how this
    /// model was made, and it must have its heads.
    pub fn take_embeddings(&self, teacher: &Self, sources: &[Vec<u32>], init: Init) {
        let (width, teachers_width) = (self.config.hidden_size, teacher.config.hidden_size);
        let vectors = means(&teacher.weights.read(teacher.table_slot()), teachers_width, sources);
        let vectors = Array2::from_shape_vec((sources.len(), teachers_width), vectors);
        let encoder = &self.network.encoder;
        let columns = match init {
            Init::Normal => 0..width,
            Init::Transfer(_) => encoder.free_embedding_columns(&self.config),
        };
        let directions = principal_directions(vectors.expect("a row for each"), columns.len());
        let norm = self.config.initializer_range as f32 * (columns.len() as f32).sqrt();
        let mut table = self.weights.read(self.table_slot());
        for (row, direction) in table.chunks_mut(width).zip(directions.rows()) {
            for (value, direction) in row[columns.clone()].iter_mut().zip(direction) {
                *value = norm * direction;
            }
        }
        self.weights.write(self.table_slot(), &table);
        let mut tables = encoder.scale_free_embeddings();
        if tables.is_empty() {
            tables.push(encoder.token_embeddings());
        }
        let are_teachers_tokens = sources.iter().all(|pieces| pieces.len() == 1);
        self.scale_tables(&tables, if are_teachers_tokens { GAIN } else { GAIN_FOR_OTHER_TOKENS });
    }
}
