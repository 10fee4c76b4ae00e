use super::prelude::*;
use toolkit::console::percent;
use unicode_normalization_alignments::UnicodeNormalization;
use unicode_script::UnicodeScript;
use wordpiece::PREFIX;

pub(super) const RULE: Rule = Rule {
    name: "unknown-words",
    severity: Severity::Warning,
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
            let commonest = corpus
                .uncovered_characters
                .iter()
                .find(|entry| entry.character.script().full_name() == *name);
            let cause = commonest.map_or("", |entry| cause(table, entry.character));
            findings.add(table.file, None, || {
                format!("{unknown:.1}% of the words in the {name} script are unknown{cause}")
            });
        }
    }
}

fn cause(table: &Table, c: char) -> &'static str {
    let has =
        |c: char| table.find(&c.to_string()).or(table.find(&format!("{PREFIX}{c}"))).is_some();
    let parts: Vec<char> = c.to_string().nfd().map(|(part, _)| part).collect();
    if c.is_uppercase() && c.to_lowercase().all(has) {
        "; the vocabulary has their small letters, so lowercasing should be on"
    } else if parts.len() > 1 && parts.iter().copied().all(has) {
        "; the text is composed (NFC) and the vocabulary decomposed (NFD)"
    } else if parts.len() > 1 && has(parts[0]) {
        "; the vocabulary has their letters without the accents"
    } else {
        ""
    }
}
