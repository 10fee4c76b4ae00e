use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "wrong-pad-id",
    severity: Severity::Error,
    summary: "`pad_token_id` in `config.json` is not the padding token's id.",
    why: "PyTorch gives the embedding at `pad_token_id` no gradient from the input, so a \
        real token stays untrained in its place.",
    remedy: "set pad_token_id to the padding token's id",
    example: "`\"pad_token_id\": 0` where `[PAD]` has the id 1.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some((config, stated)), Some(table)) = (&subject.model.pad_token_id, subject.main())
    else {
        return;
    };
    if let Some(id) = subject.id_of(table, &subject.names.pad).filter(|&id| id as i64 != *stated) {
        findings.add(config, None, || {
            format!("pad_token_id is {stated}, but {} has the id {id}", quoted(&subject.names.pad))
        });
    }
}
