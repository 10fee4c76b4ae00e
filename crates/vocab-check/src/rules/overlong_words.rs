use super::prelude::*;
use toolkit::console::{count, percent};

pub(super) const RULE: Rule = Rule {
    name: "overlong-words",
    severity: Severity::Warning,
    applies_to: Kinds::WordPiece,
    summary: "With `--corpus`: words have over 100 characters.",
    why: "WordPiece makes each of them one unknown token, whatever pieces it has. In \
        Thai, Lao, Khmer and other scripts without spaces, such a word is a whole \
        sentence. Under one character in a hundred, this is only a note.",
    remedy: "split the text into words first, and give the separator to `vocab-train \
        --word-delimiter`",
    example: "Thai text as it is written.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(corpus), Some(table)) = (&subject.coverage, subject.main()) else { return };
    if corpus.overlong_characters * 100 < corpus.characters {
        findings.severity = Severity::Note;
    }
    if corpus.overlong_words > 0 {
        findings.add(table.file, None, || {
            let (words, share) = (count(corpus.overlong_words), percent(corpus.overlong_characters, corpus.characters));
            format!("{words} words, with {share:.2}% of the characters, are over the limit of 100 characters and become unknown, as happens in text without spaces")
        });
    }
}
