use super::prelude::*;
use hashbrown::HashMap;

pub(super) const RULE: Rule = Rule {
    name: "files-disagree",
    severity: Severity::Error,
    applies_to: Kinds::All,
    summary: "Two of the tokenizer's files disagree on an id or on the normalization.",
    why: "Which file wins depends on the library and its version: Transformers takes the \
        tokens from `tokenizer.json` and, for `BertTokenizer`, the casing from \
        `tokenizer_config.json`, while `tokenizers` alone reads only the first. The \
        same text then gets different ids in training and in use.",
    remedy: "decide which file is right, and save the tokenizer again from that one",
    example: "`vocab.txt` was edited and `tokenizer.json` was not.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    if let (Some(list), Some((table, _))) = (&subject.list, &subject.json) {
        lists(subject, list, table, findings);
    }
    let excused = subject.harmless_earlier_ids();
    let mut first_added = HashMap::new();
    for (file, added) in &subject.added {
        let listed =
            subject.tables().filter_map(|table| Some((table.file, table.find(&added.content)?.id)));
        let earlier = *first_added.entry(&added.content).or_insert((*file, added.id as usize));
        if let Some((other, id)) = listed
            .chain([earlier])
            .find(|(_, id)| *id != added.id as usize && !excused.contains(id))
        {
            findings.add(file, None, || {
                format!(
                    "{} has the id {} here, and {id} in {}",
                    quoted(&added.content),
                    added.id,
                    other.display()
                )
            });
        }
    }
    if let Some((table, json)) = &subject.json {
        for (token, id) in json.template_ids() {
            if let Some(real) = subject
                .id_of(table, token)
                .filter(|&real| real as u64 != id && !excused.contains(&real))
            {
                findings.add(table.file, None, || format!("the post-processor adds {} as id {id}, and the vocabulary has it as {real}", quoted(token)));
            }
        }
    }
    normalization(subject, findings);
}

fn lists(subject: &Subject, list: &Table, json: &Table, findings: &mut Findings) {
    let other = json.file.display();
    let excused = subject.harmless_earlier_ids();
    for Entry { token, id, line } in list.entries.iter().filter(|entry| !is_blank(&entry.token)) {
        match subject.id_of(json, token).or_else(|| subject.id_of(json, token.trim_end())) {
            Some(theirs) if theirs == *id || excused.contains(id) => {}
            Some(theirs) => findings.add(list.file, Some(*line), || {
                format!("{} has the id {id} here, and {theirs} in {other}", quoted(token))
            }),
            None => findings
                .add(list.file, Some(*line), || format!("{} is not in {other}", quoted(token))),
        }
    }
    for Entry { token, id, line } in json.entries.iter().filter(|entry| !is_blank(&entry.token)) {
        if list.find(token).is_none()
            && list.entries.get(*id).is_none_or(|listed| listed.token.trim_end() != token)
        {
            findings.add(json.file, Some(*line), || {
                format!("{} is not in {}", quoted(token), list.file.display())
            });
        }
    }
}

fn normalization(subject: &Subject, findings: &mut Findings) {
    let Some(table) = subject.tables().last() else { return };
    let settings_file = subject.files.config.as_ref().map_or(table.file, |file| &file.label);
    let origin = match &subject.json {
        Some(_) => format!("in {}", table.file.display()),
        // Our tools go by the tokens and write the setting out, so only the folder itself misleads.
        None => {
            findings.severity = Severity::Warning;
            findings.help = "set it in tokenizer_config.json".into();
            "by the tokens".into()
        }
    };
    for difference in subject.rules.iter().flat_map(|rules| subject.settings.overrides(rules)) {
        findings.add(settings_file, None, || format!("{difference} {origin}"));
    }
    if let Some(replaced) =
        subject.json.as_ref().and_then(|(_, json)| subject.settings.replaces_pipeline(json))
    {
        findings.severity = Severity::Warning;
        findings.help = "set tokenizer_class in tokenizer_config.json".into();
        findings.add(table.file, None, || replaced);
    }
    if let Some(difference) =
        subject.json.as_ref().and_then(|(_, json)| subject.settings.splits_versions(json))
    {
        findings.severity = Severity::Warning;
        findings.help = "set add_prefix_space as it was when the model was trained".into();
        findings.add(table.file, None, || difference);
    }
}
