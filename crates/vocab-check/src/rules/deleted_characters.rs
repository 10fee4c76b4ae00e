use unicode_categories::UnicodeCategories;
use unicode_script::{Script, UnicodeScript};

use tokenizer::spelling::JOINERS;

use super::prelude::*;
use crate::corpus::{CharacterCount, list};

pub(super) const RULE: Rule = Rule {
    name: "deleted-characters",
    severity: Severity::Warning,
    applies_to: Kinds::WordPiece,
    summary: "With `--corpus`: the normalizer deletes characters or takes them apart.",
    why: "Accent stripping removes every nonspacing mark. In Hindi and Thai those are \
        vowels, in Japanese they tell が from か, and Korean syllables are left as loose \
        letters. That is a warning once it touches one word in a hundred. Stripped \
        Latin, Greek and Cyrillic accents, and deleted control characters, are a note.",
    remedy: "for a new vocabulary, train without --strip-accents; otherwise choose a cased \
        model; if U+200B parts the words, give `vocab-train --word-delimiter U+200B`; other control \
        characters need nothing done",
    example: "Hindi against `bert-base-uncased`, where कुल and कल become the same word.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(corpus), Some(table)) = (&subject.coverage, subject.main()) else { return };
    let is_spelling = |entry: &&CharacterCount| {
        let accented = [
            Script::Latin,
            Script::Greek,
            Script::Cyrillic,
            Script::Common,
            Script::Inherited,
            Script::Unknown,
        ];
        !accented.contains(&entry.character.script()) && !entry.character.is_other()
    };
    for (characters, harm) in [
        (&corpus.deleted_characters, "deletes"),
        (&corpus.stripped_characters, "strips or takes apart"),
    ] {
        // Those have a rule of their own.
        let is_joiner =
            |entry: &&CharacterCount| corpus.with_joiners > 0 && JOINERS.contains(&entry.character);
        let (mut shown, others): (Vec<&CharacterCount>, Vec<_>) =
            characters.iter().filter(|entry| !is_joiner(entry)).partition(is_spelling);
        let is_harmful = shown.iter().map(|entry| entry.count).sum::<u64>() * 100 > corpus.words;
        findings.severity = if is_harmful { Severity::Warning } else { Severity::Note };
        shown.extend(others);
        if !shown.is_empty() {
            findings.add(table.file, None, || format!("the normalizer {harm} {}", list(shown)));
        }
    }
}
