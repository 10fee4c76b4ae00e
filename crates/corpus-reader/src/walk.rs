//! Finds the files of a corpus, in a fixed order, and hashes them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolkit::{
    At, Digest, Error, Given, Input, Progress, Result, console, ordered_map, require_finished,
};
use walkdir::WalkDir;

use crate::assembler::WhiteSpace;
use crate::reading::Format;
use crate::signs::Warned;
use crate::source::Source;
use crate::{Blocks, Documents, Reading};

/// The files behind a list of INPUT arguments.
#[derive(Clone)]
pub struct Corpus {
    pub(crate) roots: Arc<[PathBuf]>,
    pub(crate) sources: Arc<[Source]>,
    pub(crate) reading: Reading,
    pub(crate) warned: Warned,
}

impl Corpus {
    /// Lists the files. The walk leaves out `output_dir`, so a tool never reads its own output.
    pub fn open(inputs: &[PathBuf], reading: &Reading, output_dir: Option<&Path>) -> Result<Self> {
        let mut walk = Walk { output_dir, format: reading.input_format, ..Walk::default() };
        for (root, input) in inputs.iter().enumerate() {
            let found = input.metadata().at(input).map_err(|error| error.help("check the path"))?;
            require_finished(input)?;
            if found.is_dir() {
                walk.folder(root, input)?;
            } else if found.is_file() {
                walk.file(Source::new(root, input.clone(), walk.format)?)?;
            } else {
                return Err(Error::at(input, "is a pipe or a device, and inputs are read twice")
                    .help("save the text to a file; it may be compressed"));
            }
        }
        for (reason, (files, example)) in &walk.skipped {
            let (files, example) = (console::count(*files), example.display());
            console::warn(format_args!("left out {files} {reason}, such as {example}"));
        }
        if !walk.empty_folders.is_empty() {
            let (count, names) =
                (console::count(walk.empty_folders.len()), some_of(&walk.empty_folders));
            console::warn(format_args!(
                "{count} folder(s) are empty, or hold nothing to read: {names}"
            ));
        }
        Ok(Self {
            roots: inputs.into(),
            sources: walk.sources.into(),
            reading: reading.clone(),
            warned: Warned::default(),
        })
    }

    /// The files that are read.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.sources.iter().map(|source| source.path.as_path())
    }

    /// The size of the files as they are stored.
    pub fn bytes(&self) -> u64 {
        self.sources.iter().map(|source| source.stamp.bytes).sum()
    }

    /// The name and content hash of each INPUT. A folder's hash covers its files' names too.
    pub fn inputs(&self, threads: usize) -> Result<Vec<Input>> {
        let sources = self.sources.clone();
        let hash = move |index: usize| Digest::of_file(&sources[index].path);
        let digests = ordered_map(0..self.sources.len(), threads, 64, hash);
        let (mut progress, mut done) = (Progress::new("hashing", 0, self.bytes()), 0);
        let mut files = vec![Vec::new(); self.roots.len()];
        for (source, digest) in self.sources.iter().zip(digests) {
            let name = source.path.strip_prefix(&self.roots[source.root]).unwrap_or(&source.path);
            files[source.root].push((name.to_string_lossy(), digest?));
            done += source.stamp.bytes;
            progress.bytes(done);
        }
        let inputs = self.roots.iter().zip(files).map(|(root, files)| Input {
            name: root.file_name().unwrap_or_default().to_string_lossy().into(),
            digest: match &files[..] {
                [(name, digest)] if name.is_empty() => digest.clone(),
                _ => Digest::combined(files.iter().map(|(name, digest)| (&**name, digest))),
            },
        });
        Ok(inputs.collect())
    }

    /// Reads the corpus. An INPUT without any text is an error.
    pub fn documents(&self) -> Documents {
        Documents::new(self.clone(), WhiteSpace::Trimmed)
    }

    /// The same documents with their indentation, blank lines and other white space.
    pub fn verbatim_documents(&self) -> Documents {
        Documents::new(self.clone(), WhiteSpace::Verbatim)
    }

    /// The same documents, each as one line.
    pub fn blocks(&self) -> Blocks {
        Blocks::new(self.documents())
    }

    /// Whether the flags describe a table with tabs, and no file is named like one.
    pub(crate) fn asks_for_text_as_table(&self) -> bool {
        let Reading { input_format, delimiter, text_column, .. } = &self.reading;
        let is_tabbed = *delimiter == Some('\t') && text_column.parse::<usize>().is_ok();
        is_tabbed && input_format.is_none() && !self.has(|format| format != Format::Text)
    }

    fn has(&self, is_wanted: impl Fn(Format) -> bool) -> bool {
        self.sources.iter().any(|source| is_wanted(source.format))
    }

    /// Warns of the reading flags that apply to none of the files.
    pub fn warn_of_idle_flags(&self, given: &Given) {
        use Format::{Leipzig, Text, Wikiextractor};
        if !self.has(|format| !matches!(format, Text | Wikiextractor | Leipzig))
            && !self.asks_for_text_as_table()
        {
            let reason = "the input is not read as a table; --input-format csv or tsv makes it one";
            given.warn_if_any("text-column delimiter no-quoting", reason);
        }
        if !self.has(|format| format == Text) {
            given.warn_if_any("document", "it applies to plain text only");
        }
    }
}

/// The first few of `paths`, for a message.
pub(crate) fn some_of(paths: &[PathBuf]) -> String {
    const SHOWN: usize = 5;
    let names = paths.iter().take(SHOWN).map(|path| path.display().to_string());
    Vec::from_iter(names.chain((paths.len() > SHOWN).then(|| "…".into()))).join(", ")
}

