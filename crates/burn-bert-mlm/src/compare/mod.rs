//! `compare`: several models on held-out text, minimal pairs and tasks, each beside random weights.

mod grid;
mod plot;
mod tasks;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bert_infer::{Checkpoint, Hardware, Purpose};
use bert_model::{Head, Init, Model};
use bert_tasks::finetuning;
use bert_tasks::finetuning::{Destination, Hashed, Journal, Start, Sweep};
use bert_tasks::mlm::bits_per_byte::Passages;
use bert_tasks::mlm::likelihood::Pll;
use bert_tasks::pretraining::shards;
use bert_train::{Curves, State};
use clap::Args;
use corpus_reader::Reading;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use toolkit::console::{self, count};
use toolkit::{
    At, Commits, Digest, Error, Format, Outcome, OutputDir, Result, advice, files, parse,
};

use self::grid::Grid;
use self::tasks::TaskFolder;
use crate::score::pairs::{PairColumns, Pairs};
use crate::shared_flags::HardwareFlags;

const PICTURE: &str = "compare.svg";
const FINETUNING: &str = "finetuning";
const RANDOM_SEED: u64 = 42;

#[derive(Args)]
pub(crate) struct Flags {
    /// The models' folders or Hub ids
    #[arg(value_name = "MODEL", required = true)]
    models: Vec<PathBuf>,

    /// Text that no model was trained on, for bits per byte
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,

    /// Of a longer text, score passages from all over it that have this size together
    #[arg(long, value_name = "BYTES", default_value_t = 100_000)]
    #[arg(value_parser = parse::within(1_usize, 1 << 32))]
    max_text_bytes: usize,

    /// Minimal pairs, as `score --pairs` takes them
    #[arg(long, value_name = "FILE")]
    pairs: Option<PathBuf>,

    #[command(flatten)]
    pair_columns: PairColumns,

    /// A folder with a folder for each task: a file named train*, perhaps validation* or dev*, and a
    /// task.toml of `finetune`'s keys where they are needed; or a folder in BEIR's layout
    #[arg(long, value_name = "DIR")]
    tasks: Option<PathBuf>,

    /// Runs at each rate, in every task [default: the task's, or 3]
    #[arg(long, value_name = "N", value_parser = parse::within(1_u64, 1000))]
    seeds: Option<u64>,

    /// Where to write the results and their picture. It also keeps the finetuning runs' scores, so
    /// that the command resumes, and a further model costs only its own runs
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,

    #[command(flatten)]
    reading: Reading,

    #[command(flatten)]
    pub(crate) hardware: HardwareFlags,
}

