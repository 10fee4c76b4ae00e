//! Tokenizes, packs and masks text into HDF5 shards.
//!
//! The interface is the `shard-writer` command. This library exists for its `main` and for the
//! generated reference.

mod bookmark;
mod cli;
mod job;
mod journal;
mod migrations;
mod packing;
mod pairs;
mod pool;
mod replace;
mod rows;
mod shards;
mod windows;

use std::path::Path;

use corpus_reader::{Corpus, ReadCounts};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shard_format::{Cerebras, Folder, TokenCounts, Totals};
use tokenizer::Tokenizer;
use toolkit::console::{self, count, percent};
use toolkit::{Format, Given, Outcome, OutputDir, Repository, Result, files};

#[doc(hidden)]
pub use crate::cli::Cli;
use crate::cli::Settings;
use crate::job::Job;

const FORMAT: Format = Format::SHARDS;
/// With more encoding threads than this, the one reading thread is the limit, and only memory grows.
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
pub fn run(
    Cli { inputs, tokenizer: name, output_dir, settings, threads }: Cli,
    given: &Given,
) -> Result<Outcome> {
    settings.warn_of_idle_flags(given);
    let layout = settings.layout()?;
    let threads = threads.count();
    let corpus = Corpus::open(&inputs, &settings.reading, Some(&output_dir))?;
    if layout.pair_task().is_none() {
        corpus.warn_of_idle_flags(given);
    }
    let repository = Repository::open(&name)?;
    let tokenizer = Tokenizer::from_repository(&repository)?;
    let mut output = OutputDir::claim(&output_dir, FORMAT)?;
    output.require_spared(corpus.files())?;
    require_tokenizer_spared(&output, &name, &tokenizer)?;
    let texts = corpus.inputs(threads)?;
    let inputs = job::inputs(&texts, &tokenizer, &settings);
    require_room(&output, &tokenizer)?;
    if output.up_to_date::<_, Counts>(&settings, &inputs)?.is_some()
        || migrations::holds_earlier_result(&output, &settings, &texts, &repository)?
    {
        replace::discard_unfinished(&output)?;
        let params = files::read_json(&output_dir.join(FORMAT.manifest))?;
        return Ok(report(&params, &output_dir, "up to date: "));
    }
    output.require_replaceable(&settings, &inputs, given)?;

    let hub_id = repository.hub_commit().map_or(".", |(id, _)| id);
    let job = Job { corpus, tokenizer, hub_id, settings, layout, inputs, threads };
    let params = replace::write(&job, &mut output)?;
    params.manifest.counts.read.warn_of_losses();
    job.warn_of_poor_fit(&params.manifest.counts.totals)?;
    Ok(report(&params, &output_dir, ""))
}

/// The copy of a tokenizer beside the shards may be used again, if it would be written as it is.
fn require_tokenizer_spared(output: &OutputDir, name: &Path, tokenizer: &Tokenizer) -> Result<()> {
    for (file, text) in tokenizer.files(None) {
        if files::find(&output.path().join(file))?.is_some_and(|stored| stored != text.as_bytes()) {
            return output.require_spared([name]);
        }
    }
    Ok(())
}

/// Readers take every HDF5 file in a folder for a shard, so all of them must be this tool's own.
fn require_room(output: &OutputDir, tokenizer: &Tokenizer) -> Result<()> {
    for path in files::list(output.path())? {
        if let Some(name) = path.file_name().filter(|name| Folder::is_shard(name)) {
            output.require_free(&name.to_string_lossy())?;
        }
    }
    output.require_free(TokenCounts::FILE)?;
    tokenizer.files(None).iter().try_for_each(|(name, _)| output.require_free(name))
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
