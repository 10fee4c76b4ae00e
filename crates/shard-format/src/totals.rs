//! The counts of a folder of shards.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    /// The characters behind those, in words that the vocabulary cannot spell.
    #[serde(default)]
    pub unknown_characters: u64,
    /// And in words of over 100 characters.
    #[serde(default)]
    pub overlong_characters: u64,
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
        self.unknown_characters += other.unknown_characters;
        self.overlong_characters += other.overlong_characters;
        self.special_tokens += other.special_tokens;
        self.repeated_tokens += other.repeated_tokens;
        self.padding += other.padding;
        self.slots += other.slots;
        self.units += other.units;
        self.rows += other.rows;
        self.targets += other.targets;
    }
}
