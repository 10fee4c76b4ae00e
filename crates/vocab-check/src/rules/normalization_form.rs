use super::prelude::*;
use tokenizer::spelling::is_common;
use toolkit::console::percent;

pub(super) const RULE: Rule = Rule {
    name: "normalization-form",
    severity: Severity::Warning,
    applies_to: Kinds::WordPiece,
    summary: "With `--corpus`: the text and the vocabulary are in different Unicode forms.",
    why: "An accented letter can be stored as one character (composed, NFC) or as a letter \
        and marks (decomposed, NFD). The two look the same, and BERT's normalizer leaves \
        them apart, so words in the other form are unknown or cut into small pieces. \
        Under one word in a thousand, this is a note.",
    remedy: "run vocab-train with --normalize nfc",
    example: "Vietnamese that was typed on a Mac, against a vocabulary from the web.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(corpus), Some(table)) = (&subject.coverage, subject.main()) else { return };
    let (words, text, vocabulary) = if corpus.is_vocabulary_decomposed() {
        findings.help =
            "run vocab-train with --normalize nfc, or with --extend and --normalize nfd".into();
        (corpus.better_decomposed, "composed (NFC)", "decomposed (NFD)")
    } else {
        (corpus.better_composed, "decomposed (NFD)", "composed (NFC)")
    };
    if !is_common(words, corpus.words) {
        findings.severity = Severity::Note;
    }
    if words > 0 {
        let share = percent(words, corpus.words);
        findings.add(table.file, None, || {
            format!("{share:.2}% of the words are {text}, and the vocabulary has them {vocabulary}")
        });
    }
}
