//! A job for search as a sweep sees it: its defaults, its metric and its baselines.

use std::path::PathBuf;

use bert_infer::{Checkpoint, Embedder};
use bert_model::SentenceModules;
use toolkit::console::{self, count};
use toolkit::{Commits, Digest, Result};

use super::collection::Collection;
use super::data::modules_of;
use super::hold_out::HeldOut;
use super::run::Search;
use super::{Goal, Material, SearchData, SearchFlags, card};
use crate::finetuning::config::{Defaults, learning_rates};
use crate::finetuning::task::Prepared;
use crate::finetuning::trial::Shared;
use crate::finetuning::{Baselines, Columns, Journal, Report, TaskData};
use crate::labelled::scores::Metric;

/// A reranker's positions unless a flag gives others. A query and a passage seldom need more.
const RERANKER_LENGTH: usize = 512;
/// What an encoder with RoPE reads of a passage, if it was pretrained on shorter rows.
const MIN_PASSAGE_LENGTH: usize = 256;

/// Mining compares each query with each passage, which for more queries would outlast the training.
const MAX_QUERIES_TO_MINE: usize = 100_000;

impl TaskData for SearchData {
    fn summarize(&self, name: &str) {
        console::note(format_args!(
            "{name}:  {}, from {}; {} rows to train on",
            self.method(),
            self.origin,
            count(self.rows())
        ));
        let rows =
            if matches!(self.validation, HeldOut::Retrieval(_)) { "queries" } else { "pairs" };
        console::note(format_args!(
            "       {} {rows} to validate, from {}",
            count(self.validation.rows()),
            self.validation_origin
        ));
    }

    fn metric(&self) -> Metric {
        match self.validation {
            HeldOut::Retrieval(_) => Metric { key: "ndcg_at_10", name: "nDCG@10", is_share: true },
            HeldOut::Similarity(_) => Metric { key: "spearman", name: "Spearman", is_share: false },
        }
    }

    fn digests(&self) -> Vec<(&'static str, Digest)> {
        self.digests.clone()
    }

    fn other_inputs(&self) -> (&[PathBuf], &Commits) {
        (&self.other_inputs, &self.commits)
    }

    fn columns(&self) -> Option<Columns> {
        None
    }

    fn defaults(&self, checkpoint: &Checkpoint) -> Result<Defaults> {
        let config = &checkpoint.config;
        let [low, middle, high] = learning_rates(config);
        let mut defaults = Defaults {
            task: self.goal.name(),
            pairs: self.goal == Goal::Reranking,
            learning_rates: vec![if self.teacher.is_some() { high } else { middle }],
            embedding_rate_factor: None,
            dropout: None,
            seeds: 1,
            batch_size: 32,
            epochs: 1.0..=10.0,
            min_steps: if self.teacher.is_some() { 1500.0 } else { 300.0 },
            rows: self.rows(),
            may_keep_best_epoch: false,
            max_seq_length: if config.has_rope() {
                RERANKER_LENGTH
            } else {
                RERANKER_LENGTH.min(config.max_length())
            },
            spreads_layers: false,
            literal_labels: false,
            no_balancing: false,
            search: SearchFlags::default(),
        };
        if self.goal == Goal::Reranking {
            let search = SearchFlags {
                hard_negatives: Some(3),
                rerank_depth: Some(30),
                ..SearchFlags::default()
            };
            return Ok(Defaults {
                learning_rates: vec![low],
                batch_size: 8,
                min_steps: 100.0,
                search,
                ..defaults
            });
        }
        let Embedder { pipeline, has_modules, .. } = Embedder::new(checkpoint, None)?;
        // At a higher rate an embedding model forgets more than a domain teaches it.
        if has_modules && self.teacher.is_none() {
            defaults.learning_rates = vec![low / 2.0];
        }
        if has_modules && !self.texts.is_empty() && !self.is_parallel {
            // A domain's rare words are in few steps, so their embeddings must move further in each.
            defaults.embedding_rate_factor = Some(20.0);
            // Crops differ from step to step, so dropout only costs time.
            defaults.dropout = Some(0.0);
            (defaults.learning_rates, defaults.batch_size, defaults.min_steps) = match self.teacher
            {
                Some(_) => (vec![middle], 32, 200.0),
                None => (vec![low], 128, 100.0),
            };
        }
        defaults.spreads_layers = has_modules;
        let may_extend = config.has_rope() && !has_modules;
        defaults.max_seq_length =
            pipeline.max_length.max(if may_extend { MIN_PASSAGE_LENGTH } else { 0 });
        if let (None, Some(Material::Judged(Collection { queries, .. }))) =
            (&self.teacher, &self.labelled)
        {
            let to_mine =
                queries.iter().filter(|query| query.grades.values().all(|&grade| grade > 0.0));
            defaults.search.hard_negatives =
                Some(usize::from(to_mine.count() <= MAX_QUERIES_TO_MINE));
        }
        Ok(defaults)
    }

    fn sentence_modules(&self, checkpoint: &Checkpoint) -> Result<Option<SentenceModules>> {
        (self.goal == Goal::Embedding).then(|| modules_of(checkpoint)).transpose()
    }

    fn prepare<'a>(&'a self, shared: &Shared) -> Result<Box<dyn Prepared + 'a>> {
        Ok(Box::new(Search::new(self, shared)?))
    }

    fn baselines(&self, journal: &Journal) -> ([Baselines; 2], Option<f64>) {
        let Some(rivals) = &journal.rivals else { return Default::default() };
        let [guessing, before, bm25] =
            [&rivals.guessing, &rivals.before, &rivals.bm25].map(|rival| {
                let test = rival.as_ref().and_then(|scores| scores.test.as_ref());
                [rival.as_ref().map(|scores| &scores.validation), test]
                    .map(|scores| Some(scores?.score))
            });
        (
            [0, 1].map(|file| Baselines {
                baseline: guessing[file].unwrap_or_default(),
                before: before[file],
                bm25: bm25[file],
                linear_baseline: None,
            }),
            rivals.teacher,
        )
    }

    fn card(&self, report: &Report, start: &Checkpoint) -> String {
        card::text(report, self, start)
    }
}
