use super::prelude::*;
use tokenizer::stored::Impostor;

pub(super) const RULE: Rule = Rule {
    name: "lfs-pointer",
    severity: Severity::Error,
    applies_to: Kinds::All,
    summary: "A Git LFS pointer stands in place of the file.",
    why: "A clone made without Git LFS holds three lines of text where each large file \
        should be. Readers take them for a vocabulary of three tokens.",
    remedy: "fetch the file with `git lfs install && git lfs pull`",
    example: "A `vocab.txt` that starts with `version https://git-lfs.github.com/spec/v1`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let pointers =
        subject.impostors.iter().filter(|(_, impostor)| *impostor == Impostor::LfsPointer);
    for (file, _) in pointers {
        findings
            .add(&file.label, Some(1), || "this is a Git LFS pointer, not the vocabulary".into());
    }
    // A checkout for linting often leaves the weights out on purpose.
    findings.severity = Severity::Note;
    if let Some(weights) = &subject.model.pointer {
        findings.add(weights, None, || {
            "this is a Git LFS pointer, so the embedding's size is not checked".into()
        });
    }
}
