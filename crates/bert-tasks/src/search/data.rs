//! The files of a job for search: what is trained on, and what is held out.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bert_infer::{Checkpoint, Embedder, commits_of};
use bert_model::SentenceModules;
use toolkit::console::{self, count};
use toolkit::{Commits, Digest, Error, Result};

use super::collection::{Collection, digest_of, key};
use super::hold_out::HeldOut;
use super::read::{Read, beir, read};
use super::{Goal, Material, ScoredPair, SearchFlags};
use crate::distillation::Teacher;
use crate::finetuning::TaskFlags;

/// How the origin of held-out queries starts, if they were made up.
pub(super) const MADE_UP: &str = "sentences that were taken out of";

pub struct SearchData {
    pub(super) goal: Goal,
    /// Never [`Material::Texts`].
    pub(super) labelled: Option<Material>,
    /// Passages that are learnt from without labels.
    pub(super) texts: Vec<String>,
    /// Whether each pair's second text is to get the vector that a teacher gives its first.
    pub(super) is_parallel: bool,
    pub(super) teacher: Option<Checkpoint>,
    pub(super) validation: HeldOut,
    pub(super) test: Option<HeldOut>,
    pub(super) origin: String,
    /// Where the validation rows came from.
    pub(super) validation_origin: String,
    pub(super) digests: Vec<(&'static str, Digest)>,
    pub(super) other_inputs: Vec<PathBuf>,
    pub(super) commits: Commits,
}

/// The held-out rows at `path`, and where they came from.
fn read_held_out(
    path: &Path,
    splits: &[&str],
    goal: Goal,
    train: &Material,
    flags: &TaskFlags,
) -> Result<(HeldOut, String)> {
    let Read { material, mut origin, .. } = read(path, splits, flags)?;
    if matches!(material, Material::Texts(_)) {
        origin = format!("{MADE_UP} the passages in {origin}");
    }
    let held_out = HeldOut::of(for_goal(material, goal, path)?, train)
        .filter(|held_out| held_out.rows() > 0)
        .ok_or_else(|| {
            Error::at(
                path,
                "has no query with a relevant passage, or no class that the training file has",
            )
            .help("give pairs of a query and a passage, scored pairs, or a folder in BEIR's layout")
        })?;
    let known: HashSet<_> = match train {
        Material::Judged(collection) => {
            collection.queries.iter().map(|query| key(&query.text)).collect()
        }
        Material::Scored(pairs) => pairs.iter().map(ScoredPair::key).collect(),
        Material::Classes(rows) => rows.iter().map(|[text, _]| key(text)).collect(),
        Material::Texts(_) => HashSet::new(),
    };
    let repeats = held_out.keys().into_iter().filter(|key| known.contains(key)).count();
    if repeats > 0 {
        let (path, repeats, all) = (path.display(), count(repeats), count(held_out.rows()));
        console::warn(format_args!(
            "{path}: {repeats} of {all} rows are also trained on, which flatters the score"
        ));
    }
    Ok((held_out, origin))
}

/// A reranker takes a pair's score as its relevance.
fn for_goal(material: Material, goal: Goal, path: &Path) -> Result<Material> {
    let pairs = match material {
        Material::Scored(pairs) if goal == Goal::Reranking => pairs,
        other => return Ok(other),
    };
    if pairs.iter().all(|pair| pair.score > 0.0)
        && pairs.iter().any(|pair| pair.score != pairs[0].score)
    {
        return Err(Error::at(
            path,
            "has no score of 0, so even its worst passages would count as relevant",
        )
        .help("give 0 to the passages that are not relevant"));
    }
    let rows = pairs
        .into_iter()
        .map(|ScoredPair { texts: [query, passage], score }| (query, passage, score));
    Ok(Material::Judged(Collection::of_rows(rows)))
}

/// The validation rows of a job without such a file: a split of the BEIR folder at `path`, or a part of `train`.
fn own_held_out(
    path: &Path,
    goal: Goal,
    train: &mut Material,
    flags: &TaskFlags,
) -> Result<(HeldOut, String)> {
    // A split that is to be scored as the test file must choose nothing.
    let splits =
        &beir::VALIDATION[..beir::VALIDATION.len() - usize::from(flags.test_file.is_some())];
    if beir::is_beir_folder(path)? && beir::first_split(path, splits)?.is_some() {
        return read_held_out(path, splits, goal, train, flags);
    }
    let origin = match train {
        Material::Texts(_) => {
            format!(
                "{MADE_UP} the passages; real queries in a --validation-file would judge it better"
            )
        }
        _ => "a part that is held out of the training file".into(),
    };
    let held_out = HeldOut::take(train);
    if held_out.rows() < 2 {
        return Err(Error::at(path, "has too few rows to hold some out")
            .help("add more, or give a --validation-file"));
    }
    Ok((held_out, origin))
}

pub(super) fn modules_of(model: &Checkpoint) -> Result<SentenceModules> {
    Ok(Embedder::new(model, None)?.pipeline.modules())
}

impl Material {
    /// Its passages and other texts, without what joins them.
    fn into_texts(self) -> Result<Vec<String>> {
        Ok(match self {
            Self::Texts(texts) => texts,
            Self::Judged(collection) => collection.passages.sample(usize::MAX)?,
            Self::Scored(pairs) => pairs.into_iter().flat_map(|pair| pair.texts).collect(),
            Self::Classes(rows) => rows.into_iter().map(|[text, _]| text).collect(),
        })
    }

