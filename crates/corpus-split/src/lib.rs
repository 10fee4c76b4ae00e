//! Splits raw text into train, validation and test files, one document a line.
//!
//! The interface is the `corpus-split` command. This library exists for its `main` and for the
//! generated reference.

mod cli;
mod documents;
mod near_copies;
mod overlap;
mod sides;

use std::collections::BTreeMap;
use std::io::Write;

use corpus_reader::{Corpus, ReadCounts};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console::{count, percent};
use toolkit::files::{NewFile, temporary_name, write_error};
use toolkit::{At, Error, Format, Given, Outcome, OutputDir, Result};

#[doc(hidden)]
pub use crate::cli::Cli;
use crate::cli::{Method, Settings};
use crate::near_copies::NearCopies;
use crate::overlap::Overlap;
use crate::sides::{Assigner, Side};

const FORMAT: Format = Format::SPLIT;
/// Among this few documents, chance alone may leave a side empty, and other seeds are tried.
const FEW_DOCUMENTS: u64 = 100;
const MOST_SEEDS: u64 = 32;

type Manifest = toolkit::Manifest<Settings, Counts>;

/// `read.documents` is `train + validation + test + duplicates`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Counts {
    read: ReadCounts,
    /// Documents in `train.txt`.
    train: u64,
    /// Documents in `validation.txt`.
    validation: u64,
    /// Documents in `test.txt`.
    test: u64,
    /// Copies dropped by `--dedup`.
    duplicates: u64,
    /// Validation documents whose text is also in the training set.
    validation_in_train: u64,
    /// Test documents whose text is also in the training set.
    test_in_train: u64,
    /// Test documents whose text is also in the validation set.
    test_in_validation: u64,
    /// Held-out documents that equal or nearly equal one of the training set. Version 0.1.0 left it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    near_copies: Option<NearCopies>,
}

/// The schema of `split.json`, which is also what `--json` prints.
#[doc(hidden)]
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(Manifest)
}

#[doc(hidden)]
pub fn run(Cli { inputs, output_dir, settings, threads }: Cli, given: &Given) -> Result<Outcome> {
    if settings.validation_fraction + settings.test_fraction >= 1.0 {
        return Err(Error::new("the validation and test fractions leave nothing to train on")
            .help("together they must be below 1"));
    }
    if settings.method == Method::Sequential {
        given.warn_if_any("seed", "a sequential split goes by place");
    }
    let corpus = Corpus::open(&inputs, &settings.reading, Some(&output_dir))?;
    corpus.warn_of_idle_flags(given);
    let mut output = OutputDir::claim(&output_dir, FORMAT)?;
    output.require_spared(corpus.files())?;
    let inputs = corpus.inputs(threads.count())?;
    if let Some(manifest) = output.up_to_date(&settings, &inputs)? {
        return Ok(report(&manifest, &output, "up to date: "));
    }
    output.require_replaceable(&settings, &inputs, given)?;

    let (mut counts, mut files) = split_within_limit(&corpus, &settings, &output)?;
    files.values_mut().try_for_each(NewFile::write_out)?;
    let written = |file: &NewFile| temporary_name(file.path());
    let held_out = Vec::from_iter(files.values().skip(1).map(written));
    counts.near_copies =
        Some(NearCopies::count(&written(&files[&Side::Train]), &held_out, threads.count())?);
    let outputs = output.replace_with(files.into_values().collect())?;
    let manifest = Manifest { format_version: FORMAT.version, settings, counts, inputs, outputs };
    output.finish(&manifest.outputs, &manifest)?;
    Ok(report(&manifest, &output, ""))
}

