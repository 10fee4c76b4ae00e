use super::prelude::*;
use tokenizer::{PREFIX, stands_alone};

pub(super) const RULE: Rule = Rule {
    name: "missing-continuation",
    severity: Severity::Note,
    applies_to: Kinds::WordPiece,
    summary: "A letter can start a word but cannot continue one.",
    why: "A word with that letter inside it is unknown unless a longer piece happens to \
        cover it. A list with no `##` piece at all is not judged.",
    remedy: "add the ## forms with `vocab-train --extend` if your text needs them",
    example: "`ș` without `##ș`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(table), Some(rules)) = (subject.main(), &subject.rules) else { return };
    let lacks_form = |entry: &&Entry| {
        entry.token.parse().is_ok_and(|c: char| c.is_alphanumeric() && !stands_alone(c, rules))
            && table.find(&format!("{PREFIX}{}", entry.token)).is_none()
    };
    let letters: Vec<&Entry> = table.entries.iter().filter(lacks_form).collect();
    if let Some(first) =
        letters.first().filter(|_| table.tokens().any(|token| token.starts_with(PREFIX)))
    {
        let letters = sample(letters.iter().map(|entry| &*entry.token));
        findings.add(table.file, Some(first.line), || {
            format!("letters without a ## form, which make words unknown: {letters}")
        });
    }
}
