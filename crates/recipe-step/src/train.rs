//! The steps of `just train`.

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use toolkit::{Error, Result, console, files};

use crate::tool::Tool;
use crate::{Chain, cores, if_set, sources};

pub(crate) const TRAINER: &str = "burn-bert-mlm";

pub(crate) fn train(chain: &Chain) -> Result<()> {
    let tool = trainer(chain)?
        .flag_if_set("finish-in", if_set(&chain.variables.finish))
        .flag_if_set("recovery-learning-rate", if_set(&chain.variables.recover));
    on_ranks(tool, chain)?.exec()
}

pub(crate) fn dry_run(chain: &Chain) -> Result<()> {
    on_ranks(trainer(chain)?.word("--dry-run"), chain)?.exec()
}

fn trainer(chain: &Chain) -> Result<Tool> {
    let variables = &chain.variables;
    let names = prepared_names(chain)?;
    let mut tool = Tool::new(TRAINER)
        .word("train")
        .flag("config", chain.recipe)
        .flag("output-dir", variables.out.join("model"))
        .flag_if_set("model-name-or-path", if_set(&variables.model))
        .flag_if_set("max-time", chain.max_time()?)
        .flag_if_set("device", if_set(&variables.device))
        .flag_if_set("weights", weights(chain, &names)?);
    for name in &names {
        tool = tool.flag("train-data", chain.shards_dir(name, "train"));
        tool = tool.flag("eval-data", chain.shards_dir(name, "validation"));
    }
    if variables.overwrite {
        tool = tool.word("--overwrite-output-dir");
    }
    Ok(tool)
}

/// Fills masks in the last source of text, if there is one.
pub(crate) fn examples(chain: &Chain) -> Result<()> {
    let Some(name) = last_text_source(chain)? else { return Ok(()) };
    console::print("")?;
    Tool::new(TRAINER)
        .word("fill-mask")
        .flag("model-name-or-path", chain.variables.out.join("model"))
        .flag("examples-from", chain.shards_dir(&name, "validation"))
        .flag("top-k", "3")
        .flag("device", "cpu")
        .exec()
}

/// The name of the last source that `prep` split, as it does only those of text.
pub(crate) fn last_text_source(chain: &Chain) -> Result<Option<PathBuf>> {
    Ok(prepared_names(chain)?.into_iter().rfind(|name| chain.split_dir(name).is_dir()))
}

/// The names of the sources that `prep` wrote shards for.
pub(crate) fn prepared_names(chain: &Chain) -> Result<Vec<PathBuf>> {
    let Some(bytes) = files::find(&chain.names_file())? else { return Ok(vec![PathBuf::new()]) };
    let lines = bytes.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    Ok(lines.map(|line| OsStr::from_bytes(line).into()).collect())
}

/// The weights that the recipe gives its sources, as `--weights` takes them.
fn weights(chain: &Chain, names: &[PathBuf]) -> Result<Option<String>> {
    let listed = sources::listed(chain)?;
    if !listed.is_empty() && !listed.iter().map(|source| &source.name).eq(names) {
        return Err(Error::at(chain.recipe, "lists other sources than those that have shards")
            .help("run `prep` with the same variables first"));
    }
    let weights =
        Vec::from_iter(listed.iter().filter_map(|source| Some(source.weight?.to_string())));
    if weights.is_empty() {
        return Ok(None);
    }
    if chain.recipe_value(TRAINER, "weights")?.is_some() {
        return Err(Error::at(
            chain.recipe,
            format!("has weights both in [[sources]] and in [{TRAINER}]"),
        )
        .help("remove one"));
    }
    Ok(Some(weights.join(",")))
}

/// With `--mpi`, Open MPI starts a given number of ranks, which may be on several machines. Otherwise
/// the trainer starts them itself. They share the cores unless the recipe gives `threads`.
fn on_ranks(tool: Tool, chain: &Chain) -> Result<Tool> {
    let wanted = &chain.variables.ranks;
    if wanted == "auto" {
        return Ok(tool.flag("ranks", wanted));
    }
    let ranks: NonZeroUsize =
        wanted.parse().map_err(|_| Error::new("ranks must be a number above 0, or auto"))?;
    if ranks.get() == 1 {
        return Ok(tool);
    }
    if !chain.variables.mpi {
        return Ok(tool.flag("ranks", wanted));
    }
    let share = (cores() / ranks).max(1).to_string();
    let threads = chain.recipe_value(TRAINER, "threads")?.unwrap_or(share.into());
    // The last flag matters only in a container, where there is often no other user than root.
    let options =
        ["-n", &ranks.to_string(), "--bind-to", "none", "--oversubscribe", "--allow-run-as-root"];
    let mpirun = options.into_iter().fold(Tool::new("mpirun"), Tool::word);
    Ok(tool.flag("threads", threads).under(mpirun))
}
