//! Tells by content when a file is not the token list that it is given as.

use std::fmt;

/// What a file that is given as a token list really is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Impostor {
    /// A Git LFS pointer.
    LfsPointer,
    /// JSON.
    Json,
    /// Tokens with scores, as SentencePiece writes.
    ScoreTable,
    /// Tokens with counts, as fastBPE writes.
    CountTable,
    /// UTF-16 text.
    Utf16,
    /// Not text at all.
    Binary,
}

impl Impostor {
    /// Tells the format by content. `None` for a plain list.
    pub fn detect(bytes: &[u8]) -> Option<Self> {
        let start = String::from_utf8_lossy(&bytes[..bytes.len().min(1 << 16)]);
        let text = start.trim_start_matches('\u{feff}');
        let has_score = |line: &&str| {
            line.rsplit_once(['\t', ' '])
                .is_some_and(|(_, score)| score.trim().parse::<f64>().is_ok())
        };
        let has_count = |line: &&str| {
            line.rsplit_once(' ').is_some_and(|(_, count)| count.parse::<u64>().is_ok())
        };
        let is_garbage = |c: &char| *c == '\u{fffd}' || (c.is_control() && !c.is_whitespace());
        let scored = text.lines().filter(has_score).count();
        if toolkit::files::is_lfs_pointer(bytes) {
            Some(Self::LfsPointer)
        } else if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            Some(Self::Utf16)
        } else if text.chars().filter(is_garbage).count() * 5 > text.chars().count() {
            Some(Self::Binary)
        } else if text.trim_start().strip_prefix(['{', '[']).is_some_and(|rest| {
            let rest = rest.trim_start();
            rest.starts_with('"') && rest.lines().next().is_some_and(|line| line[1..].contains('"'))
        }) {
            Some(Self::Json)
        } else if text.lines().filter(has_count).count() * 2 > text.lines().count() {
            Some(Self::CountTable)
        } else {
            (scored * 4 > text.lines().count()).then_some(Self::ScoreTable)
        }
    }
}

impl fmt::Display for Impostor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::LfsPointer => "a Git LFS pointer",
            Self::Json => "JSON",
            Self::ScoreTable => "a table of tokens and scores, as SentencePiece writes",
            Self::CountTable => "a table of tokens and counts, as fastBPE and fairseq write",
            Self::Utf16 => "UTF-16 text",
            Self::Binary => "binary data",
        })
    }
}
