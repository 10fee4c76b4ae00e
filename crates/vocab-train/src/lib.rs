//! Trains a WordPiece vocabulary, or extends one, with the same result on every run.
//!
//! The interface is the `vocab-train` command. This library exists for its `main` and for the
//! generated reference.

mod alphabet;
mod cli;
mod extend;
mod merges;
mod warnings;
mod words;

use std::collections::BTreeMap;
use std::path::Path;

use corpus_reader::{Corpus, ReadCounts};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console::{self, count, percent};
use toolkit::{Error, Format, Given, Input, Outcome, OutputDir, Result};
use wordpiece::{Loss, MAX_WORD_CHARS, Rules, Special, Tokenizer};

use crate::alphabet::Alphabet;
#[doc(hidden)]
pub use crate::cli::Cli;
use crate::cli::Settings;
use crate::words::Words;

const FORMAT: Format = Format::VOCABULARY;

const SPLIT_INTO_WORDS: &str =
    "text without spaces must be split into words first (see --word-delimiter)";

type Manifest = toolkit::Manifest<Settings, Counts>;

/// `words` is `pruned_words + overlong_words` plus the words that were learned from.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Counts {
    read: ReadCounts,
    /// Words in the corpus, with repeats.
    words: u64,
    /// Occurrences of rare words that were forgotten to stay within `--max-words`.
    pruned_words: u64,
    /// Words of over 100 characters, which always become the unknown token.
    overlong_words: u64,
    /// The characters in those words.
    #[serde(default)]
    overlong_characters: u64,
    /// Distinct words that were learned from.
    distinct_words: u64,
    /// Characters in the words that are not overlong.
    characters: u64,
    /// Those of them that the vocabulary cannot spell.
    uncovered_characters: u64,
    /// The size of the vocabulary.
    tokens: u64,
    /// How many of the tokens come from `--extend`'s vocabulary.
    inherited_tokens: u64,
}

/// The schema of `vocab_manifest.json`, which is also what `--json` prints.
#[doc(hidden)]
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(Manifest)
}

#[doc(hidden)]
pub fn run(
    Cli { inputs, output_dir, extend, settings, threads }: Cli,
    given: &Given,
) -> Result<Outcome> {
    let corpus = Corpus::open(&inputs, &settings.reading, Some(&output_dir))?;
    corpus.warn_of_idle_flags(given);
    let base = extend.as_deref().map(Tokenizer::load).transpose()?;
    let rules = match extend.as_deref().zip(base.as_ref()) {
        Some((name, base)) => settings.added_to(extendable_rules(name, base, &settings)?),
        None => settings.added_to(Rules::bert(!settings.cased, settings.strip_accents)),
    };
    let mut output = OutputDir::claim(&output_dir, FORMAT)?;
    output.require_spared(corpus.files().chain(extend.as_deref()))?;
    let mut inputs = corpus.inputs(threads.count())?;
    inputs.extend(base.iter().map(|base| Input { name: "extend".into(), digest: base.digest() }));
    if let Some(manifest) = output.up_to_date(&settings, &inputs)? {
        return Ok(report(&manifest, &rules, &output_dir, "up to date: "));
    }

    let words = Words::count(&corpus, &rules, settings.max_words, threads.count())?;
    if words.counts.is_empty() && words.overlong > 0 {
        let cause =
            format!("every word of the corpus is over the limit of {MAX_WORD_CHARS} characters");
        return Err(Error::new(cause).help(SPLIT_INTO_WORDS));
    } else if words.counts.is_empty() {
        return Err(Error::new("the corpus has no word left to learn from after normalization")
            .help("check the text, --replace and --word-delimiter"));
    }
    let alphabet = Alphabet::of(&words);
    let tokenizer = match &base {
        Some(base) => {
            let more = extend::choose(base, &words, &alphabet, settings.vocab_size);
            base.extended(&output_dir, more, rules.clone())?
        }
        None => {
            let mut tokens: Vec<String> = Special::BERT.all().map(|name| (*name).into()).into();
            tokens.extend(alphabet.tokens(&rules, settings.vocab_size - tokens.len()));
            merges::learn(&mut tokens, &words.counts, settings.vocab_size);
            Tokenizer::new(&output_dir, tokens, rules.clone(), &Special::BERT)?
        }
    };
    warnings::warn_of_spelling(&words, tokenizer.tokens(), &rules, &settings, base.is_some());
    let (characters, uncovered_characters) = alphabet.coverage(tokenizer.tokens());
    let counts = Counts {
        read: words.read,
        words: words.total,
        pruned_words: words.pruned,
        overlong_words: words.overlong,
        overlong_characters: words.overlong_characters,
        distinct_words: words.counts.len() as u64,
        characters,
        uncovered_characters,
        tokens: tokenizer.tokens().len() as u64,
        inherited_tokens: base.map_or(0, |base| base.tokens().len() as u64),
    };

    let files = tokenizer.files(None);
    files.iter().try_for_each(|(name, _)| output.require_free(name))?;
    output.keep_changes(|_| true)?;
    output.invalidate()?;
    let mut outputs = BTreeMap::new();
    for (name, content) in files {
        outputs.insert(name.into(), output.write(name, content.as_bytes())?);
    }
    let manifest = Manifest { format_version: FORMAT.version, settings, counts, inputs, outputs };
    output.finish(&manifest.outputs, &manifest)?;
    Ok(report(&manifest, &rules, &output_dir, ""))
}

fn extendable_rules(name: &Path, base: &Tokenizer, settings: &Settings) -> Result<Rules> {
    let size = base.tokens().len();
    if settings.vocab_size <= size {
        return Err(Error::at(name, format!("already has {size} tokens"))
            .help("--vocab-size is the size afterwards, old tokens included"));
    }
    base.rules().cloned().ok_or_else(|| {
        Error::at(name, "is not a plain BERT WordPiece tokenizer, or has added words")
            .help("extend the vocab.txt that it was made from")
    })
}

fn report(manifest: &Manifest, rules: &Rules, dir: &Path, state: &str) -> Outcome {
    let Manifest { counts, settings, .. } = manifest;
    let mut lines = vec![format!(
        "{}: {state}{} tokens from {} words, {} of them distinct",
        console::path(dir),
        count(counts.tokens),
        count(counts.words),
        count(counts.distinct_words),
    )];
    if counts.inherited_tokens > 0 {
        let new = counts.tokens - counts.inherited_tokens;
        lines.push(format!("{} tokens are new, and every old id is kept", count(new)));
    }
    if counts.tokens < settings.vocab_size as u64 {
        lines.push(format!("the corpus has too few words to fill {}", count(settings.vocab_size)));
    }
    if counts.uncovered_characters > 0 {
        let covered = 100.0 - percent(counts.uncovered_characters, counts.characters);
        lines.push(format!(
            "the rarest characters do not fit: {covered:.3}% of the text's characters are \
             covered; raise --vocab-size to cover all"
        ));
    }
    if counts.pruned_words > 0 {
        let share = percent(counts.pruned_words, counts.words);
        lines.push(format!("rare words, {share:.2}% of the text, were pruned to fit --max-words"));
    }
    if counts.overlong_characters > 0 {
        let loss = Loss { overlong: counts.overlong_characters, unknown: 0 };
        let lost = loss.describe(counts.characters + counts.overlong_characters);
        lines.push(format!("{lost}; {SPLIT_INTO_WORDS}"));
    }
    if let Some(lost) = rules.beyond_bert() {
        lines.push(format!(
            "in Transformers, load it with AutoTokenizer: BertTokenizer ignores {lost}"
        ));
    }
    Outcome::new(manifest, lines.join("\n"))
}