impl Flags {
    pub(crate) fn keeps_runs(&self) -> bool {
        self.output_dir.is_some()
    }
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Entry {
    /// As it was given.
    model: String,
    #[serde(flatten)]
    results: Results,
    /// Of the same shape and tokenizer, with no pretraining.
    random_weights: Results,
    #[serde(skip)]
    shape: Digest,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
struct Results {
    /// Null without `--text`, and for a model without a head for masked tokens.
    bits_per_byte: Option<f64>,
    /// Null without `--pairs`, for such a model, and for one that cannot score every pair.
    pair_accuracy: Option<f64>,
    /// What `finetune` reports, by the name of the task's folder.
    tasks: BTreeMap<String, finetuning::Report>,
}

/// `compare.json`.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Stored<'a> {
    format_version: u32,
    /// The size of the passages behind `bits_per_byte`.
    text_bytes: Option<usize>,
    models: &'a [Entry],
}

/// All that the models are measured on.
struct Measures {
    passages: Option<Passages>,
    pairs: Option<Pairs>,
    tasks: Vec<TaskFolder>,
}

pub(crate) fn run(flags: &Flags, hardware: &Hardware) -> Result<Outcome> {
    let models = flags.models.iter().map(|name| open(name)).collect::<Result<Vec<_>>>()?;
    let measures = Measures::read(flags, &models)?;
    let logs = models.iter().map(training_log).collect::<Result<Vec<_>>>()?;
    let mut output = flags.output_dir.as_deref().map(claim).transpose()?;
    let temporary;
    let work = match &mut output {
        Some(output) => output.reserve(FINETUNING)?,
        None => {
            if !measures.tasks.is_empty() {
                console::note("without --output-dir no run is kept, so the command cannot resume");
            }
            temporary = tempfile::tempdir().at(std::env::temp_dir())?;
            temporary.path().into()
        }
    };

    let entries = measure_all(&models, &measures, &work, hardware)?;
    let grid = Grid::new(&entries, measures.passages.is_some(), measures.pairs.is_some());
    let mut text = grid.text();
    text.extend(entries.iter().filter_map(best_rates));
    text.extend(losses_to_linear_baseline(&entries));
    if let Some(output) = &mut output {
        let rows = grid.rows.iter().filter(|row| row.model.is_some());
        let curves = Vec::from_iter(rows.zip(logs).filter_map(|(row, log)| Some((row, log?))));
        output.write(PICTURE, plot::draw(&grid, &curves).as_bytes())?;
        output.write_manifest(&Stored {
            format_version: Format::COMPARISON.version,
            text_bytes: measures.passages.as_ref().map(Passages::bytes),
            models: &entries,
        })?;
        output.record_files(&[PICTURE, Format::COMPARISON.manifest])?;
        text += &format!("\nthe picture is {}", console::path(&output.path().join(PICTURE)));
    }
    Ok(Outcome::new(&entries, text))
}

fn open(name: &Path) -> Result<Checkpoint> {
    Checkpoint::open(name, None, &Commits::new()).map_err(|error| {
        if advice::names_flag(&error.to_string(), "tokenizer") {
            error.help("put its tokenizer.json into the model's folder")
        } else {
            error
        }
    })
}

/// A line with the rates to give `finetune` for this model, if any task tried several.
fn best_rates(entry: &Entry) -> Option<String> {
    let rate = |(name, report): (&String, &finetuning::Report)| {
        Some(format!("{:e} for {name}", report.best_rate()?))
    };
    let rates = Vec::from_iter(entry.results.tasks.iter().filter_map(rate));
    let line = format!("best learning rate of {}: {}", entry.model, rates.join(", "));
    (!rates.is_empty()).then(|| format!("{}\n", console::escape(&line)))
}

/// A line with the tasks on which no model beats the linear baseline, if there are any.
fn losses_to_linear_baseline(entries: &[Entry]) -> Option<String> {
    let is_lost = |task: &&String| {
        entries.iter().all(|entry| entry.results.tasks[*task].loses_to_linear_baseline())
    };
    let lost = Vec::from_iter(entries[0].results.tasks.keys().filter(is_lost).map(String::as_str));
    let line = format!(
        "no model beats the linear baseline on {}. {}",
        lost.join(", "),
        finetuning::IF_LINEAR_WINS
    );
    (!lost.is_empty()).then(|| format!("{}\n", console::escape(&line)))
}

fn claim(dir: &Path) -> Result<OutputDir> {
    let mut output = OutputDir::claim(dir, Format::COMPARISON)?;
    let names = [PICTURE, FINETUNING, Format::COMPARISON.manifest];
    // A folder that was copied here without its hidden ledger is known by its results.
    let stored = files::find_json::<serde_json::Value>(&dir.join(Format::COMPARISON.manifest))?;
    if stored.is_some_and(|stored| stored["format_version"].is_u64() && stored["models"].is_array())
    {
        names.into_iter().for_each(|name| output.adopt(name));
    }
    names.into_iter().try_for_each(|name| output.require_free(name))?;
    Ok(output)
}

/// `None` unless bertsmith trained the model. Transformers has a file of the same name.
fn training_log(model: &Checkpoint) -> Result<Option<Curves>> {
    let Some(path) = model.repository.get(Format::MODEL.manifest)? else { return Ok(None) };
    Ok(files::find_json::<State>(&path)?.as_ref().map(Curves::of))
}

/// Models of one shape and tokenizer share one model with random weights.
fn shape_of(model: &Checkpoint) -> Digest {
    let mut config = model.config.clone();
    config.other.clear();
    Digest::of(json!((config, model.tokenizer.digest())).to_string().as_bytes())
}

fn measure_all(
    models: &[Checkpoint],
    measures: &Measures,
    work: &Path,
    hardware: &Hardware,
) -> Result<Vec<Entry>> {
    let hashes = models.iter().map(Hashed::new).collect::<Result<Vec<_>>>()?;
    let start_of = |&(index, has_random_weights): &(usize, bool)| Start {
        checkpoint: &models[index],
        hashed: &hashes[index],
        has_random_weights,
    };
    let shapes = Vec::from_iter(models.iter().map(shape_of));
    let first_of_shape =
        |index: usize| shapes.iter().position(|shape| *shape == shapes[index]).unwrap_or(index);
    // Keyed by the model's index, and by whether its weights are random.
    let mut results = BTreeMap::new();
    for index in 0..models.len() {
        results.insert((index, false), Results::default());
        results.insert((first_of_shape(index), true), Results::default());
    }
    // Finetuning takes over the signals, so all scoring comes before it.
    for (key, of_model) in &mut results {
        measures.score(&start_of(key), of_model, hardware)?;
    }
    for (key, of_model) in &mut results {
        for task in &measures.tasks {
            let start = start_of(key);
            console::note(format_args!("{start}: {}", task.name));
            let report = tasks::with_keys_in(&task.dir, || {
                let sweep = Sweep::new(start, &*task.data, &task.flags)?;
                let dir = work.join(&sweep.digest().blake3[..16]);
                let destination = Destination {
                    dir: &dir,
                    overwrite: false,
                    exports_model: false,
                    if_all_diverge: "set a lower learning-rate in the task's task.toml",
                };
                match Journal::find(&dir)?.filter(|stored| !task.data.is_as_in(stored)) {
                    Some(stored) => {
                        let data = finetuning::read_task(&task.flags, Some(&stored))?;
                        Sweep::new(start, &*data, &task.flags)?.run(&destination, hardware)
                    }
                    None => sweep.run(&destination, hardware),
                }
            })?;
            of_model.tasks.insert(task.name.clone(), report);
        }
    }
    let entry = |(index, model): (usize, &Checkpoint)| Entry {
        model: model.repository.name().to_string_lossy().into(),
        results: results[&(index, false)].clone(),
        random_weights: results[&(first_of_shape(index), true)].clone(),
        shape: shapes[index].clone(),
    };
    Ok(models.iter().enumerate().map(entry).collect())
}

impl Measures {
    /// Reads every file, so that a fault in one shows before any work.
    fn read(flags: &Flags, models: &[Checkpoint]) -> Result<Self> {
        if flags.text.is_none() && flags.pairs.is_none() && flags.tasks.is_none() {
            return Err(Error::new("there is nothing to compare the models on")
                .help("give --text, --pairs or --tasks"));
        }
        let read_text = |path| Passages::read(path, &flags.reading, flags.max_text_bytes, models);
        let passages = flags.text.as_deref().map(read_text).transpose()?;
        if let Some(passages) = &passages {
            console::note(format_args!("text:  {} bytes are scored", count(passages.bytes())));
            passages.warn_of_unequal_normalization(models);
        }
        let read_pairs = |path| Pairs::read(path, &flags.pair_columns, &(&flags.reading).into());
        let pairs = flags.pairs.as_deref().map(read_pairs).transpose()?;
        let seeds =
            Vec::from_iter(flags.seeds.map(|seeds| OsString::from(format!("--seeds={seeds}"))));
        let tasks = flags.tasks.as_deref().map(|dir| tasks::read(dir, &seeds)).transpose()?;
        let tasks = tasks.unwrap_or_default();
        for task in &tasks {
            task.data.summarize(&task.name);
        }
        Ok(Self { passages, pairs, tasks })
    }

