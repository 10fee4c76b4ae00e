use super::prelude::*;
use toolkit::console::count;

pub(super) const RULE: Rule = Rule {
    name: "overlong-words",
    severity: Severity::Warning,
    summary: "With `--corpus`: words have over 100 characters.",
    why: "WordPiece makes each of them one unknown token, whatever pieces it has. In \
        Thai, Lao, Khmer and other scripts without spaces, such a word is a whole \
        sentence. Under one word in a thousand, this is only a note.",
    remedy: "split the text into words first, and give the separator to `vocab-train \
        --word-delimiter`",
    example: "Thai text as it is written.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(corpus), Some(table)) = (&subject.coverage, subject.main()) else { return };
    if corpus.overlong_words * 1000 < corpus.words {
        findings.severity = Severity::Note;
    }
    if corpus.overlong_words > 0 {
        findings.add(table.file, None, || {
            format!("{} words are over the limit of 100 characters and become unknown, as happens in text without spaces", count(corpus.overlong_words))
        });
    }
}
