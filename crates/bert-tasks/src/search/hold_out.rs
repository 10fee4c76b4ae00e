//! What a model is scored on: a file's own rows or, without a file, a part of the training rows. Hashes of the
//! texts choose that part, so the rows' order and the seed play none.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use toolkit::random::Random;
use toolkit::{Digest, Result};

use super::collection::{Collection, Passage, Passages, Query, digest_of, key};
use super::passages::query_and_rest;
use super::{Material, ScoredPair};
use crate::finetuning::hold_out::{MIN_TEXTS, size};

/// More would tell little more, and a reranker reads dozens of passages for each.
const MAX_QUERIES: usize = 500;

pub(super) enum HeldOut {
    Retrieval(Collection),
    Similarity(Vec<ScoredPair>),
}

/// The keys of the texts to hold out, of which there are no more than `most`. Empty if there are too few.
fn choose(keys: impl Iterator<Item = u64>, most: usize) -> BTreeSet<u64> {
    let keys = BTreeSet::from_iter(keys);
    let wanted = if keys.len() < MIN_TEXTS { 0 } else { size(keys.len()).min(most) };
    keys.into_iter().take(wanted).collect()
}

/// The query that is made up from a passage, and the rest of that passage.
fn split(passage: &str) -> Option<[String; 2]> {
    query_and_rest(passage, &mut Random::new(&[key(passage)]))
}

impl HeldOut {
    /// Queries that are made up from the passages with the `chosen` keys, each of which loses its query. They are
    /// searched among all `texts`.
    fn made_up(texts: &[String], chosen: &BTreeSet<u64>) -> Self {
        let (mut queries, mut asked) = (Vec::new(), BTreeSet::new());
        let passages = texts.iter().map(|text| {
            let (passage, key) = (Passage::new(text.clone()), key(text));
            let is_asked = chosen.contains(&key) && asked.insert(key);
            let parts = is_asked.then(|| split(text));
            let Some([text, rest]) = parts.flatten() else { return passage };
            queries.push(Query { text, grades: Arc::new([(passage.id.clone(), 1.0)].into()) });
            Passage { text: rest, ..passage }
        });
        let passages = Passages::of(passages);
        Self::Retrieval(Collection { queries, passages })
    }

    /// Each of `rows` is a query, for which the `known` texts of its class are relevant.
    fn by_class(rows: Vec<[String; 2]>, known: &[[String; 2]]) -> Self {
        let mut members: HashMap<&str, BTreeMap<String, f32>> = HashMap::new();
        let passages = Passages::of(known.iter().map(|[text, class]| {
            let passage = Passage::new(text.clone());
            members.entry(class).or_default().insert(passage.id.clone(), 1.0);
            passage
        }));
        let members: HashMap<_, _> =
            members.into_iter().map(|(class, ids)| (class, Arc::new(ids))).collect();
        let queries = rows.into_iter().filter_map(|[text, class]| {
            Some(Query { text, grades: members.get(class.as_str())?.clone() })
        });
        Self::Retrieval(Collection { queries: queries.collect(), passages })
    }

    /// All of a held-out file's `material`. `None` if it has classes, and `train` has none.
    pub(super) fn of(material: Material, train: &Material) -> Option<Self> {
        Some(match (material, train) {
            (Material::Judged(collection), _) => Self::Retrieval(collection),
            (Material::Scored(pairs), _) => Self::Similarity(pairs),
            (Material::Texts(texts), _) => {
                Self::made_up(&texts, &texts.iter().map(|text| key(text)).collect())
            }
            (Material::Classes(rows), Material::Classes(known)) => Self::by_class(rows, known),
            (Material::Classes(_), _) => return None,
        })
    }

    /// Takes a part out of `train`.
    pub(super) fn take(train: &mut Material) -> Self {
        match train {
            Material::Texts(texts) => {
                let chosen = choose(texts.iter().map(|text| key(text)), MAX_QUERIES);
                let held_out = Self::made_up(texts, &chosen);
                // Training reads the rest of each passage, since the user will search it too.
                for text in texts.iter_mut().filter(|text| chosen.contains(&key(text))) {
                    if let Some([_, rest]) = split(text) {
                        *text = rest;
                    }
                }
                held_out
            }
            Material::Judged(Collection { queries, passages }) => {
                let chosen = choose(queries.iter().map(|query| key(&query.text)), MAX_QUERIES);
                let taken =
                    queries.extract_if(.., |query| chosen.contains(&key(&query.text))).collect();
                let held_out = Collection { queries: taken, passages: passages.clone() };
                // As mined negatives, their answers would only ever be pushed away.
                if let Passages::Memory(all) = passages {
                    let ids = |queries: &[Query]| {
                        BTreeSet::from_iter(
                            queries.iter().flat_map(|query| query.grades.keys().cloned()),
                        )
                    };
                    let answers = &ids(&held_out.queries) - &ids(queries);
                    *all = all
                        .iter()
                        .filter(|passage| !answers.contains(&passage.id))
                        .cloned()
                        .collect();
                }
                Self::Retrieval(held_out)
            }
            Material::Scored(pairs) => {
                let chosen = choose(pairs.iter().map(ScoredPair::key), usize::MAX);
                Self::Similarity(
                    pairs.extract_if(.., |pair| chosen.contains(&pair.key())).collect(),
                )
            }
            Material::Classes(rows) => {
                let chosen = choose(rows.iter().map(|[text, _]| key(text)), MAX_QUERIES);
                let taken = rows.extract_if(.., |[text, _]| chosen.contains(&key(text))).collect();
                Self::by_class(taken, rows)
            }
        }
    }

    /// The keys of its queries or pairs.
    pub(super) fn keys(&self) -> Vec<u64> {
        match self {
            Self::Retrieval(collection) => {
                collection.queries.iter().map(|query| key(&query.text)).collect()
            }
            Self::Similarity(pairs) => pairs.iter().map(ScoredPair::key).collect(),
        }
    }

    /// Drops those of `texts` that its queries ask for.
    pub(super) fn remove_answers_from(&self, texts: &mut Vec<String>) {
        let Self::Retrieval(Collection { queries, .. }) = self else { return };
        let answers = BTreeSet::from_iter(queries.iter().flat_map(|query| query.grades.keys()));
        texts.retain(|text| !answers.contains(&Passage::id_of(text)));
    }

    /// The number of queries or pairs.
    pub(super) fn rows(&self) -> usize {
        match self {
            Self::Retrieval(collection) => collection.queries.len(),
            Self::Similarity(pairs) => pairs.len(),
        }
    }

    pub(super) fn digest(&self) -> Result<Digest> {
        match self {
            Self::Retrieval(collection) => collection.digest(),
            Self::Similarity(pairs) => Ok(digest_of(pairs)),
        }
    }
}

#[test]
fn training_has_every_passage_but_no_sentence_that_is_asked_for() {
    let passage = |at| format!("Owl {at} lives in a barn. Cat {at} sleeps on a roof.");
    let mut train = Material::Texts((0..100).map(passage).collect());
    let (HeldOut::Retrieval(held_out), Material::Texts(texts)) = (HeldOut::take(&mut train), train)
    else {
        panic!("texts give queries");
    };
    assert!(texts.len() == 100 && !held_out.queries.is_empty());
    assert!(held_out.queries.iter().all(|query| !texts.concat().contains(&query.text)));
}
