//! Which columns of a table hold texts, negatives and a label: those of the flags, or those with usual names.

use corpus_reader::rows::{Content, Expected, RowFile};
use toolkit::{Error, Result};

use crate::finetuning::TaskFlags;
use crate::labelled::columns::{
    LABEL_NAMES, RARER_LABEL_NAMES, RARER_TEXT_NAMES, TEXT_NAMES, first_of, first_pair, given,
    is_id, is_index, missing, require_distinct, usual_or,
};

const QUERY_NAMES: [&str; 3] = ["query", "question", "anchor"];
const POSITIVE_NAMES: [&str; 10] = [
    "positive",
    "pos",
    "positives",
    "positive_passage",
    "passage",
    "document",
    "context",
    "answer",
    "text",
    "sentence",
];
/// Two wordings or translations of one thing.
const PAIR_NAMES: [[&str; 2]; 9] = [
    ["sentence1", "sentence2"],
    ["sentence_a", "sentence_b"],
    ["text1", "text2"],
    ["text_a", "text_b"],
    ["text", "text_pair"],
    ["question1", "question2"],
    ["premise", "hypothesis"],
    ["source", "target"],
    ["english", "non_english"],
];
/// What a pair's score may be called. Its other columns, such as a category, say nothing of how alike it is.
const SCORE_NAMES: [&str; 7] =
    ["label", "labels", "score", "relevance", "similarity", "similarity_score", "is_duplicate"];

/// The value of `--label-column` that leaves a file's label unread.
const NO_LABEL: &str = "none";

pub(super) struct Columns {
    /// The first text, any second one, and then those of the negatives.
    pub(super) texts: Vec<usize>,
    pub(super) label: Option<usize>,
    pub(super) has_queries: bool,
    /// Whether only the rows can tell if the second text is a class.
    pub(super) may_have_classes: bool,
}

pub(super) fn expected(flags: &TaskFlags) -> Expected {
    let flagged = || flags.text_column.iter().chain(&flags.label_column).map(String::as_str);
    let usual = [
        &QUERY_NAMES[..],
        &POSITIVE_NAMES,
        PAIR_NAMES.as_flattened(),
        &TEXT_NAMES,
        &RARER_TEXT_NAMES,
        &LABEL_NAMES,
        &["id"],
    ];
    let names = flagged().filter(|column| !is_index(column)).chain(usual.concat());
    Expected {
        names: names.map(|name| name.trim().to_lowercase()).collect(),
        has_indices: flagged().any(is_index),
        content: Content::Unlabelled,
    }
}

/// `neg`, `negative_2`, `hard_negatives` and the like, but not their scores or ids.
fn names_negatives(name: &str) -> bool {
    let name = name.trim().to_lowercase();
    let bare =
        name.trim_start_matches("hard_").trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    ["neg", "negative", "negatives", "negative_passage"].contains(&bare)
}

impl Columns {
    /// The flags are meant for the training file, so a file that `is_held_out` may lack their columns.
    pub(super) fn find(file: &RowFile, flags: &TaskFlags, is_held_out: bool) -> Result<Self> {
        let has_no_label =
            flags.label_column.as_deref() == Some(NO_LABEL) && file.named(NO_LABEL)?.is_none();
        let given_texts =
            flags.text_column.iter().map(|column| given(file, column, "text-column")).collect();
        let given_label = flags
            .label_column
            .as_ref()
            .filter(|_| !has_no_label)
            .map(|column| given(file, column, "label-column"))
            .transpose();
        let (mut texts, mut label): (Vec<usize>, _) = match (given_texts, given_label) {
            (Err(_), label) if is_held_out => (Vec::new(), label.unwrap_or_default()),
            (texts, Err(_)) if is_held_out => (texts?, None),
            (texts, label) => (texts?, label?),
        };
        let (are_given, mut may_have_classes) = (!texts.is_empty(), false);
        if !are_given {
            texts = Self::usual_texts(file)?;
        }
        if texts.is_empty() {
            texts = file.other_columns(label.as_slice());
            texts.retain(|&column| !is_id(&file.name_of(column)));
            let named_label = Self::usual_label(file)?
                .or(first_of(file, &SCORE_NAMES)?)
                .filter(|_| label.is_none() && texts.len() > 1);
            texts.retain(|&column| Some(column) != named_label);
            // The fields of JSON have no order that could tell a query from its passage.
            if texts.is_empty() || texts.len() > 1 + usize::from(file.header.width.is_some()) {
                return Err(missing(file, "no columns have usual names for texts", "text-column"));
            }
            may_have_classes = texts.len() == 2 && label.or(named_label).is_none();
        }
        // One column that is named alone means its texts alone.
        if label.is_none() && !has_no_label {
            let usual = match texts.len() {
                1 if !are_given => Self::usual_label(file)?,
                2 => usual_or(file, &SCORE_NAMES, &[], "label-column")?,
                _ => None,
            };
            label = usual.filter(|column| !texts.contains(column));
            let has_classes = |column: usize| {
                file.header.class_names.get(column).is_some_and(|names| !names.is_empty())
            };
            if texts.len() == 2
                && label.is_some_and(|label| {
                    has_classes(label) || file.name_of(texts[0]).eq_ignore_ascii_case("premise")
                })
            {
                return Err(Error::at(file.path(), "its pairs have classes, whose numbers need not say how alike the texts are")
                    .help("keep the pairs that belong together, and give --label-column none; if higher does mean more alike, name the column with that flag"));
            }
        }
        if label.is_some() && texts.len() > 2 {
            return Err(missing(
                file,
                "a label goes with one text or a pair, and not with negatives",
                "text-column",
            ));
        }
        require_distinct(file, &[&texts[..], label.as_slice()].concat(), "text-column")?;
        let first = file.name_of(texts[0]).trim().to_lowercase();
        let has_queries = texts.len() > 2 || QUERY_NAMES.contains(&first.as_str());
        Ok(Self { texts, label, has_queries, may_have_classes })
    }

    /// Empty if no name is a usual one.
    fn usual_texts(file: &RowFile) -> Result<Vec<usize>> {
        let query = first_of(file, &QUERY_NAMES)?;
        let named = query
            .zip(first_of(file, &POSITIVE_NAMES)?)
            .map(|(query, passage)| vec![query, passage]);
        let mut pair = named.or(first_pair(file, &PAIR_NAMES)?);
        if let (None, Some(query)) = (&pair, query) {
            let mut others = file.other_columns(&Vec::from_iter(
                [query].into_iter().chain(Self::usual_label(file)?),
            ));
            others.retain(|&column| {
                !is_id(&file.name_of(column)) && !names_negatives(&file.name_of(column))
            });
            if others.len() > 1 {
                return Err(missing(
                    file,
                    "no column has a usual name for the passage",
                    "text-column",
                ));
            }
            pair = others.pop().map(|passage| vec![query, passage]);
        }
        let Some(mut texts) = pair else {
            return Ok(Vec::from_iter(usual_or(
                file,
                &TEXT_NAMES,
                &RARER_TEXT_NAMES,
                "text-column",
            )?));
        };
        texts.extend(
            file.other_columns(&texts)
                .into_iter()
                .filter(|&column| names_negatives(&file.name_of(column))),
        );
        Ok(texts)
    }

    fn usual_label(file: &RowFile) -> Result<Option<usize>> {
        usual_or(file, &LABEL_NAMES, &RARER_LABEL_NAMES, "label-column")
    }
}
