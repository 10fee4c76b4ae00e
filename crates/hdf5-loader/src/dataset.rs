//! One folder of shards, as a numbered list of rows.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use shard_format::{Folder, Layout, Params, Shard, TokenCounts};
use tokenizer::Tokenizer;
use tokenizer::stored::{TOKENIZER_JSON, VOCAB_TXT};
use toolkit::{Digest, Error, Format, Result, console, files};

use crate::identity::Identity;

/// With chunks of so many rows, shuffled reading is too slow to feed a GPU.
const SLOW_CHUNK_ROWS: usize = 1000;

/// A folder of shards. Opening it checks every shard's shape and keeps no file open.
#[derive(Clone)]
pub struct Dataset {
    pub(crate) dir: PathBuf,
    pub(crate) params: Option<Params>,
    pub(crate) shards: Arc<[Shard]>,
    /// The number of rows up to the end of each shard.
    ends: Arc<[u64]>,
    /// The rows in use.
    pub(crate) ranges: Vec<Range<u64>>,
    pub(crate) tokenizer: Option<Arc<Tokenizer>>,
    /// One for each shard.
    pub(crate) identities: Arc<[Identity]>,
    /// Tells one dataset from another.
    pub(crate) identity: Digest,
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Dataset").field("dir", &self.dir).finish_non_exhaustive()
    }
}

