//! Normalizes text and cuts it into words, as `BertNormalizer` and `BertPreTokenizer` do.
//!
//! The Unicode tables come from the crates that `tokenizers` uses. Newer ones would give other
//! ids for characters that were assigned since.

use std::borrow::Cow;

use hashbrown::HashMap;
use memchr::memmem;
use unicode_categories::UnicodeCategories;
use unicode_normalization_alignments::char::canonical_combining_class;
use unicode_normalization_alignments::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use crate::rules::is_stray;
use crate::{Rules, runs};

const KNOWN: u8 = 1;
const CONTROL: u8 = 2;
const PUNCTUATION: u8 = 4;
const NONSPACING: u8 = 8;
/// Text of such characters alone is in NFC.
const COMPOSED: u8 = 16;

/// The only mark that composes with a character at which runs end: it makes `≠` of `=`.
const LONG_SOLIDUS_OVERLAY: &[u8] = "\u{338}".as_bytes();

/// Whether BERT takes `c` for a CJK ideograph.
pub fn is_ideograph(c: char) -> bool {
    matches!(c as u32,
        0x3400..=0x4dbf | 0x4e00..=0x9fff | 0xf900..=0xfaff | 0x20000..=0x2a6df
        | 0x2a700..=0x2b81f | 0x2b920..=0x2ceaf | 0x2f800..=0x2fa1f)
}

pub(crate) fn is_punctuation(c: char) -> bool {
    c.is_ascii_punctuation() || c.is_punctuation()
}

/// Whether `c` is always a word of its own, and so never needs a `##` form.
pub fn stands_alone(c: char, rules: &Rules) -> bool {
    (rules.split_ideographs && is_ideograph(c)) || is_punctuation(c)
}

/// Unicode categories, remembered because each takes several binary searches.
#[derive(Clone, Default)]
struct Categories(Vec<u8>);

impl Categories {
    fn has(&mut self, c: char, category: u8) -> bool {
        if self.0.len() <= c as usize {
            self.0.resize(c as usize + 1, 0);
        }
        let known = &mut self.0[c as usize];
        if *known == 0 {
            let is_control = c == '\u{fffd}' || (c.is_other() && !matches!(c, '\t' | '\n' | '\r'));
            let is_composed = canonical_combining_class(c) == 0
                && matches!(is_nfc_quick([c].into_iter()), IsNormalized::Yes);
            *known = KNOWN
                | (u8::from(is_composed) * COMPOSED)
                | (u8::from(is_control) * CONTROL)
                | (u8::from(is_punctuation(c)) * PUNCTUATION)
                | (u8::from(c.is_mark_nonspacing()) * NONSPACING);
        }
        *known & category != 0
    }
}

/// Turns text into normalized words. Each thread needs its own.
#[derive(Clone)]
pub struct Splitter {
    rules: Rules,
    prepares_each_run: bool,
    categories: Categories,
    normalized: String,
    scratch: String,
}

impl Splitter {
    /// A splitter that follows `rules`.
    pub fn new(rules: &Rules) -> Self {
        let (normalized, scratch) = Default::default();
        Self {
            rules: rules.clone(),
            prepares_each_run: rules.stay_within_runs(),
            categories: Categories::default(),
            normalized,
            scratch,
        }
    }

    /// Applies the part of the form and the replacements that cannot wait until `text` is cut into
    /// runs. [`Splitter::prepare_run`] does the rest.
    pub(crate) fn prepare<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if !self.prepares_each_run {
            return self.rules.prepare(text);
        }
        let has_overlay = || memmem::find(text.as_bytes(), LONG_SOLIDUS_OVERLAY).is_some();
        match self.rules.form {
            Some(form) if has_overlay() => form.apply(text),
            _ => text.into(),
        }
    }

    /// Applies to one run what [`Splitter::prepare`] has left.
    pub(crate) fn prepare_run<'a>(&mut self, run: &'a str) -> Cow<'a, str> {
        if !self.prepares_each_run {
            return run.into();
        }
        let is_in_form = self.rules.form.is_none()
            || run.is_ascii()
            || run.chars().all(|c| self.categories.has(c, COMPOSED));
        if is_in_form { self.rules.replace(run.into()) } else { self.rules.prepare(run) }
    }

    /// Calls `visit(run, count)` once for each way that a run is written in `text`, in no fixed
    /// order. A run has had the form and the replacements applied, and is otherwise as written.
    pub fn count_runs(&mut self, text: &str, mut visit: impl FnMut(&mut Self, &str, u64)) {
        let text = self.prepare(text);
        let mut counts: HashMap<&str, u64> = HashMap::new();
        runs::for_each(text.as_bytes(), |start, length| {
            *counts.entry(&text[start..start + length]).or_default() += 1;
        });
        for (run, count) in counts {
            let run = self.prepare_run(run);
            visit(self, &run, count);
        }
    }

    /// Calls `visit` with each word of `run`. The form and the replacements are not applied here.
    pub fn words(&mut self, run: &str, mut visit: impl FnMut(&str)) {
        if run.bytes().all(|byte| byte.is_ascii_alphanumeric()) && !run.is_empty() {
            self.normalized.clear();
            self.normalized.push_str(run);
            if self.rules.lowercase {
                self.normalized.make_ascii_lowercase();
            }
            return visit(&self.normalized);
        }
        self.normalize(run);
        for word in self.normalized.split_whitespace() {
            let mut start = 0;
            for (at, c) in word.char_indices() {
                if self.categories.has(c, PUNCTUATION) {
                    if start < at {
                        visit(&word[start..at]);
                    }
                    start = at + c.len_utf8();
                    visit(&word[at..start]);
                }
            }
            if start < word.len() {
                visit(&word[start..]);
            }
        }
    }

    /// The text as `BertNormalizer` leaves it, but for the kind of white space.
    pub fn normalize(&mut self, text: &str) -> &str {
        let Self { rules, categories, normalized, scratch, .. } = self;
        normalized.clear();
        for c in text.chars() {
            if (rules.clean_text && categories.has(c, CONTROL))
                || (rules.keep_joiners && is_stray(c))
            {
                continue;
            }
            if rules.split_ideographs && is_ideograph(c) {
                normalized.extend([' ', c, ' '])
            } else {
                normalized.push(c)
            }
        }
        if rules.strip_accents {
            std::mem::swap(normalized, scratch);
            normalized.clear();
            let decomposed = scratch.nfd().map(|(c, _)| c);
            normalized.extend(decomposed.filter(|&c| !categories.has(c, NONSPACING)));
        }
        if rules.lowercase {
            std::mem::swap(normalized, scratch);
            normalized.clear();
            // By character, like `tokenizers`: `str::to_lowercase` treats a final sigma apart.
            normalized.extend(scratch.chars().flat_map(char::to_lowercase));
        }
        normalized
    }
}
