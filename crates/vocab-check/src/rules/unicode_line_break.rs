use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "unicode-line-break",
    severity: Severity::Warning,
    applies_to: Kinds::WordPiece,
    summary: "A token holds a character at which Python's `splitlines` ends a line.",
    why: "The usual readers split on LF and keep the token whole. A script that uses \
        `str.splitlines` or `codecs.open` also splits at U+0085, U+2028, U+2029 and a \
        few control characters, and shifts every later id.",
    remedy: "rename the token to a new [unusedN]; no text can produce it",
    example: "`a`, U+2028 and `b` on one line.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let Some(list) = &subject.list else { return };
    let is_break = |c| {
        matches!(c, '\u{b}' | '\u{c}' | '\u{1c}'..='\u{1e}' | '\u{85}' | '\u{2028}' | '\u{2029}')
    };
    for Entry { token, id, line } in
        list.entries.iter().filter(|entry| entry.token.contains(is_break))
    {
        findings.add(list.file, Some(*line), || {
            format!("Python's splitlines() ends a line in {} and `tokenizers` does not, so they disagree from id {id} on", quoted(token))
        });
    }
}
