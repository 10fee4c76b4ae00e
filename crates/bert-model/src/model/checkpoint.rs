//! Hugging Face checkpoints in and out, with every tensor accounted for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use bert_kernels::Backend;
use rayon::prelude::*;
use serde_json::{Map, Value};
use toolkit::{At, Digest, Error, Repository, Result, files};

use super::Model;
use crate::config::Config;
use crate::files::other_formats::{missing_config, missing_weights, refuse_other_formats};
use crate::files::tensor_file::{self, Source, Stored, Unread};
use crate::files::weight_files::WeightFiles;
use crate::files::{CONFIG_FILE, HEADS_FILE, WEIGHTS_FILE};
use crate::heads::Head;
use crate::parameters::{Parameter, Slot};
use crate::stock::Export;

const FORMAT: (&str, &str) = ("format", "pt");

impl Config {
    /// Reads a checkpoint's `config.json`. A model in another format is refused here, by name.
    pub fn load(repository: &Repository) -> Result<Self> {
        refuse_other_formats(repository)?;
        let Some(path) = repository.get(CONFIG_FILE)? else {
            return Err(missing_config(repository)?);
        };
        let label = repository.label(CONFIG_FILE);
        let config = Self::read(&path, &label)?;
        config.check().at(&label)?;
        Ok(config)
    }
}

impl WeightFiles {
    /// The files of a checkpoint's weights. Without any, the error says what the repository holds.
    pub fn find(repository: &Repository) -> Result<Self> {
        Self::search(repository)?.map_or_else(|| Err(missing_weights(repository)?), Ok)
    }
}

/// What `convert` makes of a tensor, whose `copies` must agree.
fn read_tied<T: PartialEq>(
    name: &str,
    copies: &[(&Path, Unread)],
    convert: impl Fn(Stored) -> Result<T, String>,
) -> Result<T> {
    let read = |(path, read): &(&Path, Unread)| convert(read()?).at(path);
    let first = read(&copies[0])?;
    for copy in &copies[1..] {
        if read(copy)? != first {
            return Err(Error::at(
                copy.0,
                format!("the decoder is not tied to {name}: the two differ"),
            )
            .help("use a checkpoint whose decoder is tied"));
        }
    }
    Ok(first)
}

/// The `name` of a weight in a model's layer, in the checkpoint that it has these `layers` from.
fn renumbered(name: &str, layers: &[usize]) -> String {
    let parts = name.split('.').map(|part| match part.parse::<usize>() {
        Ok(index) => layers[index].to_string(),
        Err(_) => part.to_owned(),
    });
    Vec::from_iter(parts).join(".")
}

impl Model {
    /// Loads a checkpoint's encoder, with room for `heads`. None of them is in use
    /// until it is [loaded](Model::load_head) or [added](Model::add_head).
    pub fn load(
        repository: &Repository,
        heads: &[Head],
        backend: Arc<dyn Backend>,
    ) -> Result<Self> {
        Self::load_layers(repository, None, heads, backend)
    }

