//! The reports of all targets of one command.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use toolkit::Error;

use crate::{Report, Severity};

/// The totals count every occurrence, also those that were folded into one finding.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Summary {
    pub(crate) errors: usize,
    pub(crate) warnings: usize,
    pub(crate) notes: usize,
    pub(crate) targets: Vec<Report>,
    /// Why some targets could not be checked. With any, the exit status is 2.
    failures: Vec<Failure>,
}

#[derive(Serialize, JsonSchema)]
struct Failure {
    /// The target, as it was given.
    target: String,
    message: String,
}

impl Summary {
    pub(crate) fn new(targets: Vec<Report>, failures: &[(&PathBuf, Error)]) -> Self {
        let total = |severity| {
            let findings = targets.iter().flat_map(|report| &report.findings);
            findings
                .filter(|finding| finding.severity == severity)
                .map(|finding| finding.count)
                .sum()
        };
        let failures = failures.iter().map(|(target, error)| Failure {
            target: target.to_string_lossy().into(),
            message: error.to_string(),
        });
        Self {
            errors: total(Severity::Error),
            warnings: total(Severity::Warning),
            notes: total(Severity::Note),
            targets,
            failures: failures.collect(),
        }
    }
}
