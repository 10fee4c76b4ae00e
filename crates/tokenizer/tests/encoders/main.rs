//! The encoders, against the `tokenizers` crate.

mod other_kinds;
mod reference;

use tokenizer::Tokenizer;

/// Asserts that `tokenizer` gives each of `lines` the ids that `reference` does, with an empty cache and
/// then with a filled one.
#[track_caller]
fn assert_same_ids(
    tokenizer: &Tokenizer,
    reference: &tokenizers::Tokenizer,
    lines: &[String],
    seed: u64,
) {
    let mut encoder = tokenizer.encoder();
    for _cold_then_warm in 0..2 {
        let encoded = encoder.encode(&(lines.join("\n") + "\n")).unwrap();
        assert_eq!(encoded.line_ends.len(), lines.len());
        let mut start = 0;
        for (line, &end) in lines.iter().zip(&encoded.line_ends) {
            let expected = reference.encode_fast(line.as_str(), false).unwrap();
            assert_eq!(encoded.ids[start..end], *expected.get_ids(), "seed {seed}: {line:?}");
            start = end;
        }
    }
}
