//! Findings, and the folding of many like ones into a count.

use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console::{count, escape};

use crate::rules::Rule;

/// How many findings of one rule are shown for one file before the rest are only counted.
const EXAMPLES: usize = 5;
const SHOWN_CHARACTERS: usize = 60;

/// How bad a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// Training would crash, or readers would give different ids.
    Error,
    /// It works, but probably not as was meant.
    Warning,
    /// Worth knowing.
    Note,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["error", "warning", "note"][*self as usize])
    }
}

/// One fault, or a count of further ones like those before it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Finding {
    /// The rule's stable name.
    pub rule: &'static str,
    /// How bad it is.
    pub severity: Severity,
    /// The file that has it.
    pub file: String,
    /// The line, from 1, if it is on one.
    pub line: Option<usize>,
    /// What is wrong, and what follows from that. Invisible characters appear as `<U+00A0>`.
    pub message: String,
    /// How to mend it.
    pub help: String,
    /// How many faults this stands for.
    pub count: usize,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(
            f,
            "{}{line}: {}: {}: {}",
            escape(&self.file),
            self.severity,
            self.rule,
            self.message
        )
    }
}

/// A token in quotes, cut short if it is long.
pub(crate) fn quoted(token: &str) -> String {
    let shown: String = token.chars().take(SHOWN_CHARACTERS).collect();
    format!("\"{shown}{}\"", if shown.len() < token.len() { "…" } else { "" })
}

/// How many tokens there are, and the first few.
pub(crate) fn sample<'a>(tokens: impl ExactSizeIterator<Item = &'a str>) -> String {
    format!(
        "{}, such as {}",
        count(tokens.len()),
        tokens.take(EXAMPLES).map(quoted).collect::<Vec<_>>().join(", ")
    )
}

/// Collects one rule's findings.
pub(crate) struct Findings {
    rule: &'static Rule,
    /// For a rule whose findings are not all equally bad.
    pub(crate) severity: Severity,
    /// For a rule whose remedy depends on what it finds.
    pub(crate) help: String,
    found: Vec<Finding>,
    in_this_file: usize,
}

impl Findings {
    pub(crate) fn new(rule: &'static Rule) -> Self {
        Self {
            rule,
            severity: rule.severity,
            help: rule.remedy.into(),
            found: Vec::new(),
            in_this_file: 0,
        }
    }

    /// `message` is called only for a finding that is shown.
    pub(crate) fn add(
        &mut self,
        file: &Path,
        line: Option<usize>,
        message: impl FnOnce() -> String,
    ) {
        let file = file.to_string_lossy();
        let last = self
            .found
            .last_mut()
            .filter(|last| last.file == file && last.severity == self.severity);
        self.in_this_file = if last.is_some() { self.in_this_file + 1 } else { 1 };
        if let Some(folded) = last.filter(|_| self.in_this_file > EXAMPLES + 1) {
            folded.count += 1;
            return;
        }
        let message = escape(&message()).into();
        self.found.push(Finding {
            rule: self.rule.name,
            severity: self.severity,
            file: file.into(),
            line,
            message,
            help: escape(&self.help).into(),
            count: 1,
        });
    }

    pub(crate) fn finish(mut self) -> Vec<Finding> {
        for folded in self.found.iter_mut().filter(|finding| finding.count > 1) {
            folded.message = format!("and {} more like these, from here on", count(folded.count));
        }
        self.found
    }
}
