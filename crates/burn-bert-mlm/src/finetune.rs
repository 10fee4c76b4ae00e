//! `finetune`: a sweep on a task's files, and its scores for the terminal.

use std::path::{Path, PathBuf};

use bert_infer::Hardware;
use bert_tasks::finetuning::{
    Best, Data, Destination, Goal, Hashed, Journal, Report, Run, SearchData, Start, Sweep,
    TaskData, TaskFlags, Teacher,
};
use bert_tasks::labelled::scores::{Metric, Scores};
use clap::Args;
use toolkit::console::{self, count};
use toolkit::{At, Commits, Error, Outcome, Result};

use crate::shared_flags::ModelFlags;
use crate::table::{points, table};

/// Where a job without a teacher puts the first model that it trains, which then teaches.
const OWN_TEACHER: &str = "first-model";

#[derive(Args)]
#[command(mut_arg("train_file", |flag| flag.required(false)))]
pub(crate) struct Flags {
    /// Where to write the best model, the scores, and each run's log
    #[arg(long, value_name = "DIR")]
    output_dir: PathBuf,

    /// Start again, deleting what an earlier job wrote there
    #[arg(long)]
    overwrite_output_dir: bool,

    /// More texts to train on, which --teacher labels. Without one, a first model and the linear baseline do.
    /// An embedding model learns from them as they are
    #[arg(long, value_name = "FILE")]
    unlabelled_file: Option<PathBuf>,

    /// A finetuned model that labels --unlabelled-file, or an embedding model whose vectors are learnt: a
    /// folder or a Hub id
    #[arg(long, value_name = "MODEL")]
    teacher: Option<PathBuf>,

    #[command(flatten)]
    task: TaskFlags,

    #[command(flatten)]
    pub(crate) model: ModelFlags,
}

pub(crate) fn run(flags: &Flags, hardware: &Hardware) -> Result<Outcome> {
    let dir = &flags.output_dir;
    // clap's rules for such pairs of flags do not see a recipe's values.
    if flags.task.train_file.is_none() && flags.teacher.is_none() {
        return Err(Error::new("finetune needs a --train-file, or else a --teacher"));
    }
    let earlier = if flags.overwrite_output_dir { None } else { Journal::find(dir)? };
    let report = match (&flags.unlabelled_file, &flags.teacher) {
        _ if Goal::of(&flags.task, earlier.as_ref()).is_some() => {
            sweep(flags, dir, None, hardware)?
        }
        (None, None) => sweep(flags, dir, None, hardware)?,
        (None, Some(_)) => return Err(Error::new("--teacher needs an --unlabelled-file to label")),
        (Some(unlabelled), Some(teacher)) => {
            sweep(flags, dir, Some((teacher, unlabelled)), hardware)?
        }
        (Some(unlabelled), None) => {
            std::fs::metadata(unlabelled).at(unlabelled)?;
            let teacher = &dir.join(OWN_TEACHER);
            if earlier.is_some() && !teacher.exists() {
                return Err(Error::at(dir, "holds another job").help(
                    "choose another --output-dir; to delete it and start again, add --overwrite-output-dir",
                ));
            }
            let first = sweep(flags, teacher, None, hardware)?;
            let second = sweep(flags, dir, Some((teacher, unlabelled)), hardware)?;
            if second.validation.mean < first.validation.mean {
                let [before, after] =
                    [&first, &second].map(|report| report.show(report.validation));
                console::warn(format_args!(
                    "the unlabelled texts have not helped: {after} against {before}. The model without them is in {}",
                    teacher.display()
                ));
            }
            second
        }
    };
    report.advise();
    Ok(Outcome::new(&report, text(&report, dir)))
}

/// All runs of the job in `dir`. `taught` has any teacher, and the file that it labels.
fn sweep(
    flags: &Flags,
    dir: &Path,
    taught: Option<(&Path, &Path)>,
    hardware: &Hardware,
) -> Result<Report> {
    let overwrite = flags.overwrite_output_dir;
    let earlier = if overwrite { None } else { Journal::find(dir)? };
    let pinned = earlier.as_ref().map_or_else(Commits::new, |journal| journal.hub_commits.clone());
    // Reading may take long, so a mistyped model must show first.
    let mut checkpoint = flags.model.open(&pinned)?;
    let data: Box<dyn TaskData> = match (Goal::of(&flags.task, earlier.as_ref()), taught) {
        (Some(goal), _) => {
            let teacher = flags.teacher.as_deref().map(|name| (name, &pinned));
            Box::new(SearchData::read(
                goal,
                &flags.task,
                teacher,
                flags.unlabelled_file.as_deref(),
            )?)
        }
        (None, Some((teacher, unlabelled))) => {
            let teacher = Teacher::open(teacher, &pinned, flags.teacher.is_none(), hardware)?;
            Box::new(Data::read_and_label(&flags.task, earlier.as_ref(), &teacher, unlabelled)?)
        }
        (None, None) => Box::new(Data::read(&flags.task, earlier.as_ref())?),
    };
    data.summarize("task");
    if let Some(earlier) = &earlier {
        flags.model.use_recorded_tokenizer(&mut checkpoint, &earlier.manifest.inputs)?;
    }
    let hashed = Hashed::new(&checkpoint)?;
    let start = Start { checkpoint: &checkpoint, hashed: &hashed, has_random_weights: false };
    let destination = Destination {
        dir,
        overwrite,
        exports_model: true,
        if_all_diverge: "give a lower --learning-rate, with --overwrite-output-dir",
    };
    Sweep::new(start, &*data, &flags.task)?.run(&destination, hardware)
}

