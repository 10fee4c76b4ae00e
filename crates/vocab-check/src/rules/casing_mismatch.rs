use super::prelude::*;
use tokenizer::stored::{accented_share, capitalized_share};

pub(super) const RULE: Rule = Rule {
    name: "casing-mismatch",
    severity: Severity::Warning,
    applies_to: Kinds::WordPiece,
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
    let capitalized = capitalized_share(table.tokens());
    let is_uncased = || {
        capitalized == 0.0
            && table.tokens().filter(|token| token.starts_with(char::is_lowercase)).count() >= 20
    };
    if rules.lowercase && capitalized > 0.01 {
        findings.add(table.file, None, || {
            "the text is lowercased, so the many tokens with capitals are never used".into()
        });
    } else if !rules.lowercase && is_uncased() {
        findings.add(table.file, None, || {
            "lowercasing is off and no token has a capital, so capitalized words are unknown".into()
        });
    }
    if rules.strip_accents && accented_share(table.tokens()) > 0.01 {
        findings.add(table.file, None, || {
            "accents are stripped, so the many tokens with accents are never used".into()
        });
    }
}
