//! Progress on standard error: a bar on a terminal, occasional plain lines elsewhere.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{FormattedDuration, ProgressBar, ProgressStyle};

use crate::console;

const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// Shows how far a job of known size has come, and the time left.
pub struct Progress {
    label: &'static str,
    total: u64,
    bar: Option<ProgressBar>,
    /// When and where this process took up the job; a resumed one does not start at 0.
    start: (Instant, u64),
    last_line: Instant,
}

impl Progress {
    /// A job of `total` units, of which `done` are already behind us.
    pub fn new(label: &'static str, done: u64, total: u64) -> Self {
        let bar = (!console::is_quiet() && std::io::stderr().is_terminal()).then(|| {
            let style = ProgressStyle::with_template("{prefix} {bar:10} {wide_msg}");
            let bar = ProgressBar::new(total).with_style(style.expect("a valid template"));
            console::BARS.add(bar.with_prefix(label))
        });
        Self { label, total, bar, start: (Instant::now(), done), last_line: Instant::now() }
    }

    /// Moves to `done` units. `detail` is called only when something is shown.
    pub fn update(&mut self, done: u64, detail: impl FnOnce() -> String) {
        if self.bar.is_none() && self.last_line.elapsed() < LINE_INTERVAL {
            return;
        }
        let (started, first) = self.start;
        let ahead = self.total.saturating_sub(done) as f64;
        let left = started.elapsed().as_secs_f64() * ahead / done.saturating_sub(first) as f64;
        let left = FormattedDuration(Duration::try_from_secs_f64(left).unwrap_or_default());
        let message = format!("{}, {left} left", detail());
        if let Some(bar) = &self.bar {
            bar.set_position(done);
            bar.set_message(message);
        } else {
            console::note(format_args!("{}: {message}", self.label));
            self.last_line = Instant::now();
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
