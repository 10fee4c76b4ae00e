use super::prelude::*;
use hashbrown::HashMap;
use tokenizer::Form;
use tokenizer::spelling::respelled;

pub(super) const RULE: Rule = Rule {
    name: "normalization-twins",
    severity: Severity::Warning,
    applies_to: Kinds::WordPiece,
    summary: "Two tokens are the same text, composed (NFC) and decomposed (NFD).",
    why: "They look alike and have different ids, so what the model learns about a word \
        is split by how the text happened to be stored.",
    remedy: "run vocab-train with --normalize nfc",
    example: "`á` as U+00E1, and as `a` with U+0301.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let Some(table) = subject.main() else { return };
    // A tokenizer that normalizes to one form can produce only one of the two tokens.
    if subject.rules.as_ref().is_some_and(|rules| rules.form.is_some()) {
        return;
    }
    let mut decomposed: HashMap<String, &Entry> = HashMap::new();
    for entry in table.entries.iter() {
        let Some(form) = respelled(&entry.token, Form::Nfd) else { continue };
        let twin = table.find(&form).unwrap_or_else(|| decomposed.entry(form).or_insert(entry));
        if twin.token != entry.token {
            findings.add(table.file, Some(entry.line.max(twin.line)), || {
                let [a, b] = [entry, twin]
                    .map(|entry| format!("{} on line {}", quoted(&entry.token), entry.line));
                format!("{a} and {b} differ only in Unicode normalization (NFC and NFD)")
            });
        }
    }
}
