//! Results that take seconds to get and never change, kept in `$BERTSMITH_CACHE`, which is
//! `~/.cache/bertsmith` by default.
//!
//! It only saves time. So an entry that is damaged counts as missing, and one that cannot be written is
//! left out.

use std::io::Write;
use std::path::PathBuf;

use etcetera::BaseStrategy;

/// The place of one result.
pub struct CacheEntry(Option<PathBuf>);

impl CacheEntry {
    /// `key` is all that the result depends on.
    pub fn new(folder: &str, key: &str) -> Self {
        let usual = || Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("bertsmith"));
        let named = std::env::var_os("BERTSMITH_CACHE").filter(|folder| !folder.is_empty());
        let cache = named.map(PathBuf::from).or_else(usual);
        let name = blake3::hash(key.as_bytes()).to_hex();
        Self(cache.map(|cache| cache.join(folder).join(name.as_str())))
    }

    /// What was stored, if anything.
    pub fn read(&self) -> Option<Vec<u8>> {
        let stored = std::fs::read(self.0.as_ref()?).ok()?;
        let (checksum, bytes) = stored.split_first_chunk()?;
        (blake3::hash(bytes) == *checksum).then(|| bytes.into())
    }

    /// Other processes may store the same result at the same time.
    pub fn write(&self, bytes: &[u8]) {
        let store = || {
            let path = self.0.as_ref()?;
            std::fs::create_dir_all(path.parent()?).ok()?;
            let mut file = tempfile::NamedTempFile::new_in(path.parent()?).ok()?;
            file.write_all(&[blake3::hash(bytes).as_bytes(), bytes].concat()).ok()?;
            file.persist(path).ok()
        };
        store();
    }
}
