use super::prelude::*;
use hashbrown::HashSet;

pub(super) const RULE: Rule = Rule {
    name: "added-word",
    severity: Severity::Warning,
    applies_to: Kinds::All,
    summary: "A word was added as an \"added token\".",
    why: "Added tokens are matched in the raw text before it is split into words, so \
        they also match inside other words and cut them apart.",
    remedy: "add it as a WordPiece entry instead, as `vocab-train --extend` does",
    example: "After `add_tokens([\"gene\"])`, \"general\" becomes `gene`, `ra`, `##l`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (mut seen, named_special) = (HashSet::new(), subject.settings.extra_special_tokens());
    for (file, added) in subject.added.iter().filter(|(_, added)| seen.insert(&added.content)) {
        let is_role = subject.names.all().contains(&&added.content);
        let is_special = added.special || is_role || named_special.contains(&&*added.content);
        // Runs of spaces, and marks such as `|||EMAIL|||`, occur in no word.
        let is_word = [added.content.chars().next(), added.content.chars().last()]
            .into_iter()
            .flatten()
            .any(char::is_alphanumeric);
        if is_word && !is_special && !added.single_word {
            findings.add(file, None, || {
                format!(
                    "the added token {} also matches inside other words",
                    quoted(&added.content)
                )
            });
        }
    }
}
