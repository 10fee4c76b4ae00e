use tokenizer::stored::{File, Files};

use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "byte-order-mark",
    severity: Severity::Error,
    applies_to: Kinds::All,
    summary: "A file starts with a byte order mark.",
    why: "`tokenizers` and Transformers keep the mark as part of the first token. That \
        is usually `[PAD]`, which then seems to be missing and is added again with a \
        new id. A JSON file with the mark does not load there at all.",
    remedy: "save the file as UTF-8 without a byte order mark",
    example: "A list that was saved as \"UTF-8 with BOM\".",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let is_marked = |file: &&File| file.bytes.starts_with("\u{feff}".as_bytes());
    let Files { vocab, json, config, special_map, added, .. } = subject.files;
    let others = [json, config, special_map, added, &subject.files.model_config];
    for file in others.into_iter().flatten().filter(is_marked) {
        findings.add(&file.label, Some(1), || {
            "Transformers cannot load JSON that starts with a byte order mark (BOM)".into()
        });
    }
    if let (Some(list), Some(_)) = (&subject.list, vocab.as_ref().filter(is_marked)) {
        let first = quoted(list.tokens().next().unwrap_or_default());
        findings.add(list.file, Some(1), || {
            format!("other readers take the byte order mark (BOM) \u{feff} as part of {first}")
        });
    }
}
