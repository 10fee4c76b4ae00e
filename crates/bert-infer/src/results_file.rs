//! The file of `--output`, which replaces only earlier results that nobody has changed. A hidden file
//! beside it has their hash, since a ledger would make the user's whole folder ours.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use toolkit::files::NewFile;
use toolkit::{Digest, Error, Result, console, files};

/// A first line that is longer than this is not taken for one of ours.
const MAX_LINE_BYTES: u64 = 16 << 20;

pub struct ResultsFile<'a> {
    pub path: &'a Path,
    /// Whether a file's first line is one that we write.
    is_our_first_line: Box<dyn Fn(&str) -> bool + Send>,
    /// The results so far, under a temporary name. `None` until the place is known to be free.
    new: Option<NewFile>,
}

/// What is in the place of the results.
enum Occupant {
    /// No file, an empty one, or our last results.
    Expendable,
    /// Results that have been changed, or of which that cannot be told.
    Results,
}

impl<'a> ResultsFile<'a> {
    /// Fails now if the `input` or a stranger's file is in the way.
    pub fn new(
        path: &'a Path,
        input: Option<&Path>,
        is_our_first_line: Box<dyn Fn(&str) -> bool + Send>,
    ) -> Result<Self> {
        let real = path.canonicalize().ok();
        if real.is_some() && real == input.and_then(|input| input.canonicalize().ok()) {
            return Err(Error::at(path, "is the input too").help("choose another --output"));
        }
        let file = Self { path, is_our_first_line, new: None };
        file.occupant()?;
        if let Some(folder) = path.parent().filter(|folder| *folder != Path::new("")) {
            files::create_folder(folder)?;
        }
        Ok(Self { new: Some(NewFile::create(path)?), ..file })
    }

    fn hash_file(&self) -> PathBuf {
        let name = self.path.file_name().unwrap_or_default();
        self.path.with_file_name(format!(".{}.bertsmith", name.display()))
    }

    fn occupant(&self) -> Result<Occupant> {
        let path = self.path;
        let Some(found) = files::if_present(path, path.metadata())? else {
            return Ok(Occupant::Expendable);
        };
        if found.is_file() {
            let written = files::find_json::<Digest>(&self.hash_file())?;
            if found.len() == 0 || written.map_or(Ok(false), |written| written.describes(path))? {
                return Ok(Occupant::Expendable);
            }
            if (self.is_our_first_line)(&self.first_line()?) {
                return Ok(Occupant::Results);
            }
        }
        Err(Error::at(path, "is in the way, and is not as this command writes its results")
            .help("move it, or choose another --output"))
    }

    fn first_line(&self) -> Result<String> {
        let mut line = Vec::new();
        File::open(self.path)
            .and_then(|file| BufReader::new(file.take(MAX_LINE_BYTES)).read_until(b'\n', &mut line))
            .map_err(|error| files::read_error(self.path, error))?;
        Ok(String::from_utf8_lossy(&line).trim_end().into())
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.new.as_mut().map_or(Ok(()), |new| new.append(bytes))
    }

    /// Replaces the first bytes that were appended, such as a header that counts what follows.
    pub fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.new.as_mut().map_or(Ok(()), |new| new.rewrite_start(bytes))
    }

    pub fn finish(mut self) -> Result<()> {
        let Some(mut new) = self.new.take() else { return Ok(()) };
        new.write_out()?;
        // Someone may have edited the file while the model ran.
        if matches!(self.occupant()?, Occupant::Results)
            && !Digest::of_file(&files::temporary_name(self.path))?.describes(self.path)?
        {
            let aside = files::set_aside(self.path, "changed")?;
            console::warn(format_args!(
                "{} may hold someone's corrections, and is kept as {}",
                self.path.display(),
                aside.display()
            ));
        }
        files::write_json(&self.hash_file(), &new.finish()?).map(drop)
    }
}
