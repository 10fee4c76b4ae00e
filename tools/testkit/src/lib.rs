//! Runs the real commands in a temporary folder.
//!
//! They are taken from the folder that the test itself was built into, so run the tests with
//! `--workspace`, which builds them all.

pub mod faults;
pub mod hub;
pub mod tasks;
pub mod tokenizers;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use walkdir::WalkDir;

/// The five special tokens, as the start of a `vocab.txt`.
pub const SPECIALS: &str = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n";

/// A path from the repository's root.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The first `lines` lines of the default corpus.
pub fn corpus(lines: usize) -> String {
    fs::read_to_string(repository("fixtures/corpus.txt"))
        .unwrap()
        .split_inclusive('\n')
        .take(lines)
        .collect()
}

/// The built command with this name.
pub fn tool(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name)
}

/// Asserts that two lists have one length, and differ nowhere by `tolerance` or more.
#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() < tolerance, "value {index}: {found} against {expected}");
    }
}

/// A temporary working folder.
pub struct Sandbox(tempfile::TempDir);

impl Default for Sandbox {
    fn default() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

impl Sandbox {
    /// A sandbox with one file.
    pub fn with_file(name: &str, content: impl AsRef<[u8]>) -> Self {
        let sandbox = Self::default();
        sandbox.write(name, content);
        sandbox
    }

    /// A sandbox with `text.txt`, its vocabulary in `vocab` and its shards in `shards`.
    pub fn with_shards(lines: usize, writer_flags: &str) -> Self {
        let sandbox = Self::default();
        sandbox.write("text.txt", corpus(lines));
        sandbox.run("vocab-train text.txt --output-dir vocab --vocab-size 300").ok();
        sandbox
            .run(&format!(
                "shard-writer text.txt --tokenizer vocab --output-dir shards {writer_flags}"
            ))
            .ok();
        sandbox
    }

    /// A sandbox with a copy of the artifacts that were stored in this format version.
    pub fn with_format(version: u32) -> Self {
        let sandbox = Self::default();
        sandbox.copy_from(&repository(&format!("fixtures/formats/{version}")));
        sandbox
    }

    /// Copies all that is below a folder into the sandbox.
    pub fn copy_from(&self, dir: &Path) {
        for entry in WalkDir::new(dir).into_iter().map(Result::unwrap) {
            if let Ok(bytes) = fs::read(entry.path()) {
                self.write(entry.path().strip_prefix(dir).unwrap().to_str().unwrap(), bytes);
            }
        }
    }

    /// Writes the first `rows` of a fixture of pairs as shards in `dir`, with the tokenizer in `vocab`.
    pub fn add_pairs(&self, task: &str, dir: &str, rows: usize) {
        let table = fs::read_to_string(repository(&format!("fixtures/mixture/{task}/train.tsv")));
        self.write("pairs.tsv", String::from_iter(table.unwrap().split_inclusive('\n').take(rows)));
        let flags = format!("--task {task} --output-dir {dir} --max-seq-length 40");
        self.run(&format!("shard-writer pairs.tsv --tokenizer vocab {flags}")).ok();
    }

    /// The values in a column of a model's `metrics.csv`.
    #[track_caller]
    pub fn column(&self, dir: &str, name: &str) -> Vec<f64> {
        let text = self.read(&format!("{dir}/metrics.csv"));
        let index =
            text.lines().next().unwrap().split(',').position(|column| column == name).unwrap();
        text.lines().skip(1).filter_map(|line| line.split(',').nth(index)?.parse().ok()).collect()
    }

    /// The steps of a model's checkpoints, in order.
    pub fn checkpoints(&self, dir: &str) -> Vec<u64> {
        let names =
            self.path(dir).read_dir().into_iter().flatten().map(|entry| entry.unwrap().file_name());
        let mut steps: Vec<u64> = names
            .filter_map(|name| name.to_str()?.strip_prefix("checkpoint-")?.parse().ok())
            .collect();
        steps.sort_unstable();
        steps
    }

    /// The full path of `name`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Reads a text file.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Reads a JSON file.
    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Changes a JSON file.
    pub fn edit_json(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut value = self.json(name);
        edit(&mut value);
        self.write(name, serde_json::to_string_pretty(&value).unwrap());
    }