    /// The same with only the `layers` of these indices, which must rise.
    pub fn load_layers(
        repository: &Repository,
        layers: Option<&[usize]>,
        heads: &[Head],
        backend: Arc<dyn Backend>,
    ) -> Result<Self> {
        let mut config = Config::load(repository)?;
        let layers = layers.filter(|layers| layers.len() < config.num_hidden_layers);
        config.num_hidden_layers = layers.map_or(config.num_hidden_layers, <[_]>::len);
        let files = WeightFiles::find(repository)?;
        let model = Self::zeros(config, heads, backend);
        let names = &model.config.family.tensor_names;
        let mut tensors = files.open(names)?;
        let stored_name = |name: &str| match layers {
            Some(layers) if name.starts_with(names.layers) => renumbered(name, layers),
            _ => name.to_owned(),
        };
        let encoder = model.parameters().into_iter();
        let encoder = Vec::from_iter(
            encoder.map(|weight| (weight, tensors.remove(&stored_name(&weight.name)))),
        );
        tensors.retain(|name, _| !(layers.is_some() && name.starts_with(names.layers)));
        if let Some((name, copies)) =
            tensors.iter().find(|(name, _)| name.starts_with(names.layers))
        {
            return Err(Error::at(
                copies[0].0,
                format!("holds {name}, which {CONFIG_FILE} has no place for"),
            )
            .help("check that the two files belong together"));
        }
        let load = |(weight, copies): &(&Parameter, Option<Vec<_>>)| {
            let copies = copies.as_ref().ok_or_else(|| {
                Error::at(&files.paths()[0], format!("{} is missing", stored_name(&weight.name)))
                    .help(format!("check that it belongs with its {CONFIG_FILE}"))
            })?;
            let values = read_tied(&weight.name, copies, |stored| stored.into_values(weight))?;
            model.weights.load(weight.slot, values, weight.usage_in_encoder());
            Ok(())
        };
        // A GPU takes its work from one thread.
        if model.backend.is_gpu() {
            encoder.iter().try_for_each(load)?;
        } else {
            let results: Vec<Result<()>> = encoder.par_iter().with_max_len(1).map(load).collect();
            results.into_iter().collect::<Result<()>>()?;
        }
        let others = tensors.iter().filter(|(name, _)| !names.is_buffer(name));
        let carried = others.map(|(name, copies)| Ok((name.clone(), read_tied(name, copies, Ok)?)));
        let carried = carried.collect::<Result<_>>()?;
        let mut carried_in_heads_file = BTreeMap::new();
        if let Some(path) = repository.get(HEADS_FILE)? {
            tensor_file::read(&path, |name, stored| {
                carried_in_heads_file.insert(name, stored);
                Ok(())
            })?;
        }
        Ok(Self { carried, carried_in_heads_file, ..model })
    }

    /// A weight of the head that is neither in use nor in the checkpoint.
    fn first_missing(&self, head: &Head) -> Option<&Parameter> {
        let in_use = self.parameters();
        self.network.head_parameters(head).into_iter().find(|Parameter { name, slot, .. }| {
            in_use.iter().all(|known| known.slot != *slot)
                && !self.carried.contains_key(name)
                && !self.carried_in_heads_file.contains_key(name)
        })
    }

    /// Brings a head into use if the checkpoint has all of it, and says whether it does.
    /// `origin` is for messages.
    pub fn load_head(&mut self, head: &Head, origin: &Path) -> Result<bool> {
        let is_whole = self.first_missing(head).is_none();
        if is_whole {
            self.adopt_head(head, origin)?;
        }
        Ok(is_whole)
    }

    /// The same, for a head that the checkpoint must have.
    pub fn require_head(&mut self, head: &Head, origin: &Path) -> Result<()> {
        if let Some(missing) = self.first_missing(head) {
            let cause = format!("has no {} head: {} is missing", head.description(), missing.name);
            return Err(Error::at(origin, cause).help(
                "use the checkpoint that this model was finetuned from or, for a classifier that \
                 `train` exported, the folder above it",
            ));
        }
        self.adopt_head(head, origin).map(drop)
    }

    /// Brings a head into use with those of its tensors that the checkpoint has, and returns the
    /// slots that are still empty.
    pub(super) fn adopt_head(&mut self, head: &Head, origin: &Path) -> Result<Vec<Slot>> {
        let in_use = BTreeSet::from_iter(self.parameters().iter().map(|weight| weight.slot));
        let mut missing = Vec::new();
        for parameter in self.network.head_parameters(head) {
            let name = &parameter.name;
            if let Some(stored) =
                self.carried_in_heads_file.remove(name).or(self.carried.remove(name))
            {
                self.weights.write(parameter.slot, &stored.into_values(parameter).at(origin)?);
            } else if !in_use.contains(&parameter.slot) {
                missing.push(parameter.slot);
            }
        }
        self.in_use.insert(head.name);
        Ok(missing)
    }

