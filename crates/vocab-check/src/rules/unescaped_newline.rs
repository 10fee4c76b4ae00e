use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "unescaped-newline",
    severity: Severity::Error,
    applies_to: Kinds::WordPiece,
    summary: "A token holds a line break, or was written out with one.",
    why: "A trainer that is fed lines with their ends learns both `ab` and `ab` followed \
        by a line feed. Saved one to a line, the second becomes `ab` and an empty \
        line, so the list reads back with repeats, blanks and shifted ids.",
    remedy: "train the vocabulary again on text without line ends; removing lines by hand \
        changes the ids",
    example: "The lines `ab`, then `ab` again, then an empty one.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    if let Some(list) = &subject.list {
        let is_before_blank = |entry: &Entry| {
            list.entries.get(entry.id + 1).is_some_and(|next| next.token.is_empty())
                && entry.id + 2 < list.entries.len()
        };
        for (first, later) in list.repeats().filter(|(first, _)| !first.token.is_empty()) {
            if let Some(broken) = [later, first].into_iter().find(|entry| is_before_blank(entry)) {
                findings.add(list.file, Some(broken.line), || {
                    format!(
                        "{} repeats and is followed by an empty line: the trainer learned it with a newline at its end, and saved that unescaped",
                        quoted(&broken.token)
                    )
                });
            }
        }
    }
    let Some((table, _)) = subject.json.as_ref().filter(|(_, json)| json.is_wordpiece()) else {
        return;
    };
    for entry in table.entries.iter().filter(|entry| entry.token.contains(['\n', '\r'])) {
        findings.add(table.file, Some(entry.line), || {
            format!(
                "{} holds a line break, so a vocab.txt saved from it has other ids",
                quoted(&entry.token)
            )
        });
    }
}
