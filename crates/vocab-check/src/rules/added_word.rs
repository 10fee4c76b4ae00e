use super::prelude::*;
use hashbrown::HashSet;
use wordpiece::stored::is_reserved;

pub(super) const RULE: Rule = Rule {
    name: "added-word",
    severity: Severity::Warning,
    summary: "A word was added as an \"added token\".",
    why: "Added tokens are matched in the raw text before it is split into words, so \
        they also match inside other words and cut them apart.",
    remedy: "add it as a WordPiece entry instead, as `vocab-train --extend` does",
    example: "After `add_tokens([\"gene\"])`, \"general\" becomes `gene`, `ra`, `##l`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let mut seen = HashSet::new();
    for (file, added) in subject.added.iter().filter(|(_, added)| seen.insert(&added.content)) {
        let is_role = subject.names.all().contains(&&added.content);
        if !added.special && !added.single_word && !is_role && !is_reserved(&added.content) {
            findings.add(file, None, || {
                format!(
                    "the added token {} also matches inside other words",
                    quoted(&added.content)
                )
            });
        }
    }
}
