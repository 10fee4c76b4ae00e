//! `prep`: from the corpus to shards.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use toolkit::{Error, Format, Result, console, files};

use crate::Step;
use crate::chain::Chain;
use crate::folder::manifest;
use crate::installation::is_recipe_name;
use crate::prepared::{self, Prepared};
use crate::settings::{Key, READING_KEYS, Table};
use crate::sources::{self, Source};
use crate::tool::Tool;

/// The reading settings that also hold for tables of pairs, which `shard-writer` reads itself.
const PAIR_READING_KEYS: [&str; 4] = ["delimiter", "encoding", "no-quoting", "skip-invalid"];

/// One pass over the steps.
struct Prep<'a> {
    chain: &'a Chain<'a>,
    sources: Vec<Source>,
    /// If the split must stay as it is, the advice to print where it would not.
    keep_text: Option<String>,
    /// The same for the vocabulary and the shards.
    keep_all: Option<String>,
}

/// Refuses a corpus, a model or a tokenizer that a later step could not use, before anything is written.
pub(crate) fn check_inputs(chain: &Chain) -> Step {
    let sources = sources::of(chain)?;
    sources.iter().try_for_each(|source| sources::require_present(&source.path))?;
    let base = chain.value(Table::Vocabulary, "extend").or(trimmed_tokenizer(chain));
    // With a tokenizer of its own, `prep` needs no model, and may run where there is none.
    let model = model(chain).filter(|_| chain.value(Table::Shards, "tokenizer").is_none());
    let has_text = sources.iter().any(|source| source.pair_task.is_none());
    let guards_embeddings =
        has_text && !chain.has_switch(Table::Train, "allow-mlm-on-embedding-model");
    if model.is_some() || base.is_some() {
        Tool::new(Table::Train.program())
            .word("check-model")
            .flags("mlm-output-dir", guards_embeddings.then(|| chain.folder.model()))
            .flags("model-name-or-path", model)
            .flags("tokenizer", base)
            .run_silently()?;
    }
    let teacher = chain.value(Table::Train, "teacher");
    if teacher.is_some() && teacher == given_tokenizer(chain).or(trimmed_tokenizer(chain)) {
        let check = Tool::new(Table::Train.program()).word("check-model");
        check.flags("model-name-or-path", teacher).run_silently()?;
    }
    match given_tokenizer(chain) {
        Some(given) => vocab_check(chain).inputs([given]).run_silently(),
        None => Ok(()),
    }
}

/// Runs every step. With `keep_all`, a step that would replace its result fails with that advice instead.
pub(crate) fn run(chain: &Chain, keep_all: Option<String>) -> Step {
    let earlier = Prepared::find(chain)?;
    let keep_text = keep_all.clone().or(reason_to_keep_text(chain, earlier.as_ref())?);
    let prep = Prep { chain, sources: sources::of(chain)?, keep_text, keep_all };
    prep.require_same_sources()?;
    if prep.keep_text.is_none() {
        Prepared::begin(chain, earlier)?;
    }
    prep.clean()?;
    prep.split()?;
    if prep.keep_all.is_none() {
        Prepared::begin(chain, None)?;
    }
    prep.vocabulary()?;
    let held_out = prep.split_texts("validation").pop();
    let check = vocab_check(chain).inputs([prep.tokenizer()]);
    if check.has("corpus") { check } else { check.flags("corpus", held_out) }.run()?;
    prep.shards()
}

