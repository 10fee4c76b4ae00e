use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "empty-token",
    severity: Severity::Error,
    summary: "An empty line comes before the end of the list.",
    why: "Some readers count it as a token and others skip it, so they disagree on every \
        later id. One empty line at the very end shifts nothing and is only a warning: \
        it adds one to the size that most readers report.",
    remedy: "delete the line; under a trained model, put a new [unusedN] on it instead",
    example: "An empty line between `a` and `b`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let Some(list) = &subject.list else { return };
    for Entry { id, line, .. } in list.entries.iter().filter(|entry| entry.token.is_empty()) {
        if *line < list.entries.len() {
            findings.add(list.file, Some(*line), || {
                format!("an empty token: readers that skip it shift every id from {id} on")
            });
        } else {
            findings.severity = Severity::Warning;
            findings.add(list.file, Some(*line), || {
                format!("an empty last line, which most readers count as a token with id {id}")
            });
        }
    }
}
