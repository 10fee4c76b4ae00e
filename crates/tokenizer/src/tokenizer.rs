//! A tokenizer that is known to be sound: one id for each token, no gap in the ids, all five roles.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use hashbrown::HashMap;
use toolkit::{Error, Result};

use crate::general::General;
use crate::inherited::Inherited;
use crate::pieces::Pieces;
use crate::{Encoded, Encoder, Kind, PREFIX, Rules, Special};

/// A checked tokenizer.
pub struct Tokenizer {
    pub(crate) tokens: Vec<String>,
    pub(crate) special: Special<u32>,
    /// The five roles and any other token that is marked special.
    pub(crate) special_ids: BTreeSet<u32>,
    pub(crate) engine: Engine,
    pub(crate) kind: Kind,
    /// Its `tokenizer.json`, if that holds more than we would write from the rest.
    pub(crate) json: Option<String>,
    pub(crate) inherited: Inherited,
}

pub(crate) enum Engine {
    Native {
        rules: Rules,
        pieces: Arc<Pieces>,
    },
    /// For a tokenizer with a part that ours lacks.
    General(Arc<General>),
}

/// What stands between `[CLS] first` and `second [SEP]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PairTemplate {
    /// How many times `[SEP]`: RoBERTa has two.
    pub separators: usize,
    /// The type id of the second text, 0 or 1.
    pub second_type: u32,
}

impl PairTemplate {
    /// BERT's.
    pub const BERT: Self = Self { separators: 1, second_type: 1 };
}

pub(crate) const SEE_VOCAB_CHECK: &str = "`vocab-check` lists every fault, and how to mend it";

/// The ids of the roles. Fails if a role has no token of its own, or if a token repeats after the
/// first `repeatable` ones, among which the last copy counts.
pub(crate) fn special_ids(
    file: &Path,
    tokens: &[String],
    names: &Special<impl AsRef<str>>,
    repeatable: usize,
) -> Result<Special<u32>> {
    let broken = |cause: String| Error::at(file, cause).help(SEE_VOCAB_CHECK);
    let mut ids = HashMap::with_capacity(tokens.len());
    for (token, id) in tokens.iter().zip(0..) {
        if let Some(first) = ids.insert(token.as_str(), id).filter(|_| id as usize >= repeatable) {
            return Err(broken(format!("\"{token}\" is listed twice, as id {first} and id {id}")));
        }
    }
    let mut found = [0; 5];
    for (role, name) in names.all().map(AsRef::as_ref).into_iter().enumerate() {
        let missing = || broken(format!("the special token \"{name}\" is missing"));
        found[role] = *ids.get(name).ok_or_else(missing)?;
        if found[..role].contains(&found[role]) {
            return Err(broken(format!("the special token \"{name}\" has two roles")));
        }
    }
    Ok(found.into())
}

impl Tokenizer {
    /// A WordPiece tokenizer whose ids are the positions in `tokens`. `file` is for messages.
    pub fn new(
        file: &Path,
        tokens: Vec<String>,
        rules: Rules,
        names: &Special<impl AsRef<str>>,
    ) -> Result<Self> {
        let special = special_ids(file, &tokens, names, 0)?;
        if let Some(id) = tokens.iter().position(|t| t.is_empty() || t.contains(['\n', '\r'])) {
            let fault = if tokens[id].is_empty() { "is empty" } else { "holds a line break" };
            let cause = format!("the token with id {id} {fault}, so readers disagree on later ids");
            return Err(Error::at(file, cause).help(SEE_VOCAB_CHECK));
        }
        let engine = Engine::Native { rules, pieces: Arc::new(Pieces::new(&tokens, special.unk)) };
        Ok(Self {
            tokens,
            special,
            special_ids: special.all().into_iter().copied().collect(),
            engine,
            kind: Kind::WordPiece,
            json: None,
            inherited: Inherited::default(),
        })
    }

    /// The same tokenizer with more WordPiece entries at the end, under `rules`.
    pub fn extended(&self, file: &Path, more: Vec<String>, rules: Rules) -> Result<Self> {
        let tokens = self.tokens.iter().cloned().chain(more).collect();
        let extended = Self::new(file, tokens, rules, &self.special_names())?;
        Ok(Self {
            special_ids: self.special_ids.clone(),
            inherited: self.inherited.clone(),
            ..extended
        })
    }

    /// The tokens, by id.
    pub fn tokens(&self) -> &[String] {
        &self.tokens
    }

    /// The ids of the five roles.
    pub fn special(&self) -> Special<u32> {
        self.special
    }

    /// The spellings of the five roles.
    pub fn special_names(&self) -> Special<&str> {
        self.special.all().map(|&id| self.tokens[id as usize].as_str()).into()
    }

    /// The ids of all special tokens, the five roles included.
    pub fn special_ids(&self) -> &BTreeSet<u32> {
        &self.special_ids
    }

    /// The ids of the special tokens beside the five roles, such as a `[URL]` that stands for links.
    pub fn placeholders(&self) -> impl Iterator<Item = u32> {
        self.special_ids
            .iter()
            .copied()
            .filter(|&id| !self.special_names().all().contains(&&self.token(id)))
    }

    /// How its tokens are spelled.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The normalization, unless the `tokenizers` crate does the encoding.
    pub fn rules(&self) -> Option<&Rules> {
        if let Engine::Native { rules, .. } = &self.engine { Some(rules) } else { None }
    }

