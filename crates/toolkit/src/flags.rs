//! A tool's flags as data. `bertsmith` asks each tool for them, and so takes any flag without linking a tool.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Arg, ArgAction, Command};
use serde::{Deserialize, Serialize};

/// What `--describe-flags` prints: each subcommand's flags or, under the empty name, the tool's own.
pub type Description = BTreeMap<String, Vec<Flag>>;

/// One flag with a long name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Flag {
    /// Without the dashes.
    pub name: String,
    /// What `--help` calls its value. `None` for a switch.
    pub value_name: Option<String>,
    /// Whether its value names a file or folder, or perhaps a model on the Hub.
    pub is_path: bool,
    /// Whether it may be given several times.
    pub repeats: bool,
    /// Whether several values may follow it.
    pub takes_several: bool,
    /// The values that it takes, if they can be listed.
    pub choices: Vec<String>,
    /// The flags that cannot be used with it.
    pub excludes: Vec<String>,
    /// Its line in `--help`, with any default.
    pub help: String,
}

pub(crate) fn describe(mut tool: Command) -> Description {
    tool.build();
    let subcommands = tool.get_subcommands().map(|command| (command.get_name(), command));
    let commands = subcommands.chain([("", &tool)]);
    commands.map(|(name, command)| (name.into(), flags_of(command))).collect()
}

/// Whether `a` and `b` cannot be used together. clap lists a conflict only with the flag that declares it.
pub(crate) fn conflict(command: &Command, a: &Arg, b: &Arg) -> bool {
    command.get_arg_conflicts_with(a).contains(&b) || command.get_arg_conflicts_with(b).contains(&a)
}

fn flags_of(command: &Command) -> Vec<Flag> {
    let is_public = |arg: &&Arg| {
        let is_built_in = ["help", "version"].contains(&arg.get_id().as_str());
        !(is_built_in || arg.is_global_set() || arg.is_hide_set())
    };
    let flag = |arg: &Arg| {
        let takes_value = arg.get_action().takes_values();
        let value_name = arg.get_value_names().and_then(<[_]>::first).map(ToString::to_string);
        let rivals = command.get_arguments().filter(|other| conflict(command, arg, other));
        let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
        if let Some(default) = arg.get_default_values().first().filter(|_| takes_value) {
            help += &format!(" [default: {}]", default.display());
        }
        let choices = arg.get_possible_values().into_iter().filter(|choice| !choice.is_hide_set());
        Some(Flag {
            name: arg.get_long()?.into(),
            value_name: takes_value.then(|| value_name.unwrap_or("VALUE".into())),
            is_path: arg.get_value_parser().type_id() == TypeId::of::<PathBuf>(),
            repeats: matches!(arg.get_action(), ArgAction::Append),
            takes_several: arg.get_num_args().is_some_and(|count| count.max_values() > 1),
            choices: choices.map(|choice| choice.get_name().into()).collect(),
            excludes: rivals.filter_map(Arg::get_long).map(String::from).collect(),
            help,
        })
    };
    command.get_arguments().filter(is_public).filter_map(flag).collect()
}
