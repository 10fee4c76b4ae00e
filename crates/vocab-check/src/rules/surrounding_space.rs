use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "surrounding-space",
    severity: Severity::Error,
    applies_to: Kinds::WordPiece,
    summary: "A token starts or ends with white space.",
    why: "`tokenizers` trims the end of a line, Google's reader both ends, and \
        Transformers' own reader neither. Those that trim give the word this id; the \
        others can never match it, and give other ids for the same text.",
    remedy: "remove the white space",
    example: "`cat` followed by a no-break space.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let Some(list) = &subject.list else { return };
    for Entry { token, id, line } in &list.entries {
        let trimmed = strip(token);
        if trimmed.len() < token.len() && !is_blank(token) && list.find(trimmed).is_none() {
            let trimming = if token.trim_end() == trimmed {
                "`tokenizers` and Google's reader give"
            } else {
                "Google's reader gives"
            };
            findings.add(list.file, Some(*line), || {
                format!(
                    "{}: {trimming} {} the id {id}, and Transformers' own reader does not",
                    quoted(token),
                    quoted(trimmed)
                )
            });
        }
    }
}
