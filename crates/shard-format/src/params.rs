//! `data_params.json`: Cerebras's description of a dataset, with our manifest beside it.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolkit::{At, Digest, Error, Result, read_versioned};

use crate::{Family, IGNORED, Layout, PairTask};

/// The file's name.
pub const FILE: &str = "data_params.json";
/// The version of our shard folders.
pub const FORMAT_VERSION: u32 = 1;

/// What a reader needs from the file, whoever wrote it.
#[derive(Clone, Debug)]
pub struct Params {
    pub(crate) pair_task: Option<PairTask>,
    pub(crate) gathered: bool,
    pub(crate) vsl: Option<bool>,
    pub(crate) inverted_mask: bool,
    /// The size of the vocabulary, if it is recorded.
    pub vocab_size: Option<usize>,
    /// The name of the tokenizer, if it is recorded.
    pub tokenizer_name: Option<String>,
    /// Whether the stored masks cover whole words.
    pub whole_word: bool,
    /// In a folder of ours: every file, by name.
    pub outputs: Option<BTreeMap<String, Digest>>,
    /// The recorded number of rows. Cerebras's 2.3 writer gets it wrong.
    pub n_examples: Option<u64>,
}

impl Params {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let json: Value = read_versioned(path, FORMAT_VERSION)?;
        let (dataset, processing, counters) =
            (&json["dataset"], &json["processing"], &json["post-process"]);
        let objective = &dataset["training_objective"];
        let pair_task = [PairTask::Relevance, PairTask::Ranking];
        let pair_task = pair_task.into_iter().find(|task| objective == task.name());
        if objective != "mlm" && pair_task.is_none() {
            let cause = format!("dataset.training_objective is {objective}, not \"mlm\"");
            return Err(Error::at(path, cause)
                .help("write the shards for masked language modelling, relevance or ranking"));
        }
        let vocab_size = processing["vocab_size"].as_u64().or(counters["vocab_size"].as_u64());
        let outputs =
            json.get("format_version").map(|_| Deserialize::deserialize(&json["outputs"]));
        Ok(Self {
            pair_task,
            gathered: dataset["mlm_with_gather"] == true,
            vsl: dataset["use_vsl"].as_bool(),
            inverted_mask: dataset["inverted_mask"] == true || processing["inverted_mask"] == true,
            vocab_size: vocab_size.map(|size| size as usize),
            tokenizer_name: processing["huggingface_tokenizer"].as_str().map(str::to_owned),
            whole_word: json["settings"]["whole_word"] == true,
            outputs: outputs.transpose().at(path)?,
            n_examples: counters["n_examples"].as_u64(),
        })
    }
}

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

/// What went into a folder of shards. `slots` is `tokens + special_tokens + repeated_tokens +
/// padding`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    /// Documents that gave at least one token.
    pub documents: u64,
    /// Documents of which the normalizer left nothing.
    pub empty_documents: u64,
    /// UTF-8 bytes in the documents.
    pub bytes: u64,
    /// Characters in the documents.
    pub characters: u64,
    /// The tokens of the text. Each is in a row.
    pub tokens: u64,
    /// Further tokens that were cut off, because a pair is longer than a row. Text loses none.
    pub truncated_tokens: u64,
    /// How many of `tokens` are the unknown token.
    pub unknown_tokens: u64,
    /// `[CLS]` and `[SEP]` that were added.
    pub special_tokens: u64,
    /// Further copies of tokens, in windows that overlap.
    pub repeated_tokens: u64,
    /// Slots without a token.
    pub padding: u64,
    /// Rows times their length.
    pub slots: u64,
    /// Stretches that attend only to themselves.
    pub units: u64,
    /// Rows.
    pub rows: u64,
    /// Targets of the stored masks.
    pub targets: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.documents += other.documents;
        self.empty_documents += other.empty_documents;
        self.bytes += other.bytes;
        self.characters += other.characters;
        self.tokens += other.tokens;
        self.truncated_tokens += other.truncated_tokens;
        self.unknown_tokens += other.unknown_tokens;
        self.special_tokens += other.special_tokens;
        self.repeated_tokens += other.repeated_tokens;
        self.padding += other.padding;
        self.slots += other.slots;
        self.units += other.units;
        self.rows += other.rows;
        self.targets += other.targets;
    }
}

impl Cerebras {
    /// Describes shards written with `tokenizer`, which Transformers finds under `name`.
    pub fn new(
        layout: &Layout,
        rate: f64,
        tokenizer: &wordpiece::Tokenizer,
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
