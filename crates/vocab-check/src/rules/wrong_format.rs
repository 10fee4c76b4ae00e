use super::prelude::*;
use tokenizer::stored::{Impostor, USE_ANOTHER_MODEL};

pub(super) const RULE: Rule = Rule {
    name: "wrong-format",
    severity: Severity::Error,
    applies_to: Kinds::All,
    summary: "The file is not in the format that its name says.",
    why: "A reader of `vocab.txt` takes every line as a token, whatever the line holds. \
        It loads JSON or a SentencePiece table without complaint, and then nearly \
        every word is unknown.",
    remedy: "save a UTF-8 list with one token a line as vocab.txt, and a whole tokenizer as \
        tokenizer.json",
    example: "A `vocab.txt` that holds `{\"[PAD]\": 0, ...}`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    for (file, impostor) in
        subject.impostors.iter().filter(|(_, impostor)| *impostor != Impostor::LfsPointer)
    {
        if *impostor == Impostor::CountTable && subject.settings.is_beside_model {
            findings.help = USE_ANOTHER_MODEL.into();
        }
        findings.add(&file.label, Some(1), || {
            format!("the file is really {impostor}, and would be misread")
        });
    }
}
