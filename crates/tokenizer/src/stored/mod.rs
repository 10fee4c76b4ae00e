//! A tokenizer's files as they are stored, with whatever faults they have.

mod bpe_files;
mod class;
mod family;
mod impostor;
mod json;
mod settings;
mod unsupported;

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use toolkit::{At, Error, Repository, Result, files};

pub use self::bpe_files::MERGES_TXT;
use self::bpe_files::VOCAB_JSON;
pub use self::class::{ForeignClass, USE_ANOTHER_MODEL};
pub(crate) use self::family::Family;
pub use self::impostor::Impostor;
pub(crate) use self::json::steps;
pub use self::json::{AddedToken, TokenizerJson};
pub use self::settings::{Settings, accented_share, capitalized_share, is_reserved};

/// The token list, one a line.
pub const VOCAB_TXT: &str = "vocab.txt";
/// The whole tokenizer, as `tokenizers` stores it.
pub const TOKENIZER_JSON: &str = "tokenizer.json";
/// Transformers' settings.
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
/// The special tokens alone, which Transformers 4 writes and libraries such as fastembed need.
pub const SPECIAL_TOKENS_MAP: &str = "special_tokens_map.json";
/// The settings' keys for lowercasing, stripping accents and splitting ideographs.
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
#[derive(Default)]
pub struct Files {
    /// `vocab.txt`, or the list that was named.
    pub vocab: Option<File>,
    /// `tokenizer.json`, the JSON file that was named, or what `vocab.json` and `merges.txt` stand for.
    pub json: Option<File>,
    /// The `tokenizer.json` beside a named list, if it has the same tokens and rules that only it
    /// can hold, such as NFC.
    pub json_of_list: Option<File>,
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
        if let Some(files) = Self::find(repository)? {
            return Ok(files);
        }
        Self::refuse_unsupported(repository)?;
        Err(Error::at(repository.name(), "holds no vocab.txt and no tokenizer.json")
            .help("name the folder that holds the tokenizer, or its vocabulary file"))
    }

    /// Like [`Files::read`], but `None` if there is no vocabulary in a form that we read.
    pub fn find(repository: &Repository) -> Result<Option<Self>> {
        let find = |name| File::find(repository, name);
        let (mut vocab, mut json, mut bpe_vocab, mut added) = (None, None, None, None);
        if let Some(path) = repository.named_file() {
            let ends_with = |end| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(end));
            let file = File::read(path, path.into())?;
            if ends_with("model") && file.text().is_err() {
                return Err(unsupported::sentencepiece(path));
            } else if path.ends_with(VOCAB_JSON) && repository.get(MERGES_TXT)?.is_some() {
                bpe_vocab = Some(file);
            } else if ends_with("json") {
                json = Some(file);
            } else {
                vocab = Some(file);
            }
        } else {
            (vocab, json) = (find(VOCAB_TXT)?, find(TOKENIZER_JSON)?);
            added = find("added_tokens.json")?;
            if vocab.is_none() && json.is_none() {
                bpe_vocab = find(VOCAB_JSON)?;
            }
        }
        if vocab.is_none() && json.is_none() && bpe_vocab.is_none() {
            return Ok(None);
        }
        let (config, special_map) = (find(TOKENIZER_CONFIG)?, find(SPECIAL_TOKENS_MAP)?);
        let model_config = find("config.json")?;
        let mut files =
            Self { vocab, json, json_of_list: None, config, special_map, added, model_config };
        if let Some(bpe_vocab) = bpe_vocab {
            let Some(merges) = find(MERGES_TXT)? else { return Ok(None) };
            files.json = bpe_files::to_tokenizer_json(&bpe_vocab, &merges, &files)?;
            return Ok(files.json.is_some().then_some(files));
        }
        if let Some(list) = files.vocab.as_ref().filter(|_| repository.named_file().is_some())
            && files.settings()?.is_general_class()
        {
            files.json_of_list = find(TOKENIZER_JSON)?.filter(|json| have_same_tokens(list, json));
        }
        Ok(Some(files))
    }

    /// The entries of `added_tokens.json`.
    pub fn added_tokens(&self) -> Result<Vec<AddedToken>> {
        let Some(file) = &self.added else { return Ok(Vec::new()) };
        let token = |(content, id): (String, Value)| {
            let id = serde_json::from_value(id).at(&file.label)?;
            Ok(AddedToken { special: false, normalized: true, ..AddedToken::special(id, &content) })
        };
        file.object()?.into_iter().map(token).collect()
    }

    /// The tokens that `settings` and `added_tokens.json` add to the vocabulary.
    pub(crate) fn tokens_added_by(&self, settings: &Settings) -> Result<Vec<AddedToken>> {
        let mut added = settings.added_tokens();
        // added_tokens.json does not say which of its tokens are special.
        let named_special = settings.extra_special_tokens();
        for token in self.added_tokens()? {
            let is_special = named_special.contains(&&*token.content);
            added.push(if is_special {
                AddedToken::special(token.id, &token.content)
            } else {
                token
            });
        }
        added.sort_by_key(|token| token.id);
        added.dedup_by(|a, b| a.id == b.id && a.content == b.content);
        Ok(added)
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
        let model = model.unwrap_or_default();
        Ok(Settings {
            class: class::Class::of(&settings, &model, self.config.is_some()),
            family: Family::of(&settings, &model),
            is_beside_model: model.contains_key("model_type"),
            keys: Value::Object(settings),
        })
    }
}

fn have_same_tokens(list: &File, json: &File) -> bool {
    let (Ok(text), Ok(json)) = (list.text(), TokenizerJson::parse(json)) else { return false };
    let lines = Vec::from_iter(text.lines());
    lines.len() == json.entries().len()
        && json.entries().iter().all(|entry| lines.get(entry.id as usize) == Some(&&*entry.token))
}
