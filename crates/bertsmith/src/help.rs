//! `--help`, `--version` and `--completions`.

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ValueEnum, ValueHint};
use clap_complete::Shell;
use toolkit::flags::Flag;
use toolkit::{Error, Result, console};

use crate::commands::Command;
use crate::installation;
use crate::settings::{Catalog, Key, Line, READING_KEYS, Table, VARIABLES};

const EXAMPLES: &str = "Examples:
  bertsmith prep train                                    a first look, on a synthetic sample
  bertsmith corpus=text/ recipe=auto hours=8 prep train   a model for a new language
  bertsmith corpus=notes.csv text-column=body prep        a table whose text is in `body`
  bertsmith learning-rate=1e-3 train                      change a setting, and train
  bertsmith train                                         resume, after Ctrl-C or a crash
  bertsmith finetune train.csv                            a classifier, from labelled rows
  bertsmith predict 'A new text.'                         use the classifier
  bertsmith recipe=search corpus=documents/ train         an embedding model for your documents";

const RULES: &str =
    "Any flag of any tool is a setting too: key=value, tool.key=value, or the flag itself.
The output folder remembers its settings in bertsmith.toml, so give each only once.
key= clears one, and key=off also turns off what the recipe sets. A setting that would
invalidate a trained model is refused, unless overwrite=1 starts again.";

/// What to print in place of running any command, if the line asks for that.
pub(crate) fn answer(line: &Line, catalog: &Catalog) -> Result<Option<String>> {
    if let Some(shell) = &line.completions {
        let shell = Shell::from_str(shell, true)
            .map_err(|_| Error::new("--completions takes bash, elvish, fish, powershell or zsh"))?;
        return Ok(Some(toolkit::completions(shell, for_completion(catalog)?)));
    }
    if line.wants_version {
        return Ok(Some(format!("bertsmith {}", env!("CARGO_PKG_VERSION"))));
    }
    Ok(match line.commands.first() {
        _ if !line.wants_help => None,
        Some(&(command, _)) => Some(command_help(command, catalog)),
        None => Some(overview()?),
    })
}

fn overview() -> Result<String> {
    let commands =
        Command::ALL.map(|command| format!("  {:<21}{}\n", command.name(), command.about()));
    let variables =
        VARIABLES.iter().filter(|variable| variable.name != crate::settings::RECIPE_BASE);
    let variables = variables.map(|variable| {
        let value = if variable.value_name.is_empty() { "1" } else { variable.value_name };
        format!("  {:<21}{}\n", format!("{}={value}", variable.name), variable.help)
    });
    let text = format!(
        "Take raw text to a BERT-like encoder that Transformers loads\n\n\
         Usage: bertsmith [SETTING]... COMMAND... [SETTING]...\n\n\
         Commands:\n{}\nSettings:\n{}\n{RULES}\n\nRecipes: {}\n\n{EXAMPLES}\n\n\
         `bertsmith COMMAND --help` lists all of a command's settings, and `bertsmith --completions \
         bash` prints\na script that completes them. The manual starts at {}",
        commands.concat(),
        String::from_iter(variables),
        installation::recipe_names()?.join(", "),
        console::path(&installation::file("docs/README.md"))
    );
    Ok(console::wrapped(&text, std::io::stdout()))
}

fn command_help(command: Command, catalog: &Catalog) -> String {
    let arguments =
        command.arguments().map(|arguments| format!(" {arguments}")).unwrap_or_default();
    let examples = command.examples().iter().map(|example| format!("\n  bertsmith {example}"));
    let template = "{about}\n\nUsage: {usage}{after-help}\n\nEach flag below is also written \
                    key=value, as in seed=7.\n\n{all-args}";
    as_clap(command, catalog)
        .override_usage(format!("bertsmith [SETTING]... {}{arguments}", command.name()))
        .after_help(format!("Examples:{}", String::from_iter(examples)))
        .help_template(template)
        .max_term_width(100)
        .render_help()
        .to_string()
}

