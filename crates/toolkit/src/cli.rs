//! The frame around every command: shared flags, the recipe file, printing and the exit status.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Parser, value_parser};
use clap_complete::Shell;
use serde::Serialize;

use crate::recipe::Recipe;
use crate::{Error, Result, console, flags, parse};

/// What a command found, for people and for `--json`.
pub struct Outcome {
    text: String,
    json: String,
    findings: bool,
    failures: Vec<Error>,
}

impl Outcome {
    /// `text` must already be escaped; `report` is what `--json` prints.
    pub fn new(report: &impl Serialize, text: impl Into<String>) -> Self {
        Self { text: text.into(), json: console::json(report), ..Self::printed() }
    }

    /// For a command that printed its result as it went.
    pub fn printed() -> Self {
        Self { text: String::new(), json: String::new(), findings: false, failures: Vec::new() }
    }

    /// With findings, the command exits with 1.
    #[must_use]
    pub fn with_findings(self, findings: bool) -> Self {
        Self { findings, ..self }
    }

    /// Parts of the job that could not be done. The rest is printed, and the command exits with 2.
    #[must_use]
    pub fn with_failures(self, failures: Vec<Error>) -> Self {
        Self { failures, ..self }
    }
}

/// The `--threads` flag.
#[derive(Args, Clone, Copy, Debug, Default)]
pub struct Threads {
    /// Threads to work on [default: one per core]
    #[arg(long, value_name = "N", value_parser = parse::within(1_usize, 1024))]
    threads: Option<usize>,
}

impl Threads {
    /// The number asked for, or the number of cores.
    pub fn count(self) -> usize {
        self.for_one_of(1)
    }

    /// The number asked for, or one process's share of the cores.
    pub fn for_one_of(self, processes: usize) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        self.threads.unwrap_or_else(|| (cores() / processes).max(1))
    }
}

/// What a tool's parsed flags do not say: which of them were typed, and the shared ones.
#[derive(Default)]
pub struct Given {
    /// Their names without the leading dashes.
    typed: Vec<String>,
    json: bool,
    /// The advice of `--if-outdated`.
    pub(crate) if_outdated: Option<String>,
}

impl Given {
    fn new(matches: &ArgMatches) -> Self {
        let own = matches.subcommand().map_or(matches, |(_, own)| own);
        let ids = own.ids().map(|id| id.as_str());
        let typed = ids.filter(|id| own.value_source(id) == Some(ValueSource::CommandLine));
        Self {
            typed: typed.map(|id| id.replace('_', "-")).collect(),
            json: matches.get_flag("json"),
            if_outdated: matches.get_one("if-outdated").cloned(),
        }
    }

    /// Warns of those of `flags`, a list with spaces, that were typed. A recipe's keys pass, since
    /// one table serves several jobs.
    pub fn warn_if_any(&self, flags: &str, reason: &str) {
        for flag in flags.split_whitespace() {
            if self.typed.iter().any(|typed| typed == flag) {
                console::warn(format_args!("--{flag} has no effect: {reason}"));
            }
        }
    }

    /// Whether there was `--json`.
    pub fn wants_json(&self) -> bool {
        self.json
    }
}

/// A tool's own arguments, with the flags that all tools share.
pub fn command<Cli: Parser>() -> Command {
    let shared = |name| Arg::new(name).long(name).global(true).help_heading("Common options");
    let switch = |name, help| shared(name).action(ArgAction::SetTrue).help(help);
    Cli::command().max_term_width(100).args([
        shared("config")
            .value_name("RECIPE.toml")
            .value_parser(value_parser!(PathBuf))
            .help("Take defaults from this tool's table in a recipe file; flags win"),
        shared("unset")
            .value_name("KEY")
            .action(ArgAction::Append)
            .help("Ignore this key of the recipe, as to turn a switch off; repeatable"),
        switch("json", "Print the result as one JSON value"),
        switch("quiet", "Show no progress"),
        shared("completions")
            .value_name("SHELL")
            .value_parser(value_parser!(Shell))
            .help("Print a script that completes the flags in a shell"),
        // The rest are for `bertsmith`.
        switch("check-config", "Only check the flags and this tool's table in the recipe")
            .hide(true),
        switch("describe-flags", "Only print the flags as JSON").hide(true),
        shared("if-outdated")
            .value_name("ADVICE")
            .hide(true)
            .help("Fail with this advice rather than replace a result that differs"),
    ])
}

/// Runs a tool: 0 when done, 1 for findings, 2 when it could not do the job.
pub fn main<Cli: Parser>(tool: impl FnOnce(Cli, &Given) -> Result<Outcome>) -> ExitCode {
    let outcome = run(tool).unwrap_or_else(|error| Outcome::printed().with_failures(vec![error]));
    for failure in &outcome.failures {
        if failure.is_interruption { console::announce(failure) } else { console::report(failure) }
    }
    ExitCode::from(if outcome.failures.is_empty() { outcome.findings.into() } else { 2 })
}

fn run<Cli: Parser>(tool: impl FnOnce(Cli, &Given) -> Result<Outcome>) -> Result<Outcome> {
    let mut command = command::<Cli>();
    // The recipe may supply required arguments, so the first pass must not insist on them.
    let first_pass = command.clone().ignore_errors(true).get_matches();
    if let Some(path) = first_pass.get_one::<PathBuf>("config") {
        let unset = first_pass.get_many::<String>("unset").into_iter().flatten();
        let recipe = Recipe::read(path, command.get_name())?.without(unset);
        command = recipe.apply(command, &first_pass)?;
    }
    let has = |switch| first_pass.value_source(switch) == Some(ValueSource::CommandLine);
    if has("describe-flags") {
        return console::print(&console::json(&flags::describe(command)))
            .map(|_| Outcome::printed());
    }
    if let Some(&shell) = first_pass.get_one::<Shell>("completions") {
        return console::print(&completions(shell, command)).map(|_| Outcome::printed());
    }
    let matches = command.try_get_matches();
    if has("check-config") && matches.as_ref().err().is_none_or(is_only_incomplete) {
        return Ok(Outcome::printed());
    }
    let matches = matches.unwrap_or_else(|error| {
        if !error.use_stderr() {
            error.exit();
        }
        // clap would repeat an argument as it is, control characters and all.
        error.to_string().lines().for_each(|line| console::to_stderr(console::escape(line)));
        std::process::exit(2)
    });
    console::configure(matches.get_flag("quiet"));
    let given = Given::new(&matches);
    let outcome =
        tool(Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()), &given)?;
    let text = if given.json {
        outcome.json.clone()
    } else {
        console::wrapped(&outcome.text, std::io::stdout())
    };
    if !text.is_empty() {
        console::print(text.trim_end())?;
    }
    Ok(outcome)
}

fn is_only_incomplete(error: &clap::Error) -> bool {
    matches!(error.kind(), ErrorKind::MissingRequiredArgument | ErrorKind::MissingSubcommand)
}

/// A script that completes the flags of `command` in a shell.
pub fn completions(shell: Shell, mut command: Command) -> String {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    // For bash, `clap_complete` loses the subcommands of a name with a dash.
    let stand_in = if shell == Shell::Bash { name.replace('-', "_") } else { name.clone() };
    clap_complete::generate(shell, &mut command, &stand_in, &mut script);
    String::from_utf8_lossy(&script).replace(&format!(" {stand_in}\n"), &format!(" {name}\n"))
}
