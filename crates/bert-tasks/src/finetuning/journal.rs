//! A job's output folder, and the record of its runs. That is `progress.json` until the last run has
//! ended, and then `finetune.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bert_infer::{Precision, save_tokenizer};
use bert_model::{CONFIG_FILE, Head, Model, SentenceModules, WEIGHTS_FILE};
use bert_train::{MODEL_FILES, card, remove_run};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokenizer::Tokenizer;
use toolkit::{Commits, Error, Format, Input, Manifest, OutputDir, Result, console, files};

use super::config::SweepConfig;
use super::data::Data;
use super::encoded::Counts;
use super::epochs;
use super::trial::Trial;
use crate::labelled::LabelForm;
use crate::labelled::scores::Scores;

const PROGRESS: &str = "progress.json";
const TRIALS: &str = "trials";
const START_AGAIN: &str = "to resume, give its settings and files again; to keep it, choose another \
    --output-dir; to delete it and start again, add --overwrite-output-dir";

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Journal {
    #[serde(flatten)]
    pub manifest: Manifest<SweepConfig, Counts>,
    /// For a Hub id among the inputs, the commit that the job started with.
    pub hub_commits: Commits,
    /// That of the latest run, which `--precision auto` keeps.
    #[serde(default)]
    pub precision: Option<Precision>,
    /// What `predict` needs to know of the training file. Null in a job of release 0.2.0.
    #[serde(default)]
    pub columns: Option<Columns>,
    /// For embedding and reranking, what the runs are judged against.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rivals: Option<Rivals>,
    /// Those that have ended.
    pub runs: Vec<Run>,
    /// The run whose weights are in the folder.
    pub best: Option<Best>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Rivals {
    /// The starting model's figures. Null for a reranker whose head is new.
    pub(crate) before: Option<HeldOutScores>,
    /// The mean score of a random order.
    pub(crate) guessing: Option<HeldOutScores>,
    /// Null for scored pairs.
    pub(crate) bm25: Option<HeldOutScores>,
    /// On the validation file.
    pub(crate) teacher: Option<f64>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct HeldOutScores {
    pub(crate) validation: Scores,
    pub(crate) test: Option<Scores>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Columns {
    /// The names of the columns of the text, the pair or the words. Empty if the file has no header.
    pub texts: Vec<String>,
    /// Those of the labels.
    pub labels: Vec<String>,
    /// Whether the labels were entities with offsets, so that bertsmith cut the texts into words.
    pub has_offsets: bool,
}

impl Columns {
    pub(super) fn of(Data { train, .. }: &Data) -> Self {
        let names = |columns: &[String]| if train.has_header { columns.into() } else { Vec::new() };
        let (texts, labels) = train.columns.split_at(train.text_count);
        Self {
            texts: names(texts),
            labels: names(labels),
            has_offsets: train.form == LabelForm::Spans,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    #[serde(flatten)]
    pub trial: Trial,
    /// On the validation file, and cross-validated where that chose an epoch or thresholds. Null if the run
    /// diverged.
    pub score: Option<f64>,
    pub(crate) test_score: Option<f64>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Best {
    #[serde(flatten)]
    pub trial: Trial,
    /// The step whose weights were kept, if that is not the last. At 0 they are the starting model's, which no
    /// run has beaten.
    #[serde(default)]
    pub step: Option<u64>,
    pub validation: Scores,
    pub test: Option<Scores>,
}

impl Journal {
    pub fn new(
        settings: SweepConfig,
        inputs: Vec<Input>,
        hub_commits: Commits,
        columns: Option<Columns>,
    ) -> Self {
        let manifest = Manifest {
            format_version: Format::FINETUNED.version,
            settings,
            counts: Counts::default(),
            inputs,
            outputs: BTreeMap::new(),
        };
        Self {
            manifest,
            hub_commits,
            precision: None,
            columns,
            rivals: None,
            runs: Vec::new(),
            best: None,
        }
    }

    /// The journal of the sweep in `dir`, finished or not.
    pub fn find(dir: &Path) -> Result<Option<Self>> {
        for path in [Format::FINETUNED.manifest, PROGRESS].map(|name| dir.join(name)) {
            if files::exists(&path)? {
                return Format::FINETUNED.read(&path).map(Some);
            }
        }
        Ok(None)
    }

    /// The names of the columns that the model reads, where they are known.
    pub fn text_columns(&self) -> &[String] {
        self.columns.as_ref().map_or(&[], |columns| &columns.texts)
    }

    /// Whether the job read single texts, but did not record their column. Release 0.2.0 knew fewer pairs
    /// by their names, and read only the first text of the others.
    pub(super) fn read_one_unnamed_text(&self) -> bool {
        self.columns.is_none() && !self.manifest.settings.pairs
    }

    /// Fails, naming every difference, unless `wanted` is the same job.
    fn require_continued_by(&self, wanted: &Self, dir: &Path) -> Result<()> {
        let changes = toolkit::differences(&self.manifest, &wanted.manifest, &["defaults"]);
        if changes.is_empty() {
            return Ok(());
        }
        Err(Error::at(dir, format!("holds another job: {}", changes.join("; "))).help(START_AGAIN))
    }

    /// Every rate with every seed.
    pub(crate) fn trials(&self) -> impl Iterator<Item = Trial> {
        let settings = &self.manifest.settings;
        settings.learning_rate.iter().flat_map(move |&learning_rate| {
            (0..settings.seeds).map(move |more| Trial { learning_rate, seed: settings.seed + more })
        })
    }

    /// The first of those with the highest score on the validation file.
    pub(crate) fn best_trial(&self) -> Option<Trial> {
        let scored = self.runs.iter().rev().filter_map(|run| Some((run.score?, run.trial)));
        scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, trial)| trial)
    }

    /// A run that has not ended or, if the best one's weights were lost, that one again.
    pub(crate) fn next_trial(&self) -> Option<Trial> {
        let is_open = |trial: &Trial| self.runs.iter().all(|run| run.trial != *trial);
        let exported = self.best.as_ref().map(|best| best.trial);
        self.trials().find(is_open).or(self.best_trial().filter(|&best| exported != Some(best)))
    }

    pub fn record(&mut self, run: Run) {
        match self.runs.iter_mut().find(|earlier| earlier.trial == run.trial) {
            Some(earlier) => *earlier = run,
            None => self.runs.push(run),
        }
    }
}

pub(super) struct Folder(OutputDir);

impl Folder {
    /// Locks the folder. It fails now if a stranger's file is in the way, or an input could be
    /// replaced.
    pub(super) fn claim<'a>(
        dir: &Path,
        inputs: impl IntoIterator<Item = &'a Path>,
        modules: Option<&SentenceModules>,
    ) -> Result<Self> {
        let mut output = OutputDir::claim(dir, Format::FINETUNED)?;
        // A job that was copied here without its hidden ledger is known by its journal.
        for name in [PROGRESS, Format::FINETUNED.manifest] {
            if let Some(journal) = files::find_json::<Journal>(&dir.join(name))? {
                let paths = journal.manifest.outputs.keys();
                let folders = paths.clone().filter_map(|path| Some(path.split_once('/')?.0));
                folders
                    .filter(|folder| SentenceModules::is_folder(folder))
                    .for_each(|folder| output.adopt(folder));
                paths.filter(|path| !path.contains('/')).for_each(|file| output.adopt(file));
                output.adopt(name);
            }
        }
        modules
            .iter()
            .flat_map(|modules| modules.names())
            .try_for_each(|name| output.require_free(name))?;
        if output.owned().contains(PROGRESS) || output.owned().contains(Format::FINETUNED.manifest)
        {
            output.adopt(TRIALS);
        }
        for name in MODEL_FILES.into_iter().chain([Format::FINETUNED.manifest, PROGRESS, TRIALS]) {
            output.require_free(name)?;
        }
        output.require_spared(inputs)?;
        Ok(Self(output))
    }

    /// The journal of this folder, to go on from. Its job must be the `wanted` one.
    pub(super) fn resume(&self, mut journal: Journal, wanted: &Journal) -> Result<Journal> {
        let dir = self.0.path();
        journal.require_continued_by(wanted, dir)?;
        if !journal.manifest.is_intact(dir)? {
            console::warn("the best run's files are not as they were written, so it is run again");
            journal.best = None;
        }
        Ok(journal)
    }

    /// Deletes what an earlier job wrote.
    pub(super) fn clear(&mut self) -> Result<()> {
        self.0.keep_changes(|_| true)?;
        // The old record goes first, so that no kill leaves it beside new files.
        self.0.remove_where(|name| name == PROGRESS)?;
        self.0.invalidate()?;
        self.0
            .remove_where(|name| MODEL_FILES.contains(&name) || SentenceModules::includes(name))?;
        for name in self.0.owned().clone().iter().filter(|name| SentenceModules::is_folder(name)) {
            self.0.remove_folder(name, |file| SentenceModules::FOLDER_FILES.contains(&file))?;
        }
        if !card::is_edited(&self.0.path().join(card::FILE))? {
            self.0.adopt(card::FILE);
            self.0.remove_where(|name| name == card::FILE)?;
        }
        for trial in files::list(&self.0.path().join(TRIALS))? {
            if toolkit::is_output_dir(&trial)? {
                remove_run(&trial, &[epochs::FILE])?;
            }
        }
        Ok(())
    }

    /// Marks the folder unfinished, and stores `journal`.
    pub(crate) fn save(&mut self, journal: &Journal) -> Result<()> {
        self.0.keep_changes(|_| true)?;
        files::write_json(&self.0.reserve(PROGRESS)?, journal)?;
        self.0.invalidate()
    }

    pub(crate) fn trial_dir(&mut self, trial: Trial) -> Result<PathBuf> {
        Ok(self.0.reserve(TRIALS)?.join(trial.name()))
    }

    /// Writes the stock model, and lists its files in `journal`.
    pub(super) fn export(
        &mut self,
        model: &Model,
        head: &Head,
        tokenizer: &Tokenizer,
        journal: &mut Journal,
    ) -> Result<()> {
        let tokenizer_files = tokenizer.files(None).into_iter().map(|(name, _)| name);
        let modules = model.sentence_modules.iter().flat_map(|modules| modules.names());
        for name in modules
            .chain([CONFIG_FILE, WEIGHTS_FILE])
            .chain(tokenizer_files.map(|name| -> &str { name }))
        {
            self.0.reserve(name)?;
        }
        let Manifest { outputs, settings, .. } = &mut journal.manifest;
        *outputs = model.export(self.0.path(), head)?;
        outputs.extend(save_tokenizer(
            tokenizer,
            &model.config,
            settings.max_seq_length,
            self.0.path(),
        )?);
        self.0.record(outputs.clone())
    }

    pub(crate) fn finish(&mut self, journal: &Journal, card: Option<String>) -> Result<()> {
        if !self.0.is_finished()? {
            if let Some(text) = card {
                card::write_card(&self.0.path().join(card::FILE), &text)?;
            }
            self.0.write_manifest(journal)?;
        }
        self.0.remove_where(|name| name == PROGRESS)
    }
}
