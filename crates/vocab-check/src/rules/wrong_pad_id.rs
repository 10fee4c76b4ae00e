use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "wrong-pad-id",
    severity: Severity::Error,
    applies_to: Kinds::All,
    summary: "`pad_token_id` in `config.json` is not the padding token's id.",
    why: "PyTorch gives the embedding at `pad_token_id` no gradient from the input, so a \
        real token stays untrained in its place. A BERT config without the key is a warning: \
        Transformers takes 0, and `train` writes the right id out.",
    remedy: "set pad_token_id to the padding token's id, in a copy if the model is on the Hub; but not in \
        a trained RoBERTa, XLM-R or CamemBERT, whose positions follow it: there --swap-vocabulary \
        of `train` mends it",
    example: "`\"pad_token_id\": 0` where `[PAD]` has the id 1.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some((config, stated)), Some(table)) = (&subject.model.pad_token_id, subject.main())
    else {
        return;
    };
    let Some(id) =
        subject.id_of(table, &subject.names.pad).filter(|&id| id as i64 != stated.unwrap_or(0))
    else {
        return;
    };
    let pad = quoted(&subject.names.pad);
    match stated {
        Some(stated) => findings
            .add(config, None, || format!("pad_token_id is {stated}, but {pad} has the id {id}")),
        None => {
            findings.severity = Severity::Warning;
            findings.add(config, None, || {
                format!(
                    "pad_token_id is absent, so Transformers takes 0, but {pad} has the id {id}"
                )
            });
        }
    }
}
