//! Tokenizes, packs and masks text into HDF5 shards.
//!
//! The interface is the `shard-writer` command. This library exists for its `main` and for the
//! generated reference.

mod cli;
mod journal;
mod packing;
mod pairs;
mod pool;
mod rows;
mod shards;
mod windows;

use std::path::Path;

use corpus_reader::{Corpus, ReadCounts};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shard_format::{Cerebras, Folder, Layout, Masker, Totals};
use toolkit::console::{self, count, percent};
use toolkit::{At, Error, Format, Input, Outcome, OutputDir, Progress, Result, files};
use wordpiece::{PREFIX, Tokenizer};

#[doc(hidden)]
pub use crate::cli::Cli;
use crate::cli::{Compression, Settings, Task};
use crate::journal::Journal;
use crate::packing::Packer;
use crate::shards::Writer;
use crate::windows::Windows;

const FORMAT: Format = Format::SHARDS;
/// Past this many the one reading thread is the limit, and only memory grows.
const MAX_ENCODERS: usize = 12;

#[derive(Serialize, Deserialize, JsonSchema)]
struct DataParams {
    #[serde(flatten)]
    cerebras: Cerebras,
    #[serde(flatten)]
    manifest: toolkit::Manifest<Settings, Counts>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Counts {
    read: ReadCounts,
    #[serde(flatten)]
    totals: Totals,
}

/// The schema of `data_params.json`, which is also what `--json` prints.
#[doc(hidden)]
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(DataParams)
}

#[doc(hidden)]
pub fn run(Cli { inputs, tokenizer: name, output_dir, settings, threads }: Cli) -> Result<Outcome> {
    let (layout, threads) = (settings.layout()?, threads.count());
    let corpus = Corpus::open(&inputs, &settings.reading, Some(&output_dir))?;
    let tokenizer = Tokenizer::load(&name)?;
    let mut output = OutputDir::claim(&output_dir, FORMAT)?;
    let mut inputs = corpus.inputs(threads)?;
    inputs.push(Input { name: "tokenizer".into(), digest: tokenizer.digest() });
    let tokenizer_files = tokenizer.files(None);
    require_room(&output, tokenizer_files.iter().map(|(name, _)| *name))?;
    if output.up_to_date::<_, Counts>(&settings, &inputs).is_some() {
        return Ok(report(
            &files::read_json(&output_dir.join(FORMAT.manifest))?,
            &output_dir,
            "up to date: ",
        ));
    }

    let windows = || Windows::new(&corpus, &tokenizer, &settings, threads);
    if layout.pair_task().is_none()
        && settings.stride.is_some_and(|stride| stride < settings.window())
    {
        announce_size(windows().count()?, &layout);
    }
    let mut packer: Box<dyn Iterator<Item = _> + Send> = match layout.pair_task() {
        Some(task) => {
            Box::new(pairs::shards(&corpus, &tokenizer, &settings, (task, layout), threads)?)
        }
        None => Box::new(Packer::new(windows(), &settings, tokenizer.special(), &layout)),
    };
    let progress = Progress::new("writing", 0, corpus.bytes());
    // A mistyped flag or a wrong file shows here, while the last result is still in place.
    let first = packer.next().expect("the last shard may be empty, but it is there")?;
    if first.0.len() == 0 {
        return Err(no_rows(&layout));
    }
    output.invalidate()?;
    let (mut journal, finished) =
        Journal::open(&mut output, &(FORMAT.version, &settings, &inputs))?;
    // Before writing, so that the disk need not hold the old shards and the new.
    output.remove_where(|name| Folder::is_shard(name.as_ref()) && !finished.contains_key(name))?;
    let writer = Writer {
        dir: output_dir.clone(),
        layout,
        masker: Masker::new(
            &tokenizer,
            settings.mlm_probability,
            settings.max_targets(),
            settings.whole_word,
        ),
        pad_id: tokenizer.special().pad,
        gzip: settings.compression == Compression::Gzip,
        seed: settings.seed,
        finished: finished.into(),
    };
    let (mut outputs, tally) = writer.write_all(
        [Ok(first)].into_iter().chain(packer),
        threads,
        &mut output,
        &mut journal,
        progress,
    )?;
    let (totals, read) = (tally.totals, tally.read);
    read.warn_of_losses();
    warn_of_poor_fit(&totals, &settings, &tokenizer, &corpus)?;

    for (name, content) in tokenizer_files {
        outputs.insert(name.into(), output.write(name, content.as_bytes())?);
    }
    let hub_id = name.to_str().filter(|_| !name.exists()).unwrap_or(".");
    let cerebras = Cerebras::new(&layout, settings.mlm_probability, &tokenizer, hub_id, &totals);
    let counts = Counts { read, totals };
    let manifest =
        toolkit::Manifest { format_version: FORMAT.version, settings, counts, inputs, outputs };
    let params = DataParams { cerebras, manifest };
    output.finish(&params.manifest.outputs, &params)?;
    Ok(report(&params, &output_dir, ""))
}

