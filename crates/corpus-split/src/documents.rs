//! Whole documents and their hashes, from a stream of blocks.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

use corpus_reader::{Corpus, ReadCounts};
use toolkit::files::write_error;
use toolkit::{Progress, Result, ordered_map};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

pub(crate) enum Document<'a> {
    InMemory(&'a str),
    /// A document of several blocks waits on disk, since its side is known only at its end.
    OnDisk(File),
}

impl Document<'_> {
    pub(crate) fn write_to(self, output: &mut impl Write) -> io::Result<()> {
        match self {
            Self::InMemory(text) => output.write_all(text.as_bytes()),
            Self::OnDisk(mut file) => {
                file.rewind().and_then(|()| io::copy(&mut file, output)).map(drop)
            }
        }
    }
}

/// Visits each document in order. Without `is_final` this is only a count, and gives no warnings.
pub(crate) fn for_each(
    corpus: &Corpus,
    scratch: &Path,
    is_final: bool,
    mut visit: impl FnMut(u128, Document) -> Result<()>,
) -> Result<ReadCounts> {
    let label = if is_final { "splitting" } else { "counting" };
    let (mut progress, mut counts) =
        (Progress::new(label, 0, corpus.bytes()), ReadCounts::default());
    let mut long: Option<(File, Xxh3)> = None;
    let failed = |error| write_error(scratch, error);
    for (index, block) in ordered_map(corpus.blocks(), 1, 2, |block| block).enumerate() {
        let block = block?;
        if is_final && index == 0 {
            block.warn_if_hard_wrapped();
        }
        for line in block.text.split_inclusive('\n') {
            let whole = line.strip_suffix('\n');
            let (mut file, mut hasher) = match (long.take(), whole) {
                (None, Some(text)) => {
                    visit(xxh3_128(text.as_bytes()), Document::InMemory(text))?;
                    continue;
                }
                (None, None) => (tempfile::tempfile_in(scratch).map_err(failed)?, Xxh3::new()),
                (Some(long), _) => long,
            };
            let part = whole.unwrap_or(line).as_bytes();
            hasher.update(part);
            file.write_all(part).map_err(failed)?;
            match whole {
                Some(_) => visit(hasher.digest128(), Document::OnDisk(file))?,
                None => long = Some((file, hasher)),
            }
        }
        counts = block.counts;
        progress.bytes(block.position);
    }
    if is_final {
        counts.warn_of_losses();
    }
    Ok(counts)
}