#[derive(Default)]
struct Walk<'a> {
    output_dir: Option<&'a Path>,
    format: Option<Format>,
    sources: Vec<Source>,
    /// Folders inside an INPUT that gave no file.
    empty_folders: Vec<PathBuf>,
    /// Real paths, so that links cannot bring a file or folder in twice.
    seen: HashSet<PathBuf>,
    /// By reason: how many, and the first.
    skipped: BTreeMap<&'static str, (u64, PathBuf)>,
}

impl Walk<'_> {
    fn skip(&mut self, reason: &'static str, path: &Path) {
        self.skipped.entry(reason).or_insert_with(|| (0, path.into())).0 += 1;
    }

    fn file(&mut self, source: Source) -> Result<()> {
        let start = || toolkit::files::read(&source.path, 1 << 20);
        if LFS_POINTER_BYTES.contains(&source.stamp.bytes)
            && toolkit::files::is_lfs_pointer(&start()?)
        {
            return Err(Error::at(&source.path, "is a Git LFS pointer, not the text")
                .help("fetch it with `git lfs pull`"));
        }
        if self.seen.insert(source.path.canonicalize().at(&source.path)?) {
            self.sources.push(source);
        } else {
            self.skip("file(s) already read under another name", &source.path);
        }
        Ok(())
    }

    fn folder(&mut self, root: usize, dir: &Path) -> Result<()> {
        let output_dir = self.output_dir.and_then(|dir| dir.canonicalize().ok());
        let mut found_any = false;
        // Each is taken out again once a file is found in it.
        let mut folders = BTreeSet::new();
        let mut entries = WalkDir::new(dir).follow_links(true).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    let path = error.path().unwrap_or(dir).to_owned();
                    if error.loop_ancestor().is_some() {
                        self.skip("link(s) that lead in a loop", &path);
                    } else if is_hidden(&path) {
                        self.skip(HIDDEN, &path);
                    } else {
                        return Err(Error::at(path, error).help("repair it or move it away"));
                    }
                    continue;
                }
            };
            let path = entry.path();
            let hidden = entry.depth() > 0 && is_hidden(path);
            if entry.file_type().is_dir() {
                let real = path.canonicalize().at(path)?;
                let is_output = output_dir.as_ref() == Some(&real);
                if is_output && entry.depth() == 0 {
                    return Err(Error::at(dir, "is both an input and the output folder")
                        .help("choose another --output-dir"));
                }
                // What our tools made from this corpus is not part of it.
                let reason = if hidden {
                    HIDDEN
                } else if entry.depth() > 0 && is_bookkeeping(path) {
                    BOOKKEEPING
                } else if is_output || (entry.depth() > 0 && toolkit::is_output_dir(path)?) {
                    "output folder(s), with all that is in them"
                } else if !self.seen.insert(real) {
                    "folder(s) already read under another name"
                } else {
                    folders.extend((entry.depth() > 0).then(|| path.to_owned()));
                    continue;
                };
                if !is_output || !toolkit::holds_only_output(path) {
                    self.skip(reason, path);
                }
                entries.skip_current_dir();
            } else if is_record_of_cleaning(path)? {
                continue;
            } else if hidden {
                self.skip(HIDDEN, path);
            } else if is_bookkeeping(path) {
                self.skip(BOOKKEEPING, path);
            } else {
                let source = Source::new(root, path.into(), self.format)?;
                if entry.file_type().is_file() && source.belongs_in_corpus {
                    found_any = true;
                    path.ancestors().for_each(|folder| _ = folders.remove(folder));
                    self.file(source)?;
                } else {
                    self.skip("file(s) of another type or purpose", path);
                }
            }
        }
        let is_outermost =
            |folder: &&PathBuf| folder.parent().is_none_or(|up| !folders.contains(up));
        self.empty_folders.extend(folders.iter().filter(is_outermost).cloned());
        if !found_any {
            return Err(Error::at(
                dir,
                "holds no text, CSV, TSV, JSON Lines or Parquet file to read",
            )
            .help("--input-format reads files of any extension"));
        }
        Ok(())
    }
}

/// Files of other sizes need not be opened to tell.
const LFS_POINTER_BYTES: Range<u64> = 40..256;
const HIDDEN: &str = "hidden file(s) or folder(s)";

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// A folder that `corpus-clean` wrote stands for the documents that it kept.
fn is_record_of_cleaning(path: &Path) -> Result<bool> {
    let manifest = toolkit::Format::CLEANED.manifest;
    let is_named_so =
        [manifest, "removed.jsonl", ".bertsmith"].iter().any(|name| path.ends_with(name));
    if !is_named_so {
        return Ok(false);
    }
    // Without these keys it is a user's own file of the same name.
    let found = toolkit::files::find_json::<serde_json::Value>(&path.with_file_name(manifest))?;
    Ok(found.is_some_and(|own| own["outputs"].is_object() && !own["format_version"].is_null()))
}

const BOOKKEEPING: &str = "file(s) or folder(s) that Spark or Hadoop keeps beside its data";

fn is_bookkeeping(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let whole = [
        "_SUCCESS",
        "_metadata",
        "_common_metadata",
        "_temporary",
        "_delta_log",
        "_spark_metadata",
    ];
    whole.contains(&&*name)
        || ["_committed_", "_started_"].iter().any(|start| name.starts_with(start))
}
