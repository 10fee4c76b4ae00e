//! A batch as arrays.

use ndarray::Array2;
use shard_format::{Feature, Layout, Row};

use crate::Rows;

/// Arrays with one row per example, under Cerebras's feature names. Which of the optional ones
/// are there depends on the shards' layout.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Batch {
    /// The place of the first row in the stream, over all ranks and epochs.
    pub position: u64,
    /// The ids, after masking.
    pub input_ids: Array2<i32>,
    /// 1 for a token and 0 for padding, even where the shards hold the inverse.
    pub attention_mask: Array2<i32>,
    /// The targets' original ids, and -100 elsewhere. They lie under their tokens, unless there
    /// are `masked_lm_positions`.
    pub labels: Array2<i32>,
    /// With gathered labels: the targets' places in the row, in ascending order.
    pub masked_lm_positions: Option<Array2<i32>>,
    /// With gathered labels: 1 for a slot that is in use.
    pub masked_lm_mask: Option<Array2<i32>>,
    /// With packed documents: how many later tokens a token's document has.
    pub attention_span: Option<Array2<i32>>,
    /// With packed documents: how many earlier tokens a token's document has.
    pub position_ids: Option<Array2<i32>>,
    /// With sentence pairs: 0 in the first and 1 in the second.
    pub token_type_ids: Option<Array2<i32>>,
    /// With sentence pairs, one column: 1 if the second sentence is a random one.
    pub next_sentence_label: Option<Array2<i32>>,
    /// With relevance or ranking pairs, one column: the label. `labels` then holds no target.
    pub pair_labels: Option<Array2<f32>>,
}

fn array(rows: &[Row], layout: &Layout, feature: Feature) -> Array2<i32> {
    let width = layout.width(feature);
    let mut values = vec![0; rows.len() * width];
    rows.iter()
        .zip(values.chunks_mut(width))
        .for_each(|(row, out)| row.write(layout, feature, out));
    Array2::from_shape_vec((rows.len(), width), values).expect("sized above")
}

impl Batch {
    pub(crate) fn new(Rows { position, layout, rows, .. }: Rows) -> Self {
        let always = |feature| array(rows, &layout, feature);
        let optional =
            |feature| layout.features().any(|has| has == feature).then(|| always(feature));
        Self {
            position,
            input_ids: always(Feature::InputIds),
            attention_mask: always(Feature::AttentionMask),
            labels: always(Feature::Labels),
            masked_lm_positions: optional(Feature::MaskedLmPositions),
            masked_lm_mask: optional(Feature::MaskedLmMask),
            attention_span: optional(Feature::AttentionSpan),
            position_ids: optional(Feature::PositionIds),
            token_type_ids: optional(Feature::TokenTypeIds),
            next_sentence_label: optional(Feature::NextSentenceLabel),
            pair_labels: layout
                .pair_task()
                .map(|_| Array2::from_shape_fn((rows.len(), 1), |(row, _)| rows[row].pair_label)),
        }
    }
}
