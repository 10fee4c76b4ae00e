//! Hugging Face checkpoints in and out, with every tensor accounted for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use bert_kernels::Backend;
use toolkit::{At, Digest, Error, Repository, Result, files};

use crate::tensor_file::{self, Source, Stored};
use crate::{Config, Head, Model, Parameter, WeightFiles};

/// The model's sizes and settings.
pub const CONFIG_FILE: &str = "config.json";
/// The model's weights.
pub const WEIGHTS_FILE: &str = "model.safetensors";
/// The heads of the pair tasks.
pub const HEADS_FILE: &str = "heads.safetensors";
const FORMAT: (&str, &str) = ("format", "pt");

fn is_in_pair_head(name: &str) -> bool {
    Head::PAIRS.iter().any(|head| name.split('.').next() == Some(head.module()))
}

impl Config {
    /// Reads a checkpoint's `config.json`.
    pub fn load(repository: &Repository) -> Result<Self> {
        let path = repository.get(CONFIG_FILE)?.ok_or_else(|| {
            Error::at(repository.name(), format!("has no {CONFIG_FILE}"))
                .help("give a model's folder or Hub id")
        })?;
        Self::read(&path, &repository.label(CONFIG_FILE))
    }
}

impl Model {
    /// Loads a checkpoint that has a masked language model's head.
    pub fn load(repository: &Repository, backend: Arc<dyn Backend>) -> Result<Self> {
        let (config, weights) = (Config::load(repository)?, WeightFiles::find(repository)?);
        let parameters = config.parameters();
        let model = Self::zeros(config, backend);
        let (mut loaded, mut carried) = (BTreeSet::new(), BTreeMap::new());
        let place = |path: &Path, name: String, stored: Stored| {
            if let Some(parameter) = parameters.iter().find(|parameter| parameter.name == name) {
                let values = stored.into_values(parameter).at(path)?;
                // A tied tensor may be stored under both of its names.
                if loaded.insert(name.clone()) {
                    model.write(&name, &values);
                } else if model.read(&name) != values {
                    return Err(Error::at(
                        path,
                        format!("the decoder is not tied to {name}: the two differ"),
                    )
                    .help("use a stock BERT checkpoint"));
                }
            } else if name.starts_with("bert.encoder.") {
                return Err(Error::at(
                    path,
                    format!("holds {name}, which {CONFIG_FILE} has no place for"),
                )
                .help("check that the two files belong together"));
            } else if name != "bert.embeddings.position_ids" {
                carried.insert(name, stored);
            }
            Ok(())
        };
        weights.read(place)?;
        if let Some(path) = repository.get(HEADS_FILE)? {
            tensor_file::read(&path, |name, stored| {
                carried.extend(is_in_pair_head(&name).then_some((name, stored)));
                Ok(())
            })?;
        }
        match parameters.iter().find(|parameter| !loaded.contains(&parameter.name)) {
            Some(missing) if missing.name.starts_with("cls.") => Err(Error::at(
                repository.name(),
                format!("has no masked language model (MLM) head: {} is missing", missing.name),
            )
            .help("use the checkpoint that this model was finetuned from or, for a classifier that `train` \
                 exported, the folder above it")),
            Some(missing) => Err(Error::at(&weights.paths()[0], format!("{} is missing", missing.name))
                .help(format!("check that it belongs with its {CONFIG_FILE}"))),
            None => Ok(Self { carried, ..model }),
        }
    }

    /// Brings a head into use if the checkpoint has all of it, and says whether it does.
    pub fn load_head(&mut self, head: Head, origin: &Path) -> Result<bool> {
        let in_use = self.parameters();
        let is_there = |Parameter { name, .. }: &Parameter| {
            in_use.iter().any(|known| known.name == *name) || self.carried.contains_key(name)
        };
        let is_whole = head.parameters(&self.config).iter().all(is_there);
        if is_whole {
            self.adopt_head(head, origin)?;
        }
        Ok(is_whole)
    }

    /// Brings a head into use with those of its tensors that the checkpoint has, and returns the
    /// names of those that the model still lacks.
    pub(crate) fn adopt_head(&mut self, head: Head, origin: &Path) -> Result<Vec<String>> {
        let (in_use, mut missing) = (self.parameters(), Vec::new());
        for parameter in head.parameters(&self.config) {
            if let Some(stored) = self.carried.remove(&parameter.name) {
                self.write(&parameter.name, &stored.into_values(&parameter).at(origin)?);
            } else if in_use.iter().all(|known| known.name != parameter.name) {
                missing.push(parameter.name);
            }
        }
        self.heads.insert(head);
        Ok(missing)
    }

    /// Writes [`CONFIG_FILE`], [`WEIGHTS_FILE`] and, with a pair head, [`HEADS_FILE`] into `dir`.
    pub fn save(&self, dir: &Path) -> Result<BTreeMap<String, Digest>> {
        let parameters = self.parameters();
        let live =
            parameters.iter().map(|parameter| (parameter.name.clone(), self.live(parameter)));
        let carried =
            self.carried.iter().map(|(name, stored)| (name.clone(), Source::Stored(stored)));
        let (heads, stock): (Vec<_>, _) =
            live.chain(carried).partition(|(name, _)| is_in_pair_head(name));
        let mut written = self.write_files(dir, stock, None)?;
        if !heads.is_empty() {
            let digest = tensor_file::write(&dir.join(HEADS_FILE), FORMAT, heads)?;
            written.insert(HEADS_FILE.into(), digest);
        }
        Ok(written)
    }

    /// Writes the encoder and one of its pair heads as a `BertForSequenceClassification`.
    pub fn save_classifier(&self, dir: &Path, head: Head) -> Result<BTreeMap<String, Digest>> {
        let parameters = self.parameters();
        let tensors = parameters.iter().filter_map(|parameter| {
            let name = match parameter.name.split_once('.')? {
                ("bert", _) => parameter.name.clone(),
                (module, part) if module == head.module() => format!("classifier.{part}"),
                _ => return None,
            };
            Some((name, self.live(parameter)))
        });
        self.write_files(dir, tensors.collect(), Some(head))
    }

    fn live<'a>(&'a self, parameter: &'a Parameter) -> Source<'a> {
        Source::Live(parameter, &self.weights, self.slot(&parameter.name))
    }

    fn write_files(
        &self,
        dir: &Path,
        tensors: Vec<(String, Source)>,
        classifier: Option<Head>,
    ) -> Result<BTreeMap<String, Digest>> {
        let weights = tensor_file::write(&dir.join(WEIGHTS_FILE), FORMAT, tensors)?;
        let config = files::write_json(&dir.join(CONFIG_FILE), &self.config.to_json(classifier))?;
        Ok([(WEIGHTS_FILE.into(), weights), (CONFIG_FILE.into(), config)].into())
    }
}
