//! A folder in BEIR's layout: `corpus.jsonl`, `queries.jsonl`, and `qrels/SPLIT.tsv` for each split.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use corpus_reader::rows::{Cell, Content, Expected, Row, RowFile, RowReading};
use corpus_reader::{Reading, number};
use toolkit::console::{self, count};
use toolkit::{Error, Result, files};

use super::Read;
use crate::labelled::columns::first_of;
use crate::search::Material;
use crate::search::collection::{Collection, Passage, Passages, Query};

pub(crate) const TRAIN: &[&str] = &["train"];
pub(crate) const VALIDATION: &[&str] = &["dev", "validation", "test"];
pub(crate) const TEST: &[&str] = &["test"];
/// Of a larger corpus, only so many passages are learnt from as texts alone.
pub(crate) const MAX_PASSAGES_ALONE: usize = 100_000;

const ID: &[&str] = &["_id", "id"];
const TEXT: &[&str] = &["text"];
const QRELS: [&[&str]; 3] = [
    &["query-id", "query_id", "qid"],
    &["corpus-id", "corpus_id", "doc_id", "docid"],
    &["score", "relevance"],
];

/// The file in `dir` with this name before its extensions.
fn file_named(dir: &Path, stem: &str) -> Result<Option<PathBuf>> {
    let has_stem = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        path.is_file() && name.split('.').next() == Some(stem)
    };
    let found = if dir.is_dir() { files::list(dir)? } else { Vec::new() };
    Ok(found.into_iter().filter(has_stem).min())
}

/// The first of these `splits` that `dir` has judgements for, with their file.
pub(crate) fn first_split<'a>(
    dir: &Path,
    splits: &[&'a str],
) -> Result<Option<(&'a str, PathBuf)>> {
    for &split in splits {
        if let Some(path) =
            file_named(&dir.join("qrels"), split)?.or(file_named(dir, &format!("qrels-{split}"))?)
        {
            return Ok(Some((split, path)));
        }
    }
    Ok(None)
}

pub fn is_beir_folder(dir: &Path) -> Result<bool> {
    Ok(file_named(dir, "corpus")?.is_some()
        && first_split(dir, &[TRAIN, VALIDATION].concat())?.is_some())
}

/// The rows of a file that are not blank, each with the text of its columns of these names, and its title.
fn rows<const N: usize>(
    path: &Path,
    names: [&[&str]; N],
) -> Result<impl Iterator<Item = Result<(u64, [String; N], String)>> + use<N>> {
    let expected = names.concat().into_iter().map(Into::into).collect();
    let expected = Expected { names: expected, has_indices: false, content: Content::Texts };
    let file = RowFile::open(path, &RowReading::from(&Reading::default()), &expected)?;
    let find = |names: &[&str]| {
        first_of(&file, names)?.ok_or_else(|| {
            Error::at(path, format!("has no column \"{}\", as BEIR's layout has", names[0]))
        })
    };
    let columns = names.into_iter().map(find).collect::<Result<Vec<_>>>()?;
    let title = file.named("title")?;
    let title = file.other_columns(&columns).into_iter().position(|column| Some(column) == title);
    let path = path.to_owned();
    Ok(file.rows(&columns, move |Row { place, cells, mut others, .. }| {
        let text = |cell| match cell {
            Cell::Text(text) => Ok(text),
            _ => Err(Error::at(&path, "a list or an object, where a text is expected").line(place)),
        };
        let texts = cells.into_iter().map(text).collect::<Result<Vec<_>>>()?;
        let title = title.map(|column| text(others.swap_remove(column))).transpose()?;
        Ok((place, texts.try_into().expect("a cell for each column"), title.unwrap_or_default()))
    }))
}

/// As in BEIR, a passage's title stands before its text.
pub(crate) fn passages(path: &Path) -> Result<impl Iterator<Item = Result<Passage>> + use<>> {
    Ok(rows(path, [ID, TEXT])?.map(|row| {
        let (_, [id, text], title) = row?;
        let text = if title.is_empty() { text } else { format!("{title} {text}").trim().into() };
        Ok(Passage { id: id.trim().into(), text })
    }))
}

pub(super) fn read(dir: &Path, splits: &[&str]) -> Result<Read> {
    let passages = Passages::File(file_named(dir, "corpus")?.expect("it is a BEIR folder"));
    let Some((split, qrels)) = first_split(dir, splits)? else {
        if splits != TRAIN && !splits.is_empty() {
            return Err(Error::at(dir, format!("has no qrels/{}.tsv", splits.join(".tsv or ")))
                .help("leave this folder out, or add those judgements"));
        }
        let material = Material::Texts(passages.sample(MAX_PASSAGES_ALONE)?);
        return Ok(Read {
            material,
            origin: "the corpus of a BEIR folder".into(),
            has_queries: false,
        });
    };
    let mut grades: HashMap<String, BTreeMap<String, f32>> = HashMap::new();
    for row in rows(&qrels, QRELS)? {
        let (place, [query, passage, grade], _) = row?;
        let grade = number(grade.trim()).ok_or_else(|| {
            Error::at(&qrels, format!("the score \"{grade:.40}\" is not a number")).line(place)
        })?;
        grades.entry(query.trim().into()).or_default().insert(passage.trim().into(), grade);
    }
    let texts = file_named(dir, &format!("queries-{split}"))?.or(file_named(dir, "queries")?);
    let texts =
        texts.ok_or_else(|| Error::at(dir, "has no queries.jsonl, as BEIR's layout has"))?;
    let mut queries = Vec::new();
    for row in rows(&texts, [ID, TEXT])? {
        let (_, [id, text], _) = row?;
        queries.extend(
            grades.remove(id.trim()).map(|grades| Query { text, grades: Arc::new(grades) }),
        );
    }
    if let Some(id) = grades.keys().min() {
        let cause = format!(
            "judges {} query(s) that {} lacks, such as \"{id:.40}\"",
            count(grades.len()),
            texts.display()
        );
        return Err(Error::at(qrels, cause).help("check that the two files belong together"));
    }
    queries.retain(Query::has_relevant_passage);
    let collection = Collection { queries, passages };
    let found: usize = collection.judged()?.iter().map(|judged| judged.positives.len()).sum();
    if found == 0 {
        return Err(Error::at(qrels, "calls no passage of the corpus relevant")
            .help("check that the two files have the same ids"));
    }
    if found < collection.pairs() {
        let missing = count(collection.pairs() - found);
        console::warn(format_args!(
            "{}: {missing} relevant passage(s) are not in the corpus, so no model finds them",
            qrels.display()
        ));
    }
    Ok(Read {
        material: Material::Judged(collection),
        origin: format!("the split {split} of a BEIR folder"),
        has_queries: true,
    })
}