/// The variables that `command` heeds.
fn variables_of(command: Command) -> &'static [&'static str] {
    match command {
        Command::Prep => &[
            "corpus",
            "out",
            "recipe",
            "hours",
            "model",
            "clean",
            "mixture",
            "threads",
            "from",
            "overwrite",
        ],
        Command::Train | Command::DryRun => {
            &["out", "recipe", "hours", "model", "gpu", "threads", "from", "overwrite", "mpi"]
        }
        Command::Finetune => &["out", "model", "gpu", "threads", "overwrite"],
        Command::Predict | Command::Embed | Command::FillMask => {
            &["out", "model", "gpu", "threads"]
        }
        Command::Compare => &["out", "gpu", "threads"],
        Command::Status => &["out"],
        Command::ShowRecipe => &["out", "recipe"],
        Command::Check => &[],
    }
}

/// The command with its settings as flags. clap only renders it, since `Line` does the parsing.
fn as_clap(command: Command, catalog: &Catalog) -> clap::Command {
    let variables =
        VARIABLES.iter().filter(|variable| variables_of(command).contains(&variable.name));
    let variables =
        variables.map(|variable| as_arg(variable.name, &variable.as_flag(), "Settings"));
    let shown = command.tables().iter().filter(|&&table| match command {
        Command::Prep => table != Table::Train,
        Command::Train | Command::DryRun => table == Table::Train,
        _ => true,
    });
    let flags = shown.flat_map(|&table| catalog.flags(table).iter().map(move |flag| (table, flag)));
    let flags = flags.filter_map(|(table, flag)| {
        let bare = catalog.key(&flag.name, command.tables()).ok();
        if bare == Some(Key::new(table, &flag.name)) {
            return Some(as_arg(&flag.name, flag, table.name()));
        }
        let is_passed_on = flag.name == "threads" || READING_KEYS.contains(&flag.name.as_str());
        (!is_passed_on)
            .then(|| as_arg(&format!("{}.{}", table.name(), flag.name), flag, table.name()))
    });
    let shared = [
        ("json", "Print each tool's result as JSON"),
        ("quiet", "Show no progress"),
        ("check-config", "Only check the settings"),
    ];
    let shared = shared.map(|(name, help)| {
        as_arg(name, &Flag { help: help.into(), ..Flag::default() }, "Settings")
    });
    clap::Command::new(command.name())
        .about(command.about())
        .disable_help_flag(true)
        .args(variables)
        .args(shared)
        .args(flags)
}

fn as_arg(name: &str, flag: &Flag, heading: &'static str) -> Arg {
    let arg = Arg::new(name.to_owned()).long(name.to_owned());
    let arg = arg.help(flag.help.clone()).help_heading(heading);
    match &flag.value_name {
        None => arg.action(ArgAction::SetTrue),
        Some(value) if flag.choices.is_empty() => arg
            .value_name(value)
            .value_hint(if flag.is_path { ValueHint::AnyPath } else { ValueHint::Other }),
        Some(value) => arg.value_name(value).value_parser(PossibleValuesParser::new(&flag.choices)),
    }
}

fn for_completion(catalog: &Catalog) -> Result<clap::Command> {
    let variables =
        VARIABLES.iter().map(|variable| as_arg(variable.name, &variable.as_flag(), "Settings"));
    let recipes = installation::recipe_names()?;
    let with_recipes = |arg: Arg| match arg.get_long() {
        Some("recipe") => arg.value_parser(PossibleValuesParser::new(&recipes)),
        _ => arg,
    };
    // After a command may come another, or a setting in its short form.
    let short_forms = VARIABLES.iter().map(|variable| format!("{}=", variable.name));
    let words =
        Vec::from_iter(short_forms.chain(Command::ALL.map(|command| command.name().into())));
    let word = Arg::new("word").num_args(0..).value_parser(PossibleValuesParser::new(words));
    let commands = Command::ALL
        .map(|command| as_clap(command, catalog).mut_args(with_recipes).arg(word.clone()));
    Ok(clap::Command::new("bertsmith")
        .args(variables.map(with_recipes))
        .arg(word)
        .subcommands(commands))
}
