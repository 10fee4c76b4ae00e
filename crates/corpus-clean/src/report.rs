//! What the terminal shows at the end.

use std::fmt::Write;
use std::path::Path;

use toolkit::console::{self, count, escape, percent, size};

use crate::counts::{Counts, Taken};
use crate::steps::Step;

/// A step that takes more than this percentage of the text deserves a look.
const MUCH: f64 = 20.0;

pub(crate) fn text(counts: &Counts, dir: &Path, state: &str) -> String {
    let mut text = format!(
        "{}: {state}kept {} of {} documents, and {} of {} ({:.1}%)\n",
        console::path(dir),
        count(counts.documents),
        count(counts.read.documents),
        size(counts.bytes),
        size(counts.bytes_read),
        percent(counts.bytes, counts.bytes_read),
    );
    for (step, taken) in &counts.steps {
        _ = writeln!(text, "  {step:<11}{:>5.1}%  {}", share(taken, counts), documents(taken));
        for example in &taken.examples {
            _ = writeln!(text, "      \"{}\"", escape(example));
        }
    }
    text
}

fn share(taken: &Taken, counts: &Counts) -> f64 {
    100.0 * taken.bytes as f64 / counts.bytes_read.max(1) as f64
}

fn documents(taken: &Taken) -> String {
    let reasons =
        taken.reasons.iter().map(|(reason, number)| format!("{} {reason}", count(*number)));
    let removed = format!("removed {}", Vec::from_iter(reasons).join(", "));
    let changed = format!("changed {}", count(taken.changed));
    match (taken.changed, taken.documents) {
        (0, 0) => "nothing".into(),
        (0, _) => removed,
        (_, 0) => changed,
        _ => format!("{changed}; {removed}"),
    }
}

pub(crate) fn warn_of_large_losses(counts: &Counts) {
    for (step, taken) in counts.steps.iter().filter(|(_, taken)| share(taken, counts) > MUCH) {
        let remedy = match step {
            Step::Normalize => "check that the input is text, and its --encoding",
            Step::Lines => "if those lines are content, raise --repeated-lines, or --skip lines",
            Step::Quality => "if removed.jsonl shows good text, --skip quality",
            Step::Language => {
                "if removed.jsonl shows the wanted language, give --like more varied text, or lower \
                 --min-likeness"
            }
            Step::Exclude => "check that --exclude names only test sets",
            Step::Duplicates => "if removed.jsonl shows distinct texts, raise --near-duplicates",
        };
        let share = share(taken, counts);
        console::warn(format_args!("the step {step} took {share:.0}% of the text; {remedy}"));
    }
}
