//! Tags that mark spans, such as `B-PER I-PER O`, in the schemes BIO, IOB1, BIOES, BMES and BILOU.

use std::ops::Range;

/// A tag other than `O`.
#[derive(Clone, Copy)]
struct Tag<'a> {
    /// Whether it can go on from the word before, as `I` and `E` can.
    continues: bool,
    /// Whether the next word can go on from it, as from `B` and `I`.
    is_open: bool,
    kind: &'a str,
}

impl<'a> Tag<'a> {
    fn parse(tag: &'a str) -> Option<Self> {
        let (prefix, kind) = tag.split_once(['-', '_']).unwrap_or((tag, ""));
        let (continues, is_open) = match prefix {
            "B" | "b" => (false, true),
            "I" | "i" | "M" | "m" => (true, true),
            "E" | "e" | "L" | "l" => (true, false),
            "S" | "s" | "U" | "u" => (false, false),
            _ => return None,
        };
        Some(Self { continues, is_open, kind })
    }

    fn goes_on_from(self, before: Option<Self>) -> bool {
        self.continues && before.is_some_and(|before| before.is_open && before.kind == self.kind)
    }
}

fn is_outside(tag: &str) -> bool {
    tag.eq_ignore_ascii_case("O")
}

/// Whether it is `O`, or a prefix such as `B` with or without a type.
pub(crate) fn is_span_tag(tag: &str) -> bool {
    is_outside(tag) || Tag::parse(tag).is_some()
}

/// Whether a task with these distinct labels marks spans: most are of that form, and one opens a span.
pub fn are_span_tags(labels: &[String]) -> bool {
    let opens = |label: &String| Tag::parse(label).is_some_and(|tag| tag.is_open);
    labels.iter().any(opens)
        && 3 * labels.iter().filter(|label| is_span_tag(label)).count() >= 2 * labels.len()
}

#[derive(PartialEq)]
pub struct Span<'a> {
    /// Such as `PER`. Empty for tags without a type.
    pub kind: &'a str,
    pub words: Range<usize>,
}

/// The spans of one sentence, as seqeval finds them by default: an `I` that goes on from nothing
/// starts a span.
pub fn spans<'a>(tags: impl IntoIterator<Item = &'a str>) -> Vec<Span<'a>> {
    let mut spans: Vec<Span> = Vec::new();
    let mut before = None;
    for (at, tag) in tags.into_iter().map(Tag::parse).enumerate() {
        match (tag, spans.last_mut()) {
            (Some(tag), Some(last)) if tag.goes_on_from(before) => last.words.end += 1,
            (Some(tag), _) => spans.push(Span { kind: tag.kind, words: at..at + 1 }),
            (None, _) => {}
        }
        before = tag;
    }
    spans
}

/// The indices of the tags that are inside or end a span that nothing began.
pub(crate) fn breaks(tags: &[String]) -> impl Iterator<Item = usize> {
    let starts = spans(tags.iter().map(String::as_str)).into_iter().map(|span| span.words.start);
    starts.filter(|&start| Tag::parse(&tags[start]).is_some_and(|tag| tag.continues))
}