    /// Changes a file's bytes.
    pub fn edit(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path(name)).unwrap();
        edit(&mut bytes);
        self.write(name, bytes);
    }

    /// A file's permission bits.
    #[track_caller]
    pub fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o777
    }

    /// Sets a file's permission bits.
    pub fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// The files directly in a folder, with their contents.
    pub fn files(&self, dir: &str) -> BTreeMap<String, Vec<u8>> {
        let entries = self.path(dir).read_dir().unwrap().map(Result::unwrap);
        entries
            .filter_map(|entry| {
                Some((entry.file_name().into_string().ok()?, fs::read(entry.path()).ok()?))
            })
            .collect()
    }

    /// All files below a folder, by their paths from it, with their contents.
    pub fn tree(&self, dir: &str) -> BTreeMap<String, Vec<u8>> {
        let entries = WalkDir::new(self.path(dir)).into_iter().map(Result::unwrap);
        let files = entries.filter_map(|entry| {
            let name = entry.path().strip_prefix(self.path(dir)).unwrap().to_str()?.to_owned();
            Some((name, fs::read(entry.path()).ok()?))
        });
        files.collect()
    }

    /// Copies the files directly in a folder.
    pub fn copy(&self, from: &str, to: &str) {
        self.files(from)
            .into_iter()
            .for_each(|(name, bytes)| self.write(&format!("{to}/{name}"), bytes));
    }

    /// A command line, split at spaces, that runs here and cannot reach the Hub.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(tool(words.next().unwrap()));
        command.args(words);
        self.confine(command)
    }

    /// The same under `mpirun`, which is kept to shared memory and loopback.
    pub fn on_ranks(&self, ranks: usize, line: &str) -> Command {
        let (inner, mut launcher) = (self.command(line), Command::new("mpirun"));
        let options = "--allow-run-as-root --oversubscribe --bind-to none --timeout 300 --mca pml ob1 \
                       --mca btl self,vader --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 -n";
        launcher.args(options.split_whitespace()).arg(ranks.to_string());
        launcher.arg(inner.get_program()).args(inner.get_args());
        self.confine(launcher)
    }

    /// The same under a shell's `ulimit` with these options. Past a size limit, writes fail as
    /// they do on a full disk.
    pub fn limited(&self, limits: &str, line: &str) -> Ran {
        let (inner, mut shell) = (self.command(line), Command::new("bash"));
        shell.args(["-c", &format!("trap '' XFSZ; ulimit {limits}; exec \"$@\""), "-"]);
        shell.arg(inner.get_program()).args(inner.get_args());
        Ran::from(self.confine(shell).output().unwrap())
    }

    fn confine(&self, mut command: Command) -> Command {
        command
            .current_dir(self.0.path())
            .env("HF_HUB_OFFLINE", "1")
            .env("HF_HOME", self.path("hf"));
        command
            .env_remove("HF_HUB_CACHE")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Runs a command line to its end.
    pub fn run(&self, line: &str) -> Ran {
        self.run_with(line, &[])
    }

    /// Runs a command line as if bf16 were, or were not, this processor's faster precision.
    pub fn run_with_fast_bf16(&self, is_faster: bool, line: &str) -> Ran {
        let answer = if is_faster { "1" } else { "0" };
        Ran::from(self.command(line).env("BERTSMITH_FAST_BF16", answer).output().unwrap())
    }

    /// Runs a command line with further arguments that may hold spaces.
    pub fn run_with(&self, line: &str, arguments: &[&str]) -> Ran {
        Ran::from(self.command(line).args(arguments).output().unwrap())
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// `None` after a signal.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ran {
    /// Asserts the exit status, and that each of `words` was printed.
    #[track_caller]
    pub fn exits(self, code: i32, words: &[&str]) -> Self {
        let printed = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.code, Some(code), "{printed}");
        for word in words {
            assert!(printed.contains(word), "{word:?} is not in:\n{printed}");
        }
        self
    }

    /// Asserts success.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0, &[])
    }

    /// Asserts exit status 2, with each of `words` in the message.
    #[track_caller]
    pub fn fails(self, words: &[&str]) -> Self {
        self.exits(2, words)
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
