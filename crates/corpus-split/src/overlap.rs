//! Counts held-out documents that also occur on an earlier side, in bounded memory.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use hashbrown::HashMap;

use crate::sides::Side;

const HASHES_PER_PASS: u64 = 3 << 20;

/// Each side's document hashes, on disk.
pub(crate) struct Overlap([Hashes; 3]);

struct Hashes {
    file: BufWriter<File>,
    count: u64,
}

impl Hashes {
    fn for_each(&mut self, mut visit: impl FnMut(u64)) -> io::Result<()> {
        self.file.rewind()?;
        let (mut file, mut bytes) = (BufReader::new(self.file.get_ref()), [0; 8]);
        (0..self.count).try_for_each(|_| {
            file.read_exact(&mut bytes).map(|()| visit(u64::from_le_bytes(bytes)))
        })
    }

    /// How many of these hashes are among `other`'s, taking a share of them at a time.
    fn found_in(&mut self, other: &mut Self) -> io::Result<u64> {
        let (passes, mut found) = (self.count.div_ceil(HASHES_PER_PASS), 0);
        for pass in 0..passes {
            let mut copies: HashMap<u64, u64> = HashMap::new();
            self.for_each(|hash| {
                if hash % passes == pass {
                    *copies.entry(hash).or_default() += 1;
                }
            })?;
            other.for_each(|hash| found += copies.remove(&hash).unwrap_or(0))?;
        }
        Ok(found)
    }
}

impl Overlap {
    pub(crate) fn new(scratch: &Path) -> io::Result<Self> {
        let hashes = || {
            tempfile::tempfile_in(scratch)
                .map(|file| Hashes { file: BufWriter::new(file), count: 0 })
        };
        Ok(Self([hashes()?, hashes()?, hashes()?]))
    }

    pub(crate) fn add(&mut self, side: Side, hash: u128) -> io::Result<()> {
        let hashes = &mut self.0[side as usize];
        hashes.count += 1;
        hashes.file.write_all(&(hash as u64).to_le_bytes())
    }

    /// Validation in train, test in train, and test in validation.
    pub(crate) fn count(self) -> io::Result<[u64; 3]> {
        let [mut train, mut validation, mut test] = self.0;
        Ok([
            validation.found_in(&mut train)?,
            test.found_in(&mut train)?,
            test.found_in(&mut validation)?,
        ])
    }
}
