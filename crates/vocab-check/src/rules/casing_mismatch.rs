use super::prelude::*;
use wordpiece::stored::{has_accents, is_cased, is_reserved};

pub(super) const RULE: Rule = Rule {
    name: "casing-mismatch",
    severity: Severity::Warning,
    summary: "The settings for case or accents do not suit the tokens.",
    why: "With lowercasing off, an uncased vocabulary cannot spell any word with a \
        capital. With lowercasing or accent stripping on, the tokens that have \
        capitals or accents are never used.",
    remedy: "set do_lower_case and strip_accents as they were when the vocabulary was \
        trained",
    example: "A cased vocabulary whose `tokenizer_config.json` says `\"do_lower_case\": \
        true`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(table), Some(rules)) = (subject.main(), &subject.rules) else { return };
    let words = || table.tokens().filter(|token| !is_reserved(token));
    let is_uncased = || {
        !words().any(|token| token.contains(|c: char| c.is_uppercase() && c.to_lowercase().ne([c])))
            && words().filter(|token| token.starts_with(char::is_lowercase)).count() >= 20
    };
    if rules.lowercase && is_cased(table.tokens()) {
        findings.add(table.file, None, || {
            "the text is lowercased, so the many tokens with capitals are never used".into()
        });
    } else if !rules.lowercase && is_uncased() {
        findings.add(table.file, None, || {
            "lowercasing is off and no token has a capital, so capitalized words are unknown".into()
        });
    }
    if rules.strip_accents && has_accents(table.tokens()) {
        findings.add(table.file, None, || {
            "accents are stripped, so the many tokens with accents are never used".into()
        });
    }
}
