//! Findings for people, in the form that editors can jump from.

use toolkit::console::{count, escape, percent};

use crate::cli::Summary;
use crate::corpus::Coverage;

pub(crate) fn text(summary: &Summary) -> String {
    let mut lines = Vec::new();
    for report in &summary.targets {
        for alike in report.findings.chunk_by(|a, b| a.rule == b.rule) {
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
    let scripts = corpus.scripts.iter().map(|(name, script)| {
        let unknown = percent(script.unknown_words, script.words);
        format!(
            "  {name:<12} {:>13} words, {unknown:6.2}% unknown",
            count(script.words).to_string()
        )
    });
    [heading].into_iter().chain(scripts).collect()
}
