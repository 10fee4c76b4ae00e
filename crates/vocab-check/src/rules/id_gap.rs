use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "id-gap",
    severity: Severity::Error,
    applies_to: Kinds::All,
    summary: "An id belongs to no token, or to two.",
    why: "With a gap, the top id is past a table that is sized by the number of tokens. \
        Two tokens with one id cannot be told apart, and saving as `vocab.txt` shifts \
        every later id.",
    remedy: "number the tokens from 0 without gaps; fill a gap under a trained model with \
        [unusedN]",
    example: "A `tokenizer.json` whose ids go 0, 1, 2, 4.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let Some(table) = subject.tables().last() else { return };
    let listed =
        table.entries.iter().map(|entry| (entry.id, &*entry.token, table.file, Some(entry.line)));
    let added = subject.added.iter().filter(|(_, added)| table.find(&added.content).is_none());
    let mut all: Vec<_> = listed
        .chain(added.map(|(file, added)| (added.id as usize, &*added.content, *file, None)))
        .collect();
    all.sort_by_key(|(id, ..)| *id);
    all.dedup_by_key(|(id, token, ..)| (*id, *token));
    let excused = subject.harmless_earlier_ids();
    let (mut expected, mut previous) = (0, "");
    for (id, token, file, line) in all {
        if id < expected {
            findings.add(file, line, || {
                format!("{} and {} share the id {id}", quoted(previous), quoted(token))
            });
        } else if (expected..id).any(|unused| !excused.contains(&unused)) {
            findings.add(file, line, || {
                format!("no token has the id {expected}; the next is {}, with {id}", quoted(token))
            });
        }
        (expected, previous) = (id + 1, token);
    }
}
