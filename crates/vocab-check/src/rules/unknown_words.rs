use super::prelude::*;
use tokenizer::spelling::are_alike;
use tokenizer::stored::capitalized_share;
use tokenizer::{Form, PREFIX};
use toolkit::console::percent;
use unicode_script::UnicodeScript;

use crate::corpus::Coverage;

pub(super) const RULE: Rule = Rule {
    name: "unknown-words",
    severity: Severity::Warning,
    applies_to: Kinds::All,
    summary: "With `--corpus`: over 1% of a script's words become the unknown token.",
    why: "The model learns nothing about those words. Scripts with under 1% of the \
        corpus are left to the table that `--corpus` prints.",
    remedy: "mend the cause that the message names, or cover the characters with \
        `vocab-train --extend`",
    example: "Capitalized words against an uncased vocabulary with lowercasing off.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(corpus), Some(table)) = (&subject.coverage, subject.main()) else { return };
    for (name, script) in &corpus.scripts {
        let unknown = percent(script.unknown_words, script.words);
        if unknown > 1.0 && percent(script.words, corpus.words) >= 1.0 {
            let cause = cause(subject, corpus, table, name).unwrap_or_default();
            findings.add(table.file, None, || {
                format!("{unknown:.1}% of the words in the {name} script are unknown{cause}")
            });
        }
    }
}

fn cause(subject: &Subject, corpus: &Coverage, table: &Table, script: &str) -> Option<String> {
    let is_mostly = |words: u64| 2 * words >= corpus.unknown_words;
    if is_mostly(corpus.better_composed) {
        return Some("; the text is decomposed (NFD) and the vocabulary composed (NFC)".into());
    } else if corpus.is_vocabulary_decomposed() && is_mostly(corpus.better_decomposed) {
        return Some("; the text is composed (NFC) and the vocabulary decomposed (NFD)".into());
    }
    let mut uncovered = corpus.uncovered_characters.iter().map(|entry| entry.character);
    let c = uncovered.find(|c| c.script().full_name() == script)?;
    let has =
        |c: char| table.find(&c.to_string()).or(table.find(&format!("{PREFIX}{c}"))).is_some();
    let is_uncased = subject.rules.is_some() && capitalized_share(table.tokens()) <= 0.01;
    let letters = table.tokens().filter_map(|token| token.parse::<char>().ok());
    let base = Form::Nfd.apply(&c.to_string()).chars().next().filter(|&base| base != c);
    if c.is_uppercase() && is_uncased && c.to_lowercase().all(has) {
        Some("; the vocabulary has their small letters, so lowercasing should be on".into())
    } else if let Some(twin) = letters
        .filter(|own| own.is_alphabetic())
        .find(|&own| are_alike(c, own) && own.script() == c.script())
    {
        Some(format!(
            "; the text has {c} where the vocabulary has its look-alike {twin}, which `vocab-train --extend` mends with --replace {c}={twin}"
        ))
    } else {
        base.filter(|&base| has(base))
            .map(|_| "; the vocabulary has their letters without the accents".into())
    }
}
