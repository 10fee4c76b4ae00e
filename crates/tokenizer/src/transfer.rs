//! What a token stands for, whatever the kind of its tokenizer, and how another tokenizer spells that.

use hashbrown::HashMap;
use toolkit::Result;

use crate::tokenizer::Engine;
use crate::{Encoder, Kind, PREFIX, Splitter, Tokenizer, is_ideograph};

/// A token's text, without the mark that says where in a word it stands.
pub struct Fragment {
    /// Bytes that make no whole character are U+FFFD.
    pub text: String,
    /// Whether it follows the token before it without a space.
    pub continues: bool,
}

impl Tokenizer {
    /// What the token with this id stands for.
    pub fn fragment(&self, id: u32) -> Fragment {
        let token = self.token(id);
        let after = |text: &str, space: char| Fragment {
            text: text.strip_prefix(space).unwrap_or(text).into(),
            continues: !text.starts_with(space),
        };
        match self.kind {
            Kind::ByteLevel => after(&self.decode(&[id]), ' '),
            Kind::SentencePiece => after(token, '▁'),
            Kind::WordPiece | Kind::Other => {
                let inside = token.strip_prefix(PREFIX).filter(|inside| !inside.is_empty());
                Fragment { text: inside.unwrap_or(token).into(), continues: inside.is_some() }
            }
        }
    }

    /// A token as `pipeline` shows it.
    pub fn display(&self, id: u32) -> String {
        if self.kind == Kind::WordPiece { self.token(id).into() } else { self.decode(&[id]) }
    }

    /// For each token of `other`, the tokens of this tokenizer that spell it. There is at least one.
    pub fn spell_tokens_of(&self, other: &Self) -> Result<Vec<Vec<u32>>> {
        let own_ids: HashMap<&str, u32> = self.tokens.iter().map(String::as_str).zip(0..).collect();
        let is_alike = self.kind == other.kind;
        let mut encoder = self.encoder();
        let spell = |(token, id): (&String, u32)| {
            let role = other.special.all().iter().position(|&&own| own == id);
            let same =
                own_ids.get(token.as_str()).filter(|_| is_alike || other.special_ids.contains(&id));
            if let Some(&own) = role.map(|role| self.special.all()[role]).or(same) {
                return Ok(vec![own]);
            }
            let mut ids = Vec::new();
            match &self.engine {
                Engine::General(general) if is_alike && self.kind != Kind::WordPiece => {
                    general.encode_word(token, &mut ids)?
                }
                _ => self.spell(&other.fragment(id), other.kind, &mut encoder, &mut ids)?,
            }
            Ok(if ids.is_empty() { vec![self.special.unk] } else { ids })
        };
        other.tokens.iter().zip(0..).map(spell).collect()
    }

    /// Appends the pieces of a fragment from a tokenizer of the kind `origin`.
    fn spell(
        &self,
        fragment: &Fragment,
        origin: Kind,
        encoder: &mut Encoder,
        ids: &mut Vec<u32>,
    ) -> Result<()> {
        let Fragment { text, continues } = fragment;
        // WordPiece makes these words of their own, though they seldom follow a space.
        let stands_alone = text.starts_with(|c: char| !c.is_alphanumeric() || is_ideograph(c));
        let is_attached = *continues || (origin == Kind::WordPiece && stands_alone);
        match (&self.engine, self.kind) {
            (Engine::Native { rules, pieces }, _)
                if *continues && (origin == Kind::WordPiece || !stands_alone) =>
            {
                pieces.encode(&[PREFIX, Splitter::new(rules).normalize(text)].concat(), ids)
            }
            (Engine::General(general), Kind::SentencePiece) if is_attached => {
                general.encode_word(text, ids)?
            }
            (_, Kind::ByteLevel) if !is_attached => {
                ids.extend(encoder.encode(&format!(" {text}"))?.ids)
            }
            _ => ids.extend(encoder.encode(text)?.ids),
        }
        Ok(())
    }
}
