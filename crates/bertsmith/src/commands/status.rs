//! `status`: what the folder holds, read from its manifests and logs, and what to do next.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use toolkit::console::{self, count, escape};
use toolkit::{Format, Result, files, is_being_written};

use super::finetune;
use crate::chain::Chain;
use crate::folder::manifest;
use crate::prepared::{self, Readiness};
use crate::settings::Table;
use crate::sources;

/// How far one stage is.
#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Stage {
    /// It has not begun.
    Missing,
    /// A process is working on it now.
    Live,
    /// It was stopped before its end or, for `prep`, the settings have changed since.
    Unfinished,
    Finished,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Status {
    /// The settings that the folder remembers, as they would be typed.
    settings: String,
    /// Whether the corpus is the synthetic sample.
    is_sample: bool,
    prep: Stage,
    /// Documents to train on.
    documents: u64,
    held_out_documents: u64,
    /// Tokens to train on.
    tokens: u64,
    vocab_size: Option<u64>,
    train: Stage,
    /// The last step that was logged or saved.
    step: Option<u64>,
    /// The step that `train` would go on from.
    saved_step: Option<u64>,
    /// The run's length, in steps or else in seconds, where it is known.
    max_steps: Option<u64>,
    max_seconds: Option<f64>,
    /// The seconds that were used at the saved step.
    seconds: Option<f64>,
    /// The last losses that were logged.
    loss: Option<f64>,
    eval_loss: Option<f64>,
    finetune: Stage,
    /// Whether the model has been trained again since it was finetuned.
    is_finetuned_outdated: bool,
    /// Where the finetuned model is, or would be.
    finetuned: PathBuf,
    has_comparison: bool,
    /// The command to give next. Null while a process is at work.
    next: Option<String>,
}

pub(crate) fn run(chain: &Chain) -> Result<()> {
    let status = Status::read(chain)?;
    let text = if chain.is_on("json") {
        console::json(&status)
    } else {
        console::wrapped(&status.text(chain), std::io::stdout())
    };
    console::print(text.trim_end()).map(drop)
}

fn stage(is_live: bool, is_finished: bool, has_begun: bool) -> Stage {
    match (is_live, is_finished, has_begun) {
        (true, ..) => Stage::Live,
        (_, true, _) => Stage::Finished,
        (_, _, true) => Stage::Unfinished,
        _ => Stage::Missing,
    }
}

impl Status {
    fn read(chain: &Chain) -> Result<Self> {
        let folder = &chain.folder;
        let (mut documents, mut held_out_documents, mut tokens, mut vocab_size) = (0, 0, 0, None);
        for source in folder.sources()? {
            let split = manifest(&folder.split(&source), Format::SPLIT)?;
            let shards = manifest(&folder.shards(&source, "train"), Format::SHARDS)?;
            documents += split["counts"]["train"].as_u64().unwrap_or(0);
            held_out_documents += split["counts"]["validation"].as_u64().unwrap_or(0);
            tokens += shards["counts"]["tokens"].as_u64().unwrap_or(0);
            vocab_size = shards["processing"]["vocab_size"].as_u64();
        }

        let weights = folder.latest_weights()?;
        let state = weights.as_ref().map(|dir| manifest(dir, Format::MODEL)).transpose()?;
        let state = state.unwrap_or_default();
        let log = files::find(&folder.model().join("log_history.jsonl"))?.unwrap_or_default();
        let last_logged = |key: &str| {
            let lines = log.rsplit(|&byte| byte == b'\n');
            let mut records = lines.filter_map(|line| serde_json::from_slice::<Value>(line).ok());
            records.find_map(|record| record[key].as_f64())
        };
        let saved_step = state["global_step"].as_u64();
        let finish = state["finish"]["from_step"].as_u64().zip(state["finish"]["steps"].as_u64());
        // Before the first checkpoint, only the settings have the length.
        let planned = |key| chain.value(Table::Train, key).filter(|_| state.is_null());
        let planned_time =
            planned("max-time").and_then(|time| humantime::parse_duration(&time).ok());

        let readiness = prepared::readiness(chain)?;
        let is_ready = matches!(readiness, Readiness::Ready | Readiness::Unrecorded);
        let is_training = is_being_written(&folder.model())?;
        let is_preparing = !is_ready && is_being_written(&folder.path)?;
        let finetuned = finetune::output_dir(chain);
        let is_finetuned = files::exists(&finetuned.join(Format::FINETUNED.manifest))?;
        let mut status = Self {
            settings: chain.spell(chain.settings.0.keys().filter(|key| !key.is_for_one_call())),
            is_sample: readiness == Readiness::Ready && sources::is_sample(chain)?,
            prep: stage(is_preparing, is_ready, readiness != Readiness::Missing),
            documents,
            held_out_documents,
            tokens,
            vocab_size,
            train: stage(is_training, weights == Some(folder.model()), folder.model().is_dir()),
            step: last_logged("step").map(|step| step as u64).max(saved_step),
            saved_step,
            max_steps: finish
                .map(|(from, steps)| from.saturating_add(steps))
                .or(state["length"]["max_steps"].as_u64())
                .or(planned("max-steps").and_then(|steps| steps.parse().ok())),
            max_seconds: state["length"]["max_seconds"]
                .as_f64()
                .or(planned_time.map(|time| time.as_secs_f64())),
            seconds: state["seconds"].as_f64(),
            loss: last_logged("loss"),
            eval_loss: last_logged("eval_loss"),
            finetune: stage(is_being_written(&finetuned)?, is_finetuned, finetuned.is_dir()),
            is_finetuned_outdated: finetune::is_outdated(chain)?,
            finetuned,
            has_comparison: files::exists(&folder.comparison().join(Format::COMPARISON.manifest))?,
            next: None,
        };
        status.next = status.next_command(chain);
        Ok(status)
    }

