//! Tags that mark spans, such as `B-PER I-PER O`, in the schemes BIO, IOB1, BIOES, BMES and BILOU,
//! or as bare types, such as `PER PER O`.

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

/// How tags mark spans.
#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    Prefixed,
    /// Neighbouring words of one type are a span. This is also called IO.
    Bare,
}

#[derive(PartialEq)]
pub struct Span<'a> {
    /// Such as `PER`. Empty for tags without a type.
    pub kind: &'a str,
    pub words: Range<usize>,
}

impl Scheme {
    /// The scheme of a task with these distinct labels. `None` if they mark no spans.
    pub fn of(labels: &[String]) -> Option<Self> {
        let opens = |label: &String| Tag::parse(label).is_some_and(|tag| tag.is_open);
        let prefixed = labels.iter().filter(|label| is_span_tag(label)).count();
        if labels.iter().any(opens) && 3 * prefixed >= 2 * labels.len() {
            return Some(Self::Prefixed);
        }
        // Among parts of speech of one letter, O is one too.
        let letters = Vec::from_iter(labels.iter().filter(|label| label.chars().count() == 1));
        (letters == ["O"]).then_some(Self::Bare)
    }

    /// The spans of one sentence, as seqeval finds them by default: an `I` that goes on from nothing
    /// starts a span.
    pub fn spans<'a>(self, tags: impl IntoIterator<Item = &'a str>) -> Vec<Span<'a>> {
        let parse = |kind| match self {
            Self::Prefixed => Tag::parse(kind),
            Self::Bare => {
                (!is_outside(kind)).then_some(Tag { continues: true, is_open: true, kind })
            }
        };
        let mut spans: Vec<Span> = Vec::new();
        let mut before = None;
        for (at, tag) in tags.into_iter().map(parse).enumerate() {
            match (tag, spans.last_mut()) {
                (Some(tag), Some(last)) if tag.goes_on_from(before) => last.words.end += 1,
                (Some(tag), _) => spans.push(Span { kind: tag.kind, words: at..at + 1 }),
                (None, _) => {}
            }
            before = tag;
        }
        spans
    }
}

/// The indices of the tags that are inside or end a span that nothing began.
pub(crate) fn breaks(tags: &[String]) -> impl Iterator<Item = usize> {
    let starts = Scheme::Prefixed
        .spans(tags.iter().map(String::as_str))
        .into_iter()
        .map(|span| span.words.start);
    starts.filter(|&start| Tag::parse(&tags[start]).is_some_and(|tag| tag.continues))
}
