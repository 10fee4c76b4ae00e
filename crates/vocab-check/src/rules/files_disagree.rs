use super::prelude::*;
use hashbrown::HashMap;

pub(super) const RULE: Rule = Rule {
    name: "files-disagree",
    severity: Severity::Error,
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
    let mut first_added = HashMap::new();
    for (file, added) in &subject.added {
        let listed =
            subject.tables().filter_map(|table| Some((table.file, table.find(&added.content)?.id)));
        let earlier = *first_added.entry(&added.content).or_insert((*file, added.id as usize));
        if let Some((other, id)) = listed.chain([earlier]).find(|(_, id)| *id != added.id as usize)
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
            if let Some(real) = subject.id_of(table, token).filter(|&real| real as u64 != id) {
                findings.add(table.file, None, || format!("the post-processor adds {} as id {id}, and the vocabulary has it as {real}", quoted(token)));
            }
        }
        normalization(subject, table, findings);
    }
}

fn lists(subject: &Subject, list: &Table, json: &Table, findings: &mut Findings) {
    let other = json.file.display();
    for Entry { token, id, line } in list.entries.iter().filter(|entry| !is_blank(&entry.token)) {
        match subject.id_of(json, token).or_else(|| subject.id_of(json, token.trim_end())) {
            Some(theirs) if theirs == *id => {}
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

fn normalization(subject: &Subject, json: &Table, findings: &mut Findings) {
    let (Some(rules), Some(config), settings) =
        (&subject.rules, &subject.files.config, &subject.settings)
    else {
        return;
    };
    // `BertTokenizer` has defaults of its own for what the settings leave out.
    let default = |value| settings.builds_normalizer().then_some(value);
    let lowercase = settings.switch("do_lower_case").or(default(true));
    for (key, stated, actual) in [
        ("do_lower_case", lowercase, rules.lowercase),
        (
            "strip_accents",
            settings.switch("strip_accents").or(default(rules.lowercase)),
            rules.strip_accents,
        ),
        (
            "tokenize_chinese_chars",
            settings.switch("tokenize_chinese_chars").or(default(true)),
            rules.split_ideographs,
        ),
    ] {
        if stated == Some(!actual) {
            let how = if settings.switch(key).is_some() { "is" } else { "is not set, and so is" };
            findings.add(&config.label, None, || {
                format!("{key} {how} {} here, but {actual} in {}", !actual, json.file.display())
            });
        }
    }
    if settings.builds_normalizer() && !rules.replacements.is_empty() {
        findings.add(&config.label, None, || {
            format!("the tokenizer_class here ignores the replacements in {}; PreTrainedTokenizerFast applies them", json.file.display())
        });
    }
}