    /// Fills in the measures that take no training.
    fn score(&self, start: &Start, results: &mut Results, hardware: &Hardware) -> Result<()> {
        if self.passages.is_none() && self.pairs.is_none() {
            // A model that does not load must show before the others have been finetuned.
            if !start.has_random_weights {
                start
                    .checkpoint
                    .load(&shards::all_heads(), hardware.backend(Purpose::Inference))?;
            }
            return Ok(());
        }
        console::note(format_args!("{start}: scoring"));
        let Checkpoint { repository, config, .. } = start.checkpoint;
        let backend = hardware.verified(config, Purpose::Inference)?;
        let head = &Head::LANGUAGE_MODEL;
        let mut loaded = if start.has_random_weights {
            let heads = std::slice::from_ref(head);
            let mut model = Model::new(config.clone(), heads, Init::Normal, RANDOM_SEED, backend);
            model.add_head(head, Init::Normal, RANDOM_SEED, repository.name())?;
            start.checkpoint.with_model(model)
        } else {
            start.checkpoint.load(&shards::all_heads(), backend)?
        };
        start.require_unchanged()?;
        if !loaded.model.load_head(head, repository.name())? {
            console::warn(format_args!(
                "{start} has no head for masked tokens, so it scores no text"
            ));
            return Ok(());
        }
        if let Some(passages) = &self.passages {
            results.bits_per_byte = Some(passages.bits_per_byte(&loaded)?);
        }
        if let Some(pairs) = &self.pairs {
            // A pair that is too long for one model must not end the comparison of all.
            match pairs.score(&loaded, Pll::Original) {
                Ok(report) => results.pair_accuracy = Some(report.all.accuracy),
                Err(error) => {
                    console::warn(format_args!("{start} scores no pairs: {}", error.first_line()))
                }
            }
        }
        Ok(())
    }
}
