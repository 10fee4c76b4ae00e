//! Removes boilerplate, noise, other languages and copies from scraped text.
//!
//! The interface is the `corpus-clean` command. This library exists for its `main` and for the
//! generated reference.

mod batch;
mod cli;
mod counts;
mod disk;
mod filters;
mod input;
mod memory;
mod migrations;
mod passes;
mod records;
mod references;
mod report;
mod shape;
mod steps;
mod workers;

use std::collections::BTreeMap;

use clap::ValueEnum;
use corpus_reader::Corpus;
use toolkit::files::if_present;
use toolkit::{Error, Format, Given, Outcome, OutputDir, Result};

#[doc(hidden)]
pub use crate::cli::Cli;
use crate::cli::Settings;
use crate::counts::{Counts, Taken};
use crate::disk::Scratch;
use crate::passes::Passes;
use crate::references::References;
use crate::steps::Step;
use crate::workers::Workers;

const FORMAT: Format = Format::CLEANED;
const KEPT: &str = "documents.jsonl";
const REMOVED: &str = "removed.jsonl";

type Manifest = toolkit::Manifest<Settings, Counts>;

/// The schema of `clean.json`, which is also what `--json` prints.
#[doc(hidden)]
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(Manifest)
}

/// The schema of a line of `removed.jsonl`.
#[doc(hidden)]
pub fn removed_schema() -> schemars::Schema {
    schemars::schema_for!(records::Removed)
}

#[doc(hidden)]
pub fn run(cli: Cli, given: &Given) -> Result<Outcome> {
    cli.warn_of_idle_flags(given);
    let corpus = Corpus::open(&cli.inputs, &cli.settings.reading, Some(&cli.output_dir))?;
    corpus.warn_of_idle_flags(given);
    let references = References::open(&cli)?;
    let mut output = OutputDir::claim(&cli.output_dir, FORMAT)?;
    output.require_spared(corpus.files().chain(references.files()))?;
    let threads = cli.threads.count();
    let inputs = [corpus.inputs(threads)?, references.inputs(threads)?].concat();
    if let Some(manifest) = output.up_to_date::<_, Counts>(&cli.settings, &inputs)? {
        migrations::warn_of_older_rules(&manifest.counts, output.path());
        return Ok(outcome(&manifest, &output, "up to date: "));
    }
    output.require_replaceable(&cli.settings, &inputs, given)?;

    let mut files = [output.create(KEPT)?, output.create(REMOVED)?];
    let steps = Step::value_variants().iter().filter(|&&step| cli.runs(step));
    let steps = steps.map(|&step| (step, Taken::default())).collect();
    let passes = Passes {
        cli: &cli,
        corpus: &corpus,
        scratch: Scratch(output.path().into()),
        workers: Workers { threads, memory: cli.max_memory },
        counts: Counts { rules: migrations::RULES, steps, ..Counts::default() },
    };
    let counts = passes.run(references.filters(&cli)?, &mut files)?;
    let (settings, outputs) = (cli.settings, BTreeMap::new());
    let mut manifest =
        Manifest { format_version: FORMAT.version, settings, counts, inputs, outputs };
    if manifest.counts.documents == 0 && has_documents(&output)? {
        let cause = "every document was removed, so the last result stays";
        let help = format!(
            "--skip leaves a step out; with another --output-dir, {REMOVED} says why each went"
        );
        let error = Error::at(output.path(), cause).help(help);
        let text = report::text(&manifest.counts, output.path(), "not written: ");
        return Ok(Outcome::new(&manifest, text).with_failures(vec![error]));
    }

    manifest.outputs = output.replace_with(files.into())?;
    output.finish(&manifest.outputs, &manifest)?;
    Ok(outcome(&manifest, &output, ""))
}

/// Whether an earlier run left any documents in the folder.
fn has_documents(output: &OutputDir) -> Result<bool> {
    let path = output.path().join(KEPT);
    Ok(if_present(&path, path.metadata())?.is_some_and(|file| file.len() > 0))
}

fn outcome(manifest: &Manifest, output: &OutputDir, state: &str) -> Outcome {
    report::warn_of_large_losses(&manifest.counts);
    let outcome = Outcome::new(manifest, report::text(&manifest.counts, output.path(), state));
    if manifest.counts.documents > 0 {
        return outcome;
    }
    let error = Error::at(output.path().join(KEPT), "is empty: every document was removed")
        .help(format!("{REMOVED} says why; --skip leaves a step out"));
    outcome.with_failures(vec![error])
}