/// The conclusion comes last, where a terminal leaves it in view.
fn text(report: &Report, dir: &Path) -> String {
    let Best { trial, step, validation, test } = &report.exported;
    let mut text = label_table(validation) + &run_table(report);
    text += &format!(
        "\n{}: the run at {:e} with seed {}{}\n  validation: {}\n",
        console::path(dir),
        trial.learning_rate,
        trial.seed,
        step.map(|step| format!(", as it was at step {}", count(step))).unwrap_or_default(),
        figures(validation, report.metric)
    );
    if let Some(test) = test {
        text += &format!("  test: {}\n", figures(test, report.metric));
    }
    let seeds = report.seeds();
    for (file, summary) in [("validation", Some(report.validation)), ("test", report.test)] {
        let Some(summary) = summary else { continue };
        let baselines = summary.baselines.named(report.metric).into_iter().zip([" has", ""]);
        let baselines = baselines
            .map(|((name, score), verb)| format!("{name}{verb} {}", report.metric.show(score)));
        text += &format!(
            "{file} {}: {} over {seeds} seed(s) at {:e}; {}\n",
            report.metric.name,
            report.show(summary),
            report.learning_rate,
            Vec::from_iter(baselines).join(", and "),
        );
    }
    if let Some(score) = report.teacher {
        text += &format!("the teacher has {} on the validation file\n", report.metric.show(score));
    }
    text
}

fn run_table(report: &Report) -> String {
    let by_rate = report.runs.chunk_by(|a, b| a.trial.learning_rate == b.trial.learning_rate);
    let by_rate = Vec::from_iter(by_rate);
    let seeds = by_rate[0].iter().map(|run| format!("seed {}", run.trial.seed));
    let mut rows = vec![Vec::from_iter(["rate".into()].into_iter().chain(seeds))];
    for runs in by_rate {
        let show =
            |run: &Run| run.score.map_or("diverged".into(), |score| report.metric.show(score));
        let rate = format!("{:e}", runs[0].trial.learning_rate);
        rows.push([rate].into_iter().chain(runs.iter().map(show)).collect());
    }
    table(&rows)
}

fn label_table(scores: &Scores) -> String {
    if scores.labels.is_empty() {
        return String::new();
    }
    let mut rows = vec![["label", "precision", "recall", "F1", "support"].map(Into::into).into()];
    for (label, of_label) in &scores.labels {
        let [precision, recall, f1] =
            [of_label.precision, of_label.recall, of_label.f1].map(points);
        rows.push(vec![label.clone(), precision, recall, f1, count(of_label.support).to_string()]);
    }
    table(&rows) + "\n"
}

/// A task that has an F1 over all its labels has that as its metric.
fn figures(scores: &Scores, metric: Metric) -> String {
    let shares = [
        (metric.name, scores.f1),
        ("precision", scores.precision),
        ("recall", scores.recall),
        ("accuracy", scores.accuracy),
        ("macro F1", scores.macro_f1),
        ("nDCG@10", scores.ranking.map(|ranking| ranking.ndcg_at_10)),
        ("MRR@10", scores.ranking.map(|ranking| ranking.mrr_at_10)),
        ("recall@10", scores.ranking.map(|ranking| ranking.recall_at_10)),
        ("recall@100", scores.ranking.map(|ranking| ranking.recall_at_100)),
    ];
    let others = [
        ("Pearson", scores.pearson),
        ("Spearman", scores.spearman),
        ("mean squared error", scores.mean_squared_error),
    ];
    let shares =
        shares.iter().filter_map(|(name, figure)| Some(format!("{name} {}", points((*figure)?))));
    let others =
        others.iter().filter_map(|(name, figure)| Some(format!("{name} {:.3}", (*figure)?)));
    Vec::from_iter(shares.chain(others)).join(", ")
}
