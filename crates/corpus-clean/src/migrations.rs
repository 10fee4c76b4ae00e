//! Results that an earlier release cleaned by other rules. They stay up to date, since an unfinished
//! training run may depend on their exact bytes.

use std::path::Path;

use toolkit::console;

use crate::counts::Counts;

/// The version of the cleaning rules, which `clean.json` records as `counts.rules`.
pub(crate) const RULES: u32 = 1;

pub(crate) fn warn_of_older_rules(counts: &Counts, dir: &Path) {
    if counts.rules < RULES {
        console::warn(format_args!(
            "{} is from an earlier release, which also cut indentation and repeated lines out of \
             a document's body; for today's cleaning, write to another folder",
            console::path(dir)
        ));
    }
}
