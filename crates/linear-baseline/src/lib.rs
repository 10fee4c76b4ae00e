//! The cheap model that an encoder has to beat: a linear support vector machine on TF-IDF of word and
//! character n-grams or, for tags, on a window of words.
//!
//! This crate is internal to bertsmith.
//!
//! ```
//! use linear_baseline::Features;
//!
//! let texts = ["good film", "bad film", "so good", "too bad"].map(|text| [text.to_owned()]);
//! let features = Features::of_texts(&texts.each_ref().map(|text| &text[..]), 2);
//! assert_eq!(features.predict_classes(&[1, 0], 2), [1, 0]);
//! ```

mod hashing;
mod svm;
mod texts;
mod words;

pub use crate::svm::Loss;

/// A sparse row: the index and the value of each feature that it has.
type Row = Vec<(u32, f32)>;

/// The rows to train on, and those to predict.
pub struct Features {
    train: Vec<Row>,
    held_out: Vec<Row>,
    /// The number of features.
    width: usize,
}
