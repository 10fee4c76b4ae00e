//! The rules. Each file holds one: its check, and the text of its page.

mod added_word;
mod blank_token;
mod byte_order_mark;
mod casing_mismatch;
mod crlf_line_ends;
mod deleted_characters;
mod deleted_joiners;
mod duplicate_token;
mod embedding_size;
mod empty_token;
mod files_disagree;
mod id_gap;
mod invalid_utf8;
mod letter_twins;
mod lfs_pointer;
mod lone_carriage_return;
mod missing_continuation;
mod missing_special_token;
mod mojibake;
mod normalization_form;
mod normalization_twins;
mod overlong_words;
mod stored_truncation;
mod surrounding_space;
mod trimmed_collision;
mod uncovered_characters;
mod unescaped_newline;
mod unicode_line_break;
mod unknown_words;
mod unreachable_token;
mod unsupported_class;
mod wrong_format;
mod wrong_pad_id;

use schemars::JsonSchema;
use serde::Serialize;
use tokenizer::Kind;
use toolkit::{Error, Result};

use crate::finding::Findings;
use crate::subject::Subject;
use crate::{Finding, Severity};

/// Causes come before their effects.
static RULES: &[Rule] = &[
    lfs_pointer::RULE,
    wrong_format::RULE,
    unsupported_class::RULE,
    invalid_utf8::RULE,
    byte_order_mark::RULE,
    unescaped_newline::RULE,
    duplicate_token::RULE,
    id_gap::RULE,
    empty_token::RULE,
    lone_carriage_return::RULE,
    trimmed_collision::RULE,
    surrounding_space::RULE,
    missing_special_token::RULE,
    files_disagree::RULE,
    embedding_size::RULE,
    wrong_pad_id::RULE,
    blank_token::RULE,
    unicode_line_break::RULE,
    normalization_twins::RULE,
    letter_twins::RULE,
    mojibake::RULE,
    casing_mismatch::RULE,
    added_word::RULE,
    normalization_form::RULE,
    unknown_words::RULE,
    overlong_words::RULE,
    deleted_joiners::RULE,
    deleted_characters::RULE,
    uncovered_characters::RULE,
    missing_continuation::RULE,
    unreachable_token::RULE,
    stored_truncation::RULE,
    crlf_line_ends::RULE,
];

/// The kinds of tokenizer that a rule judges.
#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kinds {
    All,
    WordPiece,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Rule {
    /// Never changes, since people's scripts depend on it.
    #[serde(rename = "rule")]
    pub(crate) name: &'static str,
    /// The worst that it reports.
    pub(crate) severity: Severity,
    applies_to: Kinds,
    summary: &'static str,
    why: &'static str,
    #[serde(rename = "help")]
    pub(crate) remedy: &'static str,
    example: &'static str,
    #[serde(skip)]
    check: fn(&Subject, &mut Findings),
}

impl Rule {
    pub(crate) fn page(&self) -> String {
        let Self { name, severity, summary, why, remedy, example, .. } = self;
        let kinds = match self.applies_to {
            Kinds::All => "every kind of tokenizer",
            Kinds::WordPiece => "WordPiece",
        };
        format!(
            "## {name}\n\n{summary}\n\n{why}\n\n- Severity: {severity}\n- Applies to: {kinds}\n- Example: {example}\n- Remedy: {remedy}\n"
        )
    }
}

pub(crate) fn apply(subject: &Subject) -> Vec<Finding> {
    let applies = |rule: &&Rule| rule.applies_to == Kinds::All || subject.kind() == Kind::WordPiece;
    let by_rule = RULES.iter().filter(applies).flat_map(|rule| {
        let mut findings = Findings::new(rule);
        (rule.check)(subject, &mut findings);
        findings.finish()
    });
    let mut findings: Vec<Finding> = by_rule.collect();
    findings.sort_by_key(|finding| finding.severity as u8);
    findings
}

pub(crate) fn named(name: &str) -> Result<&'static Rule> {
    RULES.iter().find(|rule| rule.name == name).ok_or_else(|| {
        let names = || RULES.iter().map(|rule| rule.name);
        Error::new(format!("there is no rule \"{name}\"")).help(
            match toolkit::closest(name, names()) {
                Some(near) => format!("did you mean {near}?"),
                None => format!("the rules are {}", names().collect::<Vec<_>>().join(", ")),
            },
        )
    })
}

/// Every rule's page, in Markdown.
pub fn reference() -> String {
    RULES.iter().map(Rule::page).collect::<Vec<_>>().join("\n")
}

/// What most rules need.
mod prelude {
    pub(super) use super::{Kinds, Rule};
    pub(super) use crate::Severity;
    pub(super) use crate::finding::{Findings, quoted, sample};
    pub(super) use crate::subject::{Entry, Subject, Table};

    /// Python's `str.strip`, which trims the most of all readers.
    pub(super) fn strip(token: &str) -> &str {
        token.trim_matches(|c: char| c.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&c))
    }

    /// Whether nothing is left of a token, apart from its prefix, once it is trimmed.
    pub(super) fn is_blank(token: &str) -> bool {
        matches!(strip(token), "" | tokenizer::PREFIX)
    }
}
