//! The model in a pipeline: our Unigram, or any of the crate's.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use tokenizers::models::TrainerWrapper;
use tokenizers::models::bpe::BPE;
use tokenizers::models::unigram::UnigramTrainer;
use tokenizers::{ModelWrapper, Result, Token};

use super::unigram::Unigram;

pub(crate) enum Model {
    Unigram(Unigram),
    Other(Box<ModelWrapper>),
}

impl<'de> Deserialize<'de> for Model {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        if let Some(unigram) = serde_json::from_str(json).ok().and_then(Unigram::new) {
            return Ok(Self::Unigram(unigram));
        }
        // The wrapper would first copy the model several times, to find out its type.
        let model = match serde_json::from_str::<BPE>(json) {
            Ok(mut bpe) => {
                // Our caches come before its own.
                bpe.resize_cache(0);
                bpe.into()
            }
            Err(_) => serde_json::from_str(json).map_err(D::Error::custom)?,
        };
        Ok(Self::Other(Box::new(model)))
    }
}

impl Serialize for Model {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        match self {
            Self::Unigram(unigram) => unigram.stored.serialize(serializer),
            Self::Other(model) => model.serialize(serializer),
        }
    }
}

impl tokenizers::Model for Model {
    type Trainer = TrainerWrapper;

    fn tokenize(&self, word: &str) -> Result<Vec<Token>> {
        match self {
            Self::Unigram(unigram) => Ok(unigram.tokenize(word)),
            Self::Other(model) => model.tokenize(word),
        }
    }

    fn token_to_id(&self, token: &str) -> Option<u32> {
        match self {
            Self::Unigram(unigram) => unigram.find(token).map(|(id, _)| id),
            Self::Other(model) => model.token_to_id(token),
        }
    }

    fn id_to_token(&self, id: u32) -> Option<String> {
        match self {
            Self::Unigram(unigram) => Some(unigram.stored.vocab.get(id as usize)?.0.clone()),
            Self::Other(model) => model.id_to_token(id),
        }
    }

    fn get_vocab(&self) -> HashMap<String, u32> {
        match self {
            Self::Unigram(unigram) => {
                unigram.stored.vocab.iter().map(|(piece, _)| piece.clone()).zip(0..).collect()
            }
            Self::Other(model) => model.get_vocab(),
        }
    }

    fn get_vocab_size(&self) -> usize {
        match self {
            Self::Unigram(unigram) => unigram.stored.vocab.len(),
            Self::Other(model) => model.get_vocab_size(),
        }
    }

    fn save(&self, _: &Path, _: Option<&str>) -> Result<Vec<PathBuf>> {
        Err("a model is saved only as part of its tokenizer.json".into())
    }

    fn get_trainer(&self) -> TrainerWrapper {
        match self {
            Self::Unigram(_) => UnigramTrainer::default().into(),
            Self::Other(model) => model.get_trainer(),
        }
    }
}
