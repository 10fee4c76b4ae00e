//! Messages for the person at the terminal, and the escaping that keeps their text inert.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::MultiProgress;
use serde::Serialize;
use terminal_size::{Width, terminal_size_of};
use textwrap::WordSplitter;
use unicode_categories::UnicodeCategories;

use crate::{Error, Result, advice};

/// Libraries stay silent until a command's `main` says otherwise.
static QUIET: AtomicBool = AtomicBool::new(true);
static SILENT: AtomicBool = AtomicBool::new(true);
pub(crate) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Turns messages on, and with `quiet` only the warnings.
pub fn configure(quiet: bool) {
    QUIET.store(quiet, Ordering::Relaxed);
    SILENT.store(false, Ordering::Relaxed);
}

/// Drops progress, notes and warnings, for a process whose peer prints the same ones.
pub fn silence() {
    QUIET.store(true, Ordering::Relaxed);
    SILENT.store(true, Ordering::Relaxed);
}

pub(crate) fn is_quiet() -> bool {
    QUIET.load(Ordering::Relaxed)
}

/// One line on standard error, unless `--quiet` was given.
pub fn note(message: impl Display) {
    if !is_quiet() {
        to_stderr(escape(&message.to_string()));
    }
}

/// One line on standard error, even under `--quiet`: the result may not be what was meant.
pub fn warn(message: impl Display) {
    if !SILENT.load(Ordering::Relaxed) {
        let message = advice::with_place_of_keys(message.to_string());
        to_stderr(format_args!("warning: {}", escape(&message)));
    }
}

/// Prints an [`Error`], which escapes itself.
pub fn report(error: impl Display) {
    let message = error.to_string();
    to_stderr(format_args!("error: {message}{}", advice::rerun_caveat(&message)));
}

/// Prints an [`Error`] that is no fault, such as an interruption.
pub(crate) fn announce(error: &Error) {
    let message = error.to_string();
    to_stderr(format_args!("{message}{}", advice::rerun_caveat(&message)));
}

/// On a terminal, `text` with its long lines broken between words. A line with a tab is data, and stays whole.
pub fn wrapped(text: &str, stream: impl AsFd) -> String {
    let Some((Width(width), _)) = terminal_size_of(stream) else { return text.into() };
    let wrap = |line: &str| {
        if line.contains('\t') {
            return line.into();
        }
        let indent = " ".repeat(line.len() - line.trim_start_matches(' ').len() + 2);
        let options = textwrap::Options::new(width.into()).subsequent_indent(&indent);
        // A flag or a path must stay in one piece to be copied.
        textwrap::fill(line, options.break_words(false).word_splitter(WordSplitter::NoHyphenation))
    };
    Vec::from_iter(text.split('\n').map(wrap)).join("\n")
}

pub(crate) fn to_stderr(line: impl Display) {
    let line = wrapped(&line.to_string(), std::io::stderr());
    // A closed standard error must not end a run.
    BARS.suspend(|| writeln!(std::io::stderr(), "{line}").ok());
}

/// Writes a line to standard output. Returns false once the reader has closed the pipe.
pub fn print(line: &str) -> Result<bool> {
    match writeln!(std::io::stdout(), "{line}") {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::at("standard output", error)),
    }
}

/// Characters that show as nothing or as a plain space, or that steer a terminal.
fn is_invisible(c: char) -> bool {
    // XML, and so SVG, cannot hold the last two.
    c.is_control()
        || (!c.is_ascii()
            && (c.is_whitespace() || c.is_other_format() || matches!(c, '\u{fffe}' | '\u{ffff}')))
}

/// Spells invisible and control characters as `<U+001B>`. So it does with the marks by which a CI
/// runner knows a command: `::` at the start of a line, and `##[` anywhere.
pub fn escape(text: &str) -> Cow<'_, str> {
    let mut text = replace_where(text, is_invisible, |c| format!("<U+{:04X}>", c as u32));
    if text.trim_start().starts_with("::") {
        text = text.replacen(':', "<U+003A>", 1).into();
    }
    if text.contains("##[") { text.replace("##[", "##<U+005B>").into() } else { text }
}

/// Indented JSON in which invisible and control characters are all `\u` escapes.
pub fn json(value: &impl Serialize) -> String {
    let text = serde_json::to_string_pretty(value).expect("our types have string keys");
    let units =
        |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
    replace_where(&text, |c| c != '\n' && is_invisible(c), units).replace("##[", r"##\u005b")
}

fn replace_where(text: &str, hit: fn(char) -> bool, spell: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(hit) {
        return text.into();
    }
    let mut spelled = String::with_capacity(text.len());
    for c in text.chars() {
        if hit(c) { spelled.push_str(&spell(c)) } else { spelled.push(c) }
    }
    spelled.into()
}

/// A path, escaped.
pub fn path(path: &std::path::Path) -> String {
    escape(&path.to_string_lossy()).into()
}

/// A count with thousands separators.
pub fn count(number: impl TryInto<u64>) -> impl Display {
    indicatif::HumanCount(number.try_into().unwrap_or(u64::MAX))
}

/// A size in decimal units, such as `19.30 MB`.
pub fn size(bytes: u64) -> impl Display {
    indicatif::DecimalBytes(bytes)
}

/// `part` as a percentage of `whole`; 0 when `whole` is.
pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "ă\u{1b}[2J\n\u{9b}\u{202e}\u{a0}\u{e0001} z ##[error]";

    #[test]
    fn escaping_spells_out_whatever_could_steer_a_terminal() {
        let spelled = "ă<U+001B>[2J<U+000A><U+009B><U+202E><U+00A0><U+E0001> z ##<U+005B>error]";
        assert_eq!(escape(HOSTILE), spelled);
        assert_eq!(escape(" ::error::a"), " <U+003A>:error::a");
    }

    #[test]
    fn escaped_json_reads_back_unchanged() {
        let text = json(&HOSTILE);
        assert!(!text.contains(is_invisible) && !text.contains("##["));
        assert_eq!(serde_json::from_str::<String>(&text).unwrap(), HOSTILE);
    }
}
