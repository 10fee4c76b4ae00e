//! One spelling for each text: HTML entities decoded, control characters gone, and NFC.

use std::borrow::Cow;

use encoding_rs::WINDOWS_1252;
use icu_normalizer::ComposingNormalizerBorrowed;

use crate::batch::Document;
use crate::counts::Counts;
use crate::shape;
use crate::steps::{Reason, Step};

/// Pages are often escaped twice, as in `&amp;quot;`.
const MOST_ESCAPINGS: usize = 3;

pub(crate) fn apply(document: &mut Document, counts: &mut Counts) {
    let Some(text) = normalized(&document.text) else { return };
    if text.trim().is_empty() {
        return document.remove(Reason::Empty);
    }
    let own = counts.step(Step::Normalize);
    own.change(&document.text, &text);
    own.offer_example(|| around_first_change(&document.text, &text));
    document.text = text;
}

/// `None` if there is nothing to change. A line that needs no change keeps all its white space.
pub(crate) fn normalized(original: &str) -> Option<String> {
    if respelled(original, true) == original {
        return None;
    }
    // In source code, `&amp;` is what its author wrote.
    let decodes_entities = original.contains('&') && !shape::is_code(original);
    let mut text = String::with_capacity(original.len());
    for line in original.lines().flat_map(|line| line.split(['\r', '\0'])) {
        let new = respelled(line, decodes_entities);
        if new == line {
            text.extend([line, "\n"]);
        } else if !new.trim().is_empty() {
            text.extend([new.trim_end(), "\n"]);
        }
    }
    if !original.ends_with('\n') {
        text.pop();
    }
    (text != original).then_some(text)
}

fn respelled(original: &str, decodes_entities: bool) -> Cow<'_, str> {
    let mut text = Cow::from(original);
    let escapings = if decodes_entities { MOST_ESCAPINGS } else { 0 };
    for _ in 0..escapings {
        // By the rules for an attribute, the `&copy=1` of an address stays as it is.
        let Cow::Owned(decoded) = htmlize::unescape_attribute(&*text) else { break };
        text = decoded.into();
    }
    if may_have_strays(&text) && text.contains(is_stray) {
        let replaced = |c: char| if is_stray(c) { in_place_of(c) } else { Some(c) };
        text = text.chars().filter_map(replaced).collect();
    }
    if let Cow::Owned(composed) = ComposingNormalizerBorrowed::new_nfc().normalize(&text) {
        text = composed.into();
    }
    text
}

/// Joiners, the zero-width space and the marks of direction are not, since languages spell with them.
fn is_stray(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{ad}' | '\u{2028}' | '\u{2029}' | '\u{feff}')
}

fn in_place_of(stray: char) -> Option<char> {
    // A form feed or a line separator parts two words.
    if stray.is_whitespace() {
        return Some(' ');
    }
    // Windows-1252 that was read as Latin-1 has these for its dashes and quotes. HTML mends them too.
    let byte = u8::try_from(stray).ok().filter(|byte| (0x80..0xa0).contains(byte))?;
    let meant = WINDOWS_1252.decode_without_bom_handling(&[byte]).0.chars().next();
    meant.filter(|meant| !meant.is_control())
}

/// Looks for their bytes in UTF-8, without branches, which is many times as fast as decoding.
fn may_have_strays(text: &str) -> bool {
    let bytes = text.as_bytes();
    let is_control =
        |byte: u8| ((byte < 0x20) & (byte != b'\n') & (byte != b'\t')) | (byte == 0x7f);
    let is_wide_stray = |(&first, &second): (&u8, &u8)| {
        ((first == 0xc2) & ((second < 0xa0) | (second == 0xad)))
            | ((first == 0x80) & (second & 0xfe == 0xa8))
            | ((first == 0xef) & (second == 0xbb))
    };
    let pairs = bytes.iter().zip(bytes.get(1..).unwrap_or_default());
    bytes.iter().fold(false, |found, &byte| found | is_control(byte))
        || pairs.fold(false, |found, pair| found | is_wide_stray(pair))
}

fn around_first_change<'a>(before: &'a str, after: &str) -> &'a str {
    let equal = before.bytes().zip(after.bytes()).take_while(|(old, new)| old == new).count();
    &before[before.floor_char_boundary(equal.saturating_sub(20))..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_look_misses_no_stray() {
        let strays = (char::MIN..=char::MAX).filter(|&c| is_stray(c));
        assert!(strays.map(String::from).all(|stray| may_have_strays(&stray)));
        assert!(!may_have_strays("a\tb\n«é» – 中"));
    }
}
