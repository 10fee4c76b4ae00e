//! The output formats other than JSON.

mod github;
mod text;

pub(crate) use github::github;
pub(crate) use text::text;

use crate::summary::Summary;

fn totals(Summary { errors, warnings, notes, targets, .. }: &Summary) -> String {
    let tokens = targets.iter().map(|report| report.tokens).sum::<usize>();
    let [tokens, errors, warnings, notes] =
        [tokens, *errors, *warnings, *notes].map(toolkit::console::count);
    format!("checked {tokens} tokens: {errors} error(s), {warnings} warning(s), {notes} note(s)")
}
