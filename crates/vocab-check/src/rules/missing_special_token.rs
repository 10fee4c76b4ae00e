use super::prelude::*;
use tokenizer::Special;

pub(super) const RULE: Rule = Rule {
    name: "missing-special-token",
    severity: Severity::Error,
    applies_to: Kinds::All,
    summary: "A special token is not in the vocabulary, or two roles share one.",
    why: "Padding, unknown words, the start and end of a sequence and the mask each need \
        an id of their own. Transformers adds a missing one past the end of the \
        embedding table. The spellings come from the tokenizer's settings where it has \
        any, and are BERT's otherwise.",
    remedy: "add the token, or name the one in use in tokenizer_config.json",
    example: "A list with `<unk>` and no `[UNK]`, and no `tokenizer_config.json`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let (names, roles) = (subject.names.all(), Special::KEYS.all());
    for table in subject.tables() {
        for (index, (name, role)) in names.iter().zip(roles).enumerate() {
            if subject.id_of(table, name).is_none() {
                let near = near_match(table, index).map(|entry| {
                    format!("; did you mean {} on line {}?", quoted(&entry.token), entry.line)
                });
                findings.add(table.file, None, || {
                    format!("the {role} {} is missing{}", quoted(name), near.unwrap_or_default())
                });
            } else if let Some(earlier) = names[..index].iter().position(|earlier| earlier == name)
            {
                findings.add(table.file, None, || {
                    format!("{} is both the {} and the {role}", quoted(name), roles[earlier])
                });
            }
        }
    }
    let Some(table) = subject.tables().last() else { return };
    for name in subject.settings.extra_special_tokens() {
        if subject.id_of(table, name).is_none() {
            findings.add(table.file, None, || {
                format!("the additional special token {} is missing", quoted(name))
            });
        }
    }
}

/// A token that other tokenizers use for the role with this index.
fn near_match<'a>(table: &'a Table, role: usize) -> Option<&'a Entry<'a>> {
    let spellings =
        [["pad", "padding"], ["unk", "unknown"], ["cls", "s"], ["sep", "/s"], ["mask", "msk"]]
            [role];
    table.entries.iter().find(|entry| {
        let bare = entry.token.trim().trim_matches(['[', ']', '<', '>', '|', '\u{feff}']);
        bare.len() < entry.token.len()
            && spellings.iter().any(|spelling| bare.eq_ignore_ascii_case(spelling))
    })
}
