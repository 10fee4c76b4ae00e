//! Trains a WordPiece vocabulary, or extends or trims one of any kind, with the same result on every run.
//!
//! The interface is the `vocab-train` command. This library exists for its `main` and for the
//! generated reference.

mod alphabet;
mod cli;
mod extend;
mod listed;
mod lowercase;
mod merges;
mod migrations;
mod report;
mod size;
mod trim;
mod warnings;
mod words;

use std::path::Path;

use corpus_reader::{Corpus, ReadCounts, Reading};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokenizer::{Kind, MAX_WORD_CHARS, Rules, Special, Tokenizer};
use toolkit::{Error, Format, Given, Input, Outcome, OutputDir, Repository, Result};

use crate::alphabet::Alphabet;
#[doc(hidden)]
pub use crate::cli::Cli;
use crate::cli::{FormName, Settings};
use crate::extend::Sources;
use crate::listed::Listed;
use crate::report::report;
use crate::size::Size;
use crate::trim::Trimmed;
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
    /// How many of the tokens come from the vocabulary of `--extend` or `--trim`.
    inherited_tokens: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trimming: Option<Trimming>,
}

/// What `--trim` left out.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Trimming {
    dropped_tokens: u64,
    /// Those of them that the corpus uses, which did not fit `--vocab-size`.
    used_tokens: u64,
}

/// The schema of `vocab_manifest.json`, which is also what `--json` prints.
#[doc(hidden)]
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(Manifest)
}

#[doc(hidden)]
pub fn run(cli: Cli, given: &Given) -> Result<Outcome> {
    let Cli { output_dir, settings, .. } = &cli;
    let threads = cli.threads.count();
    let needs_size = cli.trim.is_none() && (cli.extend.is_none() || cli.add_words.is_none());
    if needs_size && settings.vocab_size.is_none() {
        return Err(Error::new("--vocab-size is required")
            .help("BERT has 30522 tokens, and auto chooses by the corpus"));
    }
    let is_auto = settings.vocab_size == Some(Size::Auto);
    if !is_auto || cli.trim.is_some() {
        given.warn_if_any("max-time train-on", "no size is chosen for a new vocabulary");
    } else if cli.extend.is_some() {
        return Err(Error::new("--vocab-size auto is for a new or a trimmed vocabulary")
            .help("with --extend, give a number"));
    }
    let corpus = Corpus::open(&cli.inputs, &settings.reading, Some(output_dir))?;
    corpus.warn_of_idle_flags(given);
    let list = cli.add_words.clone().map(|path| Corpus::open(&[path], &Reading::default(), None));
    let list = list.transpose()?;
    let base_name = cli.extend.as_deref().or(cli.trim.as_deref());
    let repository = base_name.map(Repository::open).transpose()?;
    let base = repository.as_ref().map(Tokenizer::from_repository).transpose()?;
    let default_form = base.is_none().then_some(FormName::Nfc);
    let settings = Settings { normalize: settings.normalize.or(default_form), ..settings.clone() };
    let mut rules = rules(&settings, cli.extend.as_deref(), base.as_ref())?;
    let has_berts_pipeline = base.as_ref().is_none_or(|base| base.rules().is_some());

    let mut output = OutputDir::claim(output_dir, FORMAT)?;
    output.require_spared(corpus.files().chain(base_name).chain(cli.add_words.as_deref()))?;
    let mut inputs = corpus.inputs(threads)?;
    let base_input =
        |base: &Tokenizer| Input { name: cli.base_flag().into(), digest: base.digest() };
    inputs.extend(base.iter().map(base_input));
    if let Some(list) = &list {
        let listed = list.inputs(threads)?.into_iter();
        inputs.extend(listed.map(|input| Input { name: "add-words".into(), ..input }));
    }
    let finished = match output.up_to_date(&settings, &inputs)? {
        Some(manifest) => Some(manifest),
        None => migrations::earlier_result(&output, &cli, &inputs, repository.as_ref())?,
    };
    if let Some(manifest) = finished {
        let stored = has_berts_pipeline.then(|| Tokenizer::load(output_dir)).transpose()?;
        let stored_rules = stored.as_ref().and_then(Tokenizer::rules);
        return Ok(report(&manifest, stored_rules, output_dir, "up to date: "));
    }
    output.require_replaceable(&settings, &inputs, given)?;

    let words = match base {
        None => lowercase::count_words(&corpus, &mut rules, settings.max_words, threads)?,
        Some(_) => Words::count(&corpus, &rules, settings.max_words, threads)?,
    };
    words.read.warn_of_losses();
    let listed = list.map(|list| Listed::read(&list, &rules)).transpose()?.unwrap_or_default();
    let bert_rules = has_berts_pipeline.then_some(&rules);
    if base.as_ref().is_none_or(|base| base.kind() == Kind::WordPiece) {
        require_words(&words)?;
    }
    let alphabet = Alphabet::of(&words);
    let choose = || match &base {
        Some(trimmed) => trimmed.tokens().len().min(size::LARGEST),
        None => {
            settings.budget.choose(words.total, alphabet.ranked().len() + listed.words.counts.len())
        }
    };
    let size = is_auto.then(choose).or(settings.tokens());
    let sources = Sources { listed: &listed, words: &words, alphabet: &alphabet, size };
    let mut trimming = None;
    let mut inherited_tokens = base.as_ref().map_or(0, |base| base.tokens().len());
    let tokenizer = match &base {
        None => train(&rules, &sources, output_dir)?,
        Some(base) if cli.trim.is_some() => {
            let words = (is_auto && extend::is_possible(base)).then_some(words.total);
            let Trimmed { tokenizer, missing, has_room } =
                trim::trim(base, &corpus, sources.size, words, threads, output_dir)?;
            inherited_tokens = tokenizer.tokens().len();
            let dropped_tokens = (base.tokens().len() - inherited_tokens) as u64;
            trimming = Some(Trimming { dropped_tokens, used_tokens: missing });
            match has_room {
                true => extend::extend(&tokenizer, &rules, &sources, output_dir)?,
                false => tokenizer,
            }
        }
        Some(base) => extend::extend(base, &rules, &sources, output_dir)?,
    };
    if bert_rules.is_some() && trimming.is_none() {
        warnings::warn_of_spelling(&words, tokenizer.tokens(), &rules, &settings, base.is_some());
    }
    let (characters, uncovered_characters) = alphabet.coverage(&tokenizer);
    let tokens = tokenizer.tokens().len();
    let counts = Counts {
        read: words.read,
        words: words.total,
        pruned_words: words.pruned,
        overlong_words: words.overlong,
        overlong_characters: words.overlong_characters,
        distinct_words: words.counts.len() as u64,
        characters,
        uncovered_characters,
        tokens: tokens as u64,
        inherited_tokens: inherited_tokens as u64,
        trimming,
    };

    let mut files = Vec::new();
    for (name, text) in tokenizer.files(None) {
        files.push_mut(output.create(name)?).append(text.as_bytes())?;
    }
    let outputs = output.replace_with(files)?;
    let manifest = Manifest { format_version: FORMAT.version, settings, counts, inputs, outputs };
    output.finish(&manifest.outputs, &manifest)?;
    Ok(report(&manifest, bert_rules, &cli.output_dir, ""))
}

