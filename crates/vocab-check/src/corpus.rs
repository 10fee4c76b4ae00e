//! How well a vocabulary covers a corpus.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use corpus_reader::{Block, Corpus, ReadCounts};
use hashbrown::{HashMap, HashSet};
use schemars::JsonSchema;
use serde::Serialize;
use tokenizer::spelling::{respelled, spells_with_joiner};
use tokenizer::stored::is_reserved;
use tokenizer::{
    Encoded, Encoder, Form, Kind, Loss, MAX_WORD_CHARS, PREFIX, Rules, Splitter, Tokenizer,
};
use toolkit::{Progress, Result, ordered_map};
use unicode_script::{Script, UnicodeScript};

/// Enough to show that lowercasing splits words.
const MAX_SIGMA_WORDS: usize = 100_000;

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub(crate) struct Coverage {
    /// Words and punctuation marks, with repeats.
    pub(crate) words: u64,
    /// The tokens that they become.
    pub(crate) pieces: u64,
    pub(crate) pieces_per_word: f64,
    /// Words that become the unknown token for want of a piece.
    pub(crate) unknown_words: u64,
    /// Words that become the unknown token because they have over 100 characters.
    pub(crate) overlong_words: u64,
    /// The characters of the text, without line ends.
    pub(crate) characters: u64,
    /// Those of them in unknown words.
    pub(crate) unknown_characters: u64,
    /// Those of them in overlong words.
    pub(crate) overlong_characters: u64,
    /// Tokens that the corpus never uses, apart from special and reserved ones.
    pub(crate) unused_tokens: usize,
    /// By the script of a word's first letter.
    pub(crate) scripts: BTreeMap<&'static str, ScriptCount>,
    /// Characters that make words unknown, commonest first.
    pub(crate) uncovered_characters: Vec<CharacterCount>,
    /// Characters that the normalizer deletes, commonest first.
    pub(crate) deleted_characters: Vec<CharacterCount>,
    /// Characters that accent stripping takes apart, commonest first.
    pub(crate) stripped_characters: Vec<CharacterCount>,
    /// Words that are spelled with a joiner.
    #[serde(skip)]
    pub(crate) with_joiners: u64,
    /// Words that the vocabulary spells better once they are composed, and once decomposed.
    #[serde(skip)]
    pub(crate) better_composed: u64,
    #[serde(skip)]
    pub(crate) better_decomposed: u64,
    /// Distinct words that end with a small sigma.
    #[serde(skip)]
    pub(crate) sigma_words: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub(crate) struct ScriptCount {
    pub(crate) words: u64,
    pub(crate) unknown_words: u64,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub(crate) struct CharacterCount {
    pub(crate) character: char,
    pub(crate) count: u64,
}

#[derive(Default)]
struct CorpusCounts {
    /// The part of the result that adds up over blocks. Its other fields are filled in at the end.
    sums: Coverage,
    loss: Loss,
    used: HashSet<u32>,
    uncovered: HashMap<char, u64>,
    /// All but printable ASCII, before normalization.
    characters: HashMap<char, u64>,
}

#[derive(Clone)]
struct Counter {
    tokenizer: Arc<Tokenizer>,
    encoder: Encoder,
    /// The single characters that the vocabulary has, and whether inside a word.
    letters: Arc<HashSet<(char, bool)>>,
}

impl Counter {
    /// Counts a block. Tokens come from whole lines, as a model gets them; words are counted apart,
    /// to say where the unknown tokens come from.
    fn block(&mut self, text: &str, splitter: &mut Splitter) -> Result<CorpusCounts> {
        let Encoded { ids, line_ends, loss } = self.encoder.encode(text)?;
        let mut tally = CorpusCounts { loss, ..CorpusCounts::default() };
        tally.sums.pieces = ids.len() as u64;
        tally.sums.characters = (text.chars().count() - line_ends.len()) as u64;
        tally.used.extend(ids);
        let (text, placeholders) = self.encoder.without_placeholders(text);
        if placeholders > 0 {
            tally.sums.scripts.entry(Script::Common.full_name()).or_default().words += placeholders;
        }
        splitter.count_runs(&text, |splitter, run, count| {
            let unusual = run.chars().filter(|&c| !c.is_ascii_graphic() && c != '\n');
            unusual.for_each(|c| *tally.characters.entry(c).or_default() += count);
            if !run.is_ascii() && self.tokenizer.kind() == Kind::WordPiece {
                self.spelling(run, count, &mut tally.sums);
            }
            splitter.words(run, |word| self.word(word, count, &mut tally));
        });
        Ok(tally)
    }

    fn spelling(&mut self, run: &str, count: u64, tally: &mut Coverage) {
        tally.with_joiners += count * u64::from(spells_with_joiner(run));
        let mut cost = |text: &str| {
            self.encoder
                .encode(text)
                .ok()
                .map(|encoded| (encoded.loss.total() > 0, encoded.ids.len()))
        };
        for (form, better) in
            [(Form::Nfc, &mut tally.better_composed), (Form::Nfd, &mut tally.better_decomposed)]
        {
            if respelled(run, form).is_some_and(|other| cost(&other) < cost(run)) {
                *better += count;
            }
        }
    }

    fn is_unknown(&mut self, word: &str) -> bool {
        let mut ids = Vec::new();
        match self.tokenizer.rules() {
            Some(_) => self.tokenizer.encode_word(word, &mut ids),
            None => {
                ids.extend(self.encoder.encode(word).into_iter().flat_map(|encoded| encoded.ids))
            }
        }
        ids.contains(&self.tokenizer.special().unk)
    }

    fn word(&mut self, word: &str, count: u64, tally: &mut CorpusCounts) {
        if word.ends_with(['σ', 'ς']) {
            tally.sums.sigma_words.insert(word.into());
        }
        let mut scripts =
            word.chars().map(|c| if c.is_ascii_alphabetic() { Script::Latin } else { c.script() });
        let script = scripts.find(|script| ![Script::Common, Script::Inherited].contains(script));
        let script =
            tally.sums.scripts.entry(script.unwrap_or(Script::Common).full_name()).or_default();
        script.words += count;
        if tally.loss.total() == 0 || !self.is_unknown(word) {
            return;
        }
        let is_wordpiece = self.tokenizer.kind() == Kind::WordPiece;
        if is_wordpiece && word.chars().count() > MAX_WORD_CHARS {
            tally.sums.overlong_words += count;
        } else {
            script.unknown_words += count;
            let missing = word
                .char_indices()
                .filter(|&(at, c)| !self.letters.contains(&(c, is_wordpiece && at > 0)));
            missing.for_each(|(_, c)| *tally.uncovered.entry(c).or_default() += count);
        }
    }
}

impl CorpusCounts {
    fn absorb(&mut self, other: Self) {
        let (sums, more) = (&mut self.sums, other.sums);
        sums.pieces += more.pieces;
        sums.characters += more.characters;
        sums.overlong_words += more.overlong_words;
        sums.with_joiners += more.with_joiners;
        sums.better_composed += more.better_composed;
        sums.better_decomposed += more.better_decomposed;
        if sums.sigma_words.len() < MAX_SIGMA_WORDS {
            sums.sigma_words.extend(more.sigma_words);
        }
        for (name, counts) in more.scripts {
            let sum = sums.scripts.entry(name).or_default();
            sum.words += counts.words;
            sum.unknown_words += counts.unknown_words;
        }
        self.loss += other.loss;
        self.used.extend(other.used);
        for (sums, counts) in
            [(&mut self.uncovered, other.uncovered), (&mut self.characters, other.characters)]
        {
            counts.into_iter().for_each(|(c, count)| *sums.entry(c).or_default() += count);
        }
    }
}

fn ranked(counts: &HashMap<char, u64>, mut keep: impl FnMut(char) -> bool) -> Vec<CharacterCount> {
    let kept = counts.iter().filter(|(c, _)| keep(**c));
    let mut ranked: Vec<_> =
        kept.map(|(&character, &count)| CharacterCount { character, count }).collect();
    ranked.sort_unstable_by_key(|entry| (Reverse(entry.count), entry.character));
    ranked
}

impl Coverage {
    /// Without `rules`, words are cut as a cased BERT cuts them.
    pub(crate) fn measure(
        corpus: &Corpus,
        tokenizer: Tokenizer,
        rules: Option<&Rules>,
        threads: usize,
    ) -> Result<Self> {
        let (tokenizer, rules) =
            (Arc::new(tokenizer), rules.cloned().unwrap_or(Rules::bert(false, false)));
        let letters = tokenizer.tokens().iter().filter_map(|token| {
            let inside = token.strip_prefix(PREFIX);
            Some((inside.unwrap_or(token).parse().ok()?, inside.is_some()))
        });
        let mut counter = Counter {
            letters: Arc::new(letters.collect()),
            encoder: tokenizer.encoder(),
            tokenizer: tokenizer.clone(),
        };
        let mut splitter = Splitter::new(&rules);
        let count = move |block: Result<Block>| {
            let block = block?;
            Ok((counter.block(&block.text, &mut splitter)?, block.position, block.counts))
        };
        let (mut all, mut read, mut progress) = (
            CorpusCounts::default(),
            ReadCounts::default(),
            Progress::new("reading", 0, corpus.bytes()),
        );
        for counted in ordered_map(corpus.blocks(), threads, 2, count) {
            let (tally, position, counts) = counted?;
            all.absorb(tally);
            read = counts;
            progress.bytes(position);
        }
        read.warn_of_losses();

        // Only for WordPiece do we know which characters the normalizer deletes.
        if tokenizer.kind() != Kind::WordPiece {
            all.characters.clear();
        }
        let (mut actual, mut gentle) =
            (Splitter::new(&rules), Splitter::new(&Rules { strip_accents: false, ..rules }));
        let words = all.sums.scripts.values().map(|script| script.words).sum();
        let is_unused = |(token, id): &(&String, u32)| {
            !all.used.contains(id) && !is_reserved(token) && !tokenizer.special_ids().contains(id)
        };
        Ok(Self {
            words,
            pieces_per_word: all.sums.pieces as f64 / words.max(1) as f64,
            unknown_words: all.sums.scripts.values().map(|script| script.unknown_words).sum(),
            unknown_characters: all.loss.unknown,
            overlong_characters: all.loss.overlong,
            unused_tokens: tokenizer.tokens().iter().zip(0..).filter(is_unused).count(),
            uncovered_characters: ranked(&all.uncovered, |_| true),
            deleted_characters: ranked(&all.characters, |c| {
                actual.normalize(&c.to_string()).is_empty()
            }),
            stripped_characters: ranked(&all.characters, |c| {
                let left = actual.normalize(&c.to_string());
                !left.is_empty() && left != gentle.normalize(&c.to_string())
            }),
            ..all.sums
        })
    }

    /// A composed vocabulary also spells a word better in parts where it lacks a rare letter.
    pub(crate) fn is_vocabulary_decomposed(&self) -> bool {
        self.better_decomposed > self.better_composed && self.better_decomposed * 100 > self.words
    }
}

/// The first few characters, with their code points and counts.
pub(crate) fn list<'a>(characters: impl IntoIterator<Item = &'a CharacterCount>) -> String {
    let shown = characters.into_iter().take(8).map(|CharacterCount { character, count }| {
        format!("\"{character}\" U+{:04X} ({})", *character as u32, toolkit::console::count(*count))
    });
    shown.collect::<Vec<_>>().join(", ")
}
