use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "duplicate-token",
    severity: Severity::Error,
    applies_to: Kinds::All,
    summary: "A token is listed twice.",
    why: "The last line wins, so the earlier id belongs to no token. The tokenizer then \
        counts fewer tokens than it has ids, and a model sized by that count is \
        overrun by the top id, often weeks into training. A special token that is listed \
        twice in a trained model or in Unigram is only a warning.",
    remedy: "remove one copy and rebuild the shards; under a trained model, rename the \
        earlier copy to a new [unusedN] instead",
    example: "`##ului` on line 407 and on line 812.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    for table in subject.tables() {
        for (first, later) in table.repeats().filter(|(first, _)| !first.token.is_empty()) {
            let is_harmless = subject.is_harmless_repeat(&first.token);
            findings.severity = if is_harmless { Severity::Warning } else { Severity::Error };
            findings.add(table.file, Some(later.line), || {
                format!(
                    "{} is also on line {}; the last wins, so id {} is left unused",
                    quoted(&later.token),
                    first.line,
                    first.id
                )
            });
        }
    }
}
