//! Files that follow from the code: the schemas, the flag reference and the rule pages.

use std::any::TypeId;
use std::collections::BTreeMap;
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
        ("clean", corpus_clean::schema()),
        ("removed", corpus_clean::removed_schema()),
        ("split", corpus_split::schema()),
        ("vocab_manifest", vocab_train::schema()),
        ("data_params", shard_writer::schema()),
        ("bertsmith-status", bertsmith::status_schema()),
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
        let args = tool.get_subcommands().chain([tool]).flat_map(Command::get_arguments);
        let mut by_key: BTreeMap<&str, Vec<&Arg>> = BTreeMap::new();
        for arg in args.filter(|arg| !arg.is_global_set() && !arg.is_hide_set()) {
            by_key.entry(arg.get_long().unwrap_or(arg.get_id().as_str())).or_default().push(arg);
        }
        let keys = by_key.into_iter().flat_map(|(key, args)| {
            let same =
                json!({ "$ref": format!("#/properties/{}/properties/{key}", tool.get_name()) });
            // Subcommands share a key, and one of them may take a list under it.
            let takes_list = args.iter().any(|arg| matches!(arg.get_action(), ArgAction::Append));
            // Without a dash the second entry replaces the first.
            [(key.replace('-', "_"), same), (key.to_owned(), key_schema(&args, takes_list))]
        });
        (tool.get_name().to_owned(), object(keys.collect()))
    };
    let mut schema = object(tools.iter().map(table).collect());
    schema["properties"]["finetune"] = json!({ "$ref": "#/properties/burn-bert-mlm" });
    schema["properties"]["sources"] = bertsmith::sources_schema().into();
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "Recipe".into();
    schema
}

fn key_schema(args: &[&Arg], takes_list: bool) -> Value {
    let arg = args[0];
    let parsed = arg.get_value_parser().type_id();
    let mut choices: Vec<String> = Vec::new();
    for value in args.iter().flat_map(|arg| arg.get_possible_values()) {
        let names = value.get_name_and_aliases().map(String::from);
        choices.extend(Vec::from_iter(names.filter(|name| !choices.contains(name))));
    }
    let has_value = |name: &str| arg.get_value_names().is_some_and(|names| names == [name]);
    let mut schema = match () {
        () if parsed == TypeId::of::<bool>() || matches!(arg.get_action(), ArgAction::SetTrue) => {
            json!({ "type": "boolean" })
        }
        () if parsed == TypeId::of::<usize>() || parsed == TypeId::of::<u64>() => {
            json!({ "type": "integer" })
        }
        () if parsed == TypeId::of::<f64>() && !has_value("TIME") => json!({ "type": "number" }),
        () if !choices.is_empty() => json!({ "enum": choices }),
        () if has_value("N|F") => {
            json!({ "type": "number" })
        }
        () => json!({ "type": ["string", "integer"] }),
    };
    if takes_list {
        schema = json!({ "anyOf": [schema, { "type": "array", "items": schema }] });
    }
    schema["description"] = arg.get_help().map(ToString::to_string).unwrap_or_default().into();
    schema
}
