use super::prelude::*;
use hashbrown::HashMap;

pub(super) const RULE: Rule = Rule {
    name: "trimmed-collision",
    severity: Severity::Error,
    applies_to: Kinds::WordPiece,
    summary: "Two entries become one when a reader trims white space.",
    why: "`tokenizers` trims the end of each line and Google's reader both ends, while \
        Transformers' own reader trims nothing. For those that trim, the token is \
        repeated and an id is unused.",
    remedy: "remove the entry with white space; under a trained model, rename it to a new \
        [unusedN]",
    example: "`a` on one line, and `a` followed by a space on another.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let Some(list) = &subject.list else { return };
    let mut padded: HashMap<&str, &Entry> = HashMap::new();
    for entry in list.entries.iter().filter(|entry| strip(&entry.token).len() < entry.token.len()) {
        let trimmed = strip(&entry.token);
        let other = list.find(trimmed).unwrap_or_else(|| padded.entry(trimmed).or_insert(entry));
        if other.token != entry.token {
            findings.add(list.file, Some(entry.line), || {
                let (token, twin, unused) = (quoted(&entry.token), quoted(&other.token), entry.id.min(other.id));
                format!("{token} collides with {twin} on line {} once a reader trims them, which leaves id {unused} unused", other.line)
            });
        }
    }
}
