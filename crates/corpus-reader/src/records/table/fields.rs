//! Splits a row into fields, strictly.
//!
//! The `csv` crate accepts any quoting, so with it one stray quote silently swallows the rows
//! that follow. Here that shows as [`Split::Open`] or [`Split::Malformed`].

use std::borrow::Cow;

/// The most fields in a row. Splitting stops one past it, so a row of commas takes no memory.
pub(super) const MAX_FIELDS: usize = 100_000;

pub(super) type Fields<'a> = Vec<Cow<'a, [u8]>>;

pub(super) enum Split<'a> {
    Fields(Fields<'a>),
    /// A quoted field runs past the end.
    Open,
    /// Text follows a closing quote.
    Malformed,
}

/// Splits with RFC 4180 quoting, allowing spaces around a quoted field.
pub(super) fn quoted(mut row: &[u8], delimiter: u8) -> Split<'_> {
    let past_spaces =
        |text: &[u8]| text.iter().take_while(|&&b| b == b' ' && b != delimiter).count();
    let mut fields = Vec::new();
    loop {
        if let Some(inside) = row[past_spaces(row)..].strip_prefix(b"\"") {
            let Some(end) = closing_quote(inside) else { return Split::Open };
            fields.push(undouble(&inside[..end]));
            row = &inside[end + 1..];
            row = &row[past_spaces(row)..];
        } else {
            let (field, rest) = row.split_at(memchr::memchr(delimiter, row).unwrap_or(row.len()));
            fields.push(field.into());
            row = rest;
        }
        match row {
            [] => return Split::Fields(fields),
            _ if fields.len() > MAX_FIELDS => return Split::Fields(fields),
            [next, rest @ ..] if *next == delimiter => row = rest,
            _ => return Split::Malformed,
        }
    }
}

/// Splits with quotes as ordinary characters.
pub(super) fn literal(row: &[u8], delimiter: u8) -> Fields<'_> {
    row.splitn(MAX_FIELDS + 1, |&byte| byte == delimiter).map(Cow::from).collect()
}

/// Splits with quoting if the line's quotes parse, and else without.
pub(super) fn lenient(line: &[u8], delimiter: u8) -> Fields<'_> {
    match quoted(line, delimiter) {
        Split::Fields(fields) => fields,
        Split::Open | Split::Malformed => literal(line, delimiter),
    }
}

/// The first quote that is not doubled.
pub(super) fn closing_quote(inside: &[u8]) -> Option<usize> {
    let mut quotes = memchr::memchr_iter(b'"', inside);
    loop {
        let at = quotes.next()?;
        if inside.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        quotes.next();
    }
}

fn undouble(field: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr(b'"', field).is_none() {
        return field.into();
    }
    let mut in_pair = false;
    let is_kept = |byte: &u8| {
        in_pair = *byte == b'"' && !in_pair;
        !in_pair
    };
    field.iter().copied().filter(is_kept).collect()
}