/// Another corpus may replace the prepared one, unless that could not be prepared again.
fn reason_to_keep_text(chain: &Chain, earlier: Option<&Prepared>) -> Result<Option<String>> {
    let has_text = earlier.is_some() || chain.folder.path.join("split").is_dir();
    if chain.is_on("overwrite") || !has_text {
        return Ok(None);
    }
    const CHOICES: &str = "choose another out=; or, to replace that text, add overwrite=1";
    if sources::is_sample(chain)? {
        let was_sample = earlier.is_some_and(|earlier| earlier.corpus.is_empty());
        return Ok((!was_sample).then(|| {
            format!(
                "no corpus= is set, so the sample would take the place of this folder's text. Give \
                 the corpus and the settings that it was prepared with; or {CHOICES}"
            )
        }));
    }
    let flag = chain.catalog.flag(&Key::new(Table::Own, "corpus"));
    let wanted = prepared::corpus(chain)?;
    let dropped = earlier.iter().flat_map(|earlier| &earlier.corpus);
    let mut dropped =
        dropped.filter(|path| !wanted.contains(path)).map(|path| chain.base.usable(flag, path));
    let gone = dropped.find(|path| !Path::new(path).exists());
    Ok(gone.map(|path| format!("{path} is gone, so this folder may have its only copy: {CHOICES}")))
}

