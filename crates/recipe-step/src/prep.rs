//! The steps of `just prep`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toolkit::{Error, Format, InUse, Recipe, Result, console, files};

use crate::tool::Tool;
use crate::train::{TRAINER, prepared_names};
use crate::{Chain, if_set, sources};

const READING_KEYS: [&str; 7] = [
    "input-format",
    "text-column",
    "delimiter",
    "document",
    "encoding",
    "no-quoting",
    "skip-invalid",
];
const READING_SWITCHES: [&str; 2] = ["no-quoting", "skip-invalid"];

/// Also refuses a model or tokenizer that a later step could not use.
pub(crate) fn check_recipe(chain: &Chain) -> Result<()> {
    // `shard-writer` would refuse a running job's shards only after the split had been replaced.
    for name in prepared_names(chain)? {
        InUse::require_released(&chain.shards_dir(&name, "train"), Format::SHARDS)?;
    }
    for name in [
        "corpus-clean",
        "corpus-split",
        "vocab-train",
        "vocab-check",
        "shard-writer",
        "burn-bert-mlm",
    ] {
        chain.tool(name).word("--check-config").run()?;
    }
    chain.max_time()?;
    let base = chain.recipe_value("vocab-train", "extend")?.or(trimmed_tokenizer(chain)?);
    // With a tokenizer of its own, `prep` needs no model, and may run where there is none.
    let model = if named_tokenizer(chain)?.is_some() { None } else { chain.model()? };
    let has_text = sources::of(chain)?.iter().any(|source| source.pair_task.is_none());
    let allowed = chain.recipe_value(TRAINER, "allow-mlm-on-embedding-model")?;
    let guards_embeddings = has_text && allowed.is_none_or(|value| value != "true");
    Tool::new(TRAINER)
        .word("check-model")
        .flag_if_set("mlm-output-dir", guards_embeddings.then(|| chain.variables.out.join("model")))
        .flag_if_set("model-name-or-path", model)
        .flag_if_set("tokenizer", base)
        .run_silently()?;
    match given_tokenizer(chain)? {
        Some(given) => vocab_check(chain)?.inputs([given]).run_silently(),
        None => Ok(()),
    }
}

/// A model's wrong `pad_token_id` does not stop the chain, since the trainer takes such a model.
fn vocab_check(chain: &Chain) -> Result<Tool> {
    let mut ignored = Recipe::read(chain.recipe, "vocab-check")?.value("ignore").to_vec();
    ignored.push("wrong-pad-id".into());
    Ok(chain.tool("vocab-check").flag("ignore", ignored.join(",")))
}

/// How the sources are read is said once, in `[corpus-split]`, with or without cleaning.
pub(crate) fn clean(chain: &Chain) -> Result<()> {
    let sources = sources::of(chain)?;
    for source in
        sources.iter().filter(|source| chain.variables.clean && source.pair_task.is_none())
    {
        let mut tool = chain.tool("corpus-clean").flag("output-dir", chain.clean_dir(&source.name));
        for key in READING_KEYS {
            if chain.recipe_value("corpus-clean", key)?.is_some() {
                continue;
            }
            let value = chain.recipe_value("corpus-split", key)?;
            if !READING_SWITCHES.contains(&key) {
                tool = tool.flag_if_set(key, value);
            } else if value.is_some_and(|value| value == "true") {
                tool = tool.word(format!("--{key}"));
            }
        }
        tool.inputs([&source.path]).run()?;
    }
    Ok(())
}

pub(crate) fn split(chain: &Chain) -> Result<()> {
    let sources = sources::of(chain)?;
    // Until every source has its shards, `train` must not take an earlier list for this one.
    let names = chain.names_file();
    files::if_present(&names, std::fs::remove_file(&names))?;
    for source in sources.iter().filter(|source| source.pair_task.is_none()) {
        let dir = chain.split_dir(&source.name);
        let tool = chain.tool("corpus-split").flag("output-dir", &dir);
        let tool = tool.flag_if_set("method", method_of_run(chain, &dir)?);
        if chain.variables.clean {
            let tool = tool.flag("input-format", "jsonl").flag("text-column", "text");
            tool.flag("encoding", "utf-8").inputs([chain.clean_dir(&source.name)]).run()?;
        } else {
            tool.inputs([&source.path]).run()?;
        }
    }
    Ok(())
}