    fn digest(&self) -> Result<Digest> {
        Ok(match self {
            Self::Texts(texts) => digest_of(texts),
            Self::Judged(collection) => collection.digest()?,
            Self::Scored(pairs) => digest_of(pairs),
            Self::Classes(rows) => digest_of(rows),
        })
    }
}

impl SearchData {
    /// `teacher` comes with the commits that its Hub id may stand for. The `unlabelled` file has more texts alone.
    pub fn read(
        goal: Goal,
        flags: &TaskFlags,
        teacher: Option<(&Path, &Commits)>,
        unlabelled: Option<&Path>,
    ) -> Result<Self> {
        if goal == Goal::Reranking && (teacher.is_some() || unlabelled.is_some()) {
            return Err(Error::new("a reranker takes no --teacher and no --unlabelled-file"));
        }
        let teacher = teacher
            .map(|(name, commits)| Teacher::open(name, commits))
            .transpose()?
            .map(|teacher| teacher.checkpoint);
        let (path, more) = match (&flags.train_file, unlabelled) {
            (Some(path), more) => (path.as_path(), more),
            (None, path) => (
                path.ok_or_else(|| Error::new("the teacher needs texts, in a --train-file"))?,
                None,
            ),
        };
        let Read { material, origin, has_queries } = read(path, beir::TRAIN, flags)?;
        let mut train = for_goal(material, goal, path)?;
        let (validation, validation_origin) = match &flags.validation_file {
            Some(file) => read_held_out(file, beir::VALIDATION, goal, &train, flags)?,
            None => own_held_out(path, goal, &mut train, flags)?,
        };
        let test = flags
            .test_file
            .as_ref()
            .map(|file| read_held_out(file, beir::TEST, goal, &train, flags));
        let test = test.transpose()?.map(|(held_out, _)| held_out);
        if test
            .as_ref()
            .is_some_and(|test| std::mem::discriminant(test) != std::mem::discriminant(&validation))
        {
            return Err(Error::new(
                "of the validation rows and the test file, only one has scored pairs",
            )
            .help("give two files of one kind"));
        }

        let mut texts = match &train {
            Material::Judged(collection) if goal == Goal::Embedding && path.is_dir() => {
                collection.passages.sample(beir::MAX_PASSAGES_ALONE)?
            }
            _ => Vec::new(),
        };
        if let Some(path) = more {
            texts.extend(read(path, &[], flags)?.material.into_texts()?);
        }
        let labelled = match train {
            Material::Judged(_) => Some(train),
            Material::Scored(_) | Material::Classes(_) if teacher.is_none() => Some(train),
            _ => {
                texts.extend(train.into_texts()?);
                None
            }
        };
        if validation_origin.starts_with(MADE_UP) {
            [&validation]
                .into_iter()
                .chain(&test)
                .for_each(|held_out| held_out.remove_answers_from(&mut texts));
        }
        let mut known = HashSet::new();
        texts.retain(|text| known.insert(key(text)));

        let of_train =
            digest_of(&(labelled.as_ref().map(Material::digest).transpose()?, digest_of(&texts)));
        let mut digests = vec![("train-file", of_train), ("validation-file", validation.digest()?)];
        digests.extend(
            test.as_ref().map(HeldOut::digest).transpose()?.map(|digest| ("test-file", digest)),
        );
        let repository = teacher.as_ref().map(|teacher| &teacher.repository);
        if let Some(teacher) = &teacher {
            let parts = [
                bert_infer::digest_of(&teacher.repository)?,
                teacher.tokenizer.digest(),
                modules_of(teacher)?.digest(),
            ];
            digests.push(("teacher", digest_of(&parts)));
        }
        let data = Self {
            goal,
            is_parallel: teacher.is_some() && labelled.is_some() && !has_queries,
            labelled,
            texts,
            validation,
            test,
            origin,
            validation_origin,
            digests,
            other_inputs: repository
                .map(|teacher| teacher.name())
                .into_iter()
                .chain(unlabelled)
                .map(Into::into)
                .collect(),
            commits: commits_of(repository),
            teacher,
        };
        data.check(path, &flags.training.search).map(|()| data)
    }

