//! What the reader kept and dropped.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console::{count, warn};

/// A record is a line of plain text or a row of a table. `records` is `kept` plus the four
/// reasons for dropping one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReadCounts {
    /// Files read.
    pub(crate) files: u64,
    /// Records read.
    pub(crate) records: u64,
    /// Records whose text is in a document.
    pub(crate) kept: u64,
    /// Dropped: blank lines and empty rows.
    pub(crate) blank: u64,
    /// Dropped: a table's header and the lines above it, and WikiExtractor's tags.
    pub(crate) header: u64,
    /// Dropped: rows whose text is empty, null or missing.
    pub(crate) without_text: u64,
    /// Dropped: malformed records, under `--skip-invalid`. In a line of over 1 MiB, each
    /// malformed word is a record of its own.
    pub(crate) invalid: u64,
    /// The documents that the kept records make up.
    pub documents: u64,
}

/// What became of one record.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    Kept,
    Blank,
    Header,
    WithoutText,
    Invalid,
}

impl ReadCounts {
    pub(crate) fn record(&mut self, fate: Fate) {
        self.records += 1;
        *match fate {
            Fate::Kept => &mut self.kept,
            Fate::Blank => &mut self.blank,
            Fate::Header => &mut self.header,
            Fate::WithoutText => &mut self.without_text,
            Fate::Invalid => &mut self.invalid,
        } += 1;
    }

    /// Warns if records that are not blank were dropped.
    pub fn warn_of_losses(&self) {
        let records = count(self.records);
        if self.invalid > 0 {
            warn(format_args!("skipped {} of {records} records as malformed", count(self.invalid)));
        }
        if self.without_text > 0 {
            warn(format_args!("{} of {records} records have no text", count(self.without_text)));
        }
    }
}
