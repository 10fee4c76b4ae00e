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
use crate::distillation::Teacher;

/// What a run reads, by the names that its flags give.
#[derive(Clone)]
pub struct InputPaths {
    pub train_data: Vec<PathBuf>,
    pub eval_data: Vec<PathBuf>,
    pub model: Option<PathBuf>,
    pub teacher: Option<PathBuf>,
    pub tokenizer: Option<PathBuf>,
}

impl InputPaths {
    /// Every file and folder that may be read.
    pub fn all(&self) -> Vec<PathBuf> {
        let mut paths = [&self.train_data[..], &self.eval_data].concat();
        for named in [&self.model, &self.teacher, &self.tokenizer].into_iter().flatten() {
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
    pub teacher: Option<Teacher>,
    /// The commits of the models and the tokenizer, if they come from the Hub.
    pub commits: Commits,
}

impl Inputs {
    /// A `stored` run gets the Hub's commits that it started with, and its tokenizer as the release
    /// that started it understood that. With `keep_layers`, the run continues so many layers of the model, or else
    /// of the teacher.
    pub fn open(
        paths: InputPaths,
        keep_layers: Option<usize>,
        output_dir: &Path,
        stored: Option<&State>,
    ) -> Result<Self> {
        let train = paths.train_data.iter().map(Dataset::open).collect::<Result<Vec<_>>>()?;
        let pinned = &stored.map(|run| run.hub_commits.clone()).unwrap_or_default();
        [&paths.model, &paths.teacher]
            .into_iter()
            .flatten()
            .try_for_each(|name| require_outside(name, output_dir))?;
        let teacher = paths.teacher.as_ref().map(|name| Teacher::open(name, pinned)).transpose()?;
        let pretrained = match (&paths.model, &teacher, keep_layers) {
            (Some(name), ..) => Some(Pretrained::open(name, pinned)?),
            (None, Some(teacher), Some(_)) => Some(Pretrained::of_teacher(teacher)),
            (None, None, Some(_)) => {
                return Err(Error::new("--keep-layers needs --teacher or --model-name-or-path"));
            }
            (None, _, None) => None,
        };
        let pretrained =
            pretrained.map(|model| model.with_first_layers(keep_layers)).transpose()?;
        let named = paths
            .tokenizer
            .as_ref()
            .map(|name| Repository::open_pinned(name, pinned))
            .transpose()?;
        let models = pretrained.iter().map(|model| &model.repository);
        let models = models.chain(teacher.iter().map(|teacher| &teacher.checkpoint.repository));
        let commits = commits_of(named.iter().chain(models));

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
        Ok(Self { paths, train, eval, tokenizer, pretrained, teacher, commits })
    }

    /// Whether the run starts from its teacher's layers, and must move them to the data's vocabulary.
    pub fn is_teacher_swapped(&self) -> bool {
        let start = self.pretrained.as_ref().filter(|_| self.paths.model.is_none());
        start
            .and_then(|model| model.tokenizer.as_ref())
            .is_some_and(|own| own.tokens() != self.tokenizer.tokens())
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
        if let Some(teacher) = &self.teacher {
            inputs.push(input("teacher", &digest_of(&teacher.checkpoint.repository)?));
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

fn require_outside(name: &Path, output_dir: &Path) -> Result<()> {
    if let (Ok(model), Ok(output)) = (name.canonicalize(), output_dir.canonicalize())
        && (model == output || model.parent() == Some(&output))
    {
        return Err(Error::at(name, "is in the output folder, where it could be replaced")
            .help("choose another --output-dir; to resume, repeat the first command without --overwrite-output-dir"));
    }
    Ok(())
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
