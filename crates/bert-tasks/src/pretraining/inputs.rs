//! Opens and checks all that a run on shards is made from, before anything is written.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bert_infer::{commits_of, digest_of};
use bert_model::Config;
use bert_train::{MODEL_FILES, State};
use hdf5_loader::Dataset;
use shard_format::TokenCounts;
use tokenizer::Tokenizer;
use tokenizer::stored::Files;
use toolkit::{Commits, Digest, Error, Input, Repository, Result, console};

use super::pretrained::Pretrained;
use super::shards;

/// What a run reads, by the names that its flags give.
#[derive(Clone)]
pub struct InputPaths {
    pub train_data: Vec<PathBuf>,
    pub eval_data: Vec<PathBuf>,
    pub model: Option<PathBuf>,
    pub tokenizer: Option<PathBuf>,
}

impl InputPaths {
    /// Every file and folder that may be read.
    pub fn all(&self) -> Vec<PathBuf> {
        let mut paths = [&self.train_data[..], &self.eval_data].concat();
        for named in [&self.model, &self.tokenizer].into_iter().flatten() {
            paths.push(named.clone());
            // A model's other files are read from beside the one that is named.
            if named.is_file() {
                let others = MODEL_FILES.into_iter().chain([TokenCounts::FILE]);
                paths.extend(others.map(|name| named.with_file_name(name)));
            }
        }
        paths
    }
}

pub struct Inputs {
    pub paths: InputPaths,
    pub train: Vec<Dataset>,
    pub eval: Vec<Dataset>,
    pub tokenizer: Arc<Tokenizer>,
    /// The model that is continued.
    pub pretrained: Option<Pretrained>,
    /// The commits of the model and the tokenizer, if they come from the Hub.
    pub commits: Commits,
}

impl Inputs {
    /// A `stored` run gets the Hub's commits that it started with, and its tokenizer as the release
    /// that started it understood that.
    pub fn open(paths: InputPaths, output_dir: &Path, stored: Option<&State>) -> Result<Self> {
        let train = paths.train_data.iter().map(Dataset::open).collect::<Result<Vec<_>>>()?;
        let pinned = &stored.map(|run| run.hub_commits.clone()).unwrap_or_default();
        let pretrained = paths
            .model
            .as_ref()
            .map(|name| Pretrained::open(name, output_dir, pinned))
            .transpose()?;
        let named = paths
            .tokenizer
            .as_ref()
            .map(|name| Repository::open_pinned(name, pinned))
            .transpose()?;
        let commits =
            commits_of(named.iter().chain(pretrained.as_ref().map(|model| &model.repository)));

        let tokenizer = match &named {
            Some(named) => {
                let recorded = stored.map_or(&[][..], |run| &run.manifest.inputs);
                let tokenizer = Tokenizer::from_repository(named)?;
                Arc::new(tokenizer.as_recorded(named, recorded)?.unwrap_or(tokenizer))
            }
            None => tokenizer_at_hand(&train, pretrained.as_ref())?,
        };
        let train = train.into_iter().map(|data| data.with_loaded_tokenizer(&tokenizer));
        let train = train.collect::<Result<Vec<_>>>()?;
        let eval = shards::open(&paths.eval_data, &tokenizer)?;
        Ok(Self { paths, train, eval, tokenizer, pretrained, commits })
    }

    /// The tokens in the longest row, held out or not.
    pub fn longest_row(&self) -> usize {
        self.train.iter().chain(&self.eval).map(Dataset::max_seq_length).max().unwrap_or(0)
    }

    /// The hashes by which a resumed run knows them again.
    pub fn digests(&self) -> Result<Vec<Input>> {
        let input =
            |name: &str, digest: &Digest| Input { name: name.into(), digest: digest.clone() };
        let mut inputs = vec![input("tokenizer", &self.tokenizer.digest())];
        inputs.extend(self.train.iter().map(|data| input("train-data", data.identity())));
        inputs.extend(self.eval.iter().map(|data| input("eval-data", data.identity())));
        if let Some(pretrained) = &self.pretrained {
            inputs.push(input("model-name-or-path", &digest_of(&pretrained.repository)?));
        }
        Ok(inputs)
    }

    /// The config of the pretrained model, or else `new_model`'s, for the data's tokenizer and with any
    /// given `dropout`. Fails if that model cannot read the data.
    pub fn model_config(
        &self,
        new_model: impl FnOnce() -> Config,
        swaps_vocabulary: bool,
        dropout: Option<f64>,
    ) -> Result<Config> {
        let mut config = match &self.pretrained {
            Some(pretrained) if swaps_vocabulary => pretrained.swapped_config(&self.tokenizer)?,
            Some(pretrained) => pretrained.config.clone(),
            None if swaps_vocabulary => {
                return Err(Error::new("--swap-vocabulary needs --model-name-or-path"));
            }
            None => new_model(),
        };
        if let Some(rate) = dropout {
            config.set_dropout(rate);
        }
        correct_pad_id(&mut config, self.tokenizer.special().pad);
        config.check().map_err(|cause| Error::new(cause).help("change the model's size flags"))?;
        if let Some(pretrained) = self.pretrained.as_ref().filter(|_| !swaps_vocabulary) {
            pretrained.require_fit(&self.tokenizer, &config)?;
        }
        shards::require_fit(&self.paths.train_data, &self.train, &config)?;
        shards::require_fit(&self.paths.eval_data, &self.eval, &config)?;
        Ok(config)
    }
}

/// The shards', or else the model's.
fn tokenizer_at_hand(train: &[Dataset], pretrained: Option<&Pretrained>) -> Result<Arc<Tokenizer>> {
    let of_shards = train.iter().find_map(|data| data.tokenizer().ok());
    let of_model = pretrained.and_then(|model| model.tokenizer.as_ref());
    // Where both are the same, only the model's is sure to know its class in Transformers.
    let is_the_models = |of_shards: &&Arc<Tokenizer>| {
        of_model.is_some_and(|of_model| of_model.digest() == of_shards.digest())
    };
    match of_shards.filter(|found| !is_the_models(found)).or(of_model) {
        Some(found) => Ok(found.clone()),
        None => {
            pretrained
                .map(|model| Files::refuse_unsupported(&model.repository.folder()))
                .transpose()?;
            train[0].tokenizer().cloned()
        }
    }
}

/// PyTorch never trains the embedding at `pad_token_id`, so a saved model gets the true id. Where
/// the positions follow it, the weights were trained with the stated one, right or wrong.
fn correct_pad_id(config: &mut Config, pad: u32) {
    let stated = config.pad_token_id.filter(|_| !config.positions_follow_padding());
    let Some(stated) = stated.filter(|&stated| stated != pad) else { return };
    if !config.lacks_pad_token_id {
        console::note(format_args!(
            "model: pad_token_id is {stated}, and is saved as {pad}, the padding token's id"
        ));
    }
    config.pad_token_id = Some(pad);
}
