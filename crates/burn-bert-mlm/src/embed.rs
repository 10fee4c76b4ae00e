//! `embed`: each text's vector, as sentence-transformers gives it. It streams, as `predict` does.

use std::path::PathBuf;

use bert_infer::vector_files::{Embedded, VectorFile};
use bert_infer::{Embedder, Hardware, MIN_LENGTH, Purpose, Sequences, read_ahead, write_behind};
use bert_model::Unit;
use bert_tasks::input::{Input, InputFlags, Item};
use clap::Args;
use corpus_reader::rows::Cell;
use toolkit::console::{self, count};
use toolkit::{Commits, Error, Given, Outcome, Progress, Result, parse};

use crate::predict::chunks::LostText;
use crate::shared_flags::ModelFlags;

#[derive(Args)]
#[command(mut_arg("text_column", |flag| flag.help(
    "The column of the text, or two to join, such as title,text; an index counts from 0 [default: by the usual names]"
)))]
pub(crate) struct Flags {
    /// Write the vectors to a .npy, .jsonl or .parquet file; it replaces only earlier results that are unchanged
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Put the model's prompt of this name, such as query or document, before each text [default: its default one]
    #[arg(long, value_name = "NAME", conflicts_with = "prompt")]
    prompt_name: Option<String>,

    /// Put this before each text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,

    /// Keep the first N dimensions, as of a Matryoshka model
    #[arg(long, value_name = "N", value_parser = parse::within(1_usize, 1 << 20))]
    truncate_dim: Option<usize>,

    /// The most tokens in a sequence; a longer text is cut [default: the model's]
    #[arg(long, value_name = "N", value_parser = parse::within(MIN_LENGTH, 1 << 23))]
    max_seq_length: Option<usize>,

    #[command(flatten)]
    source: InputFlags,

    #[command(flatten)]
    pub(crate) model: ModelFlags,
}

pub(crate) fn run(flags: &Flags, given: &Given, hardware: &Hardware) -> Result<Outcome> {
    let checkpoint = flags.model.open(&Commits::new())?;
    let embedder = Embedder::new(&checkpoint, flags.max_seq_length)?;
    if !embedder.has_modules {
        console::warn(format_args!(
            "{} is no embedding model, so a vector is the mean of its states; `finetune --task embedding` makes one",
            checkpoint.repository.name().display()
        ));
    }
    let width = embedder.truncated_width(flags.truncate_dim);
    if flags.truncate_dim.is_some_and(|wanted| wanted > width) {
        return Err(
            Error::new(format!("the model has {width} dimensions")).help("lower --truncate-dim")
        );
    }
    let named = || embedder.prompt_asked_for(flags.prompt_name.as_deref());
    let prompt = flags.prompt.as_deref().map_or_else(named, Ok)?;
    let input = Input::open(&flags.source, given, Unit::Sequence, None)?;
    if input.layout.texts.len() > 1 && flags.source.text_column.is_empty() {
        let cause = format!("the input has pairs, in {}", input.layout.texts.join(" and "));
        return Err(Error::new(cause).help("choose one with --text-column"));
    }
    let is_id = |name: &String| ["id", "_id"].contains(&name.to_lowercase().as_str());
    let id_column = input.layout.others.iter().position(is_id);
    let open = |path| VectorFile::new(path, flags.source.input.as_deref(), width);
    let mut file = flags.output.as_deref().map(open).transpose()?;
    let chunks = read_ahead(chunks(input, embedder.clone(), prompt.into()));
    let model = checkpoint
        .load(&[embedder.head()], hardware.verified(&checkpoint.config, Purpose::Inference)?)?
        .model;

    let mut lost = LostText::default();
    let embed = |chunk: Result<(Vec<Item>, Sequences)>| {
        let (items, sequences) = chunk?;
        lost.add(&items, &sequences, false);
        let vectors =
            embedder.truncated(&embedder.vectors(&model, &sequences, prompt)?, flags.truncate_dim);
        let rows = items.into_iter().zip(vectors.rows()).map(|(mut item, vector)| Embedded {
            line: item.place,
            id: id_column.and_then(|column| match item.others.swap_remove(column) {
                Cell::Text(id) => Some(id),
                Cell::List(_) | Cell::Nested(_) => None,
            }),
            text: item.texts.swap_remove(0),
            embedding: vector.to_vec(),
        });
        Ok(Vec::from_iter(rows))
    };
    let (mut progress, mut done) = (Progress::new("embedding", 0, 0), 0);
    let is_complete = write_behind(chunks.map(embed), |rows| {
        let show = |(row, index): (&Embedded, usize)| match given.wants_json() {
            true => format!(
                "{}{}",
                if index == 0 { '[' } else { ',' },
                serde_json::to_string(row).expect("JSON")
            ),
            false => Vec::from_iter(row.embedding.iter().map(f32::to_string)).join(" "),
        };
        let is_read = (file.is_some() && !given.wants_json())
            || console::print(&Vec::from_iter(rows.iter().zip(done..).map(show)).join("\n"))?;
        done += rows.len();
        let Some(file) = &mut file else { return Ok(is_read) };
        progress.update(done as u64, || format!("{} rows", count(done)));
        file.append(&rows).map(|()| true)
    })?;
    drop(progress);
    if is_complete {
        lost.warn(embedder.pipeline.max_length);
        file.map(VectorFile::finish).transpose()?;
        match &flags.output {
            _ if given.wants_json() => console::print("]")?,
            Some(path) => console::print(&format!(
                "{}: {} vector(s) of {width}",
                console::path(path),
                count(done)
            ))?,
            None => true,
        };
    }
    Ok(Outcome::printed())
}

/// Two columns of a row become one text.
fn chunks(
    mut input: Input,
    embedder: Embedder,
    prompt: String,
) -> impl Iterator<Item = Result<(Vec<Item>, Sequences)>> + Send {
    let mut encoder = embedder.tokenizer.encoder();
    std::iter::from_fn(move || input.next_chunk().transpose()).map(move |items| {
        let mut items = items?;
        for item in items.iter_mut().filter(|item| item.texts.len() > 1) {
            item.texts = vec![item.texts.join(" ").trim().into()];
        }
        let sequences = embedder.sequences(
            &prompt,
            items.iter().map(|item| item.texts[0].as_str()),
            &mut encoder,
        )?;
        Ok((items, sequences))
    })
}
