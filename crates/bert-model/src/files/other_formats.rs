//! Errors for a folder or Hub id that is no Transformers checkpoint: each says what it is instead,
//! and how to get a checkpoint from it.

use std::path::{Path, PathBuf};

use serde_json::Value;
use toolkit::{Error, Repository, Result, checkpoint_step, files};

use super::sentence_modules::{SentenceModules, encoder_subfolder};
use super::weight_files::{PYTORCH_FILE, USUAL_FILES, WeightFiles, has_file, is_weights_file};
use super::{CONFIG_FILE, WEIGHTS_FILE};

const ADAPTER_CONFIG: &str = "adapter_config.json";
/// The name of the config in Google's and NVIDIA's BERT.
const BERT_CONFIG: &str = "bert_config.json";

/// A way to store a model that we do not read.
struct OtherFormat {
    description: &'static str,
    /// Its usual files. A repository on the Hub is not listed, so only these are found there.
    usual_files: &'static [&'static str],
    /// How the names of its files end.
    endings: &'static [&'static str],
    remedy: &'static str,
}

const USE_THE_SOURCE: &str = "give the Transformers model that it was exported from";

/// The formats that can be converted come first, since a repository may have several. Their remedies
/// call the converters directly: `from_tf` and `from_flax` fail in Transformers 4.57, and 5 lacks them.
const OTHER_FORMATS: [OtherFormat; 7] = [
    OtherFormat {
        description: "a TensorFlow 1 checkpoint",
        usual_files: &["bert_model.ckpt.index", "model.ckpt.index"],
        endings: &[".ckpt.index", ".data-00000-of-00001"],
        remedy: "Google's own models are on the Hub, such as google-bert/bert-base-uncased. To \
                 convert any other, install transformers==4.57.6, torch and tensorflow, and run in \
                 a copy of its folder: import transformers as t; \
                 m = t.BertForPreTraining(t.BertConfig.from_json_file('bert_config.json')); \
                 t.load_tf_weights_in_bert(m, None, 'bert_model.ckpt').save_pretrained('.')",
    },
    OtherFormat {
        description: "TensorFlow weights",
        usual_files: &["tf_model.h5"],
        endings: &[],
        remedy: "install transformers==4.57.6, torch, tensorflow and tf-keras, and run in a copy of \
                 its folder: import transformers as t; c = t.AutoConfig.from_pretrained('.'); \
                 m = getattr(t, c.architectures[0])(c); \
                 t.load_tf2_checkpoint_in_pytorch_model(m, 'tf_model.h5').save_pretrained('.')",
    },
    OtherFormat {
        description: "Flax weights",
        usual_files: &["flax_model.msgpack"],
        endings: &[],
        remedy: "install transformers==4.57.6, torch and flax, and run in a copy of its folder: \
                 import transformers as t, transformers.modeling_flax_pytorch_utils as f; \
                 c = t.AutoConfig.from_pretrained('.'); m = getattr(t, c.architectures[0])(c); \
                 f.load_flax_checkpoint_in_pytorch_model(m, 'flax_model.msgpack').save_pretrained('.')",
    },
    OtherFormat {
        description: "an ONNX export",
        usual_files: &["model.onnx", "onnx/model.onnx", "model_optimized.onnx"],
        endings: &[".onnx"],
        remedy: USE_THE_SOURCE,
    },
    OtherFormat {
        description: "an OpenVINO export",
        usual_files: &["openvino_model.xml", "openvino/openvino_model.xml"],
        endings: &[],
        remedy: USE_THE_SOURCE,
    },
    OtherFormat {
        description: "a GGUF export for llama.cpp",
        usual_files: &[],
        endings: &[".gguf"],
        remedy: USE_THE_SOURCE,
    },
    OtherFormat {
        description: "a TensorFlow, Keras or Core ML export",
        usual_files: &["saved_model.pb"],
        endings: &[".tflite", ".keras", ".weights.h5", ".mlmodel", ".mlpackage"],
        remedy: USE_THE_SOURCE,
    },
];