    fn next_command(&self, chain: &Chain) -> Option<String> {
        use Stage::{Finished, Live, Missing, Unfinished};
        let words = match (self.prep, self.train, self.finetune) {
            (Live, ..) | (_, Live, _) | (.., Live) => return None,
            (.., Unfinished) => "finetune",
            (.., Missing) if chain.only_finetunes() => "finetune",
            (Missing, Missing, Missing) if chain.own("corpus").is_none() => {
                "corpus=PATH prep train"
            }
            (Missing | Unfinished, Missing | Unfinished, Missing) => "prep train",
            (Finished, Missing, _) | (_, Unfinished, _) => "train",
            (.., Finished) if self.is_finetuned_outdated => "overwrite=1 finetune",
            (.., Finished) => finetune::way_to_use(chain),
            (_, Finished, Missing) => "finetune train.csv",
        };
        Some(chain.command(words))
    }

    fn text(&self, chain: &Chain) -> String {
        let folder = chain.folder.path.display();
        let mut lines = vec![("folder", folder.to_string())];
        if !self.settings.is_empty() {
            lines.push(("settings", self.settings.clone()));
        }
        lines.push(("prep", self.prep_line()));
        lines.push(("train", self.train_line()));
        let finetuned = self.finetuned.display();
        match self.finetune {
            Stage::Missing => {}
            Stage::Live => lines.push(("finetune", format!("running now, in {finetuned}"))),
            Stage::Unfinished => lines.push(("finetune", format!("unfinished, in {finetuned}"))),
            Stage::Finished if self.is_finetuned_outdated => {
                lines.push(("finetune", format!("of an earlier model, in {finetuned}")))
            }
            Stage::Finished => lines.push(("finetune", format!("finished, in {finetuned}"))),
        }
        if self.has_comparison {
            lines.push(("compare", format!("results in {}", chain.folder.comparison().display())));
        }
        let wait = "wait, or stop it with Ctrl-C; the same command goes on from there";
        lines.push(("next", self.next.clone().unwrap_or(wait.into())));
        lines.iter().map(|(name, text)| format!("{name:<9} {}\n", escape(text))).collect()
    }

    fn prep_line(&self) -> String {
        match self.prep {
            Stage::Missing => "not begun".into(),
            Stage::Live => "running now".into(),
            Stage::Unfinished => "unfinished, or done with other settings".into(),
            Stage::Finished => format!(
                "finished{}: {} documents with {} tokens, and {} held out; a vocabulary of {}",
                if self.is_sample { " on the synthetic sample" } else { "" },
                count(self.documents),
                count(self.tokens),
                count(self.held_out_documents),
                count(self.vocab_size.unwrap_or(0))
            ),
        }
    }

    fn train_line(&self) -> String {
        let step = self.step.unwrap_or(0);
        let mut line = match self.train {
            Stage::Missing => return "not begun".into(),
            Stage::Live => format!("running now, at step {}", count(step)),
            Stage::Unfinished => format!("stopped at step {}", count(step)),
            Stage::Finished => format!("finished after {} steps", count(step)),
        };
        if self.train != Stage::Finished {
            let time =
                |seconds: f64| humantime::format_duration(Duration::from_secs(seconds as u64));
            if let Some(steps) = self.max_steps {
                line += &format!(" of {} ({:.0}%)", count(steps), console::percent(step, steps));
            } else if let Some(seconds) = self.max_seconds {
                line += &format!(" of a run of {}", time(seconds));
            }
            line += &match self.saved_step {
                Some(saved) => format!("; step {} is saved", count(saved)),
                None => "; nothing is saved yet".into(),
            };
            line.extend(self.seconds.map(|seconds| format!(", after {}", time(seconds))));
            line.extend(self.loss.map(|loss| format!("; loss {loss:.3}")));
        }
        line.extend(self.eval_loss.map(|loss| format!("; held-out loss {loss:.3}")));
        line
    }
}
