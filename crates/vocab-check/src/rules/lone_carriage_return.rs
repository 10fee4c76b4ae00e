use super::prelude::*;
use crate::subject::ends_lines_with_cr;

pub(super) const RULE: Rule = Rule {
    name: "lone-carriage-return",
    severity: Severity::Error,
    applies_to: Kinds::WordPiece,
    summary: "A line holds a carriage return that is not part of its end.",
    why: "Python's text files end a line there and `tokenizers` does not, so \
        Transformers' own reader and `tokenizers` give different ids to every later \
        token.",
    remedy: "remove the carriage return, or convert the line ends to LF",
    example: "`a`, a carriage return and `b` on one line.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let Some(list) = &subject.list else { return };
    if subject.files.vocab.as_ref().is_some_and(|file| ends_lines_with_cr(&file.bytes)) {
        return findings.add(list.file, Some(1), || {
            "the lines end with CR alone, so `tokenizers` reads the whole file as one token".into()
        });
    }
    for Entry { token, id, line } in list.entries.iter().filter(|entry| entry.token.contains('\r'))
    {
        findings.add(list.file, Some(*line), || {
            format!("Python ends a line inside {} and `tokenizers` does not, so they disagree on every id from {id} on", quoted(token))
        });
    }
}