/// The file that was named, or else what is in the folder. On the Hub, nothing.
fn entries(repository: &Repository) -> Result<Vec<PathBuf>> {
    match repository.named_file() {
        Some(file) => Ok(vec![file.into()]),
        None if repository.hub_commit().is_some() => Ok(Vec::new()),
        None => files::list(repository.name()),
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

impl OtherFormat {
    /// One of its files in `repository`.
    fn find_file(&self, repository: &Repository, entries: &[PathBuf]) -> Result<Option<String>> {
        for &name in self.usual_files {
            if has_file(repository, name)? {
                return Ok(Some(name.into()));
            }
        }
        let mut names = entries.iter().map(|path| file_name(path));
        Ok(names.find(|name| self.endings.iter().any(|end| name.ends_with(end))))
    }
}

fn adapter_error(repository: &Repository) -> Result<Option<Error>> {
    let Some(path) = repository.get(ADAPTER_CONFIG)? else { return Ok(None) };
    let config = files::find_json::<Value>(&path)?.unwrap_or_default();
    let base = config["base_model_name_or_path"].as_str().unwrap_or("another model");
    let cause = format!("is a PEFT adapter for {base}, and not a whole model");
    Ok(Some(Error::at(repository.name(), cause).help(
        "merge it in Python: peft.PeftModel.from_pretrained(BASE_MODEL, ADAPTER)\
         .merge_and_unload().save_pretrained(FOLDER); then save the tokenizer there",
    )))
}

/// Fails if `repository` holds a model in a form that we know, and no weights that we read.
pub(crate) fn refuse_other_formats(repository: &Repository) -> Result<()> {
    if WeightFiles::are_in(repository)? {
        return Ok(());
    }
    if let Some(error) = adapter_error(repository)? {
        return Err(error);
    }
    let name = repository.name();
    if let Some(folder) = encoder_subfolder(repository)? {
        let cause =
            format!("is an early sentence-transformers model, with its encoder in {folder}");
        return Err(Error::at(name, cause)
            .help(format!("in a copy of the model, copy the files of {folder} to the top")));
    }
    let entries = entries(repository)?;
    if let Some(inner) = inner_model(&entries) {
        return Err(Error::at(name, "is not a model, but a folder in it is")
            .help(format!("give that folder, such as {}", inner.display())));
    }
    for format in &OTHER_FORMATS {
        if let Some(file) = format.find_file(repository, &entries)? {
            let cause = format!("holds {} ({file}), and no {WEIGHTS_FILE}", format.description);
            return Err(Error::at(name, cause).help(format.remedy));
        }
    }
    Ok(())
}

/// A folder among `entries` that has a config and weights. Of checkpoints, it is the newest.
fn inner_model(entries: &[PathBuf]) -> Option<&PathBuf> {
    let is_model = |folder: &&PathBuf| {
        let has = |name: &str| folder.join(name).is_file();
        // The folder of a Dense module has those two files as well.
        has(CONFIG_FILE)
            && USUAL_FILES.into_iter().any(has)
            && !SentenceModules::is_folder(&file_name(folder))
    };
    entries.iter().filter(is_model).max_by_key(|folder| checkpoint_step(&file_name(folder)))
}

/// The error for a repository without `config.json` that is in none of the other formats.
pub(crate) fn missing_config(repository: &Repository) -> Result<Error> {
    let name = file_name(repository.name());
    let is_archive = [".zip", ".tar", ".tar.gz", ".tgz"].iter().any(|end| name.ends_with(end));
    let (cause, help) = if is_archive && repository.named_file().is_some() {
        ("is an archive".into(), "unpack it, and give the model's folder".into())
    } else if has_file(repository, BERT_CONFIG)? {
        (
            format!("has its config in {BERT_CONFIG}, and no {CONFIG_FILE}"),
            format!("copy {BERT_CONFIG} to {CONFIG_FILE}"),
        )
    } else if has_file(repository, "dict.txt")? && has_file(repository, "model.pt")? {
        (
            "is a fairseq checkpoint".into(),
            "give the same model in Transformers' format, such as FacebookAI/roberta-base".into(),
        )
    } else if WeightFiles::are_in(repository)? {
        (
            format!("has weights, but no {CONFIG_FILE}"),
            format!("put the model's {CONFIG_FILE} beside them"),
        )
    } else if has_file(repository, "tokenizer.json")? || has_file(repository, "vocab.txt")? {
        (
            format!("is a tokenizer, and has no {CONFIG_FILE} and no weights"),
            "give a model's folder or Hub id; a tokenizer goes after --tokenizer".into(),
        )
    } else {
        (format!("has no {CONFIG_FILE}"), "give a model's folder or Hub id".into())
    };
    Ok(Error::at(repository.name(), cause).help(help))
}

/// The error for a repository that has no weights under their usual names.
pub(crate) fn missing_weights(repository: &Repository) -> Result<Error> {
    let entries = entries(repository)?;
    // Transformers' `Trainer` leaves these beside a model.
    let trainer_files = ["training_args.bin", "optimizer.pt", "scheduler.pt", "rng_state.pth"];
    let is_candidate =
        |path: &&PathBuf| is_weights_file(path) && !trainer_files.contains(&&*file_name(path));
    let help = match entries.iter().find(is_candidate) {
        Some(file) => format!("if they are in {}, give that file itself", file.display()),
        None => "copy or download the model again, with its weights".into(),
    };
    let cause = format!("has no {WEIGHTS_FILE} and no {PYTORCH_FILE}");
    Ok(Error::at(repository.name(), cause).help(help))
}
