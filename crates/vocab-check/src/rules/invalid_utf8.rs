use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "invalid-utf8",
    severity: Severity::Error,
    applies_to: Kinds::WordPiece,
    summary: "A line is not valid UTF-8.",
    why: "`tokenizers` and Transformers refuse the whole file.",
    remedy: "convert the file to UTF-8, for example with iconv",
    example: "A list that was saved as Windows-1252, with `é` as the one byte E9.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let Some(file) = subject.list.as_ref().and(subject.files.vocab.as_ref()) else { return };
    for (bytes, line) in file.bytes.split(|&byte| byte == b'\n').zip(1..) {
        if let Err(error) = std::str::from_utf8(bytes) {
            let byte = bytes[error.valid_up_to()];
            findings.add(&file.label, Some(line), || {
                format!("the byte 0x{byte:02X} is not UTF-8, so readers refuse the file")
            });
        }
    }
}
