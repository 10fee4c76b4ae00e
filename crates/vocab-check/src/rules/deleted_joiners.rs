use super::prelude::*;
use tokenizer::spelling::{JOINERS, is_common};
use toolkit::console::percent;

use crate::corpus::list;

pub(super) const RULE: Rule = Rule {
    name: "deleted-joiners",
    severity: Severity::Warning,
    applies_to: Kinds::WordPiece,
    summary: "With `--corpus`: the normalizer deletes joiners that the language spells with.",
    why: "BERT deletes every character of no width. Persian parts a prefix or suffix from \
        its word with U+200C, and Sinhala, Malayalam and Marathi write letters with U+200D, \
        so different words become one, and the model cannot spell its answers. Joiners in \
        emoji and European scripts are not counted. Under one word in a thousand, this is \
        a note.",
    remedy: "run vocab-train with --keep-joiners",
    example: "Persian \"names\", spelled with U+200C before its plural ending.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(corpus), Some(table)) = (&subject.coverage, subject.main()) else { return };
    let deleted = Vec::from_iter(
        corpus.deleted_characters.iter().filter(|entry| JOINERS.contains(&entry.character)),
    );
    if !is_common(corpus.with_joiners, corpus.words) {
        findings.severity = Severity::Note;
    }
    if corpus.with_joiners > 0 && !deleted.is_empty() {
        let share = percent(corpus.with_joiners, corpus.words);
        findings.add(table.file, None, || {
            format!(
                "{share:.2}% of the words are spelled with a joiner that is deleted: {}",
                list(deleted)
            )
        });
    }
}
