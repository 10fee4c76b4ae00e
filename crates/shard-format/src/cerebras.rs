//! Cerebras's part of `data_params.json`, as we write it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::layout::IGNORED;
use crate::{Family, Layout, PairTask, Totals};

/// The keys that Cerebras's readers and its TokenFlow viewer use.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Cerebras {
    dataset: Dataset,
    setup: Setup,
    processing: Processing,
    features: Vec<String>,
    #[serde(rename = "post-process")]
    counters: Counters,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Dataset {
    training_objective: String,
    mlm_with_gather: bool,
    use_vsl: bool,
    mlm_fraction: f64,
    ignore_index: i32,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Setup {
    mode: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Processing {
    max_seq_length: usize,
    pad_id: u32,
    eos_id: Option<u32>,
    vocab_size: usize,
    /// A Hub id, or "." for the tokenizer in this folder.
    huggingface_tokenizer: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Counters {
    n_examples: u64,
    /// Slots, padding included.
    num_tokens: u64,
    non_pad_tokens: u64,
    num_pad_tokens: u64,
    loss_valid_tokens: u64,
    /// Targets, whether they were hidden, replaced or left.
    num_masked_tokens: u64,
    /// Documents, as Cerebras counts "files".
    processed_files: u64,
    successful_files: u64,
    discarded_files: u64,
    raw_bytes_count: u64,
    raw_chars_count: u64,
    /// Equal to the raw counts: Cerebras means its ftfy pass, and there is none here.
    normalized_bytes_count: u64,
    normalized_chars_count: u64,
    average_bytes_per_sequence: u64,
    average_chars_per_sequence: u64,
    num_sequences_before_packing: u64,
    vsl_packing_factor: f64,
    /// These three are where release 2.3 looks.
    pad_id: u32,
    vocab_size: usize,
    sample_features: Vec<String>,
}

impl Cerebras {
    /// Describes shards written with `tokenizer`, which Transformers finds under `name`.
    pub fn new(
        layout: &Layout,
        rate: f64,
        tokenizer: &tokenizer::Tokenizer,
        name: &str,
        totals: &Totals,
    ) -> Self {
        let (pad_id, vocab_size) = (tokenizer.special().pad, tokenizer.tokens().len());
        let features: Vec<String> = layout.feature_names().into_iter().map(Into::into).collect();
        Self {
            dataset: Dataset {
                training_objective: layout.pair_task().map_or("mlm", PairTask::name).into(),
                mlm_with_gather: layout.gathered.is_some(),
                use_vsl: layout.family == Family::CerebrasVsl,
                mlm_fraction: rate,
                ignore_index: IGNORED,
            },
            setup: Setup { mode: "pretraining".into() },
            processing: Processing {
                max_seq_length: layout.seq_length,
                pad_id,
                eos_id: None,
                vocab_size,
                huggingface_tokenizer: name.into(),
            },
            features: features.clone(),
            counters: Counters {
                n_examples: totals.rows,
                num_tokens: totals.slots,
                non_pad_tokens: totals.slots - totals.padding,
                num_pad_tokens: totals.padding,
                loss_valid_tokens: totals.targets,
                num_masked_tokens: totals.targets,
                processed_files: totals.documents + totals.empty_documents,
                successful_files: totals.documents,
                discarded_files: totals.empty_documents,
                raw_bytes_count: totals.bytes,
                raw_chars_count: totals.characters,
                normalized_bytes_count: totals.bytes,
                normalized_chars_count: totals.characters,
                average_bytes_per_sequence: totals.bytes.div_ceil(totals.rows),
                average_chars_per_sequence: totals.characters.div_ceil(totals.rows),
                num_sequences_before_packing: totals.units,
                vsl_packing_factor: totals.units as f64 / totals.rows as f64,
                pad_id,
                vocab_size,
                sample_features: features,
            },
        }
    }
}