/// Lowers the validation fraction to `--max-validation-mb`, but not so far that it holds no
/// document, as it might where each is a whole book. For the same reason it may try further seeds.
fn split_within_limit(
    corpus: &Corpus,
    settings: &Settings,
    output: &OutputDir,
) -> Result<(Counts, BTreeMap<Side, NewFile>)> {
    let mut most = settings.max_validation_mb.map_or(1.0, |mb| mb * 1e6 / corpus.bytes() as f64);
    let mut seeds_tried = 0;
    loop {
        let seed = settings.seed.wrapping_add(seeds_tried);
        let validation_fraction = settings.validation_fraction.min(most);
        let (counts, files) =
            split(corpus, &Settings { validation_fraction, seed, ..settings.clone() }, output)?;
        if counts.validation == 0 && most < settings.validation_fraction {
            most = (2.0 * most).max(2.0 / counts.read.documents as f64);
            continue;
        }
        let sizes = [counts.train, counts.validation, counts.test];
        let Some(side) = files.keys().find(|&&side| sizes[side as usize] == 0) else {
            return Ok((counts, files));
        };
        let documents = counts.read.documents;
        seeds_tried += 1;
        let is_bad_luck = settings.method == Method::Hash
            && (files.len() as u64..FEW_DOCUMENTS).contains(&documents);
        if is_bad_luck && seeds_tried < MOST_SEEDS {
            continue;
        }
        let cause = format!("would be empty: the corpus has only {documents} document(s)");
        return Err(Error::at(output.path().join(side.file_name()), cause).help(
            "add text, change the fractions, or cut the text into more documents with --document",
        ));
    }
}

fn split(
    corpus: &Corpus,
    settings: &Settings,
    output: &OutputDir,
) -> Result<(Counts, BTreeMap<Side, NewFile>)> {
    let mut files = BTreeMap::new();
    for side in Side::ALL.into_iter().filter(|side| side.fraction(settings) > 0.0) {
        files.insert(side, output.create(side.file_name())?);
    }
    let scratch = output.path();
    let mut assigner = Assigner::new(corpus, settings, scratch)?;
    // By hash, or without copies, no text can be on two sides.
    let may_overlap = settings.method == Method::Sequential && !settings.dedup;
    let mut overlap = may_overlap.then(|| Overlap::new(scratch)).transpose().at(scratch)?;
    let (mut sizes, mut duplicates) = ([0; 3], 0);
    let read = documents::for_each(corpus, scratch, true, |hash, document| {
        let Some((side, file)) =
            assigner.side(hash).and_then(|side| Some((side, files.get_mut(&side)?)))
        else {
            duplicates += 1;
            return Ok(());
        };
        sizes[side as usize] += 1;
        overlap.iter_mut().try_for_each(|overlap| overlap.add(side, hash)).at(scratch)?;
        let written = document.write_to(file).and_then(|()| file.write_all(b"\n"));
        written.map_err(|error| write_error(file.path(), error))
    })?;

    let shared = overlap.map(Overlap::count).transpose().at(scratch)?;
    let ([train, validation, test], [validation_in_train, test_in_train, test_in_validation]) =
        (sizes, shared.unwrap_or_default());
    let counts = Counts {
        read,
        train,
        validation,
        test,
        duplicates,
        validation_in_train,
        test_in_train,
        test_in_validation,
        near_copies: None,
    };
    Ok((counts, files))
}

fn report(manifest: &Manifest, output: &OutputDir, state: &str) -> Outcome {
    let counts = &manifest.counts;
    let parts = [
        (counts.train, "train"),
        (counts.validation, "validation"),
        (counts.test, "test"),
        (counts.duplicates, "copies dropped"),
    ];
    let parts =
        parts.iter().filter(|(n, _)| *n > 0).map(|(n, name)| format!("{} {name}", count(*n)));
    let mut text = format!(
        "{}: {state}{} documents: {}",
        toolkit::console::path(output.path()),
        count(counts.read.documents),
        parts.collect::<Vec<_>>().join(", "),
    );
    let leaked = counts.validation_in_train + counts.test_in_train;
    if leaked > 0 {
        let share = percent(leaked, counts.validation + counts.test);
        text += &format!(
            "\n{} held-out documents ({share:.1}%) are also in the training set; \
             --dedup or --method hash prevents that",
            count(leaked)
        );
    }
    if let Some(NearCopies { checked, found }) =
        counts.near_copies.filter(|near| near.found > leaked)
    {
        let share = percent(found, checked);
        let among = if checked < counts.validation + counts.test { "the first " } else { "" };
        text += &format!(
            "\n{} of {among}{} held-out documents ({share:.1}%) nearly repeat a training document, \
             which flatters the held-out loss; corpus-clean removes such copies",
            count(found),
            count(checked)
        );
    }
    Outcome::new(manifest, text)
}
