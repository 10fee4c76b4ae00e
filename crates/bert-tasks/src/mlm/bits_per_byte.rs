//! Bits per byte: a loss that compares between vocabularies. Every model reads the same passages,
//! each word's later pieces are masked too, and the sum is divided by the text's size.

use std::collections::BinaryHeap;
use std::f64::consts::LN_2;
use std::path::Path;

use bert_infer::{Checkpoint, Loaded};
use corpus_reader::{Corpus, Reading};
use tokenizer::{Rules, WordFinder};
use toolkit::console::{self, percent};
use toolkit::{Error, Result, random};

use super::likelihood::Pll;

/// About a hundred tokens of English. The work for a byte grows with the length of its passage.
const PASSAGE_BYTES: usize = 512;
/// The unknown token does not say what the word was, so its bytes are charged in full.
const BITS_PER_UNKNOWN_BYTE: f64 = 8.0;

/// Passages of a text, which fit into every model that is compared.
pub struct Passages(Vec<String>);

/// The start of `text` up to the last space within `limit` bytes, and the rest. The start has at
/// least one character.
fn cut(text: &str, limit: usize) -> (&str, &str) {
    if text.len() <= limit {
        return (text, "");
    }
    let end = text.floor_char_boundary(limit).max(text.ceil_char_boundary(1));
    let end = text[..end].rfind(char::is_whitespace).filter(|&space| space > 0).unwrap_or(end);
    (text[..end].trim_end(), text[end..].trim_start())
}

/// Passages from all over the corpus, of about `max_bytes` together, in their order.
fn sample(corpus: &Corpus, max_bytes: usize) -> Result<Vec<String>> {
    // Those with the lowest random keys stay.
    let mut kept = BinaryHeap::new();
    let mut bytes = 0;
    let mut index = 0;
    for batch in corpus.documents() {
        for mut rest in batch?.documents().flat_map(|document| document.text.lines()) {
            while !rest.is_empty() {
                let passage;
                (passage, rest) = cut(rest, PASSAGE_BYTES);
                kept.push((random::key(&[index]), index, passage.to_owned()));
                index += 1;
                bytes += passage.len();
                while bytes > max_bytes && kept.len() > 1 {
                    bytes -= kept.pop().map_or(0, |(.., passage)| passage.len());
                }
            }
        }
    }
    let mut kept = kept.into_vec();
    kept.sort_by_key(|&(_, index, _)| index);
    Ok(kept.into_iter().map(|(.., passage)| passage).collect())
}

impl Passages {
    pub fn read(
        path: &Path,
        reading: &Reading,
        max_bytes: usize,
        models: &[Checkpoint],
    ) -> Result<Self> {
        let corpus = Corpus::open(&[path.into()], reading, None)?;
        let mut encoders = Vec::from_iter(models.iter().map(|model| model.tokenizer.encoder()));
        let mut waiting = sample(&corpus, max_bytes)?;
        waiting.reverse();
        let mut passages = Vec::new();
        while let Some(passage) = waiting.pop() {
            let mut fits = true;
            for (model, encoder) in models.iter().zip(&mut encoders) {
                let tokens = model.tokenizer.encode_prompt(encoder, &passage)?.ids.len();
                fits &= tokens <= model.config.max_length();
            }
            match cut(&passage, passage.len() / 2) {
                _ if fits => passages.push(passage),
                (_, "") => return Err(Error::at(path, "a model has too few positions to read it")),
                (first, second) => waiting.extend([second.into(), first.into()]),
            }
        }
        Ok(Self(passages))
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(String::len).sum()
    }

    /// A model that does not see letter case or accents has less to predict.
    pub fn warn_of_unequal_normalization(&self, models: &[Checkpoint]) {
        let warn_if_unequal = |what: &str,
                               is_dropped: fn(&Rules) -> bool,
                               has: fn(char) -> bool| {
            let drops = |model: &Checkpoint| model.tokenizer.rules().is_some_and(is_dropped);
            let affected = self.0.iter().flat_map(|passage| passage.chars()).filter(|&c| has(c));
            if models.iter().any(|model| drops(model) != drops(&models[0]))
                && 200 * affected.count() > self.bytes()
            {
                console::warn(format_args!(
                    "only some of the models drop {what}, and bits per byte favours those"
                ));
            }
        };
        warn_if_unequal("letter case", |rules| rules.lowercase, char::is_uppercase);
        warn_if_unequal(
            "accents",
            |rules| rules.strip_accents,
            |c| !c.is_ascii() && c.is_alphabetic(),
        );
    }

    /// The bytes of the words that become the unknown token, in whole or in part.
    fn unknown_bytes(&self, sequences: &[Vec<u32>], loaded: &Loaded) -> Result<usize> {
        let tokenizer = &loaded.tokenizer;
        let unknown = tokenizer.special().unk;
        let affected = self.0.iter().zip(sequences).filter(|(_, ids)| ids.contains(&unknown));
        let mut affected = affected.peekable();
        if affected.peek().is_none() {
            return Ok(0);
        }
        let finder = WordFinder::new(tokenizer)?;
        let mut encoder = tokenizer.encoder();
        let mut bytes = 0;
        for (passage, _) in affected {
            for word in finder.find(passage)? {
                if encoder.encode(&passage[word.clone()])?.ids.contains(&unknown) {
                    bytes += word.len();
                }
            }
        }
        Ok(bytes)
    }

    pub fn bits_per_byte(&self, loaded: &Loaded) -> Result<f64> {
        let tokenizer = &loaded.tokenizer;
        let mut encoder = tokenizer.encoder();
        let encode = |passage: &String| Ok(tokenizer.encode_prompt(&mut encoder, passage)?.ids);
        let sequences = self.0.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let nats: f64 =
            Pll::WordL2r.sums(sequences.iter().map(Vec::as_slice), loaded)?.iter().sum();
        let unknown_bytes = self.unknown_bytes(&sequences, loaded)?;
        if unknown_bytes > 0 {
            console::warn(format_args!(
                "{}: {:.2}% of the text is in words that it cannot spell, which are charged \
                 {BITS_PER_UNKNOWN_BYTE} more bits a byte",
                loaded.repository.name().display(),
                percent(unknown_bytes as u64, self.bytes() as u64),
            ));
        }
        Ok((BITS_PER_UNKNOWN_BYTE * unknown_bytes as f64 - nats / LN_2) / self.bytes() as f64)
    }
}
