//! `predict`: a finetuned model's answer for each text, as Transformers' `pipeline` gives it. It reads,
//! answers and writes a few rows at a time, so that memory does not depend on the input's size.

pub(crate) mod chunks;
mod classifier;
mod output;
mod table;
mod tagging;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use bert_infer::{Hardware, MIN_LENGTH, read_ahead, write_behind};
use bert_model::{StockHead, Unit};
use bert_tasks::finetuning::Journal;
use clap::Args;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use toolkit::console::{self, count};
use toolkit::{At, Commits, Error, Given, Outcome, Progress, Result, parse};

use self::chunks::{Chunk, LostText, chunks};
use self::classifier::{Classifier, Scored};
use self::output::Writer;
use self::tagging::{Tagged, Tagger};
use crate::shared_flags::ModelFlags;
use bert_tasks::input::{Input, InputFlags};

#[derive(Args)]
pub(crate) struct Flags {
    /// Write the results, with the input's other columns, to a .csv, .tsv, .jsonl or .conllu file; it
    /// replaces only earlier results that are unchanged
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Give the N likeliest labels [default: the likeliest; for multi-label all above 0.5]
    #[arg(long, value_name = "N", value_parser = parse::within(1_usize, 1 << 20))]
    top_k: Option<usize>,

    /// The most tokens in a sequence; a longer text is cut, or for tagging read in parts [default:
    /// the tokenizer's model_max_length]
    #[arg(long, value_name = "N", value_parser = parse::within(MIN_LENGTH, 1 << 23))]
    max_seq_length: Option<usize>,

    #[command(flatten)]
    source: InputFlags,

    #[command(flatten)]
    pub(crate) model: ModelFlags,
}

/// The result for one line, row or sentence.
#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct Prediction {
    /// From 1. In Parquet and .xlsx, the row.
    line: u64,
    /// Words that were given one by one are joined by spaces.
    text: String,
    text_pair: Option<String>,
    /// The likeliest class, or the name of the value. Null in tagging, and for a blank text.
    label: Option<String>,
    /// That class's probability, or the value.
    score: Option<f32>,
    /// From the likeliest down: those of `--top-k` or, for a multi-label model, all above 0.5.
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<Vec<Scored>>,
    /// Whether the model did not see the text's end.
    is_cut: bool,
    /// In tagging, every word with its tag.
    words: Option<Vec<Tagged>>,
    /// If the tags mark spans, those with their types. A span's score is the mean of its words'.
    entities: Option<Vec<Tagged>>,
    /// The input's other columns, if it has any.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    columns: BTreeMap<String, Box<serde_json::value::RawValue>>,
}

impl Prediction {
    fn top(&self) -> Option<Scored> {
        Some(Scored { label: self.label.clone()?, score: self.score? })
    }
}

pub(crate) fn run(flags: &Flags, given: &Given, hardware: &Hardware) -> Result<Outcome> {
    let checkpoint = flags.model.open(&Commits::new())?;
    let name = checkpoint.repository.name();
    let head = StockHead::of(&checkpoint.config).at(name)?.ok_or_else(|| {
        Error::at(name, "is no classifier of texts or tokens")
            .help("`finetune` makes one; a masked language model has `fill-mask` and `score`, and an embedding model `embed`")
    })?;
    let job = Journal::find(checkpoint.repository.folder().name()).ok().flatten();
    let input = Input::open(&flags.source, given, head.unit, job.as_ref())?;
    let has_pairs = input.layout.texts.len() == 2;
    match head.unit {
        Unit::Token if has_pairs => return Err(Error::at(name, "tags words, and takes no pairs")),
        Unit::Token => given.warn_if_any("top-k", "a word gets one tag"),
        Unit::Sequence
            if job.as_ref().is_some_and(|job| job.manifest.settings.pairs != has_pairs) =>
        {
            let (trained, read) =
                if has_pairs { ("single texts", "pairs") } else { ("pairs", "single texts") };
            console::warn(format_args!(
                "the model was trained on {trained}, and is given {read}; --text-column chooses the \
                 columns of --input"
            ));
        }
        Unit::Sequence => {}
    }
    let columns = job.and_then(|job| job.columns);
    let mut writer =
        Writer::new(flags, given.wants_json(), &head, &input.layout, columns.as_ref())?;
    let has_offsets = columns.is_some_and(|columns| columns.has_offsets);
    let tagger = (head.unit == Unit::Token)
        .then(|| Tagger::new(&checkpoint, &head, has_offsets).map(Arc::new))
        .transpose()?;
    let length = flags.max_seq_length.or(checkpoint.stored_max_length()?);
    let length = bert_infer::max_length(length, &checkpoint.config)?;
    let chunks = read_ahead(chunks(input, checkpoint.tokenizer.clone(), tagger.clone(), length));
    let classifier = Classifier::load(&checkpoint, head, hardware)?;

    let mut lost = LostText::default();
    let answer = |chunk: Result<Chunk>| {
        let chunk = chunk?;
        lost.add(&chunk.items, &chunk.sequences, tagger.is_some());
        let predictions = match &tagger {
            Some(tagger) => tagger.tag(&chunk, &classifier)?,
            None => classifier.classify(&chunk, flags.top_k)?,
        };
        Ok((chunk.items, predictions))
    };
    let (mut progress, mut done) = (Progress::new("predicting", 0, 0), 0);
    let is_complete = write_behind(chunks.map(answer), |(items, predictions)| {
        done += items.len();
        if flags.output.is_some() {
            progress.update(done as u64, || format!("{} rows", count(done)));
        }
        writer.write(items, predictions)
    })?;
    drop(progress);
    if !is_complete {
        return Ok(Outcome::printed());
    }
    lost.warn(length);
    writer.finish()?;
    Ok(Outcome::printed())
}
