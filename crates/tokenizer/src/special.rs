//! The five roles that a masked language model needs a token for.

/// One value for each role, such as its spelling or its id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Special<T> {
    /// Fills a row.
    pub pad: T,
    /// Stands for a word that cannot be spelled.
    pub unk: T,
    /// Opens a sequence.
    pub cls: T,
    /// Closes a sequence.
    pub sep: T,
    /// Hides a target.
    pub mask: T,
}

impl Special<&'static str> {
    /// BERT's spellings.
    pub const BERT: Self =
        Self { pad: "[PAD]", unk: "[UNK]", cls: "[CLS]", sep: "[SEP]", mask: "[MASK]" };

    /// Those of RoBERTa and XLM-R.
    pub const ROBERTA: Self =
        Self { pad: "<pad>", unk: "<unk>", cls: "<s>", sep: "</s>", mask: "<mask>" };

    /// The roles' keys in `tokenizer_config.json`.
    pub const KEYS: Self = Self {
        pad: "pad_token",
        unk: "unk_token",
        cls: "cls_token",
        sep: "sep_token",
        mask: "mask_token",
    };
}

impl<T> Special<T> {
    /// The values in the order of the fields.
    pub fn all(&self) -> [&T; 5] {
        [&self.pad, &self.unk, &self.cls, &self.sep, &self.mask]
    }
}

impl<T> From<[T; 5]> for Special<T> {
    fn from([pad, unk, cls, sep, mask]: [T; 5]) -> Self {
        Self { pad, unk, cls, sep, mask }
    }
}
