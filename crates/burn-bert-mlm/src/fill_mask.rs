//! `fill-mask`: the likeliest tokens for each mask.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use bert_infer::texts::{Text, Texts};
use bert_infer::{Loaded, MicroBatch, require_finite};
use bert_model::{Head, Tokens};
use bert_tasks::pretraining::shards;
use clap::Args;
use hdf5_loader::{Dataset, Rows};
use schemars::JsonSchema;
use serde::Serialize;
use tokenizer::Boundary;
use toolkit::console::escape;
use toolkit::{Outcome, Result, parse};

use crate::shared_flags::ModelFlags;

const EXAMPLES: usize = 4;
const EXAMPLE_TOKENS: usize = 24;

#[derive(Args)]
pub(crate) struct Flags {
    /// How many tokens to suggest for each mask
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = parse::within(1_usize, 1 << 23))]
    top_k: usize,

    /// For `bertsmith`: instead of TEXT, hide a word in a few sentences from these shards
    #[arg(long, value_name = "DIR", conflicts_with = "texts", hide = true)]
    examples_from: Option<PathBuf>,

    #[command(flatten)]
    texts: Texts,

    #[command(flatten)]
    pub(crate) model: ModelFlags,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Candidate {
    /// The token's id.
    token: u32,
    /// The token, as `pipeline` shows it.
    token_str: String,
    /// Its probability.
    score: f64,
    /// The text with this token in place of this mask.
    sequence: String,
}

pub(crate) fn run(flags: &Flags, loaded: &Loaded) -> Result<Outcome> {
    let Loaded { model, tokenizer, .. } = loaded;
    let texts = match &flags.examples_from {
        Some(dir) => examples(dir, loaded)?,
        None => flags.texts.encode(loaded)?.0,
    };
    let mask = tokenizer.special().mask;
    let mut report = Vec::new();
    let mut printed = String::new();
    for text in texts {
        text.require_fit(loaded)?;
        let masks: Vec<usize> = (0..text.ids.len()).filter(|&at| text.ids[at] == mask).collect();
        if masks.is_empty() {
            let spelling = tokenizer.token(mask);
            return Err(text
                .error(format!("has no {spelling}"))
                .help(format!("put {spelling} in place of a word")));
        }
        let mut pass = MicroBatch::new(1);
        pass.batch.push(&Tokens::of(&text.ids));
        masks.iter().for_each(|&at| pass.targets[0].push(at as u32, ()));
        writeln!(printed, "{}", escape(&text.text)).ok();
        let logits = pass.logits(model, &Head::LANGUAGE_MODEL);
        require_finite(logits.iter().copied())?;
        for (&at, logits) in masks.iter().zip(logits.chunks(model.config.vocab_size)) {
            let candidates =
                likeliest(logits, tokenizer.tokens().len(), flags.top_k).map(|(token, score)| {
                    let mut ids = text.ids.clone();
                    ids[at] = token;
                    let sequence = tokenizer.decode(&ids[1..ids.len() - 1]);
                    Candidate { token, token_str: tokenizer.display(token), score, sequence }
                });
            let candidates: Vec<Candidate> = candidates.collect();
            let shown = candidates.iter().map(|found| {
                format!(
                    "{} {:.1}%",
                    escape(found.token_str.trim_start_matches(' ')),
                    100.0 * found.score
                )
            });
            writeln!(printed, "    {}", shown.collect::<Vec<_>>().join("   ")).ok();
            report.push(candidates);
        }
    }
    Ok(Outcome::new(&report, printed))
}

/// The top `count` of the first `tokens` ids, with their probabilities.
fn likeliest(logits: &[f32], tokens: usize, count: usize) -> impl Iterator<Item = (u32, f64)> {
    let max = logits.iter().copied().fold(f32::MIN, f32::max);
    let weight = move |logit: f32| f64::from(logit - max).exp();
    let sum: f64 = logits.iter().copied().map(weight).sum();
    let mut ids: Vec<u32> = (0..tokens as u32).collect();
    ids.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
    ids.into_iter().take(count).map(move |id| (id, weight(logits[id as usize]) / sum))
}

/// The first sentences of a dataset, each with a late one-token word hidden.
fn examples(dir: &Path, Loaded { model, tokenizer, .. }: &Loaded) -> Result<Vec<Text>> {
    let dataset = Dataset::open(dir)?.with_loaded_tokenizer(tokenizer)?;
    let rows = shards::one_pass(&dataset, 64, 1, |Rows { rows, .. }| rows.to_vec())?.next();
    let mut rows = rows.transpose()?.unwrap_or_default();
    rows.iter_mut().for_each(|row| row.restore());
    let special = tokenizer.special();
    let longest = EXAMPLE_TOKENS.min(model.config.max_length().saturating_sub(2));
    let sentences =
        rows.iter().flat_map(|row| row.ids.split(|&id| id == special.cls || id == special.sep));
    let example = |sentence: &[u32]| {
        let is_word = |&at: &usize| {
            let continues = |&id: &u32| tokenizer.boundary(id) == Boundary::Continues;
            let text = tokenizer.fragment(sentence[at]).text;
            let is_spelled = !text.is_empty() && text.chars().all(char::is_alphabetic);
            is_spelled && !sentence[at..].iter().take(2).any(continues)
        };
        let mut shown = sentence[..sentence.len().min(longest)].to_vec();
        // At the end of a sentence that was cut short, any model would guess a full stop.
        let margin = if shown.len() < sentence.len() { shown.len() / 3 } else { 0 };
        let at = (2..shown.len() - margin).rfind(is_word)?;
        let hidden = tokenizer.fragment(std::mem::replace(&mut shown[at], special.mask)).text;
        let text = format!("{}   (hidden: {hidden})", tokenizer.decode(&shown));
        Some(Text {
            text,
            ids: [&[special.cls], &shown[..], &[special.sep]].concat(),
            ..Text::default()
        })
    };
    Ok(sentences.filter_map(example).take(EXAMPLES).collect())
}
