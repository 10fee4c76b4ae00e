use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "empty-token",
    severity: Severity::Error,
    applies_to: Kinds::WordPiece,
    summary: "An empty line comes before the end of the list.",
    why: "Some readers count it as a token and others skip it, so they disagree on every \
        later id. Empty lines at the very end shift nothing and are a \
        warning: they change the size that most readers report.",
    remedy: "delete the line; under a trained model, put a new [unusedN] on it instead",
    example: "An empty line between `a` and `b`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let Some(list) = &subject.list else { return };
    let last_token = list.entries.iter().rposition(|entry| !entry.token.is_empty()).unwrap_or(0);
    for Entry { id, line, .. } in list.entries.iter().filter(|entry| entry.token.is_empty()) {
        if *id < last_token {
            findings.add(list.file, Some(*line), || {
                format!("an empty token: readers that skip it shift every id from {id} on")
            });
        } else {
            findings.severity = Severity::Warning;
            findings.add(list.file, Some(*line), || {
                format!(
                    "an empty line at the end, which most readers count as a token with id {id}"
                )
            });
        }
    }
}