    /// Writes [`CONFIG_FILE`], [`WEIGHTS_FILE`] and, for heads that have no place there,
    /// [`HEADS_FILE`] into `dir`, with any modules of sentence-transformers.
    pub fn save(&self, dir: &Path) -> Result<BTreeMap<String, Digest>> {
        let stored_apart = self.heads().into_iter().filter(|head| head.is_stored_apart());
        let apart = Vec::from_iter(
            stored_apart.flat_map(|head| self.network.layers_of(head).classifier_slots()),
        );
        let (heads, stock): (Vec<_>, Vec<_>) =
            self.parameters().into_iter().partition(|weight| apart.contains(&weight.slot));
        let config = self.config.to_json("ForMaskedLM");
        let mut written = write_files(dir, self.tensors(stock, &self.carried), &config)?;
        let heads = self.tensors(heads, &self.carried_in_heads_file);
        if !heads.is_empty() {
            written.insert(
                HEADS_FILE.into(),
                tensor_file::write(&dir.join(HEADS_FILE), FORMAT, heads)?,
            );
        }
        if let Some(modules) = &self.sentence_modules {
            written.extend(modules.write(dir)?);
        }
        Ok(written)
    }

    /// Writes the encoder and `head` as the stock class that the head is exported as. An embedding model
    /// gets its modules of sentence-transformers.
    pub fn export(&self, dir: &Path, head: &Head) -> Result<BTreeMap<String, Digest>> {
        let bare = head.is_embedding().then(Export::encoder);
        let export = head
            .export()
            .or(bare.as_ref())
            .expect("only a head with a class of its own is exported");
        let layers = self.network.layers_of(head);
        let parameters = self.parameters_for(&[head]);
        let table = self.whole_table().map(|table| Stored::matrix(&table, self.config.hidden_size));
        let tensors = parameters.into_iter().map(|parameter| {
            let name = layers.stock_name(parameter);
            let whole = table.as_ref().filter(|_| parameter.slot == self.table_slot());
            (name, whole.map_or(Source::Live(parameter, &self.weights), Source::Stored))
        });
        let mut tensors = Vec::from_iter(tensors);
        if head.is_embedding() {
            // The bare encoder's class has the pooler, and no prefix in its names.
            let prefix = self.config.family.tensor_names.base_model;
            let carried = self.tensors(Vec::new(), &self.carried).into_iter();
            tensors.extend(carried.filter(|(name, _)| name.starts_with(prefix)));
            tensors.iter_mut().for_each(|(name, _)| drop(name.drain(..prefix.len())));
        }
        let mut written = write_files(dir, tensors, &export.config_json(&self.config))?;
        if let Some(modules) = self.sentence_modules.as_ref().filter(|_| head.is_embedding()) {
            written.extend(modules.write(dir)?);
        }
        Ok(written)
    }

    fn tensors<'a>(
        &'a self,
        live: Vec<&'a Parameter>,
        carried: &'a BTreeMap<String, Stored>,
    ) -> Vec<(String, Source<'a>)> {
        let live = live
            .into_iter()
            .map(|weight| (weight.name.clone(), Source::Live(weight, &self.weights)));
        live.chain(carried.iter().map(|(name, stored)| (name.clone(), Source::Stored(stored))))
            .collect()
    }
}

fn write_files(
    dir: &Path,
    tensors: Vec<(String, Source)>,
    config: &Map<String, Value>,
) -> Result<BTreeMap<String, Digest>> {
    let weights = tensor_file::write(&dir.join(WEIGHTS_FILE), FORMAT, tensors)?;
    let config = files::write_json(&dir.join(CONFIG_FILE), config)?;
    Ok([(WEIGHTS_FILE.into(), weights), (CONFIG_FILE.into(), config)].into())
}
