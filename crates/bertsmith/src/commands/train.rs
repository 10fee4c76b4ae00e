//! `train` and `dry-run`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use toolkit::{Error, Result, Threads, console};

use crate::chain::Chain;
use crate::settings::Table;
use crate::tool::Tool;
use crate::{Step, sources};

/// Trains, and then fills masks in the last source of text.
pub(crate) fn run(chain: &Chain) -> Step {
    trainer(chain)?.switch("overwrite-output-dir", chain.is_on("overwrite")).run()?;
    let source = chain.folder.text_sources()?.pop();
    let Some(source) = source.filter(|_| !chain.is_on("json")) else { return Ok(()) };
    console::print("")?;
    Table::FillMask
        .tool()
        .flag("model-name-or-path", chain.folder.model())
        .flag("examples-from", chain.folder.shards(&source, "validation"))
        .flag("top-k", "3")
        .flag("device", "cpu")
        .run()
}

pub(crate) fn dry_run(chain: &Chain) -> Step {
    let tool = trainer(chain)?.without("finish-in").without("recovery-learning-rate");
    tool.switch("overwrite-output-dir", chain.is_on("overwrite")).switch("dry-run", true).run()
}

/// Fails if the folder's run could not go on with these settings.
pub(crate) fn check_resume(chain: &Chain) -> Step {
    trainer(chain)?.switch("check-resume", true).run_silently()
}

fn trainer(chain: &Chain) -> Result<Tool> {
    let folder = &chain.folder;
    let names = folder.sources()?;
    let tool = chain
        .tool(Table::Train)
        .flag("output-dir", folder.model())
        .flags("train-data", names.iter().map(|name| folder.shards(name, "train")))
        .flags("eval-data", names.iter().map(|name| folder.shards(name, "validation")))
        .flags("weights", weights(chain, &names)?);
    Ok(if chain.is_on("mpi") { with_mpi(tool, chain) } else { tool })
}

/// The weights that the recipe gives its sources, unless a setting gives others.
fn weights(chain: &Chain, names: &[PathBuf]) -> Result<Vec<String>> {
    let listed = sources::listed(chain)?;
    if !listed.is_empty() && !listed.iter().map(|source| &source.name).eq(names) {
        return Err(Error::at(
            &chain.recipe_file,
            "lists other sources than those that have shards",
        )
        .help(format!("run `{}` first", chain.command("prep"))));
    }
    if chain.settings.get(Table::Train, "weights").is_some() {
        return Ok(Vec::new());
    }
    let weights =
        Vec::from_iter(listed.iter().filter_map(|source| Some(source.weight?.to_string())));
    if !weights.is_empty() && chain.value(Table::Train, "weights").is_some() {
        let cause = "has weights both in [[sources]] and in [burn-bert-mlm]";
        return Err(Error::at(&chain.recipe_file, cause).help("remove one"));
    }
    Ok(weights)
}

/// Has Open MPI start a given number of ranks, which may be on several machines. They share the cores
/// unless `threads` is set.
fn with_mpi(tool: Tool, chain: &Chain) -> Tool {
    let ranks = chain.setting(Table::Train, "ranks").and_then(|ranks| ranks.parse().ok());
    let Some(ranks) = ranks.map(NonZeroUsize::get).filter(|&ranks| ranks > 1) else { return tool };
    let share = Threads::default().for_one_of(ranks).to_string();
    // The last option matters only in a container, where there is often no other user than root.
    let options = format!("-n {ranks} --bind-to none --oversubscribe --allow-run-as-root");
    tool.without("ranks")
        .flag("threads", chain.value(Table::Train, "threads").unwrap_or(share))
        .under_mpirun(options.split(' ').map(String::from).collect())
}
