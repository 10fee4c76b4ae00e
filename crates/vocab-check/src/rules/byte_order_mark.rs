use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "byte-order-mark",
    severity: Severity::Error,
    summary: "The list starts with a byte order mark.",
    why: "`tokenizers` and Transformers keep the mark as part of the first token. That \
        is usually `[PAD]`, which then seems to be missing and is added again with a \
        new id.",
    remedy: "save the file as UTF-8 without a byte order mark",
    example: "A list that was saved as \"UTF-8 with BOM\".",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(list), Some(file)) = (&subject.list, &subject.files.vocab) else { return };
    if file.bytes.starts_with("\u{feff}".as_bytes()) {
        let first = quoted(list.tokens().next().unwrap_or_default());
        findings.add(list.file, Some(1), || {
            format!("other readers take the byte order mark (BOM) \u{feff} as part of {first}")
        });
    }
}
