//! A linter for BERT vocabularies, tokenizers and model folders.
//!
//! ```
//! use vocab_check::Severity;
//!
//! # let folder = "../../fixtures/formats/1/vocab";
//! let report = vocab_check::check(folder)?;
//! for finding in &report.findings {
//!     eprintln!("{finding}");
//! }
//! assert!(report.findings.iter().all(|finding| finding.severity != Severity::Error));
//! # Ok::<(), vocab_check::Error>(())
//! ```

mod cli;
mod corpus;
mod finding;
mod model;
mod render;
mod rules;
mod subject;
mod summary;

use std::path::Path;

use corpus_reader::Corpus;
use schemars::JsonSchema;
use serde::Serialize;
use tokenizer::Tokenizer;
use tokenizer::stored::Files;
pub use toolkit::Error;
use toolkit::{Repository, Result, console};

#[doc(hidden)]
pub use crate::cli::{Cli, run, schemas};
use crate::corpus::Coverage;
pub use crate::finding::{Finding, Severity};
#[doc(hidden)]
pub use crate::rules::reference;
use crate::subject::Subject;

/// What was found in one target.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Report {
    /// The target, as it was given.
    pub target: String,
    /// The number of entries in its vocabulary, with any added tokens.
    pub tokens: usize,
    /// Errors first, then warnings, then notes.
    pub findings: Vec<Finding>,
    /// With `--corpus`: how well the vocabulary covers it.
    #[serde(skip_serializing_if = "Option::is_none")]
    corpus: Option<Coverage>,
}

/// Checks a `vocab.txt`, a `tokenizer.json`, a model's folder or a Hub id. A fault in the
/// vocabulary is a [`Finding`]; an [`Error`] means that it could not be read.
pub fn check(target: impl AsRef<Path>) -> Result<Report, Error> {
    check_against(target.as_ref(), None)
}

fn check_against(target: &Path, corpus: Option<(&Corpus, usize)>) -> Result<Report> {
    let repository = Repository::open(target)?;
    let files = Files::read(&repository)?;
    let mut subject = Subject::new(&repository, &files)?;
    // The rules know every fault of a bare list.
    let is_loaded = corpus.is_some() || files.json.is_some() || !subject.added.is_empty();
    match is_loaded.then(|| Tokenizer::from_files(&files)).transpose() {
        Ok(tokenizer) => {
            let measure = |(tokenizer, (corpus, threads))| {
                Coverage::measure(corpus, tokenizer, subject.rules.as_ref(), threads)
            };
            subject.coverage = tokenizer.zip(corpus).map(measure).transpose()?;
        }
        // No rule knows this fault, and it must not pass.
        Err(error) if rules::apply(&subject).iter().all(|f| f.severity != Severity::Error) => {
            return Err(error.help("mend that, and check again"));
        }
        Err(_) if corpus.is_some() => console::warn(format_args!(
            "{}: the corpus is not checked until the errors are mended",
            target.display()
        )),
        Err(_) => {}
    }
    Ok(Report {
        target: target.to_string_lossy().into(),
        tokens: subject.token_count(),
        findings: rules::apply(&subject),
        corpus: subject.coverage,
    })
}