impl Prep<'_> {
    fn texts(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(|source| source.pair_task.is_none())
    }

    /// One side of each source of text.
    fn split_texts(&self, side: &str) -> Vec<PathBuf> {
        let file = format!("{side}.txt");
        self.texts().map(|source| self.chain.folder.split(&source.name).join(&file)).collect()
    }

    fn tokenizer(&self) -> PathBuf {
        given_tokenizer(self.chain).map_or_else(|| self.chain.folder.vocabulary(), PathBuf::from)
    }

    /// A source with a new name gets new folders, so no tool would notice that it takes another's place.
    /// Cleaning a source for the first time would be in vain, since its split must stay.
    fn require_same_sources(&self) -> Result<()> {
        let folder = &self.chain.folder;
        let Some(advice) = &self.keep_text else { return Ok(()) };
        let names = self.sources.iter().map(|source| &source.name);
        let split = manifest(&folder.split(Path::new("")), Format::SPLIT)?;
        let was_not_cleaned =
            split["inputs"][0]["name"].as_str().is_some_and(|name| name != "clean");
        let cause = if !folder.has_shards()? {
            return Ok(());
        } else if !names.eq(&folder.sources()?) {
            "was prepared from other sources"
        } else if self.chain.is_on("clean") && was_not_cleaned && !folder.sources_file().exists() {
            "was prepared without cleaning"
        } else {
            return Ok(());
        };
        Err(Error::at(&folder.path, cause).help(advice))
    }

    /// How the sources are read is said once, to `corpus-split`, with or without cleaning.
    fn clean(&self) -> Step {
        let chain = self.chain;
        for source in self.texts().filter(|_| chain.is_on("clean")) {
            let is_inherited = |key: &&str| {
                let is_given = |table| chain.settings.get(table, key).is_some();
                !is_given(Table::Clean)
                    && (is_given(Table::Split) || chain.value(Table::Clean, key).is_none())
            };
            let keys = READING_KEYS.into_iter().filter(is_inherited);
            keys.fold(chain.tool(Table::Clean), |tool, key| chain.pass_on(tool, Table::Split, key))
                .flag("output-dir", chain.folder.clean(&source.name))
                .flags("if-outdated", &self.keep_text)
                .inputs([&source.path])
                .run()?;
        }
        Ok(())
    }

    fn split(&self) -> Step {
        let chain = self.chain;
        for source in self.texts() {
            let dir = chain.folder.split(&source.name);
            let mut tool = chain.tool(Table::Split).inputs([&source.path]);
            if chain.is_on("clean") {
                tool = READING_KEYS.into_iter().fold(tool, Tool::without);
                tool = tool.flag("input-format", "jsonl").flag("text-column", "text");
                tool = tool.flag("encoding", "utf-8").inputs([chain.folder.clean(&source.name)]);
            }
            tool.flags("method", self.kept_method(&dir)?)
                .flags("if-outdated", &self.keep_text)
                .flag("output-dir", dir)
                .run()?;
        }
        Ok(())
    }

    /// The method of the split in `dir`, if that must stay and no setting names one. The recipe `continue`
    /// of release 0.2.0 split in order.
    fn kept_method(&self, dir: &Path) -> Result<Option<&str>> {
        let is_open = self.keep_all.is_some() && self.chain.value(Table::Split, "method").is_none();
        if !is_open || manifest(dir, Format::SPLIT)?["settings"]["method"] != "sequential" {
            return Ok(None);
        }
        console::note(format_args!(
            "{} stays sequential for the run that uses it; for a random part, choose another out=",
            dir.display()
        ));
        Ok(Some("sequential"))
    }

    fn vocabulary(&self) -> Step {
        let chain = self.chain;
        if given_tokenizer(chain).is_some() {
            return Ok(());
        }
        let texts = self.split_texts("train");
        if texts.is_empty() {
            let cause = "no source is text, so there is nothing to train a vocabulary on";
            return Err(Error::new(cause).help("add one, or give tokenizer= or model=").into());
        }
        let mut tool = chain.tool(Table::Vocabulary).flags("trim", trimmed_tokenizer(chain));
        if is_size_open(chain) && trimmed_tokenizer(chain).is_none() {
            let (time, device) = self.budget()?;
            tool = tool.flags("max-time", time).flag("train-on", device);
        }
        let tool = tool.flag("output-dir", chain.folder.vocabulary());
        tool.flags("if-outdated", &self.keep_all).inputs(texts).run()
    }

    /// How long the model will train and on what, for `--vocab-size auto`. A run keeps the vocabulary that it
    /// started with when it gets more hours.
    fn budget(&self) -> Result<(Option<String>, String)> {
        let chain = self.chain;
        let stored = &manifest(&chain.folder.vocabulary(), Format::VOCABULARY)?["settings"];
        let stored_device = stored["train_on"].as_str().filter(|_| self.keep_all.is_some());
        let time = chain.setting(Table::Vocabulary, "max-time");
        let device = chain.value(Table::Vocabulary, "train-on");
        if let Some(stored_device) = stored_device {
            let stored_time = stored["max_seconds"].as_f64().map(|seconds| format!("{seconds}s"));
            return Ok((time.or(stored_time), device.unwrap_or(stored_device.into())));
        }
        let time = time
            .or(chain.setting(Table::Train, "max-time"))
            .or(chain.value(Table::Vocabulary, "max-time"))
            .or(chain.value(Table::Train, "max-time"));
        Ok((
            time,
            device.unwrap_or_else(|| if trains_on_gpu(chain) { "gpu" } else { "cpu" }.into()),
        ))
    }

    /// Gives `tool` the rows of the shards in `dir`, if those must stay and no setting describes them. The recipe
    /// `auto` of release 0.2.0 packed documents into rows of 128.
    fn with_kept_rows(&self, mut tool: Tool, dir: &Path) -> Result<Tool> {
        let is_auto = self.chain.own("recipe").is_some_and(|recipe| recipe == "auto");
        if self.keep_all.is_none() || !is_auto {
            return Ok(tool);
        }
        let stored = &manifest(dir, Format::SHARDS)?["settings"];
        let earlier = [
            ("max-seq-length", "128", stored["max_seq_length"] == 128),
            ("packing", "documents", stored["packing"] == "documents"),
        ];
        for (key, value, is_stored) in earlier {
            if is_stored && self.chain.setting(Table::Shards, key).is_none() {
                tool = tool.flag(key, value);
            }
        }
        Ok(tool)
    }

    fn shards(&self) -> Step {
        let (chain, folder) = (self.chain, &self.chain.folder);
        let mut names = Vec::new();
        for source in &self.sources {
            for side in ["train", "validation"] {
                let mut tool = chain.tool(Table::Shards);
                if let Some(task) = source.pair_task {
                    for key in PAIR_READING_KEYS {
                        if chain.setting(Table::Split, key).is_some() && !tool.has(key) {
                            tool = chain.pass_on(tool, Table::Split, key);
                        }
                    }
                    tool = tool.flag("task", task).inputs(source.pair_inputs(side)?);
                } else {
                    tool = tool.inputs([folder.split(&source.name).join(format!("{side}.txt"))]);
                    tool = self.with_kept_rows(tool, &folder.shards(&source.name, side))?;
                }
                tool.flag("tokenizer", self.tokenizer())
                    .flag("output-dir", folder.shards(&source.name, side))
                    .flags("if-outdated", &self.keep_all)
                    .run()?;
            }
            if !source.name.as_os_str().is_empty() {
                names.extend(source.name.as_os_str().as_bytes());
                names.push(b'\n');
            }
        }
        if names.is_empty() {
            files::remove(&folder.sources_file())?;
        } else if files::find(&folder.sources_file())?.as_ref() != Some(&names) {
            files::write(&folder.sources_file(), &names)?;
        }
        Ok(())
    }
}

