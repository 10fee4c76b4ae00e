//! A tokenizer's files as they are stored, with whatever faults they have.

mod class;
mod impostor;
mod json;
mod settings;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use toolkit::{At, Error, Repository, Result, files};

pub use self::impostor::Impostor;
pub use self::json::{AddedToken, TokenizerJson};
pub use self::settings::{Settings, accented_share, capitalized_share, is_reserved};

/// The token list, one a line.
pub const VOCAB_TXT: &str = "vocab.txt";
/// The whole tokenizer, as `tokenizers` stores it.
pub const TOKENIZER_JSON: &str = "tokenizer.json";
/// Transformers' settings.
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
/// Its keys for lowercasing, stripping accents and splitting ideographs.
pub(crate) const SWITCHES: [&str; 3] = ["do_lower_case", "strip_accents", "tokenize_chinese_chars"];
/// The largest vocabulary file: room for several million tokens.
const MAX_BYTES: u64 = 128 << 20;
/// The most tokens in a vocabulary.
pub const MAX_TOKENS: usize = 1 << 22;

/// A file's bytes, and how to name it.
pub struct File {
    /// Its path, or the Hub id and its name.
    pub label: PathBuf,
    /// Its content.
    pub bytes: Vec<u8>,
}

impl File {
    /// Reads `name` from `repository` if it is there.
    pub fn find(repository: &Repository, name: &str) -> Result<Option<Self>> {
        repository.get(name)?.map(|path| Self::read(&path, repository.label(name))).transpose()
    }

    fn read(path: &Path, label: PathBuf) -> Result<Self> {
        Ok(Self { label, bytes: files::read(path, MAX_BYTES)? })
    }

    /// The content without a byte order mark.
    pub fn text(&self) -> Result<&str> {
        let text = std::str::from_utf8(&self.bytes).map_err(|error| {
            let line = self.bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            Error::at(&self.label, "not UTF-8 text").line(line as u64).help("save it as UTF-8")
        })?;
        Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
    }

    /// The content as a JSON object.
    fn object(&self) -> Result<Map<String, Value>> {
        serde_json::from_str(self.text()?).at(&self.label)
    }
}

/// Every file that says something about a tokenizer.
pub struct Files {
    /// `vocab.txt`, or the list that was named.
    pub vocab: Option<File>,
    /// `tokenizer.json`, or the JSON file that was named.
    pub json: Option<File>,
    /// `tokenizer_config.json`.
    pub config: Option<File>,
    /// `special_tokens_map.json`.
    pub special_map: Option<File>,
    /// `added_tokens.json`.
    pub added: Option<File>,
    /// The model's `config.json`, by which Transformers may choose the tokenizer's class.
    pub model_config: Option<File>,
}

impl Files {
    /// A named file stands for the vocabulary alone; the settings beside it still apply.
    pub fn read(repository: &Repository) -> Result<Self> {
        let find = |name| File::find(repository, name);
        let (vocab, json, added) = match repository.named_file() {
            None => (find(VOCAB_TXT)?, find(TOKENIZER_JSON)?, find("added_tokens.json")?),
            Some(path) => {
                let file = Some(File::read(path, path.into())?);
                if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json")) {
                    (None, file, None)
                } else {
                    (file, None, None)
                }
            }
        };
        if vocab.is_none() && json.is_none() {
            return Err(Error::at(repository.name(), "holds no vocab.txt and no tokenizer.json")
                .help("name the folder that holds the tokenizer, or its vocabulary file; for vocab.json or a \
                 SentencePiece model, `save_pretrained` of Transformers writes a tokenizer.json"));
        }
        let (config, special_map) = (find(TOKENIZER_CONFIG)?, find("special_tokens_map.json")?);
        Ok(Self { vocab, json, config, special_map, added, model_config: find("config.json")? })
    }

    /// The entries of `added_tokens.json`.
    pub fn added_tokens(&self) -> Result<Vec<AddedToken>> {
        let Some(file) = &self.added else { return Ok(Vec::new()) };
        let token = |(content, id)| {
            let id = serde_json::from_value(id).at(&file.label)?;
            Ok(AddedToken { id, content, special: false, single_word: false, normalized: true })
        };
        file.object()?.into_iter().map(token).collect()
    }

    /// What Transformers is told about the tokenizer.
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Map::new();
        for file in [&self.special_map, &self.config].into_iter().flatten() {
            settings.extend(file.object()?.into_iter().filter(|(_, value)| !value.is_null()));
            for key in SWITCHES {
                if let Some(value) = settings.get(key).filter(|value| !value.is_boolean()) {
                    return Err(Error::at(&file.label, format!("{key} is {value}"))
                        .help("write true or false, in words and without quotes"));
                }
            }
        }
        // Beside a vocabulary there may be anyone's config.json.
        let model = self.model_config.as_ref().and_then(|file| file.object().ok());
        let class = class::Class::of(&settings, &model.unwrap_or_default(), self.config.is_some());
        Ok(Settings { keys: Value::Object(settings), class })
    }
}
