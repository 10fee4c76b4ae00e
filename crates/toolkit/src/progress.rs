//! Progress on standard error: a bar on a terminal, occasional plain lines elsewhere.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{FormattedDuration, ProgressBar, ProgressStyle};

use crate::console;

const LINE_INTERVAL: Duration = Duration::from_secs(10);
const BAR_INTERVAL: Duration = Duration::from_millis(100);

/// Shows how far a job of known size has come, and the time left.
pub struct Progress {
    label: &'static str,
    total: u64,
    bar: Option<ProgressBar>,
    /// When and where this process took up the job; a resumed one does not start at 0.
    start: (Instant, u64),
    last_shown: Instant,
}

impl Progress {
    /// A job of `total` units, of which `done` are already behind us. A total of 0 is not known.
    pub fn new(label: &'static str, done: u64, total: u64) -> Self {
        let bar = (!console::is_quiet() && std::io::stderr().is_terminal()).then(|| {
            // On one line, 80 columns would cut off the end of a training run's details.
            let template = if total > 0 {
                "{bar:20} {percent:>3}% {prefix}\n{wide_msg}"
            } else {
                "{prefix}: {wide_msg}"
            };
            let style = ProgressStyle::with_template(template);
            let bar = ProgressBar::new(total).with_style(style.expect("a valid template"));
            console::BARS.add(bar.with_prefix(label))
        });
        Self { label, total, bar, start: (Instant::now(), done), last_shown: Instant::now() }
    }

    /// Moves to `done` units. `detail` is called only when something is shown.
    pub fn update(&mut self, done: u64, detail: impl FnOnce() -> String) {
        let interval = if self.bar.is_some() { BAR_INTERVAL } else { LINE_INTERVAL };
        if self.last_shown.elapsed() < interval {
            return;
        }
        self.last_shown = Instant::now();
        let (started, first) = self.start;
        let ahead = self.total.saturating_sub(done) as f64;
        let left = started.elapsed().as_secs_f64() * ahead / done.saturating_sub(first) as f64;
        let left = FormattedDuration(Duration::try_from_secs_f64(left).unwrap_or_default());
        let left = if self.total > 0 { format!(", {left} left") } else { String::new() };
        if let Some(bar) = &self.bar {
            bar.set_position(done);
            bar.set_prefix(format!("{}{left}", self.label));
            bar.set_message(detail());
        } else {
            console::note(format_args!("{}: {}{left}", self.label, detail()));
        }
    }

    /// Moves to `done` where the units are bytes.
    pub fn bytes(&mut self, done: u64) {
        let total = self.total;
        self.update(done, || format!("{} of {}", console::size(done), console::size(total)));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
