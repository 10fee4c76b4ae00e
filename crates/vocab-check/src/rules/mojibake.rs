use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    name: "mojibake",
    severity: Severity::Warning,
    applies_to: Kinds::WordPiece,
    summary: "Tokens look like UTF-8 that was read as a Western code page.",
    why: "Either the list or the text that it was trained on went through the wrong \
        decoding. Those tokens never match clean text, and the words that they stand \
        for are missing.",
    remedy: "repair the file or the corpus, for example with ftfy, and train the vocabulary \
        again",
    example: "`Ã©` for `é`.",
    check,
};

fn check(subject: &Subject, findings: &mut Findings) {
    let Some(table) = subject.main() else { return };
    let garbled: Vec<_> =
        table.entries.iter().filter_map(|entry| Some((entry, repair(&entry.token)?))).collect();
    if let Some((first, repaired)) = garbled.first() {
        findings.add(table.file, Some(first.line), || {
            let tokens = sample(garbled.iter().map(|(entry, _)| &*entry.token));
            format!("tokens that look like UTF-8 read as Windows-1252 or Latin-1 and saved again: {tokens}; the first would be {}", quoted(repaired))
        });
    }
}

/// Real text in a Western code page is almost never valid UTF-8 as well.
fn repair(token: &str) -> Option<String> {
    if !token.contains(|c| ('\u{c2}'..='\u{f4}').contains(&c)) {
        return None;
    }
    let byte = |c: char| {
        u8::try_from(c).ok().or_else(|| {
            let mut buffer = [0; 4];
            let (bytes, _, failed) = encoding_rs::WINDOWS_1252.encode(c.encode_utf8(&mut buffer));
            (!failed).then(|| bytes[0])
        })
    };
    String::from_utf8(token.chars().map(byte).collect::<Option<_>>()?).ok()
}
