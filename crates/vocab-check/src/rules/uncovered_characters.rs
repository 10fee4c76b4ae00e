use super::prelude::*;
use crate::corpus::list;

pub(super) const RULE: Rule = Rule {
    name: "uncovered-characters",
    severity: Severity::Note,
    applies_to: Kinds::All,
    summary: "With `--corpus`: the vocabulary lacks characters that the text uses.",
    why: "One missing character makes its whole word unknown. A trainer that caps its \
        alphabet can drop common ones.",
    remedy: "add them with `vocab-train --extend`, on text that has them",
    example: "Romanian `ș` against a vocabulary that has only `ş`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(corpus), Some(table)) = (&subject.coverage, subject.main()) else { return };
    if !corpus.uncovered_characters.is_empty() {
        findings.add(table.file, None, || {
            format!(
                "the commonest characters that make words unknown: {}",
                list(&corpus.uncovered_characters)
            )
        });
    }
}
