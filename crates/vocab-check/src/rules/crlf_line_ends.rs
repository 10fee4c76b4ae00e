use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "crlf-line-ends",
    severity: Severity::Note,
    applies_to: Kinds::WordPiece,
    summary: "Lines end with CRLF.",
    why: "The usual readers give the same ids as with LF. A script that splits on LF \
        alone keeps a carriage return on every token.",
    remedy: "convert the line ends to LF, and mark the file -text in .gitattributes",
    example: "A list that Git checked out on Windows.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(list), Some(file)) = (&subject.list, &subject.files.vocab) else { return };
    if let Some(index) =
        file.bytes.split_inclusive(|&byte| byte == b'\n').position(|line| line.ends_with(b"\r\n"))
    {
        findings.add(list.file, Some(index + 1), || {
            "lines end with CRLF; the usual readers give the same ids as with LF".into()
        });
    }
}
