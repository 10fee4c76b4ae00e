//! Queries, the passages among which they are searched, and how relevant some of those are.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use toolkit::{Digest, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::read::beir;

/// So many passages are handled at a time.
pub(super) const CHUNK: usize = 2048;

/// A hash of a text, without regard to letter case and spaces. Texts with one key are duplicates.
pub(super) fn key(text: &str) -> u64 {
    xxh3_64(Vec::from_iter(text.split_whitespace()).join(" ").to_lowercase().as_bytes())
}

#[derive(Serialize)]
pub(super) struct Passage {
    pub(super) id: String,
    pub(super) text: String,
}

impl Passage {
    /// An id that the duplicates of `text` have too.
    pub(super) fn id_of(text: &str) -> String {
        format!("{:016x}", key(text))
    }

    pub(super) fn new(text: String) -> Self {
        Self { id: Self::id_of(&text), text }
    }
}

#[derive(Clone)]
pub(super) enum Passages {
    /// The corpus of a BEIR folder. It is read again whenever it is needed, so it may be larger than the memory.
    File(PathBuf),
    Memory(Arc<[Arc<Passage>]>),
}

impl Passages {
    /// Only the first of several with one id is kept.
    pub(super) fn of(passages: impl IntoIterator<Item = Passage>) -> Self {
        let mut known = HashSet::new();
        Self::Memory(
            passages
                .into_iter()
                .filter(|passage| known.insert(passage.id.clone()))
                .map(Arc::new)
                .collect(),
        )
    }

    pub(super) fn for_each_chunk(
        &self,
        mut visit: impl FnMut(&[Arc<Passage>]) -> Result<()>,
    ) -> Result<()> {
        let mut rows = match self {
            Self::Memory(passages) => return passages.chunks(CHUNK).try_for_each(visit),
            Self::File(path) => beir::passages(path)?,
        };
        loop {
            let chunk = rows
                .by_ref()
                .take(CHUNK)
                .map(|row| row.map(Arc::new))
                .collect::<Result<Vec<_>>>()?;
            if chunk.is_empty() {
                return Ok(());
            }
            visit(&chunk)?;
        }
    }

    /// The texts of at most so many, which their keys choose, in their order.
    pub(super) fn sample(&self, most: usize) -> Result<Vec<String>> {
        let (mut kept, mut place) = (BTreeMap::new(), 0);
        self.for_each_chunk(|chunk| {
            for passage in chunk.iter().filter(|passage| !passage.text.trim().is_empty()) {
                place += 1;
                kept.entry(key(&passage.text)).or_insert((place, passage.clone()));
                if kept.len() > most {
                    kept.pop_last();
                }
            }
            Ok(())
        })?;
        let in_order = BTreeMap::from_iter(kept.into_values());
        Ok(in_order.into_values().map(|passage| passage.text.clone()).collect())
    }
}

#[derive(Clone)]
pub(super) struct Query {
    pub(super) text: String,
    /// By the passages' ids. A grade of 0 or less marks a negative. The texts of a class share theirs.
    pub(super) grades: Arc<BTreeMap<String, f32>>,
}

impl Query {
    pub(super) fn grade_of(&self, passage: &Passage) -> f32 {
        self.grades.get(&passage.id).map_or(0.0, |grade| grade.max(0.0))
    }

    pub(super) fn has_relevant_passage(&self) -> bool {
        self.grades.values().any(|&grade| grade > 0.0)
    }
}

#[derive(Clone)]
pub(super) struct Collection {
    pub(super) queries: Vec<Query>,
    pub(super) passages: Passages,
}

/// A query with the passages that were judged for it.
pub(super) struct Judged<'a> {
    pub(super) query: &'a Query,
    pub(super) positives: Vec<Arc<Passage>>,
    pub(super) negatives: Vec<Arc<Passage>>,
}

impl Collection {
    /// From rows of a query, a passage and its grade. The passages of a query's duplicates are its own, and a
    /// query without a relevant one is left out.
    pub(super) fn of_rows(rows: impl IntoIterator<Item = (String, String, f32)>) -> Self {
        let (mut places, mut queries, mut passages) = (HashMap::new(), Vec::new(), Vec::new());
        for (text, passage, grade) in rows {
            let place = *places.entry(key(&text)).or_insert(queries.len());
            if place == queries.len() {
                queries.push(Query { text, grades: Arc::default() });
            }
            let passage = Passage::new(passage);
            let known = Arc::make_mut(&mut queries[place].grades)
                .entry(passage.id.clone())
                .or_insert(grade);
            *known = known.max(grade);
            passages.push(passage);
        }
        queries.retain(Query::has_relevant_passage);
        Self { queries, passages: Passages::of(passages) }
    }

    /// Each query of which the corpus has a relevant passage.
    pub(super) fn judged(&self) -> Result<Vec<Judged<'_>>> {
        let wanted = self.queries.iter().flat_map(|query| query.grades.keys());
        let mut found: HashMap<_, Option<Arc<Passage>>> =
            wanted.map(|id| (id.as_str(), None)).collect();
        self.passages.for_each_chunk(|chunk| {
            for passage in chunk {
                found
                    .get_mut(passage.id.as_str())
                    .map(|place| place.get_or_insert(passage.clone()));
            }
            Ok(())
        })?;
        let all = self.queries.iter().map(|query| {
            let passages = query.grades.keys().filter_map(|id| found[id.as_str()].clone());
            let (positives, negatives) =
                passages.partition(|passage| query.grade_of(passage) > 0.0);
            Judged { query, positives, negatives }
        });
        Ok(all.filter(|judged| !judged.positives.is_empty()).collect())
    }

    /// The number of pairs of a query and a relevant passage.
    pub(super) fn pairs(&self) -> usize {
        self.queries
            .iter()
            .flat_map(|query| query.grades.values())
            .filter(|&&grade| grade > 0.0)
            .count()
    }

    pub(super) fn digest(&self) -> Result<Digest> {
        let mut hasher = blake3::Hasher::new();
        let mut hashed = HashMap::new();
        for Query { text, grades } in &self.queries {
            let grades =
                hashed.entry(Arc::as_ptr(grades)).or_insert_with(|| digest_of(&**grades).blake3);
            add(&mut hasher, &(text, grades));
        }
        self.passages.for_each_chunk(|chunk| {
            chunk.iter().for_each(|passage| add(&mut hasher, &**passage));
            Ok(())
        })?;
        Ok(Digest::from(&hasher))
    }
}

fn add(hasher: &mut blake3::Hasher, value: &impl Serialize) {
    serde_json::to_writer(hasher, value).expect("a hasher takes any bytes");
}

/// The hash of what was read, so that a file's format does not matter.
pub(super) fn digest_of(value: &impl Serialize) -> Digest {
    let mut hasher = blake3::Hasher::new();
    add(&mut hasher, value);
    Digest::from(&hasher)
}