/// The method of the split in `dir`, if a run has trained on it and the recipe names none. Another
/// would keep that run from resuming, and hold out text that it has seen.
fn method_of_run(chain: &Chain, dir: &Path) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Split {
        settings: SplitSettings,
    }
    #[derive(Deserialize)]
    struct SplitSettings {
        method: String,
    }

    let has_run = toolkit::is_output_dir(&chain.variables.out.join("model"))?;
    if !has_run
        || chain.variables.overwrite
        || chain.recipe_value("corpus-split", "method")?.is_some()
    {
        return Ok(None);
    }
    let split = files::find_json::<Split>(&dir.join(Format::SPLIT.manifest))?;
    let method = split.map(|split| split.settings.method).filter(|method| method == "sequential");
    if method.is_some() {
        console::note(format_args!(
            "{} stays sequential for the run that uses it; for a random part, choose another out=",
            console::path(dir)
        ));
    }
    Ok(method)
}

pub(crate) fn vocabulary(chain: &Chain) -> Result<()> {
    if given_tokenizer(chain)?.is_some() {
        return Ok(());
    }
    let texts = split_texts(chain, "train")?;
    if texts.is_empty() {
        return Err(Error::new("no source is text, so there is nothing to train a vocabulary on")
            .help("add one, or give tokenizer= or model="));
    }
    let mut tool = chain.tool("vocab-train").flag_if_set("trim", trimmed_tokenizer(chain)?);
    if chain.recipe_value("vocab-train", "vocab-size")?.is_some_and(|size| size == "auto") {
        tool = with_budget(tool, chain)?;
    }
    tool.flag("output-dir", tokenizer(chain)?).inputs(texts).exec()
}

/// Tells `vocab-train` how long the model will train, and on what, unless its own table does.
fn with_budget(tool: Tool, chain: &Chain) -> Result<Tool> {
    let own = |key| chain.recipe_value("vocab-train", key);
    let time = chain.max_time()?.or(own("max-time")?).or(chain.recipe_value(TRAINER, "max-time")?);
    let has_gpu = !["", "none"].contains(&chain.variables.gpu.as_str())
        && chain.device()?.is_none_or(|device| device != "cpu");
    let device = own("train-on")?.unwrap_or(if has_gpu { "gpu" } else { "cpu" }.into());
    Ok(tool.flag_if_set("max-time", time).flag("train-on", device))
}

pub(crate) fn check(chain: &Chain) -> Result<()> {
    let held_out = split_texts(chain, "validation")?.pop();
    vocab_check(chain)?.flag_if_set("corpus", held_out).inputs([tokenizer(chain)?]).exec()
}

pub(crate) fn shards(chain: &Chain) -> Result<()> {
    let mut names = Vec::new();
    for source in sources::of(chain)? {
        for side in ["train", "validation"] {
            let inputs = match source.pair_task {
                Some(_) => source.pair_inputs(side)?,
                None => vec![chain.split_dir(&source.name).join(format!("{side}.txt"))],
            };
            chain
                .tool("shard-writer")
                .flag("tokenizer", tokenizer(chain)?)
                .flag("output-dir", chain.shards_dir(&source.name, side))
                .flag_if_set("task", source.pair_task)
                .inputs(inputs)
                .run()?;
        }
        if !source.name.as_os_str().is_empty() {
            names.extend(source.name.as_os_str().as_bytes());
            names.push(b'\n');
        }
    }
    if !names.is_empty() {
        files::write(&chain.names_file(), &names)?;
    }
    Ok(())
}

/// One side of each source of text.
fn split_texts(chain: &Chain, side: &str) -> Result<Vec<PathBuf>> {
    let texts = sources::of(chain)?.into_iter().filter(|source| source.pair_task.is_none());
    Ok(texts.map(|source| chain.split_dir(&source.name).join(format!("{side}.txt"))).collect())
}

fn tokenizer(chain: &Chain) -> Result<OsString> {
    Ok(given_tokenizer(chain)?.unwrap_or_else(|| chain.variables.out.join("vocab").into()))
}

fn named_tokenizer(chain: &Chain) -> Result<Option<OsString>> {
    Ok(if_set(&chain.variables.tokenizer).or(chain.recipe_value("shard-writer", "tokenizer")?))
}

/// What is trimmed, if the recipe trims. It is the model's tokenizer, so `model=` replaces it.
fn trimmed_tokenizer(chain: &Chain) -> Result<Option<OsString>> {
    let in_recipe = chain.recipe_value("vocab-train", "trim")?;
    Ok(in_recipe.map(|own| if_set(&chain.variables.model).unwrap_or(own)))
}

/// The one that is named, or else the model's. `None` if one is to be trained, extended or trimmed.
fn given_tokenizer(chain: &Chain) -> Result<Option<OsString>> {
    let named = named_tokenizer(chain)?;
    let is_made = chain.recipe_value("vocab-train", "extend")?.is_some()
        || trimmed_tokenizer(chain)?.is_some()
        || chain.recipe_value(TRAINER, "swap-vocabulary")?.is_some_and(|value| value == "true");
    if named.is_some() || is_made { Ok(named) } else { chain.model() }
}
