//! The file of `--add-words`.

use corpus_reader::Corpus;
use tokenizer::{MAX_WORD_CHARS, Rules};
use toolkit::{Error, Result};

use crate::words::Words;

#[derive(Default)]
pub(crate) struct Listed {
    /// Normalized and cut at punctuation, as WordPiece needs them.
    pub(crate) words: Words,
    /// Cut only at spaces, for a tokenizer that finds its own words.
    pub(crate) as_written: Vec<String>,
}

impl Listed {
    pub(crate) fn read(list: &Corpus, rules: &Rules) -> Result<Self> {
        let words = Words::count(list, rules, usize::MAX, 1)?;
        words.read.warn_of_losses();
        if words.overlong > 0 {
            return Err(Error::new(format!(
                "--add-words has a word of over {MAX_WORD_CHARS} characters"
            ))
            .help("give one word on each line"));
        }
        let mut as_written = Vec::new();
        for block in list.blocks() {
            let text = block?.text;
            let entries = text.split_whitespace().map(|word| word.trim_matches([',', ';', '"']));
            as_written.extend(entries.filter(|word| !word.is_empty()).map(String::from));
        }
        Ok(Self { words, as_written })
    }
}
