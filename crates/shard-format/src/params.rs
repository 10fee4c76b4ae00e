//! Reads `data_params.json`: Cerebras's description of a dataset, with our manifest beside it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use toolkit::{At, Digest, Error, Format, Result};

use crate::PairTask;

pub(crate) const FILE: &str = Format::SHARDS.manifest;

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
        let json: Value = Format::SHARDS.read(path)?;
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
