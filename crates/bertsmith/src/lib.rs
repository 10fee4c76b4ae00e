//! The `bertsmith` command: it runs the tools in order on one output folder, which remembers its settings.
//!
//! `settings/` turns the command line and the folder's file into settings, a `Chain` lays those over the
//! recipe and makes the tools' command lines, `plan.rs` decides what runs, and `commands/` has the steps.
//! This crate is a library only for its `main` and for the generated reference.

mod chain;
mod commands;
mod folder;
mod help;
mod installation;
mod plan;
mod prepared;
mod settings;
mod sources;
mod tool;

use std::process::ExitCode;

use toolkit::{Error, console};

use crate::settings::{Catalog, Line};

/// Why the commands did not all run.
enum Stop {
    Failed(Error),
    /// A tool ended with this status, and has said why.
    Exited(i32),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The result of anything that runs a tool.
type Step = Result<(), Stop>;

#[doc(hidden)]
pub fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(Stop::Exited(status)) => ExitCode::from(u8::try_from(status).unwrap_or(2)),
        Err(Stop::Failed(error)) => {
            console::report(error);
            ExitCode::from(2)
        }
    }
}

fn run() -> Step {
    let words = std::env::args_os().skip(1).map(|word| {
        word.into_string().map_err(|word| {
            Error::at(word, "is not UTF-8 text").help("rename it, or give a link to it")
        })
    });
    let words = words.collect::<Result<Vec<_>, _>>()?;
    let catalog = Catalog::ask_tools()?;
    let line = Line::parse(&words, &catalog, false)?;
    if let Some(answer) = help::answer(&line, &catalog)? {
        console::print(answer.trim_end())?;
        return Ok(());
    }
    let only_finetunes = plan::only_finetunes(&line, &catalog)?;
    plan::carry_out(&Line::parse(&words, &catalog, only_finetunes)?, &catalog)
}

/// The schema of a recipe's `[[sources]]`.
#[doc(hidden)]
pub fn sources_schema() -> schemars::Schema {
    let settings = schemars::generate::SchemaSettings::default()
        .with(|settings| settings.inline_subschemas = true);
    settings.into_generator().subschema_for::<Vec<sources::Listed>>()
}

/// The schema of `status --json`.
#[doc(hidden)]
pub fn status_schema() -> schemars::Schema {
    schemars::schema_for!(commands::status::Status)
}