fn no_rows(layout: &Layout) -> Error {
    match layout.pair_task() {
        Some(_) => Error::new("no row has a query, a passage and a label")
            .help("check the table and --columns"),
        None => Error::new("the corpus is empty once it is normalized: it gives no token")
            .help("check the text and the tokenizer"),
    }
}

/// Readers take every HDF5 file in a folder for a shard, so none may be a stranger's.
fn require_room<'a>(output: &OutputDir, mut names: impl Iterator<Item = &'a str>) -> Result<()> {
    for entry in output.path().read_dir().at(output.path())? {
        let name = entry.at(output.path())?.file_name();
        if Folder::is_shard(&name) {
            output.require_free(&name.to_string_lossy())?;
        }
    }
    names.try_for_each(|name| output.require_free(name))
}

fn announce_size(rows: u64, layout: &Layout) {
    let size = console::size(rows * layout.row_bytes() as u64);
    console::note(format_args!(
        "overlapping windows make {} rows, {size} before compression",
        count(rows)
    ));
}

fn warn_of_poor_fit(
    totals: &Totals,
    settings: &Settings,
    tokenizer: &Tokenizer,
    corpus: &Corpus,
) -> Result<()> {
    let unknown = percent(totals.unknown_tokens, totals.tokens);
    if unknown >= 1.0 {
        console::warn(format_args!(
            "{unknown:.1}% of the tokens are unknown; `vocab-check --corpus` says why"
        ));
    }
    if totals.truncated_tokens > 0 {
        console::warn(format_args!(
            "{} of {} tokens are cut off, since some pairs are longer than --max-seq-length",
            count(totals.truncated_tokens),
            count(totals.tokens + totals.truncated_tokens),
        ));
    }
    if settings.whole_word
        && settings.task == Task::Mlm
        && let Some(sample) = corpus.blocks().next()
    {
        let ids = tokenizer.encoder().encode(&sample?.text)?.ids;
        let pieces = ids.iter().filter(|&&id| tokenizer.token(id).starts_with(PREFIX)).count();
        if pieces * 50 < ids.len() {
            console::warn(
                "--whole-word changes next to nothing here: under 2% of the tokens continue a \
                 word, as in Chinese, where each character is a word",
            );
        }
    }
    Ok(())
}

fn report(params: &DataParams, dir: &Path, state: &str) -> Outcome {
    let (totals, outputs) = (&params.manifest.counts.totals, &params.manifest.outputs);
    let shards = outputs.iter().filter(|(name, _)| Folder::is_shard(name.as_ref()));
    let text = format!(
        "{}: {state}{} tokens in {} rows of {}, {:.1}% full; {} shard(s), {}",
        console::path(dir),
        count(totals.tokens),
        count(totals.rows),
        params.manifest.settings.max_seq_length,
        100.0 - percent(totals.padding, totals.slots),
        shards.clone().count(),
        console::size(shards.map(|(_, digest)| digest.bytes).sum()),
    );
    Outcome::new(params, text)
}