    /// How `other` would give other ids, in words. `None` if it would not.
    pub fn difference(&self, other: &Self) -> Option<String> {
        let (size, other_size) = (self.tokens.len(), other.tokens.len());
        self.first_renamed(other)
            .or_else(|| (size != other_size).then(|| format!("{size} tokens against {other_size}")))
            .or_else(|| (self.special != other.special).then(|| "other special tokens".into()))
            .or_else(|| {
                let is_same = self.rules() == other.rules()
                    && (self.rules().is_some() || self.digest() == other.digest());
                (!is_same).then(|| "the same tokens, but other casing or normalization".into())
            })
    }

    /// Why a model that was trained with this tokenizer would misread `other`'s ids, in words.
    /// Further tokens and replacements do no harm.
    pub fn conflict(&self, other: &Self) -> Option<String> {
        self.first_renamed(other).or_else(|| {
            let (own, other) = self.rules().zip(other.rules())?;
            if (own.lowercase, own.strip_accents) != (other.lowercase, other.strip_accents) {
                return Some("other casing or accents".into());
            }
            (own.split_ideographs != other.split_ideographs)
                .then(|| "only one splits ideographs".into())
        })
    }

    /// The first id that both have and that means something else in `other`, in words.
    fn first_renamed(&self, other: &Self) -> Option<String> {
        let (id, (own, theirs)) =
            self.tokens.iter().zip(&other.tokens).enumerate().find(|(_, (a, b))| a != b)?;
        Some(format!("id {id} is \"{own}\" against \"{theirs}\""))
    }

    /// An encoder with an empty cache.
    pub fn encoder(&self) -> Encoder {
        Encoder::new(self)
    }

    /// Appends the pieces of one word that is already normalized, or of a longer `##` piece. Needs
    /// [`Tokenizer::rules`].
    pub fn encode_word(&self, word: &str, ids: &mut Vec<u32>) {
        if let Engine::Native { pieces, .. } = &self.engine {
            pieces.encode(word, ids);
        }
    }

    /// A text as a model reads it: between `[CLS]` and `[SEP]`, with spellings such as `[MASK]`
    /// taken as the special tokens.
    pub fn encode_prompt(&self, encoder: &mut Encoder, mut text: &str) -> Result<Encoded> {
        let mut prompt = Encoded { ids: vec![self.special.cls], ..Encoded::default() };
        loop {
            let found = self.special.all().into_iter().filter_map(|&id| {
                let spelling = Some(&self.tokens[id as usize]).filter(|token| !token.is_empty())?;
                text.find(spelling).map(|at| (at, std::cmp::Reverse(spelling.len()), id))
            });
            let next = found.min();
            let [strips_left, strips_right] = next.map_or([false; 2], |(.., id)| self.strips(id));
            let before = &text[..next.map_or(text.len(), |(at, ..)| at)];
            let part = encoder.encode(if strips_left { before.trim_end() } else { before })?;
            prompt.ids.extend(part.ids);
            prompt.loss += part.loss;
            let Some((at, length, id)) = next else { break };
            prompt.ids.push(id);
            text = &text[at + length.0..];
            if strips_right {
                text = text.trim_start();
            }
        }
        prompt.ids.push(self.special.sep);
        Ok(prompt)
    }

    /// Whether a special token takes the white space before it, and after it, as RoBERTa's mask does.
    fn strips(&self, id: u32) -> [bool; 2] {
        self.added_token(id).map_or([false; 2], |token| [token.lstrip, token.rstrip])
    }

    /// How a special token is matched, unless that is simply as it is written.
    pub(crate) fn added_token(&self, id: u32) -> Option<&tokenizers::AddedToken> {
        let Engine::General(general) = &self.engine else { return None };
        general.pipeline.get_added_vocabulary().get_added_tokens_decoder().get(&id)
    }

    /// How it joins the two texts of a pair.
    pub fn pair_template(&self) -> PairTemplate {
        let Engine::General(general) = &self.engine else { return PairTemplate::BERT };
        let Ok(pair) = general.pipeline.encode(("a", "a"), true) else { return PairTemplate::BERT };
        let mut runs =
            pair.get_special_tokens_mask().chunk_by(|a, b| a == b).filter(|run| run[0] == 1);
        match (runs.nth(1), runs.next(), pair.get_type_ids().last()) {
            (Some(between), Some(_end), Some(&second_type)) => {
                PairTemplate { separators: between.len().min(2), second_type: second_type.min(1) }
            }
            _ => PairTemplate::BERT,
        }
    }

    /// The token with this id. A model's table may have rows past the vocabulary.
    pub fn token(&self, id: u32) -> &str {
        &self.tokens[if (id as usize) < self.tokens.len() { id } else { self.special.unk } as usize]
    }

    /// Joins tokens into text as `tokenizers`' WordPiece decoder does.
    pub fn decode(&self, ids: &[u32]) -> String {
        if let Engine::General(general) = &self.engine
            && let Ok(text) = general.pipeline.decode(ids, false)
        {
            return text;
        }
        let mut text = String::new();
        for token in ids.iter().map(|&id| self.token(id)) {
            let continuation = token.strip_prefix(PREFIX).filter(|_| !text.is_empty());
            if continuation.is_none()
                && !text.is_empty()
                && !token.starts_with(['.', '?', '!', ','])
            {
                text.push(' ');
            }
            text.push_str(continuation.unwrap_or(token));
        }
        text
    }
}
