//! `predict`: a finetuned model's answer for each text, as Transformers' `pipeline` gives it.

mod destination;
mod output;
mod tagging;

use std::path::PathBuf;

use bert_infer::{Checkpoint, Hardware, MIN_LENGTH, Purpose, Sequences, Spacing, argmax};
use bert_model::{Model, Output, StockHead, Unit};
use bert_tasks::finetuning::was_trained_on_pairs;
use bert_tasks::labelled::columns::Wanted;
use bert_tasks::labelled::{Record, RecordFile};
use clap::Args;
use corpus_reader::rows::{Content, RowReading};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use tokenizer::stored::TOKENIZER_CONFIG;
use toolkit::console::{self, count};
use toolkit::{At, Commits, Error, Given, Outcome, Result, files, parse};

use self::output::OutputFile;
use self::tagging::Tagged;
use crate::shared_flags::ModelFlags;
use crate::texts::Texts;

#[derive(Args)]
pub(crate) struct Flags {
    /// Instead of TEXT: a text on each line, a table, JSON Lines, Parquet or CoNLL
    #[arg(long, value_name = "FILE", conflicts_with = "texts")]
    input: Option<PathBuf>,

    /// The column of the text or the words, or two for a pair; an index counts from 0 [default: by
    /// the usual names]
    #[arg(long, value_name = "NAME[,NAME]", value_delimiter = ',')]
    text_column: Vec<String>,

    /// Write the results to a .csv, .tsv or .jsonl file; it replaces only earlier results that
    /// are unchanged
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The most tokens in a sequence; a longer text is cut, or for tagging read in parts [default:
    /// the tokenizer's model_max_length]
    #[arg(long, value_name = "N", value_parser = parse::within(MIN_LENGTH, 1 << 23))]
    max_seq_length: Option<usize>,

    #[command(flatten)]
    texts: Texts,

    #[command(flatten)]
    reading: RowReading,

    #[command(flatten)]
    pub(crate) model: ModelFlags,
}

/// The result for one line, row or sentence.
#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct Prediction {
    /// From 1. In Parquet, the row.
    line: u64,
    /// Words that were given one by one are joined by spaces.
    text: String,
    text_pair: Option<String>,
    /// The likeliest class, or the name of the value. Null in tagging, and for a blank text.
    label: Option<String>,
    /// That class's probability, or the value.
    score: Option<f32>,
    /// Whether the model did not see the text's end.
    is_cut: bool,
    /// In tagging, every word with its tag.
    words: Option<Vec<Tagged>>,
    /// If the tags mark spans, those with their types. A span's score is the mean of its words'.
    entities: Option<Vec<Tagged>>,
}

/// A finetuned model on its device.
struct Classifier<'a> {
    checkpoint: &'a Checkpoint,
    head: StockHead,
    model: Model,
    max_length: usize,
}

pub(crate) fn run(flags: &Flags, given: &Given, hardware: &Hardware) -> Result<Outcome> {
    let checkpoint = flags.model.open(&Commits::new())?;
    let output = flags.output.as_deref().map(|path| OutputFile::new(path, flags.input.as_deref()));
    let output = output.transpose()?;
    let name = checkpoint.repository.name();
    let head = StockHead::of(&checkpoint.config).at(name)?.ok_or_else(|| {
        Error::at(name, "is no classifier of texts or tokens")
            .help("`finetune` makes one; a masked language model has `fill-mask` and `score`")
    })?;
    let (records, has_words) = read(flags, given, head.unit)?;
    let classifier = Classifier::load(&checkpoint, head, flags.max_seq_length, hardware)?;
    let has_pairs = !has_words && records[0].texts.len() == 2;
    let report = match classifier.head.unit {
        Unit::Token if has_pairs => return Err(Error::at(name, "tags words, and takes no pairs")),
        Unit::Token => tagging::tag(records, has_words, &classifier)?,
        Unit::Sequence if has_words => {
            return Err(Error::at(name, "labels whole texts, but the input has lists of words")
                .help("name a column of texts with --text-column"));
        }
        Unit::Sequence => {
            if was_trained_on_pairs(&checkpoint.repository) == Some(!has_pairs) {
                let (trained, read) =
                    if has_pairs { ("single texts", "pairs") } else { ("pairs", "single texts") };
                console::warn(format_args!(
                    "the model was trained on {trained}, and is given {read}; --text-column \
                     chooses the columns of --input"
                ));
            }
            classify(records, &classifier)?
        }
    };
    let text = match output {
        Some(file) => file.write(&report)?,
        None => output::lines(&report),
    };
    Ok(Outcome::new(&report, text))
}

