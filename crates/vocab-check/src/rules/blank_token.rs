use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "blank-token",
    severity: Severity::Warning,
    applies_to: Kinds::WordPiece,
    summary: "A token is nothing but white space.",
    why: "No text can produce it, and readers that trim see an empty token. Alone that \
        is harmless, and Google's Chinese vocabulary has such a line; a second one \
        would collide with it.",
    remedy: "rename it to a new [unusedN]",
    example: "A line that holds only U+2028.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let Some(list) = &subject.list else { return };
    for Entry { token, line, .. } in list
        .entries
        .iter()
        .filter(|entry| is_blank(&entry.token) && strip(&entry.token).len() < entry.token.len())
    {
        findings.add(list.file, Some(*line), || {
            format!(
                "{} is white space, and readers that trim see {}",
                quoted(token),
                quoted(strip(token))
            )
        });
    }
}
