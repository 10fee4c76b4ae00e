//! The teacher's states on the disk, so that it reads each row only once.
//!
//! Every row of the data has a slot of fixed size in one sparse file, which ranks share and a resumed run opens
//! again. A slot starts with a hash of its row and its states, so one that is empty or torn is only a miss.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hdf5_loader::Dataset;
use toolkit::{Digest, Result, console, files};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const PREFIX: &str = ".teacher-states-";
const HASH_BYTES: usize = size_of::<u64>();
/// The rest of the free space is left for checkpoints, and for the user.
const MAX_SHARE_OF_FREE_SPACE: u64 = 2;

pub(crate) struct Cache {
    path: PathBuf,
    /// For each dataset, where its slots start and how large they are.
    slots: Vec<(u64, u64)>,
    bytes: u64,
    file: Option<File>,
}

impl Cache {
    /// For states of `width` bytes a token. `identity` changes with all that decides them. `None` if the disk of the
    /// output folder `dir` has too little room. This writes nothing.
    pub(crate) fn plan(
        dir: &Path,
        datasets: &[Dataset],
        width: usize,
        identity: &Digest,
    ) -> Option<Self> {
        let mut bytes = 0_u64;
        let slots = Vec::from_iter(datasets.iter().map(|dataset| {
            let (start, size) = (bytes, (HASH_BYTES + width * dataset.max_seq_length()) as u64);
            bytes = bytes.saturating_add(size.saturating_mul(dataset.rows()));
            (start, size)
        }));
        let path = dir.join(format!("{PREFIX}{}", &identity.blake3[..16]));
        let absolute = std::path::absolute(dir).ok()?;
        let disk = absolute.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok())?;
        let has_room = bytes <= disk.f_bavail * disk.f_frsize / MAX_SHARE_OF_FREE_SPACE;
        (has_room || path.exists()).then_some(Self { path, slots, bytes, file: None })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Removes the states of every run from the output folder, but those in the file `kept`.
    pub(crate) fn remove_all(dir: &Path, kept: Option<&Path>) -> Result<()> {
        let is_ours = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with(PREFIX) && kept != Some(path)
        };
        files::list(dir)?.into_iter().filter(is_ours).try_for_each(|path| files::remove(&path))
    }

    pub(super) fn open(&mut self) -> io::Result<()> {
        if self.file.is_none() {
            let dir = self.path.parent().expect("it is in the output folder");
            Self::remove_all(dir, Some(&self.path)).ok();
            let mut options = File::options();
            self.file = Some(options.read(true).write(true).create(true).open(&self.path)?);
        }
        Ok(())
    }

    fn offset(&self, (source, row): (usize, u64)) -> u64 {
        let (start, size) = self.slots[source];
        start + row * size
    }

    /// The `length` bytes that were stored for the row at `place`, if it had these `ids`.
    pub(super) fn read(&self, place: (usize, u64), ids: &[u32], length: usize) -> Option<Vec<i8>> {
        let mut slot = vec![0; HASH_BYTES + length];
        self.file.as_ref()?.read_exact_at(&mut slot, self.offset(place)).ok()?;
        let (stored, states) = slot.split_at(HASH_BYTES);
        (stored == hash(ids, states)).then(|| bytemuck::cast_slice(states).into())
    }

    pub(super) fn write(&self, place: (usize, u64), ids: &[u32], states: &[i8]) -> io::Result<()> {
        let states = bytemuck::cast_slice(states);
        let file = self.file.as_ref().expect("it was opened");
        file.write_all_at(&[&hash(ids, states), states].concat(), self.offset(place))
    }

    /// Frees its space after an error, since the run can go on without it.
    pub(super) fn give_up(self, cause: io::Error) {
        console::note(format_args!(
            "teacher: its states cannot be kept, so it reads the text in every epoch: {cause}"
        ));
        self.file.inspect(|file| drop(file.set_len(0)));
    }
}

fn hash(ids: &[u32], states: &[u8]) -> [u8; HASH_BYTES] {
    xxh3_64_with_seed(states, xxh3_64(bytemuck::cast_slice(ids))).to_le_bytes()
}
