use std::borrow::Cow;

use super::prelude::*;
use tokenizer::stored::is_reserved;
use tokenizer::{MAX_WORD_CHARS, PREFIX, Splitter};

pub(super) const RULE: Rule = Rule {
    name: "unreachable-token",
    severity: Severity::Note,
    applies_to: Kinds::WordPiece,
    summary: "No text can produce a token.",
    why: "Text is normalized and split at spaces, punctuation and ideographs before \
        WordPiece sees it, so a token that spans such a split, or that the normalizer \
        would change, only takes up a row. Google's own vocabularies have hundreds. \
        Reserved tokens such as `[unused1]` are not counted.",
    remedy: "nothing needs to be done, unless there are so many that the normalization \
        looks wrong",
    example: "`##.`, or `e-mail`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(table), Some(rules)) = (subject.main(), &subject.rules) else { return };
    let mut splitter = Splitter::new(rules);
    let mut is_reachable = |token: &str| {
        // A continuation must survive after a letter.
        let word = token
            .strip_prefix(PREFIX)
            .filter(|rest| !rest.is_empty())
            .map_or(token.into(), |rest| Cow::from(format!("a{rest}")));
        let mut survives = false;
        splitter.words(&word, |found| survives |= found == word);
        survives && word.chars().count() <= MAX_WORD_CHARS
    };
    let is_word = |entry: &&Entry| !is_reserved(&entry.token) && !is_blank(&entry.token);
    let unreachable: Vec<&Entry> =
        table.entries.iter().filter(is_word).filter(|entry| !is_reachable(&entry.token)).collect();
    if let Some(first) = unreachable.first() {
        let tokens = sample(unreachable.iter().map(|entry| &*entry.token));
        findings.add(table.file, Some(first.line), || {
            format!("tokens that no text can produce: {tokens}")
        });
    }
}
