use super::prelude::*;
use tokenizer::spelling::Twins;

pub(super) const RULE: Rule = Rule {
    name: "letter-twins",
    severity: Severity::Warning,
    applies_to: Kinds::WordPiece,
    summary: "The same words are there twice, with two spellings of one letter.",
    why: "A keyboard, an old code page or lowercasing has put a look-alike in a letter's \
        place in part of the corpus, so what the model learns about each word is split in \
        two. Letters that only look alike are not reported: most words with the rarer one \
        must also exist with the other. Under one token in 400, as by chance in a \
        vocabulary for many languages, this is a note.",
    remedy: "train the vocabulary again with the --replace flags that the finding gives",
    example: "Romanian `și` and `şi`, Persian `یک` and `يك`, or Ukrainian with a Latin `i`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(table), Some(rules)) = (subject.main(), &subject.rules) else { return };
    // A token that a replacement has made unreachable splits nothing.
    let is_reachable =
        |token: &&str| !rules.replacements.iter().any(|own| token.contains(&own.from));
    let words =
        subject.coverage.iter().flat_map(|corpus| corpus.sigma_words.iter().map(String::as_str));
    if let Some(twins) = Twins::find(table.tokens().filter(is_reachable), words, rules.lowercase) {
        findings.severity = if twins.are_many() { Severity::Warning } else { Severity::Note };
        findings.help = format!("run vocab-train with {}", twins.remedy());
        findings.add(table.file, None, || twins.to_string());
    }
}