    /// Fails if the job could not learn from the file at `path`, or would ignore one of the `flags`.
    fn check(&self, path: &Path, flags: &SearchFlags) -> Result<()> {
        let refusal = |cause, help| Err(Error::at(path, cause).help(help));
        let prompts =
            &["query-prompt", "document-prompt"][..if self.is_symmetric() { 1 } else { 2 }];
        let useful = match (self.goal, &self.labelled) {
            (Goal::Reranking, Some(Material::Judged(_))) => vec!["hard-negatives", "rerank-depth"],
            (Goal::Reranking, _) => {
                return refusal(
                    "has no queries with passages, which a reranker learns from",
                    "name the two columns with --text-column",
                );
            }
            _ if self.teacher.is_some() => prompts.into(),
            (_, Some(Material::Scored(_))) if !self.texts.is_empty() => {
                return refusal(
                    "has scored pairs, which are not learnt together with texts alone",
                    "leave out --unlabelled-file",
                );
            }
            (_, Some(Material::Scored(pairs)))
                if pairs.iter().all(|pair| pair.score == pairs[0].score) =>
            {
                return refusal(
                    "gives every pair the same score",
                    "for pairs that all belong together, remove the column of scores",
                );
            }
            (_, Some(Material::Judged(_))) => {
                [prompts, &["matryoshka-dims", "hard-negatives"]].concat()
            }
            _ => [prompts, &["matryoshka-dims"]].concat(),
        };
        if self.rows() < 2 {
            return refusal("has too few rows to learn from", "check the columns");
        }
        if self.goal == Goal::Reranking && flags.hard_negatives == Some(0) {
            return Err(Error::new("a reranker cannot learn without negatives")
                .help("raise --hard-negatives"));
        }
        flags.require_only(&useful, &self.method())
    }

    /// Whether all its texts are of one kind, and so get the prompt of queries.
    pub(super) fn is_symmetric(&self) -> bool {
        self.is_parallel
            || matches!(self.labelled, Some(Material::Classes(_) | Material::Scored(_)))
    }

    /// About the number of rows in an epoch.
    pub(super) fn rows(&self) -> usize {
        let labelled = match &self.labelled {
            Some(Material::Judged(collection)) => collection.pairs(),
            Some(Material::Scored(pairs)) => pairs.len(),
            Some(Material::Classes(rows)) => rows.len(),
            Some(Material::Texts(_)) | None => 0,
        };
        // A teacher gives both texts of a pair a vector.
        labelled * (1 + usize::from(self.teacher.is_some())) + self.texts.len()
    }

    /// What is learnt, and with which loss.
    pub(super) fn method(&self) -> String {
        let pairs = match (self.goal, &self.labelled) {
            (Goal::Reranking, _) => return "reranking, by a softmax over each passage and its negatives".into(),
            _ if self.is_parallel => return "embedding, by giving both texts of a pair the teacher's vector of the first".into(),
            _ if self.teacher.is_some() => {
                let crops = if self.texts.is_empty() { "" } else { ", and with in-batch negatives on crops of passages" };
                return format!("embedding, by regression on the teacher's vectors{crops}");
            }
            (_, Some(Material::Scored(_))) => return "embedding, by ranking the pairs' cosines as their scores (CoSENT)".into(),
            (_, Some(Material::Judged(_))) => Some("pairs"),
            (_, Some(Material::Classes(_))) => Some("texts of one class"),
            (_, Some(Material::Texts(_)) | None) => None,
        };
        let crops = (!self.texts.is_empty()).then_some("crops of passages");
        format!(
            "embedding, with in-batch negatives on {}",
            Vec::from_iter(pairs.into_iter().chain(crops)).join(" and ")
        )
    }
}
