//! `finetune`, `predict`, `embed` and `fill-mask`, on the folder's model unless `model=` names another.

use std::path::PathBuf;

use serde::Deserialize;
use toolkit::{Digest, Error, Format, Result, console, is_being_written};

use crate::Step;
use crate::chain::Chain;
use crate::folder;
use crate::settings::Table;
use crate::tool::Tool;

pub(crate) const MODEL: &str = "model-name-or-path";

/// Where `finetune` writes.
pub(crate) fn output_dir(chain: &Chain) -> PathBuf {
    let given = chain.value(Table::Finetune, "output-dir");
    given.map_or_else(|| chain.folder.path.join("finetuned"), PathBuf::from)
}

/// Fails if `finetune` has no labelled file, before anything is remembered.
pub(crate) fn check_inputs(chain: &Chain) -> Result<()> {
    if ["train-file", "teacher"].iter().any(|key| chain.value(Table::Finetune, key).is_some()) {
        return Ok(());
    }
    if chain.only_finetunes() {
        return Err(
            Error::new("this recipe needs documents").help("name their folder with corpus=")
        );
    }
    Err(Error::new("finetune needs a file of labelled rows")
        .help(format!("name it, as in `{}`", chain.command("finetune train.csv"))))
}

pub(crate) fn finished_model(chain: &Chain) -> Result<PathBuf> {
    if chain.folder.model().join(Format::MODEL.manifest).is_file() {
        return Ok(chain.folder.model());
    }
    Err(no_model(chain, "finished model", "train")?)
}

/// Whether the folder's model has been trained again since it was finetuned.
pub(crate) fn is_outdated(chain: &Chain) -> Result<bool> {
    let model = folder::manifest(&chain.folder.model(), Format::MODEL)?;
    let job = folder::manifest(&output_dir(chain), Format::FINETUNED)?;
    if model.is_null() || job.is_null() || chain.value(Table::Finetune, MODEL).is_some() {
        return Ok(false);
    }
    // A job records its model as the combined hash of these files.
    let files = [
        ("weights", "model.safetensors"),
        ("config.json", "config.json"),
        ("heads.safetensors", "heads.safetensors"),
    ];
    let digest =
        |(part, file): (_, &str)| Some((part, Digest::deserialize(&model["outputs"][file]).ok()?));
    let parts = Vec::from_iter(files.into_iter().filter_map(digest));
    Ok(job["inputs"][0]["blake3"]
        != Digest::combined(parts.iter().map(|(part, digest)| (*part, digest))).blake3)
}

pub(crate) fn finetune(chain: &Chain) -> Step {
    let tool = with_model(chain, Table::Finetune, || finished_model(chain))?;
    let tool = tool.flag("output-dir", output_dir(chain));
    tool.switch("overwrite-output-dir", chain.is_on("overwrite")).run()?;
    console::note(format_args!("to use it: {}", chain.command(way_to_use(chain))));
    Ok(())
}

fn has_embedding_model(chain: &Chain) -> bool {
    output_dir(chain).join("modules.json").is_file()
}

/// The command that runs the finetuned model.
pub(crate) fn way_to_use(chain: &Chain) -> &'static str {
    let job = folder::manifest(&output_dir(chain), Format::FINETUNED).unwrap_or_default();
    match job["settings"]["pairs"].as_bool() {
        _ if has_embedding_model(chain) => "embed 'A text.'",
        Some(true) => "predict input=pairs.csv",
        _ => "predict 'A text.'",
    }
}

/// With the finetuned model if that is an embedding model, and else with the pretrained one.
pub(crate) fn embed(chain: &Chain, texts: &[String]) -> Step {
    let tool = with_model(chain, Table::Embed, || match has_embedding_model(chain) {
        true => Ok(output_dir(chain)),
        false => finished_model(chain),
    })?;
    tool.inputs(texts).run()
}

pub(crate) fn predict(chain: &Chain, texts: &[String]) -> Step {
    let tool = with_model(chain, Table::Predict, || {
        let dir = output_dir(chain);
        if is_outdated(chain)? {
            let again = chain.command("overwrite=1 finetune");
            console::warn(format_args!(
                "{} is from before the model was last trained; `{again}` renews it",
                dir.display()
            ));
        }
        if dir.is_dir() { Ok(dir) } else { Err(no_model(chain, "finetuned model", "finetune")?) }
    })?;
    tool.inputs(texts).run()
}

/// An unfinished run fills masks with its newest checkpoint.
pub(crate) fn fill_mask(chain: &Chain, texts: &[String]) -> Step {
    let tool = with_model(chain, Table::FillMask, || {
        let Some(weights) = chain.folder.latest_weights()? else {
            return Err(no_model(chain, "model", "train")?);
        };
        if weights != chain.folder.model() {
            console::note(format_args!("the run is unfinished; this is {}", weights.display()));
        }
        Ok(weights)
    })?;
    tool.inputs(texts).run()
}

fn with_model(
    chain: &Chain,
    table: Table,
    in_folder: impl FnOnce() -> Result<PathBuf>,
) -> Result<Tool> {
    let tool = chain.tool(table);
    Ok(if tool.has(MODEL) { tool } else { tool.flag(MODEL, in_folder()?) })
}

/// The error for a folder that lacks the result of `command`.
fn no_model(chain: &Chain, what: &str, command: &str) -> Result<Error> {
    let first_way = if is_being_written(&chain.folder.model())? {
        "wait for the run that is live".into()
    } else {
        format!("run `{}` first", chain.command(command))
    };
    Ok(Error::at(&chain.folder.path, format!("holds no {what}"))
        .help(format!("{first_way}; or name another folder with out=, or a model with model=")))
}
