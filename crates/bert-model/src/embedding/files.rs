//! A pipeline in a model's folder. Both layouts of sentence-transformers are read. The older one is written,
//! since other programs read only that.

use std::collections::BTreeMap;
use std::path::Path;

use ndarray::{Array1, Array2};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolkit::{At, Error, Repository, Result, files};

use super::{Activation, Layer, Mode, Pipeline};
use crate::config::Config;
use crate::files::sentence_modules::{
    ENCODER_FILE, LENGTH_KEY, MODULES_FILE, Module, PROMPTS_FILE, SentenceModules,
    encoder_settings, find, json_bytes, listed_modules,
};
use crate::files::weight_files::PYTORCH_FILE;
use crate::files::{CONFIG_FILE, WEIGHTS_FILE, tensor_file};
use crate::parameters::{Parameter, Role};

/// Each with its name in the newer layout and its key in the older one, in the order in which that joins them.
const MODES: [(Mode, &str, &str); 6] = [
    (Mode::Cls, "cls", "pooling_mode_cls_token"),
    (Mode::Max, "max", "pooling_mode_max_tokens"),
    (Mode::Mean, "mean", "pooling_mode_mean_tokens"),
    (Mode::MeanSqrtLength, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Mode::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Mode::LastToken, "lasttoken", "pooling_mode_lasttoken"),
];
const ACTIVATIONS: [(Activation, &str); 3] = [
    (Activation::Identity, "torch.nn.modules.linear.Identity"),
    (Activation::Tanh, "torch.nn.modules.activation.Tanh"),
    (Activation::Relu, "torch.nn.modules.activation.ReLU"),
];
/// A module with another value under one of these keys computes something else.
const PLAIN_SETTINGS: [(&str, &str); 3] = [
    ("module_input_name", "\"sentence_embedding\""),
    ("module_output_name", "\"sentence_embedding\""),
    ("use_residual", "false"),
];
const USE_THE_LIBRARY: &str = "run this model with sentence-transformers";

#[derive(Default, Deserialize)]
struct Prompts {
    prompts: Option<BTreeMap<String, Option<String>>>,
    default_prompt_name: Option<String>,
    truncate_dim: Option<usize>,
}

#[derive(Deserialize)]
struct DenseConfig {
    in_features: usize,
    out_features: usize,
    bias: Option<bool>,
    activation_function: Option<String>,
}

fn class_of(module: &Module) -> &str {
    let is_stock = module.class.starts_with("sentence_transformers.");
    module.class.rsplit('.').next().filter(|_| is_stock).unwrap_or(&module.class)
}

fn modes(config: &Value, label: &Path) -> Result<Vec<Mode>> {
    let named = |name: &Value| {
        let found = MODES.iter().find(|(_, known, _)| name == known);
        found
            .map(|&(mode, ..)| mode)
            .ok_or_else(|| Error::at(label, format!("there is no pooling {name}")))
    };
    let modes = match &config["pooling_mode"] {
        Value::Null => {
            MODES.iter().filter(|(.., key)| config[key] == true).map(|&(mode, ..)| mode).collect()
        }
        Value::Array(names) => names.iter().map(named).collect::<Result<_>>()?,
        name => vec![named(name)?],
    };
    Ok(if modes.is_empty() { vec![Mode::Mean] } else { modes })
}

/// The Dense module in `folder`, which takes vectors of this `width`.
fn dense(repository: &Repository, folder: &str, config: Value, width: usize) -> Result<Layer> {
    let label = repository.label(&format!("{folder}/{CONFIG_FILE}"));
    let config: DenseConfig = serde_json::from_value(config).at(&label)?;
    if config.in_features != width || config.out_features == 0 {
        let DenseConfig { in_features, out_features, .. } = config;
        let cause =
            format!("goes from {in_features} to {out_features} dimensions, but is given {width}");
        return Err(Error::at(label, cause));
    }
    let name = config.activation_function.as_deref().unwrap_or("Tanh");
    let class = |name: &'_ str| name.rsplit('.').next().map(str::to_owned);
    let Some(&(activation, _)) = ACTIVATIONS.iter().find(|(_, known)| class(known) == class(name))
    else {
        return Err(Error::at(label, format!("the activation {name} is not supported"))
            .help(USE_THE_LIBRARY));
    };
    let path = match find(repository, folder, WEIGHTS_FILE)? {
        Some(path) => path,
        None => find(repository, folder, PYTORCH_FILE)?
            .ok_or_else(|| Error::at(&label, "has no weights beside it"))?,
    };
    let tensors = match path.ends_with(WEIGHTS_FILE) {
        true => tensor_file::open(&path)?.0,
        false => tensor_file::open_pytorch(&path)?,
    };
    let read = |name: &str, shape, role| {
        let read =
            tensors.get(name).ok_or_else(|| Error::at(&path, format!("{name} is missing")))?;
        read()?.into_values(&Parameter { name: name.into(), shape, role, slot: 0 }).at(&path)
    };
    let shape = [config.out_features, width];
    let weight = Array2::from_shape_vec(shape, read("linear.weight", shape, Role::Linear)?);
    let bias = (config.bias != Some(false)).then(|| read("linear.bias", [1, shape[0]], Role::Bias));
    Ok(Layer::Dense {
        weight: weight.expect("its shape was checked"),
        bias: bias.transpose()?.map(Array1::from),
        activation,
    })
}

