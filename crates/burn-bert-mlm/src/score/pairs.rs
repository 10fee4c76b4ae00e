//! Minimal pairs: how often a model finds the good sentence likelier than the bad one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bert_infer::Loaded;
use bert_infer::texts;
use bert_tasks::labelled::columns;
use bert_tasks::mlm::likelihood::Pll;
use clap::Args;
use corpus_reader::rows::{Cell, Content, Expected, RowFile, RowReading};
use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console::{self, count};
use toolkit::{Error, Result};

use crate::table::{points, table};

/// BLiMP's and MultiBLiMP's are among them.
const PAIR_NAMES: [[&str; 2]; 8] = [
    ["sentence_good", "sentence_bad"],
    ["good_sentence", "bad_sentence"],
    ["good", "bad"],
    ["correct", "incorrect"],
    ["correct", "wrong"],
    ["grammatical", "ungrammatical"],
    ["acceptable", "unacceptable"],
    ["sen", "wrong_sen"],
];
const GROUP_NAMES: [&str; 6] =
    ["group", "linguistics_term", "phenomenon", "paradigm", "uid", "category"];

#[derive(Args)]
pub(crate) struct PairColumns {
    /// The columns of --pairs, by name or by index from 0 [default: sentence_good,sentence_bad and
    /// the like]
    #[arg(long, value_name = "GOOD,BAD", value_delimiter = ',')]
    pair_columns: Vec<String>,

    /// The column that groups the pairs [default: group, linguistics_term, phenomenon or the like]
    #[arg(long, value_name = "NAME|INDEX")]
    group_column: Option<String>,
}

struct Pair {
    line: u64,
    /// The good one first.
    sentences: [String; 2],
    group: Option<String>,
}

pub(crate) struct Pairs {
    path: PathBuf,
    pairs: Vec<Pair>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Report {
    #[serde(flatten)]
    pub(crate) all: Accuracy,
    /// Empty if the file has no column for groups.
    groups: BTreeMap<String, Accuracy>,
    /// In the file's order.
    scores: Vec<ScoredPair>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Accuracy {
    /// The share of the pairs whose good sentence is the likelier.
    pub(crate) accuracy: f64,
    pairs: usize,
    /// Pairs with equal scores, as when both become the same tokens. They count as wrong.
    ties: usize,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
struct ScoredPair {
    /// From 1. In Parquet, the row.
    line: u64,
    /// The sentences' pseudo-log-likelihoods.
    good: f64,
    bad: f64,
}

impl Accuracy {
    fn of(scores: &[ScoredPair]) -> Self {
        let right = scores.iter().filter(|pair| pair.good > pair.bad).count();
        Self {
            accuracy: right as f64 / scores.len() as f64,
            pairs: scores.len(),
            ties: scores.iter().filter(|pair| pair.good == pair.bad).count(),
        }
    }
}

impl PairColumns {
    fn expected(&self) -> Expected {
        let usual = PAIR_NAMES.as_flattened().iter().chain(&GROUP_NAMES).map(|&name| name.into());
        let given = self.pair_columns.iter().chain(&self.group_column);
        let given = given.filter(|column| !columns::is_index(column));
        Expected {
            names: usual.chain(given.map(|name| name.trim().to_lowercase())).collect(),
            has_indices: self.pair_columns.iter().any(|column| columns::is_index(column)),
            content: Content::Texts,
        }
    }

    /// The good sentence's, the bad one's and, if there is one, the group's.
    fn find(&self, file: &RowFile) -> Result<Vec<usize>> {
        const FLAG: &str = "pair-columns";
        let mut found = match &self.pair_columns[..] {
            [] => columns::first_pair(file, &PAIR_NAMES)?.ok_or_else(|| {
                columns::missing(file, "no columns are named as a good and a bad sentence", FLAG)
            })?,
            [good, bad] => {
                vec![columns::given(file, good, FLAG)?, columns::given(file, bad, FLAG)?]
            }
            _ => return Err(Error::new("--pair-columns takes two columns: GOOD,BAD")),
        };
        found.extend(match &self.group_column {
            Some(column) => Some(columns::given(file, column, "group-column")?),
            None => columns::first_of(file, &GROUP_NAMES)?,
        });
        columns::require_distinct(file, &found, FLAG)?;
        Ok(found)
    }
}

impl Pairs {
    pub(crate) fn read(path: &Path, wanted: &PairColumns, reading: &RowReading) -> Result<Self> {
        let file = RowFile::open(path, reading, &wanted.expected())?;
        let columns = wanted.find(&file)?;
        let pairs = file.read(&columns, |row| {
            let mut texts = row.cells.into_iter().map(|cell| match cell {
                Cell::Text(text) => text.trim().to_owned(),
                Cell::List(items) => items.join(" "),
                Cell::Nested(_) => String::new(),
            });
            let sentences = [texts.next(), texts.next()].map(Option::unwrap_or_default);
            if sentences.iter().any(String::is_empty) {
                let error = Error::at(path, "a sentence of this pair is empty, or is no text")
                    .line(row.place);
                return Err(error.help("fill it in, or drop such rows with --skip-invalid"));
            }
            Ok(Pair { line: row.place, sentences, group: texts.next() })
        })?;
        Ok(Self { path: path.into(), pairs })
    }

    pub(crate) fn score(&self, loaded: &Loaded, pll: Pll) -> Result<Report> {
        let sentences = self.pairs.iter().flat_map(|pair| {
            pair.sentences.iter().map(|sentence| (sentence.clone(), pair.line as usize))
        });
        let texts = texts::encode(sentences, loaded)?;
        for text in &texts {
            text.require_scorable(loaded).map_err(|error| error.in_file(&self.path))?;
        }
        let sums = pll.sums(texts.iter().map(|text| &text.ids[..]), loaded)?;
        let mut scores = Vec::new();
        let mut groups: BTreeMap<&String, Vec<ScoredPair>> = BTreeMap::new();
        for (pair, &[good, bad]) in self.pairs.iter().zip(sums.as_chunks().0) {
            let scored = ScoredPair { line: pair.line, good, bad };
            scores.push(scored);
            if let Some(group) = &pair.group {
                groups.entry(group).or_default().push(scored);
            }
        }
        let all = Accuracy::of(&scores);
        if let Some(tie) = scores.iter().find(|pair| pair.good == pair.bad) {
            console::warn(format_args!(
                "{}:{}: both sentences have the same score; {} such tie(s) count as wrong",
                self.path.display(),
                tie.line,
                count(all.ties)
            ));
        }
        let groups = groups.into_iter().map(|(name, group)| (name.clone(), Accuracy::of(&group)));
        Ok(Report { all, groups: groups.collect(), scores })
    }
}

impl Report {
    pub(super) fn text(&self) -> String {
        let mut rows = vec![["group", "accuracy", "pairs"].map(Into::into).into()];
        let groups = self.groups.iter().map(|(name, group)| (name.as_str(), group));
        for (name, group) in groups.chain([("all pairs", &self.all)]) {
            rows.push(vec![name.into(), points(group.accuracy), count(group.pairs).to_string()]);
        }
        table(&rows)
    }
}
