//! `score --candidates`: the likeliest way to write a text that has alternatives in braces.

use bert_infer::Loaded;
use bert_infer::texts;
use bert_infer::texts::Texts;
use bert_tasks::mlm::likelihood::Pll;
use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console::escape;
use toolkit::{Error, Outcome, Result};

use crate::table::points;

/// For one text. Each group of braces multiplies their number.
const MAX_CANDIDATES: usize = 1024;

#[derive(Serialize, JsonSchema)]
pub(crate) struct Choice {
    /// From 1.
    line: usize,
    /// The first of `candidates`.
    best: String,
    /// The likeliest first. Those with unknown tokens score too well, and so come last.
    candidates: Vec<Candidate>,
}

#[derive(Serialize, JsonSchema)]
struct Candidate {
    /// The whole text.
    text: String,
    /// What it has in place of each group of braces.
    chosen: Vec<String>,
    log_likelihood: f64,
    /// Its share among the candidates with as few unknown characters as the best; else 0.
    probability: f64,
    unknown_characters: u64,
}

/// Each way to write `text`, with the alternatives that it takes. Braces without a `|` are text.
fn expand(text: &str) -> Result<Vec<(String, Vec<String>)>, String> {
    let mut ways = vec![(String::new(), Vec::new())];
    for part in text.split_inclusive('}') {
        let group = part.strip_suffix('}').and_then(|part| part.rsplit_once('{'));
        let Some((before, inside)) = group.filter(|(_, inside)| inside.contains('|')) else {
            for (text, _) in &mut ways {
                text.push_str(part);
            }
            continue;
        };
        if ways.len() * inside.split('|').count() > MAX_CANDIDATES {
            return Err(format!("has more than the limit of {MAX_CANDIDATES} candidates"));
        }
        let longer = ways.iter().flat_map(|(text, chosen)| {
            inside.split('|').map(move |one| {
                (format!("{text}{before}{one}"), [&chosen[..], &[one.into()]].concat())
            })
        });
        ways = longer.collect();
    }
    if ways.len() == 1 {
        return Err("has no alternatives".into());
    }
    Ok(ways)
}

impl Choice {
    fn new(line: usize, mut candidates: Vec<Candidate>) -> Self {
        candidates.sort_by(|a, b| {
            let by_unknown = a.unknown_characters.cmp(&b.unknown_characters);
            by_unknown.then(b.log_likelihood.total_cmp(&a.log_likelihood))
        });
        let Candidate { log_likelihood: highest, unknown_characters: fewest, .. } = candidates[0];
        let weight = |candidate: &Candidate| {
            if candidate.unknown_characters == fewest {
                (candidate.log_likelihood - highest).exp()
            } else {
                0.0
            }
        };
        let total: f64 = candidates.iter().map(weight).sum();
        for candidate in &mut candidates {
            candidate.probability = weight(candidate) / total;
        }
        Self { line, best: candidates[0].text.clone(), candidates }
    }

    fn text(&self) -> String {
        let shown = self.candidates.iter().take(5).map(|candidate| {
            format!("{} {}%", escape(&candidate.chosen.join(" … ")), points(candidate.probability))
        });
        format!("{}\n    {}\n", escape(&self.best), Vec::from_iter(shown).join("   "))
    }
}

pub(super) fn run(given: &Texts, loaded: &Loaded, pll: Pll) -> Result<Outcome> {
    let mut written = Vec::new();
    let mut chosen = Vec::new();
    for (text, line) in given.read()?.iter().zip(1..).filter(|(text, _)| !text.trim().is_empty()) {
        let ways = expand(text).map_err(|cause| {
            Error::new(format!("line {line}, \"{text:.40}\", {cause}"))
                .help("put them in braces, as in 'I went {there|their}'")
        })?;
        for (text, alternatives) in ways {
            written.push((text, line));
            chosen.push(alternatives);
        }
    }
    let texts = texts::encode(written.into_iter(), loaded)?;
    texts.iter().try_for_each(|text| text.require_scorable(loaded))?;
    let mut results =
        pll.sums(texts.iter().map(|text| &text.ids[..]), loaded)?.into_iter().zip(chosen);
    let report = Vec::from_iter(texts.chunk_by(|a, b| a.line == b.line).map(|rivals| {
        let candidates =
            rivals.iter().zip(&mut results).map(|(text, (log_likelihood, chosen))| Candidate {
                text: text.text.clone(),
                chosen,
                log_likelihood,
                probability: 0.0,
                unknown_characters: text.loss.total(),
            });
        Choice::new(rivals[0].line, candidates.collect())
    }));
    Ok(Outcome::new(&report, String::from_iter(report.iter().map(Choice::text))))
}