impl Pipeline {
    /// The pipeline of a model, and whether its folder lists one. Without one it is the mean of the states, as
    /// in sentence-transformers.
    pub fn load(repository: &Repository, config: &Config) -> Result<(Self, bool)> {
        let modules = listed_modules(repository)?;
        let settings = encoder_settings(
            repository,
            modules.first().map_or("", |encoder| &encoder.path),
            config,
        )?;
        let length = settings.get(LENGTH_KEY).and_then(Value::as_u64).map(|length| length as usize);
        let stored = repository.get(PROMPTS_FILE)?.map(|path| files::read_json(&path));
        let Prompts { prompts, default_prompt_name, truncate_dim } =
            stored.transpose()?.unwrap_or_default();
        let prompts =
            prompts.into_iter().flatten().map(|(name, text)| (name, text.unwrap_or_default()));
        let mut pipeline = Self {
            modes: vec![Mode::Mean],
            pools_prompt: true,
            layers: Vec::new(),
            hidden_size: config.hidden_size,
            max_length: length
                .filter(|&length| config.has_rope() || length < config.max_length())
                .unwrap_or(config.max_length()),
            lowercases: settings.get("do_lower_case") == Some(&json!(true)),
            prompts: prompts.collect(),
            default_prompt: default_prompt_name,
            truncate_dim: truncate_dim.filter(|&dimensions| dimensions > 0),
        };
        for (index, module) in modules.iter().enumerate() {
            pipeline.add(repository, index, module)?;
        }
        Ok((pipeline, modules.len() > 1))
    }

    /// Takes on the `module` that has this `index` in the model's list.
    fn add(&mut self, repository: &Repository, index: usize, module: &Module) -> Result<()> {
        let unsupported = |what: String| {
            Error::at(repository.label(MODULES_FILE), format!("{what} is not supported"))
                .help(USE_THE_LIBRARY)
        };
        let (class, folder) = (class_of(module), module.path.as_str());
        let label = repository.label(&format!("{folder}/{CONFIG_FILE}"));
        // A module without a folder has no files: those at the top are the encoder's.
        let path = if index == 0 || ["", "."].contains(&folder) {
            None
        } else {
            find(repository, folder, CONFIG_FILE)?
        };
        let config: Value =
            path.map(|path| files::read_json(&path)).transpose()?.unwrap_or_default();
        for (key, plain) in PLAIN_SETTINGS {
            let value = config[key].to_string();
            if !config[key].is_null() && value != plain {
                return Err(unsupported(format!("a {class} whose {key} is {value}")));
            }
        }
        match (index, class) {
            (1, "Pooling") | (2.., "Dense") if config.is_null() => {
                return Err(Error::at(label, "is missing").help("copy or download the model again"));
            }
            (0, "Transformer") | (2.., "Dropout") => {}
            (1, "Pooling") => {
                self.modes = modes(&config, &label)?;
                self.pools_prompt = config["include_prompt"] != false;
            }
            (2.., "Dense") => self.layers.push(dense(repository, folder, config, self.width())?),
            (2.., "Normalize") => self.layers.push(Layer::Normalize),
            _ => return Err(unsupported(format!("{class} as module {index}"))),
        }
        Ok(())
    }

    /// Its files, for a model that was trained on cosines.
    pub fn modules(&self) -> SentenceModules {
        let mut files = BTreeMap::new();
        let mut put = |name: &str, bytes| drop(files.insert(name.into(), bytes));
        let mut pooling = Map::from_iter(
            MODES.map(|(mode, _, key)| (key.into(), json!(self.modes.contains(&mode)))),
        );
        pooling.insert("word_embedding_dimension".into(), json!(self.hidden_size));
        pooling.insert("include_prompt".into(), json!(self.pools_prompt));
        put(&format!("1_Pooling/{CONFIG_FILE}"), json_bytes(&pooling));
        let mut classes = vec!["Transformer", "Pooling"];
        for layer in &self.layers {
            let Layer::Dense { weight, bias, activation } = layer else {
                classes.push("Normalize");
                continue;
            };
            let folder = format!("{}_Dense", classes.len());
            classes.push("Dense");
            let config = json!({
                "in_features": weight.ncols(),
                "out_features": weight.nrows(),
                "bias": bias.is_some(),
                "activation_function": ACTIVATIONS.iter().find(|(known, _)| known == activation).map(|(_, name)| name),
            });
            put(&format!("{folder}/{CONFIG_FILE}"), json_bytes(&config));
            put(&format!("{folder}/{WEIGHTS_FILE}"), dense_file(weight, bias.as_ref()));
        }
        let listed = classes.iter().enumerate().map(|(index, class)| {
            let path = if index == 0 { String::new() } else { format!("{index}_{class}") };
            let class = format!("sentence_transformers.models.{class}");
            json!({ "idx": index, "name": index.to_string(), "path": path, "type": class })
        });
        put(MODULES_FILE, json_bytes(&Vec::from_iter(listed)));
        put(
            ENCODER_FILE,
            json_bytes(&json!({ LENGTH_KEY: self.max_length, "do_lower_case": self.lowercases })),
        );
        let mut settings = json!({
            "prompts": self.prompts,
            "default_prompt_name": self.default_prompt,
            "similarity_fn_name": "cosine",
        });
        self.truncate_dim.inspect(|dimensions| settings["truncate_dim"] = json!(dimensions));
        put(PROMPTS_FILE, json_bytes(&settings));
        SentenceModules { files }
    }
}

fn dense_file(weight: &Array2<f32>, bias: Option<&Array1<f32>>) -> Vec<u8> {
    let weight = ("linear.weight", weight.shape(), weight.as_slice());
    let bias = bias.map(|bias| ("linear.bias", bias.shape(), bias.as_slice()));
    let views = [weight].into_iter().chain(bias).map(|(name, shape, values)| {
        let bytes = bytemuck::cast_slice(values.expect("it is in row-major order"));
        (name, TensorView::new(Dtype::F32, shape.into(), bytes).expect("it has that shape"))
    });
    safetensors::serialize(views, None).expect("two tensors fit a header")
}
