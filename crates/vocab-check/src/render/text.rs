//! Findings for people, in the form that editors can jump from.

use toolkit::console::{count, escape, percent};

use tokenizer::Loss;

use crate::corpus::Coverage;
use crate::summary::Summary;

pub(crate) fn text(summary: &Summary) -> String {
    let mut lines = Vec::new();
    for report in &summary.targets {
        for alike in report.findings.chunk_by(|a, b| a.rule == b.rule && a.help == b.help) {
            lines.extend(alike.iter().map(ToString::to_string));
            lines.push(format!("  help: {}", alike[0].help));
        }
        lines.extend(report.corpus.iter().flat_map(|corpus| coverage(&report.target, corpus)));
    }
    lines.push(super::totals(summary));
    lines.join("\n")
}

fn coverage(target: &str, corpus: &Coverage) -> Vec<String> {
    let Coverage { words, pieces_per_word, unused_tokens, .. } = *corpus;
    let (target, words, unused) = (escape(target), count(words), count(unused_tokens));
    let heading = format!(
        "{target} on the corpus: {words} words, {pieces_per_word:.2} pieces a word, {unused} tokens never used"
    );
    let loss = Loss { unknown: corpus.unknown_characters, overlong: corpus.overlong_characters };
    let lost = (loss.total() > 0).then(|| format!("  {}", loss.describe(corpus.characters)));
    let scripts = corpus.scripts.iter().map(|(&name, script)| {
        let (words, unknown) =
            (count(script.words).to_string(), percent(script.unknown_words, script.words));
        let name =
            if name == "Common" { "digits, punctuation".into() } else { format!("{name} script") };
        format!("  {name:<19} {words:>13} words, {unknown:6.2}% unknown")
    });
    [heading].into_iter().chain(scripts).chain(lost).collect()
}
