use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "lone-carriage-return",
    severity: Severity::Error,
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
    for Entry { token, id, line } in list.entries.iter().filter(|entry| entry.token.contains('\r'))
    {
        findings.add(list.file, Some(*line), || {
            format!("Python ends a line inside {} and `tokenizers` does not, so they disagree on every id from {id} on", quoted(token))
        });
    }
}
