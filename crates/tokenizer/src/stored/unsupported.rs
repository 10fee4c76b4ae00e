//! Tokenizer files that we do not read, each refused under its own name.

use std::path::Path;

use toolkit::{Error, Repository, Result};

use super::Files;
use super::bpe_files::{MERGES_TXT, VOCAB_JSON};

/// The names that Transformers' classes give a SentencePiece model.
const SENTENCEPIECE_FILES: [&str; 5] = [
    "sentencepiece.bpe.model",
    "sentencepiece.model",
    "spiece.model",
    "spm.model",
    "tokenizer.model",
];
const CONVERT: &str = "convert it in Python, with transformers, sentencepiece and protobuf \
    installed: AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER). Then copy the files of \
    FOLDER into the model's folder, or name FOLDER as the tokenizer. If that writes no \
    tokenizer.json, bertsmith cannot use this tokenizer";

pub(super) fn sentencepiece(file: &Path) -> Error {
    Error::at(file, "is a SentencePiece model, which we read only as a tokenizer.json")
        .help(CONVERT)
}

impl Files {
    /// For a place where [`Files::find`] found nothing: fails if a tokenizer is there in a form that
    /// we do not read.
    pub fn refuse_unsupported(repository: &Repository) -> Result<()> {
        let has = |name: &str| repository.head(name, 1).map(|start| start.is_some());
        for name in SENTENCEPIECE_FILES {
            if has(name)? {
                return Err(sentencepiece(&repository.label(name)));
            }
        }
        let lacking = |present: &str, absent: &str| {
            Error::at(repository.label(present), format!("needs a {absent} beside it"))
                .help(format!("copy {absent} from where the model came from"))
        };
        match (has(VOCAB_JSON)?, has(MERGES_TXT)?) {
            (false, false) => Ok(()),
            (true, false) => Err(lacking(VOCAB_JSON, MERGES_TXT)),
            (false, true) => Err(lacking(MERGES_TXT, VOCAB_JSON)),
            (true, true) => {
                let cause =
                    "is not RoBERTa's byte-level BPE, the only kind that we read in this form";
                Err(Error::at(repository.label(VOCAB_JSON), cause).help(super::class::SAVE_AS_JSON))
            }
        }
    }
}