/// How the corpus is cut into words. For a base with a pipeline of its own they stay as written.
fn rules(settings: &Settings, extend: Option<&Path>, base: Option<&Tokenizer>) -> Result<Rules> {
    let Some(base) = base else {
        return Ok(settings.added_to(Rules::bert(!settings.cased, settings.strip_accents)));
    };
    let as_written =
        Rules { clean_text: false, split_ideographs: false, ..Rules::bert(false, false) };
    let rules = settings.added_to(base.rules().unwrap_or(&as_written).clone());
    let Some(name) = extend else { return Ok(rules) };
    let size = base.tokens().len();
    if settings.tokens().is_some_and(|wanted| wanted <= size) {
        return Err(Error::at(name, format!("already has {size} tokens"))
            .help("--vocab-size is the size afterwards, old tokens included"));
    }
    if base.rules().is_none() {
        extend::require_bpe_or_unigram(base, name)?;
        if rules != as_written {
            return Err(Error::at(name, "has a normalizer of its own, which cannot be changed")
                .help("leave out --normalize, --replace, --keep-joiners and --word-delimiter"));
        }
    }
    Ok(rules)
}

fn require_words(words: &Words) -> Result<()> {
    if !words.counts.is_empty() {
        Ok(())
    } else if words.overlong > 0 {
        let cause =
            format!("every word of the corpus is over the limit of {MAX_WORD_CHARS} characters");
        Err(Error::new(cause).help(SPLIT_INTO_WORDS))
    } else {
        Err(Error::new("the corpus has no word left to learn from after normalization")
            .help("check the text, --replace and --word-delimiter"))
    }
}

/// A new vocabulary: the special tokens, the alphabet, the listed words, and learned pieces.
fn train(rules: &Rules, sources: &Sources, dir: &Path) -> Result<Tokenizer> {
    let size = sources.size.expect("a new vocabulary has a size");
    let mut tokens: Vec<String> = Special::BERT.all().map(|name| (*name).into()).into();
    tokens.extend(sources.alphabet.tokens(rules, size - tokens.len()));
    let letters = tokens.clone();
    let listed = sources.listed.words.ranked().into_iter().map(String::from);
    tokens.extend(listed.filter(|word| word.chars().count() > 1 || !letters.contains(word)));
    sources.require_room(tokens.len())?;
    merges::learn(&mut tokens, &sources.words.counts, size);
    Tokenizer::new(dir, tokens, rules.clone(), &Special::BERT)
}