/// A model's wrong `pad_token_id` does not stop the chain, since the trainer takes such a model.
fn vocab_check(chain: &Chain) -> Tool {
    let mut ignored = chain.values(Table::Check, "ignore");
    ignored.push("wrong-pad-id".into());
    chain.tool(Table::Check).flag("ignore", ignored.join(","))
}

fn trains_on_gpu(chain: &Chain) -> bool {
    match chain.value(Table::Train, "device").as_deref() {
        None | Some("auto") => {
            let listed = Command::new("nvidia-smi").arg("-L").output();
            listed.is_ok_and(|listed| listed.stdout.starts_with(b"GPU"))
        }
        Some(device) => device != "cpu",
    }
}

fn model(chain: &Chain) -> Option<String> {
    chain.value(Table::Train, "model-name-or-path")
}

fn is_size_open(chain: &Chain) -> bool {
    chain.value(Table::Vocabulary, "vocab-size").is_some_and(|size| size == "auto")
}

/// The teacher, if the recipe leaves the vocabulary's size open and nothing else describes a vocabulary.
fn teacher_to_trim(chain: &Chain) -> Option<String> {
    let others = [
        model(chain),
        chain.value(Table::Shards, "tokenizer"),
        chain.value(Table::Vocabulary, "extend"),
    ];
    let is_wanted =
        is_size_open(chain) && others.iter().all(Option::is_none) && !asks_for_vocabulary(chain);
    chain.value(Table::Train, "teacher").filter(|_| is_wanted)
}

/// The tokenizer that is trimmed, if any. A recipe's is its model's, so `model=` replaces it.
pub(crate) fn trimmed_tokenizer(chain: &Chain) -> Option<String> {
    let Some(trimmed) = chain.value(Table::Vocabulary, "trim") else {
        return teacher_to_trim(chain);
    };
    let given = chain.setting(Table::Vocabulary, "trim");
    given.or(chain.setting(Table::Train, "model-name-or-path")).or(Some(trimmed))
}

/// The tokenizer that is named, or else the model's or the teacher's. `None` if one is to be trained, extended or trimmed.
pub(crate) fn given_tokenizer(chain: &Chain) -> Option<String> {
    let is_made = chain.value(Table::Vocabulary, "extend").is_some()
        || trimmed_tokenizer(chain).is_some()
        || chain.has_switch(Table::Train, "swap-vocabulary");
    let of_teacher = chain.value(Table::Train, "teacher").filter(|_| !asks_for_vocabulary(chain));
    chain.value(Table::Shards, "tokenizer").or(model(chain).or(of_teacher).filter(|_| !is_made))
}

/// Whether the user has described a new vocabulary. A built-in recipe does that only for want of a teacher's.
fn asks_for_vocabulary(chain: &Chain) -> bool {
    let is_own_recipe = chain.own("recipe").is_some_and(|recipe| !is_recipe_name(&recipe));
    let size = if is_own_recipe { Chain::value } else { Chain::setting };
    size(chain, Table::Vocabulary, "vocab-size").is_some()
}
