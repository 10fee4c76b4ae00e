//! The encoders, against the `tokenizers` crate.

mod other_kinds;
mod reference;
