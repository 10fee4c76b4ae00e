use super::prelude::*;
use crate::model::ModelFiles;

pub(super) const RULE: Rule = Rule {
    name: "embedding-size",
    severity: Severity::Error,
    applies_to: Kinds::All,
    summary: "The model's embedding table does not fit the vocabulary.",
    why: "An id past the table crashes training when it first occurs, which for a rare \
        token can take days. A table that is rounded up to a multiple of 8 or 64 is \
        harmless and only a note. A much larger one is a warning: it usually belongs \
        to another tokenizer.",
    remedy: "use the tokenizer that the model was trained with, or resize the embeddings \
        and correct vocab_size",
    example: "A tokenizer with 30,524 tokens beside a `config.json` with `\"vocab_size\": \
        30522`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (Some(size), ModelFiles { vocab_size, rows, .. }) = (subject.size(), &subject.model) else {
        return;
    };
    if let (Some((config, stated)), Some((weights, rows))) = (vocab_size, rows)
        && stated != rows
    {
        findings.add(config, None, || {
            format!(
                "vocab_size is {stated}, but the embedding in {} has {rows} rows",
                weights.display()
            )
        });
    }
    let Some((file, rows)) = vocab_size.iter().chain(rows).min_by_key(|(_, rows)| *rows) else {
        return;
    };
    if *rows < size {
        findings.add(file, None, || {
            format!("the top id is {}, past a vocab_size of {rows} embedding rows", size - 1)
        });
    } else if *rows > size {
        let is_padding = rows % 8 == 0 && rows - size < 128;
        findings.severity = if is_padding { Severity::Note } else { Severity::Warning };
        findings.add(file, None, || {
            format!(
                "the embedding has {rows} rows for {size} tokens, so {} are never used",
                rows - size
            )
        });
    }
}
