//! `corpus-clean` through its command line.

mod bodies;
mod copies;
mod files;
mod filters;

use serde_json::{Value, json};
use testkit::Sandbox;
use toolkit::random::Random;

const LATIN: &str = "abcdefghiklmnoprstuv";

/// Made-up words. No two seeds give texts that are alike.
fn words(seed: u64, alphabet: &str, count: usize) -> Vec<String> {
    let (letters, mut random) = (Vec::from_iter(alphabet.chars()), Random::new(&[seed]));
    let mut word = || String::from_iter((0..3 + random.below(4)).map(|_| *random.pick(&letters)));
    (0..count).map(|_| word()).collect()
}

fn sentence(seed: u64, count: usize) -> String {
    format!("Thus {}.", words(seed, LATIN, count - 1).join(" "))
}

/// Each text with its index as its id.
fn jsonl<T: AsRef<str>>(texts: &[T]) -> String {
    let line =
        |(id, text): (usize, &T)| format!("{}\n", json!({ "id": id, "text": text.as_ref() }));
    texts.iter().enumerate().map(line).collect()
}

struct Cleaned {
    kept: Vec<Value>,
    removed: Vec<Value>,
    counts: Value,
    stderr: String,
}

impl Cleaned {
    /// Also checks that every document and byte is accounted for.
    #[track_caller]
    fn by(sandbox: &Sandbox, arguments: &str) -> Self {
        let ran = sandbox.run(&format!("corpus-clean {arguments} --output-dir out --json")).ok();
        let records = |name| {
            Vec::from_iter(sandbox.read(name).lines().map(|line| line.parse::<Value>().unwrap()))
        };
        let (kept, removed) = (records("out/documents.jsonl"), records("out/removed.jsonl"));
        let counts = ran.json()["counts"].clone();
        let steps = counts["steps"].as_object().unwrap();
        let taken = |key: &str| steps.values().map(|step| step[key].as_i64().unwrap()).sum::<i64>();
        let bytes: usize = kept.iter().map(|own| own["text"].as_str().unwrap().len()).sum();
        assert!(counts["documents"] == kept.len() && counts["bytes"] == bytes);
        assert_eq!(taken("documents"), removed.len() as i64);
        assert_eq!(counts["read"]["documents"], kept.len() + removed.len());
        assert_eq!(counts["bytes_read"], bytes as i64 + taken("bytes"));
        Self { kept, removed, counts, stderr: ran.stderr }
    }

    #[track_caller]
    fn of<T: AsRef<str>>(texts: &[T], flags: &str) -> Self {
        let sandbox = Sandbox::with_file("a.jsonl", jsonl(texts));
        let cleaned = Self::by(&sandbox, &format!("a.jsonl {flags}"));
        assert_eq!(
            cleaned.counts["bytes_read"],
            texts.iter().map(|own| own.as_ref().len()).sum::<usize>()
        );
        cleaned
    }

    fn texts(&self) -> Vec<&str> {
        self.kept.iter().map(|own| own["text"].as_str().unwrap()).collect()
    }

    /// The ids and reasons, as in `1 duplicate, 4 symbols`.
    fn reasons(&self) -> String {
        let one = |own: &Value| format!("{} {}", own["id"], own["reason"].as_str().unwrap());
        Vec::from_iter(self.removed.iter().map(one)).join(", ")
    }
}
