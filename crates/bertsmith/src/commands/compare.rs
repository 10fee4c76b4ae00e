//! `compare`: the trained model, the one that it was continued from, and any others, on text that none of
//! them was trained on.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use toolkit::{At, Digest, Format, Manifest, Result, checkpoint_step, console, files};

use crate::Step;
use crate::chain::Chain;
use crate::folder::{Folder, manifest};
use crate::settings::Table;

pub(crate) fn run(chain: &Chain, others: &[String]) -> Step {
    let base = chain.value(Table::Train, "model-name-or-path");
    let others = base.iter().chain(others).map(PathBuf::from);
    let models = Vec::from_iter([chain.folder.model()].into_iter().chain(others));
    let scratch = tempfile::tempdir().at(std::env::temp_dir())?;
    let mut tool = chain.tool(Table::Compare).flag("output-dir", chain.folder.comparison());
    if !tool.has("text") && chain.settings.get(Table::Compare, "text").is_none() {
        tool = tool.flags("text", unseen_text(&chain.folder, &models, scratch.path())?);
    }
    tool.inputs(models).run()
}

/// The folder's held-out text, without the documents that any of the models was trained on.
fn unseen_text(folder: &Folder, models: &[PathBuf], scratch: &Path) -> Result<Option<PathBuf>> {
    let Some(source) = folder.text_sources()?.pop() else { return Ok(None) };
    let split = folder.split(&source);
    let held_out = split.join("validation.txt");
    let mut training_texts = BTreeMap::new();
    for model in models {
        let Some(texts) = training_texts_of(model)? else {
            console::warn(format_args!(
                "no text is scored: the folder of {} was prepared again after that model was \
                 trained, so it may have seen the held-out text. Train it again, or give text=FILE",
                model.display()
            ));
            return Ok(None);
        };
        training_texts.extend(texts);
    }
    let split = manifest(&split, Format::SPLIT)?;
    if split["counts"]["validation_in_train"] == 0 {
        training_texts.remove(split["outputs"]["train.txt"]["blake3"].as_str().unwrap_or_default());
    }
    if training_texts.is_empty() {
        return Ok(Some(held_out));
    }

    let text = fs::read(&held_out).at(&held_out)?;
    let documents = || text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    let mut unseen = HashSet::<&[u8]>::from_iter(documents());
    for path in training_texts.values() {
        for line in BufReader::new(File::open(path).at(path)?).split(b'\n') {
            unseen.remove(&line.at(path)?[..]);
        }
    }
    let kept = Vec::from_iter(documents().filter(|document| unseen.contains(document)));
    let seen = documents().count() - kept.len();
    if seen == 0 {
        return Ok(Some(held_out));
    }
    console::warn(format_args!(
        "{} of the {} held-out documents are not scored, since one of the models was trained on them",
        console::count(seen),
        console::count(seen + kept.len())
    ));
    let path = scratch.join("held-out.txt");
    fs::write(&path, kept.join(&b'\n')).at(&path)?;
    Ok((!kept.is_empty()).then_some(path))
}

/// The training sides of the splits that a model in an output folder has seen, by their hashes. A model from
/// elsewhere has none. `None` if its folder no longer has the text that it was trained on.
fn training_texts_of(model: &Path) -> Result<Option<BTreeMap<String, PathBuf>>> {
    let read = |dir: &Path, format: Format| {
        files::find_json::<Manifest<IgnoredAny, IgnoredAny>>(&dir.join(format.manifest))
    };
    let mut texts = BTreeMap::new();
    let (Some(state), Ok(real)) = (read(model, Format::MODEL)?, model.canonicalize()) else {
        return Ok(Some(texts));
    };
    let is_checkpoint = real.file_name().and_then(|name| checkpoint_step(name.to_str()?)).is_some();
    let folder = Folder::new(real.ancestors().nth(1 + usize::from(is_checkpoint)).unwrap_or(&real));
    if !real.starts_with(folder.model()) {
        return Ok(Some(texts));
    }
    // The hashes lead from the model to its shards, and from those to the split.
    for source in folder.text_sources()? {
        let split = read(&folder.split(&source), Format::SPLIT)?;
        let text = split.as_ref().and_then(|split| split.outputs.get("train.txt"));
        let shards = read(&folder.shards(&source, "train"), Format::SHARDS)?;
        let (Some(text), Some(shards)) = (text, shards) else { return Ok(None) };
        let files = shards.outputs.iter().filter(|(name, _)| name.ends_with(".h5"));
        let data = Digest::combined(files.map(|(name, digest)| (name.as_str(), digest)));
        if !state.inputs.iter().any(|input| input.name == "train-data" && input.digest == data)
            || !shards.inputs.iter().any(|input| input.digest == *text)
        {
            return Ok(None);
        }
        texts.insert(text.blake3.clone(), folder.split(&source).join("train.txt"));
    }
    Ok(Some(texts))
}
