use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "stored-truncation",
    severity: Severity::Note,
    applies_to: Kinds::All,
    summary: "`tokenizer.json` has truncation or padding switched on.",
    why: "The setting is saved by accident after one call that used it. Code that loads \
        the file with `tokenizers` then silently cuts or pads every text. \
        `shard-writer` ignores both.",
    remedy: "set \"truncation\" and \"padding\" to null",
    example: "`\"truncation\": {\"max_length\": 128, ...}`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let Some((table, json)) = &subject.json else { return };
    for (name, setting) in [("truncation", &json.truncation), ("padding", &json.padding)] {
        if !setting.is_null() {
            findings.add(table.file, None, || {
                format!("{name} is on, and `tokenizers` applies it to every text")
            });
        }
    }
}
