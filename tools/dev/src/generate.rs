//! Files that follow from the code: the schemas, the flag reference and the rule pages.

use std::any::TypeId;
use std::path::PathBuf;

use clap::{Arg, ArgAction, Args, Command};
use serde_json::{Map, Value, json};
use toolkit::{At, Outcome, Result, console};

const NOTICE: &str = "<!-- Written by `just generate`. Change the code, not this page. -->";

#[derive(Args)]
pub(crate) struct Flags {
    /// The repository's root
    root: PathBuf,
}

pub(crate) fn run(flags: &Flags) -> Result<Outcome> {
    let tools = bertsmith_dev::tools();
    let single = [
        ("split", corpus_split::schema()),
        ("vocab_manifest", vocab_train::schema()),
        ("data_params", shard_writer::schema()),
    ];
    let schemas = [vocab_check::schemas(), hdf5_loader::schemas(), burn_bert_mlm::schemas()];
    let schemas = single.into_iter().chain(schemas.concat());
    let schemas = schemas
        .map(|(name, schema)| (name, schema.to_value()))
        .chain([("recipe", recipe_schema(&tools))]);
    let schemas = schemas.map(|(name, schema)| {
        (format!("schemas/{name}.schema.json"), console::json(&schema) + "\n")
    });
    let pages = [
        ("docs/flags.md".into(), format!("{NOTICE}\n# Flags\n{}", tools.map(flag_pages).concat())),
        (
            "docs/rules.md".into(),
            format!("{NOTICE}\n# The rules of `vocab-check`\n\n{}", vocab_check::reference()),
        ),
    ];
    for (name, content) in schemas.chain(pages) {
        let path = flags.root.join(name);
        path.parent()
            .map(std::fs::create_dir_all)
            .transpose()
            .and_then(|_| std::fs::write(&path, content))
            .at(&path)?;
    }
    Ok(Outcome::printed())
}

/// The help of each command that does something.
fn flag_pages(mut tool: Command) -> String {
    tool.build();
    let mut commands: Vec<Command> =
        tool.get_subcommands().filter(|command| command.get_name() != "help").cloned().collect();
    if commands.is_empty() {
        commands.push(tool);
    }
    let page = |command: Command| {
        let name = command.get_bin_name().unwrap_or(command.get_name()).to_owned();
        let help = command.term_width(100).render_help().to_string();
        format!("\n## {name}\n\n```text\n{}\n```\n", help.trim_end())
    };
    commands.into_iter().map(page).collect()
}

fn recipe_schema(tools: &[Command]) -> Value {
    let object = |properties: Map<String, Value>| json!({ "type": "object", "properties": properties, "additionalProperties": false });
    let table = |tool: &Command| {
        let commands: Vec<&Command> = tool.get_subcommands().chain([tool]).collect();
        let args = commands
            .into_iter()
            .rev()
            .flat_map(Command::get_arguments)
            .filter(|arg| !arg.is_global_set() && !arg.is_hide_set());
        let keys = args.flat_map(|arg| {
            let key = arg.get_long().unwrap_or(arg.get_id().as_str());
            let same =
                json!({ "$ref": format!("#/properties/{}/properties/{key}", tool.get_name()) });
            // Without a dash the second entry replaces the first.
            [(key.replace('-', "_"), same), (key.to_owned(), key_schema(arg))]
        });
        (tool.get_name().to_owned(), object(keys.collect()))
    };
    let mut schema = object(tools.iter().map(table).collect());
    schema["properties"]["sources"] = recipe_step::sources_schema().into();
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "Recipe".into();
    schema
}

fn key_schema(arg: &Arg) -> Value {
    let parsed = arg.get_value_parser().type_id();
    let choices: Vec<String> = arg
        .get_possible_values()
        .iter()
        .flat_map(|value| value.get_name_and_aliases().map(Into::into))
        .collect();
    let mut schema = match () {
        () if parsed == TypeId::of::<bool>() || matches!(arg.get_action(), ArgAction::SetTrue) => {
            json!({ "type": "boolean" })
        }
        () if parsed == TypeId::of::<usize>() || parsed == TypeId::of::<u64>() => {
            json!({ "type": "integer" })
        }
        () if parsed == TypeId::of::<f64>() => json!({ "type": "number" }),
        () if !choices.is_empty() => json!({ "enum": choices }),
        () => json!({ "type": ["string", "integer"] }),
    };
    if matches!(arg.get_action(), ArgAction::Append) {
        schema = json!({ "anyOf": [schema, { "type": "array", "items": schema }] });
    }
    schema["description"] = arg.get_help().map(ToString::to_string).unwrap_or_default().into();
    schema
}
