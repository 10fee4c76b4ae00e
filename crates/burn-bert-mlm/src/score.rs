//! `score`: a text's pseudo-log-likelihood, with every token masked in turn.

use bert_model::Batch;
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console::{count, escape};
use toolkit::{Outcome, Progress, Result};

use crate::evaluate::require_finite;
use crate::texts::{Text, Texts};
use crate::using::{Loaded, Using};

const TOKENS_PER_BATCH: usize = 2048;

#[derive(Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    texts: Texts,

    #[command(flatten)]
    pub(crate) using: Using,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Scored {
    text: String,
    /// The sum of the tokens' log-probabilities.
    log_likelihood: f64,
    /// `e` to the power of the tokens' mean loss.
    pseudo_perplexity: f64,
    tokens: Vec<ScoredToken>,
}

#[derive(Serialize, JsonSchema)]
struct ScoredToken {
    token_str: String,
    /// With this token masked and all others visible.
    log_probability: f64,
}

pub(crate) fn run(flags: &Flags, loaded: &Loaded) -> Result<Outcome> {
    let texts = flags.texts.encode(loaded)?;
    if let Some(empty) = texts.iter().find(|text| text.ids.len() == 2) {
        return Err(empty.error("has no token to score").help("leave it out"));
    }
    let mut losses = losses(&texts, loaded).into_iter();
    require_finite(losses.clone())?;
    let score = |Text { text, ids }: Text| {
        let tokens = ids[1..ids.len() - 1].iter().zip(&mut losses).map(|(&id, loss)| ScoredToken {
            token_str: loaded.tokenizer.token(id).into(),
            log_probability: -f64::from(loss),
        });
        let tokens: Vec<ScoredToken> = tokens.collect();
        let log_likelihood: f64 = tokens.iter().map(|token| token.log_probability).sum();
        Scored {
            text,
            log_likelihood,
            pseudo_perplexity: (-log_likelihood / tokens.len() as f64).exp(),
            tokens,
        }
    };
    let report: Vec<Scored> = texts.into_iter().map(score).collect();
    let lines = report.iter().map(|Scored { text, log_likelihood, pseudo_perplexity, .. }| {
        format!("{log_likelihood:14.3}  {pseudo_perplexity:17.2}  {}\n", escape(text))
    });
    let table = format!("log-likelihood  pseudo-perplexity  text\n{}", lines.collect::<String>());
    Ok(Outcome::new(&report, table))
}

/// The loss of each token of each text, in order. Texts share batches.
fn losses(texts: &[Text], Loaded { model, tokenizer, .. }: &Loaded) -> Vec<f32> {
    let total: usize = texts.iter().map(|text| text.ids.len() - 2).sum();
    let mut progress = Progress::new("scoring", 0, total as u64);
    let (mut batch, mut losses) = (Batch::default(), Vec::new());
    for (Text { ids, .. }, at) in
        texts.iter().flat_map(|text| (1..text.ids.len() - 1).map(move |at| (text, at)))
    {
        let mut masked = ids.clone();
        masked[at] = tokenizer.special().mask;
        batch.push_text(&masked, [(at, ids[at])]);
        if batch.tokens() >= TOKENS_PER_BATCH || losses.len() + batch.labels().len() == total {
            losses.extend(
                model.scores(&std::mem::take(&mut batch)).targets.iter().map(|score| score.loss),
            );
            progress.update(losses.len() as u64, || format!("{} tokens", count(losses.len())));
        }
    }
    losses
}