impl Dataset {
    /// Opens a folder of Cerebras sample shards with its `data_params.json`, or of NVIDIA or
    /// MLPerf shards.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_folder(Folder::list(dir.as_ref())?)
    }

    pub(crate) fn from_folder(folder: Folder) -> Result<Self> {
        if let Some(departure) = folder.departures_from_manifest().into_iter().next() {
            return Err(departure);
        }
        let Folder { dir, params, shards: paths } = folder;
        let shards = paths.iter().map(|path| Shard::describe(path, params.as_ref()));
        let shards = shards.collect::<Result<Arc<[Shard]>>>()?;
        let first = &shards[0];
        if let Some(odd) = shards.iter().find(|shard| shard.layout() != first.layout()) {
            let (name, layout) = (first.path().display(), first.layout());
            return Err(Error::at(
                odd.path(),
                format!("holds {}, but {name} holds {layout}", odd.layout()),
            )
            .help("keep shards of one shape in a folder"));
        }
        let ends = shards.iter().scan(0_u64, |rows, shard| {
            *rows = rows.saturating_add(shard.rows());
            Some(*rows)
        });
        let ends: Arc<[u64]> = ends.collect();
        let all = 0..ends[ends.len() - 1];
        if all.is_empty() || all.end >= 1 << 60 {
            return Err(Error::at(dir, format!("its shards hold {} rows", all.end))
                .help("write them again"));
        }
        let identities = paths.iter().map(|path| Identity::of(path, params.as_ref()));
        let identities = identities.collect::<Result<Arc<[Identity]>>>()?;
        let identity = Identity::of_all(&identities);
        let tokenizer = own_tokenizer(&dir, params.as_ref())?.map(Arc::new);
        Ok(Self { dir, params, shards, ends, ranges: vec![all], tokenizer, identities, identity })
    }

    /// Keeps ascending, disjoint fractions of the rows, written as in Cerebras's `data_subset`:
    /// `0.1-0.3,0.7-1.0`. They replace an earlier subset.
    pub fn with_subset(self, fractions: &str) -> Result<Self, Error> {
        let (rows, mut reached) = (self.ends[self.ends.len() - 1] as f64, 0.0);
        let ranges = fractions.split(',').map(|range| {
            let (start, end) = range.split_once('-')?;
            let (start, end): (f64, f64) = (start.trim().parse().ok()?, end.trim().parse().ok()?);
            let follows =
                std::mem::replace(&mut reached, end) <= start && start < end && end <= 1.0;
            follows.then_some((rows * start) as u64..(rows * end) as u64)
        });
        let ranges = ranges.collect::<Option<_>>().ok_or_else(|| {
            Error::new(format!("the data subset \"{fractions}\" is not valid"))
                .help("give ascending, disjoint fractions, such as 0.1-0.3,0.7-1.0")
        })?;
        let subset = Self { ranges, ..self };
        match subset.rows() {
            0 => Err(Error::at(
                &subset.dir,
                format!("the subset {fractions} of its {rows} rows is empty"),
            )),
            _ => Ok(subset),
        }
    }

    /// Names the tokenizer of shards that bring none: a file, a folder or a Hub id. Shards that
    /// bring another are refused.
    pub fn with_tokenizer(self, tokenizer: impl AsRef<Path>) -> Result<Self, Error> {
        self.with_loaded_tokenizer(&Arc::new(Tokenizer::load(tokenizer.as_ref())?))
    }

    #[doc(hidden)]
    pub fn with_loaded_tokenizer(self, tokenizer: &Arc<Tokenizer>) -> Result<Self> {
        let size = tokenizer.tokens().len();
        let difference = match (&self.tokenizer, self.vocab_size()) {
            (Some(own), _) => own.difference(tokenizer),
            // Cerebras records the size without added tokens.
            (None, Some(recorded)) => {
                (size < recorded).then(|| format!("{recorded} tokens against {size}"))
            }
            (None, None) => None,
        };
        match difference {
            Some(difference) => Err(Error::at(
                &self.dir,
                format!("was written with another tokenizer: {difference}"),
            )
            .help("write the shards again with the tokenizer in use")),
            None => Ok(Self { tokenizer: Some(tokenizer.clone()), ..self }),
        }
    }

    /// The number of rows in use.
    pub fn rows(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }

    /// Tokens and padding in a row.
    pub fn max_seq_length(&self) -> usize {
        self.layout().seq_length
    }

    #[doc(hidden)]
    pub fn layout(&self) -> Layout {
        self.shards[0].layout()
    }

    #[doc(hidden)]
    pub fn identity(&self) -> &Digest {
        &self.identity
    }

    /// Fails if a shard is no longer what [`Dataset::identity`] describes.
    #[doc(hidden)]
    pub fn require_unchanged(&self) -> Result<()> {
        self.identities.iter().try_for_each(Identity::require_unchanged)
    }

    /// The counts of all rows, if their writer stored them.
    #[doc(hidden)]
    pub fn token_counts(&self) -> Result<Option<TokenCounts>> {
        let path = self.dir.join(TokenCounts::FILE);
        let outputs = self.params.as_ref().and_then(|params| params.outputs.as_ref());
        match outputs.and_then(|outputs| outputs.get(TokenCounts::FILE)) {
            Some(written) if written.describes(&path)? => Format::SHARDS.read(&path).map(Some),
            _ => Ok(None),
        }
    }

    #[doc(hidden)]
    pub fn tokenizer(&self) -> Result<&Arc<Tokenizer>> {
        self.tokenizer.as_ref().ok_or_else(|| {
            let recorded = self.params.as_ref().and_then(|params| params.tokenizer_name.as_deref());
            let hint =
                recorded.map(|name| format!("; data_params.json says {name}")).unwrap_or_default();
            Error::at(&self.dir, "these shards bring no tokenizer")
                .help(format!("name it with --tokenizer{hint}"))
        })
    }

    #[doc(hidden)]
    pub fn warn_if_slow_to_shuffle(&self) {
        if let Some(shard) = self.shards.iter().find(|shard| shard.chunk_rows() >= SLOW_CHUNK_ROWS)
        {
            console::warn(format_args!(
                "{}: its chunks span {} rows, which makes shuffled reading slow. Before a long run, \
                 copy such shards with `h5repack -f NONE -l CONTI OLD NEW`",
                console::path(shard.path()),
                console::count(shard.chunk_rows()),
            ));
        }
    }

    pub(crate) fn vocab_size(&self) -> Option<usize> {
        let size = self.tokenizer.as_ref().map(|tokenizer| tokenizer.tokens().len());
        size.or(self.params.as_ref().and_then(|params| params.vocab_size))
    }

    /// The shard and the row in it, for an index below [`Dataset::rows`].
    pub(crate) fn locate(&self, mut index: u64) -> (usize, u64) {
        for range in &self.ranges {
            index += range.start;
            if index < range.end {
                break;
            }
            index -= range.end;
        }
        let shard = self.ends.partition_point(|&end| end <= index);
        (shard, index + self.shards[shard].rows() - self.ends[shard])
    }
}

fn own_tokenizer(dir: &Path, params: Option<&Params>) -> Result<Option<Tokenizer>> {
    let path = dir.join(TOKENIZER_JSON);
    if let Some(written) = params.and_then(|params| params.outputs.as_ref()?.get(TOKENIZER_JSON))
        && !written.describes(&path)?
    {
        return Err(Error::at(path, "has changed since the shards were written")
            .help("run shard-writer again"));
    }
    let is_there = files::exists(&path)? || files::exists(&dir.join(VOCAB_TXT))?;
    is_there.then(|| Tokenizer::load(dir)).transpose()
}
