//! The `vocab-check` command.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use corpus_reader::{Corpus, Reading};
use schemars::{Schema, schema_for};
use tokenizer::stored::{MERGES_TXT, TOKENIZER_JSON, VOCAB_TXT};
use toolkit::{Given, Outcome, Result, Threads, console, files};

use crate::summary::Summary;
use crate::{check_against, render, rules};

/// Find faults in BERT vocabularies, tokenizers and model folders
#[derive(Parser)]
#[command(name = "vocab-check", version)]
#[command(after_help = "Example:\n  vocab-check my-model/ --corpus validation.txt --strict")]
pub struct Cli {
    /// A vocab.txt, a tokenizer.json, a model's folder or a Hub id
    #[arg(value_name = "TARGET", required_unless_present = "explain")]
    targets: Vec<PathBuf>,

    /// Also measure how well the vocabulary covers this text; repeatable
    #[arg(long, value_name = "PATH")]
    corpus: Vec<PathBuf>,

    /// How to print the findings
    #[arg(long, value_enum, default_value = "text")]
    output_format: Format,

    /// Exit with 1 for warnings too
    #[arg(long)]
    strict: bool,

    /// Leave out these rules' findings
    #[arg(long, value_name = "RULE,...", value_delimiter = ',')]
    ignore: Vec<String>,

    /// For a TARGET that is a file, check its whole folder, once; a folder without a vocabulary is
    /// passed over
    #[arg(long)]
    by_folder: bool,

    /// Say what a rule finds, why it matters and how to mend it
    #[arg(long, value_name = "RULE", conflicts_with = "targets")]
    explain: Option<String>,

    #[command(flatten)]
    threads: Threads,

    #[command(flatten)]
    reading: Reading,
}

#[derive(ValueEnum, Clone, Copy)]
enum Format {
    /// For people
    Text,
    /// The same as --json
    Json,
    /// Annotations for GitHub Actions
    Github,
}

#[doc(hidden)]
pub fn schemas() -> Vec<(&'static str, Schema)> {
    vec![("vocab-check", schema_for!(Summary)), ("vocab-check-explain", schema_for!(rules::Rule))]
}

#[doc(hidden)]
pub fn run(cli: Cli, given: &Given) -> Result<Outcome> {
    if let Some(name) = &cli.explain {
        let rule = rules::named(name)?;
        let text =
            if let Format::Json = cli.output_format { console::json(rule) } else { rule.page() };
        return Ok(Outcome::new(rule, text));
    }
    if cli.corpus.is_empty() {
        let reading =
            "input-format text-column delimiter no-quoting document encoding skip-invalid";
        given.warn_if_any(reading, "it says how to read --corpus, which is not given");
    }
    let corpus = (!cli.corpus.is_empty())
        .then(|| Corpus::open(&cli.corpus, &cli.reading, None))
        .transpose()?;
    if let Some(corpus) = &corpus {
        corpus.warn_of_idle_flags(given);
    }
    let ignored = cli.ignore.iter().map(|name| Ok(rules::named(name.trim())?.name));
    let ignored = ignored.collect::<Result<Vec<_>>>()?;
    let named = if cli.by_folder { folders_of(&cli.targets)? } else { cli.targets };
    let mut targets = Vec::new();
    let mut failures = Vec::new();
    for target in &named {
        match check_against(target, corpus.as_ref().map(|corpus| (corpus, cli.threads.count()))) {
            Ok(mut report) => {
                report.findings.retain(|finding| !ignored.contains(&finding.rule));
                targets.push(report);
            }
            Err(error) if named.len() == 1 => return Err(error),
            Err(error) => failures.push((target, error)),
        }
    }
    let summary = Summary::new(targets, &failures);
    let text = match cli.output_format {
        Format::Text => render::text(&summary),
        Format::Json => console::json(&summary),
        Format::Github => render::github(&summary),
    };
    Ok(Outcome::new(&summary, text)
        .with_findings(summary.errors > 0 || (cli.strict && summary.warnings > 0))
        .with_failures(failures.into_iter().map(|(_, error)| error).collect()))
}

/// The folders of those `targets` that are files beside a vocabulary, each once, and the others as
/// they are.
fn folders_of(targets: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for target in targets {
        let mut folder = target.clone();
        if target.is_file() {
            folder = target.parent().filter(|up| up != &"").unwrap_or(".".as_ref()).into();
            if !files::exists(&folder.join(VOCAB_TXT))?
                && !files::exists(&folder.join(TOKENIZER_JSON))?
                && !files::exists(&folder.join(MERGES_TXT))?
            {
                continue;
            }
        }
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    Ok(folders)
}