/// The records, and whether they are lists of words.
fn read(flags: &Flags, given: &Given, unit: Unit) -> Result<(Vec<Record>, bool)> {
    let Some(path) = &flags.input else {
        let idle = "text-column input-format delimiter no-quoting encoding skip-invalid";
        given.warn_if_any(idle, "it applies to --input");
        let texts = flags.texts.read()?.into_iter().zip(1..);
        return Ok((
            texts.map(|(text, line)| Record::unlabelled(line, vec![text])).collect(),
            false,
        ));
    };
    let wanted = Wanted {
        texts: &flags.text_column,
        label: None,
        content: Content::Unlabelled,
        has_label_lists: false,
        is_for_tagger: unit == Unit::Token,
        like: None,
    };
    let file = RecordFile::read(path, &wanted, &flags.reading)?;
    let rows = count(file.records.len());
    console::note(format_args!("input: {rows} row(s), from column {}", file.columns.join(" and ")));
    Ok((file.records, file.has_words))
}

/// The length to which `pipeline` truncates, if that is within the model's positions.
fn stored_max_length(checkpoint: &Checkpoint) -> Result<Option<usize>> {
    let Some(path) = checkpoint.repository.get(TOKENIZER_CONFIG)? else { return Ok(None) };
    let stored = files::read_json::<Value>(&path)?["model_max_length"].as_u64();
    let positions = checkpoint.config.max_length();
    Ok(stored.map(|length| length as usize).filter(|&length| length <= positions))
}

impl<'a> Classifier<'a> {
    fn load(
        checkpoint: &'a Checkpoint,
        head: StockHead,
        length: Option<usize>,
        hardware: &Hardware,
    ) -> Result<Self> {
        let Checkpoint { repository, config, .. } = checkpoint;
        let max_length = bert_infer::max_length(length.or(stored_max_length(checkpoint)?), config)?;
        let layers = head.as_head();
        let backend = hardware.verified(config, Purpose::Inference)?;
        let mut model = Model::load(repository, std::slice::from_ref(&layers), backend)?;
        model.require_head(&layers, repository.name())?;
        Ok(Self { checkpoint, head, model, max_length })
    }

    fn sequences(&self, records: &[Record], words: Option<Spacing>) -> Result<Sequences> {
        let texts = records.iter().map(|record| &record.texts[..]);
        Sequences::new(texts, words, &self.checkpoint.tokenizer, self.max_length)
    }

    /// Each target's likeliest label, with its probability or value.
    fn answers(&self, sequences: &Sequences) -> Result<Vec<(&str, f32)>> {
        sequences.predict(&self.model, &self.head.as_head(), |logits| {
            let best = argmax(logits);
            let score = match self.head.output {
                Output::Value => logits[best],
                Output::Sigmoid => 1.0 / (1.0 + (-logits[best]).exp()),
                Output::Softmax => {
                    1.0 / logits.iter().map(|logit| (logit - logits[best]).exp()).sum::<f32>()
                }
            };
            (self.head.labels[best].as_str(), score)
        })
    }
}

fn classify(records: Vec<Record>, classifier: &Classifier) -> Result<Vec<Prediction>> {
    let sequences = classifier.sequences(&records, None)?;
    if let Some(&first) = sequences.too_long.first() {
        console::warn(format_args!(
            "{} text(s), from line {} on, have over {} tokens, and are cut",
            count(sequences.too_long.len()),
            records[first].place,
            classifier.max_length
        ));
    }
    let answered = records.into_iter().zip(classifier.answers(&sequences)?).enumerate();
    let predictions = answered.map(|(index, (record, (label, score)))| {
        let has_text = record.texts.iter().any(|text| !text.trim().is_empty());
        let mut texts = record.texts.into_iter();
        Prediction {
            line: record.place,
            text: texts.next().unwrap_or_default(),
            text_pair: texts.next(),
            label: has_text.then(|| label.into()),
            score: has_text.then_some(score),
            is_cut: sequences.too_long.binary_search(&index).is_ok(),
            ..Prediction::default()
        }
    });
    Ok(predictions.collect())
}
