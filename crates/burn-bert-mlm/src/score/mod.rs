//! `score`: a text's pseudo-log-likelihood, with every token masked in turn.

pub(crate) mod candidates;
pub(crate) mod pairs;

use std::path::PathBuf;

use bert_infer::Loaded;
use bert_infer::texts::{Text, Texts};
use bert_tasks::mlm::likelihood::Pll;
use clap::Args;
use corpus_reader::rows::RowReading;
use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console::{self, count, escape};
use toolkit::{Given, Outcome, Result};

use self::pairs::{PairColumns, Pairs};
use crate::shared_flags::ModelFlags;

#[derive(Args)]
pub(crate) struct Flags {
    /// Give a record for every line, which says whether it was scored and how much of it is unknown
    #[arg(long)]
    each_line: bool,

    /// In each text, find the likeliest of the alternatives in braces, as in 'I went {there|their}'
    #[arg(long, conflicts_with = "each_line")]
    candidates: bool,

    /// Instead of texts, minimal pairs: a table of a good and a bad sentence in each row
    #[arg(long, value_name = "FILE", conflicts_with_all = ["texts", "each_line", "candidates"])]
    pairs: Option<PathBuf>,

    /// What is hidden while a token is scored [default: original; with --candidates, word-l2r]
    #[arg(long, value_enum, value_name = "NAME")]
    pll: Option<Pll>,

    #[command(flatten)]
    pair_columns: PairColumns,

    #[command(flatten)]
    texts: Texts,

    #[command(flatten)]
    reading: RowReading,

    #[command(flatten)]
    pub(crate) model: ModelFlags,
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
    /// With this token masked and, under `word-l2r`, the rest of its word.
    log_probability: f64,
}

/// A record of `--each-line`.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Line {
    /// From 1.
    line: usize,
    status: Status,
    text: String,
    /// Null unless it was scored.
    log_likelihood: Option<f64>,
    /// Null unless it was scored.
    pseudo_perplexity: Option<f64>,
    /// The characters that became the unknown token. With any, the score is too good.
    unknown_characters: u64,
    tokens: Vec<ScoredToken>,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Scored,
    /// Scored, but part of it as the unknown token.
    HasUnknown,
    Blank,
    /// The normalizer leaves nothing of it.
    NoTokens,
    /// It has more tokens than the model has positions.
    TooLong,
}

impl Status {
    fn of(text: &Text, loaded: &Loaded) -> Self {
        if text.is_blank() {
            Self::Blank
        } else if text.ids.len() == 2 {
            Self::NoTokens
        } else if text.require_fit(loaded).is_err() {
            Self::TooLong
        } else if text.ids.contains(&loaded.tokenizer.special().unk) {
            Self::HasUnknown
        } else {
            Self::Scored
        }
    }

    fn has_score(self) -> bool {
        matches!(self, Self::Scored | Self::HasUnknown)
    }
}

pub(crate) fn run(flags: &Flags, given: &Given, loaded: &Loaded) -> Result<Outcome> {
    let pll = flags.pll.unwrap_or(if flags.candidates { Pll::WordL2r } else { Pll::Original });
    if let Some(path) = &flags.pairs {
        let report = Pairs::read(path, &flags.pair_columns, &flags.reading)?.score(loaded, pll)?;
        return Ok(Outcome::new(&report, report.text()));
    }
    given.warn_if_any(
        "pair-columns group-column input-format delimiter no-quoting encoding skip-invalid",
        "it applies to --pairs",
    );
    if flags.candidates {
        return candidates::run(&flags.texts, loaded, pll);
    }
    if flags.each_line {
        return each_line(&flags.texts.encode_all(loaded)?, loaded, pll);
    }
    let (texts, skipped) = flags.texts.encode(loaded)?;
    for text in &texts {
        let go_on = "--each-line marks such a text and goes on";
        text.require_fit(loaded)
            .map_err(|error| error.help(format!("cut it into shorter texts; {go_on}")))?;
        if text.ids.len() == 2 {
            return Err(text.error("has no token to score").help(format!("leave it out; {go_on}")));
        }
    }
    if skipped > 0 {
        console::warn(format_args!(
            "{} blank line(s) get no result, so the results do not line up with the input; with \
             --each-line they do",
            count(skipped)
        ));
    }
    let report = score(&Vec::from_iter(&texts), loaded, pll)?;
    let lines = report.iter().map(|Scored { text, log_likelihood, pseudo_perplexity, .. }| {
        format!("{log_likelihood:14.3}  {pseudo_perplexity:17.2}  {}\n", escape(text))
    });
    let table = format!("log-likelihood  pseudo-perplexity  text\n{}", lines.collect::<String>());
    Ok(Outcome::new(&report, table))
}

fn each_line(texts: &[Text], loaded: &Loaded, pll: Pll) -> Result<Outcome> {
    let scorable = Vec::from_iter(texts.iter().filter(|text| Status::of(text, loaded).has_score()));
    let mut scores = score(&scorable, loaded, pll)?.into_iter();
    let report = Vec::from_iter(texts.iter().map(|text| {
        let status = Status::of(text, loaded);
        let scored = if status.has_score() { scores.next() } else { None };
        Line {
            line: text.line,
            status,
            text: text.text.clone(),
            log_likelihood: scored.as_ref().map(|scored| scored.log_likelihood),
            pseudo_perplexity: scored.as_ref().map(|scored| scored.pseudo_perplexity),
            unknown_characters: text.loss.total(),
            tokens: scored.map(|scored| scored.tokens).unwrap_or_default(),
        }
    }));
    let mut table = String::from("log-likelihood  pseudo-perplexity  status       text\n");
    for line in &report {
        let likelihood = line.log_likelihood.map_or("-".into(), |value| format!("{value:.3}"));
        let perplexity = line.pseudo_perplexity.map_or("-".into(), |value| format!("{value:.2}"));
        let status = serde_json::json!(line.status);
        let status = status.as_str().unwrap_or_default();
        let text = escape(&line.text);
        table += &format!("{likelihood:>14}  {perplexity:>17}  {status:<11}  {text}\n");
    }
    Ok(Outcome::new(&report, table))
}

fn score(texts: &[&Text], loaded: &Loaded, pll: Pll) -> Result<Vec<Scored>> {
    let losses = pll.losses(texts.iter().map(|text| &text.ids[..]), loaded)?;
    let score = |(Text { text, ids, .. }, losses): (&Text, Vec<f32>)| {
        let tokens = ids[1..].iter().zip(losses).map(|(&id, loss)| ScoredToken {
            token_str: loaded.tokenizer.token(id).into(),
            log_probability: -f64::from(loss),
        });
        let tokens: Vec<ScoredToken> = tokens.collect();
        let log_likelihood: f64 = tokens.iter().map(|token| token.log_probability).sum();
        Scored {
            text: text.clone(),
            log_likelihood,
            pseudo_perplexity: (-log_likelihood / tokens.len() as f64).exp(),
            tokens,
        }
    };
    Ok(texts.iter().copied().zip(losses).map(score).collect())
}
