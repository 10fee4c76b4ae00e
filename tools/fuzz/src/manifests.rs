//! A finished folder with its manifest or its ledger replaced, and the loader's state.

use clap::Parser;
use hdf5_loader::{Dataset, Loader, Settings};
use testkit::{Sandbox, repository};

use crate::{seed, stored};

const FILES: [&str; 5] = [
    "loader.json",
    "split/split.json",
    "vocab/vocab_manifest.json",
    "shards/data_params.json",
    "shards/.bertsmith",
];

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    FILES.iter().enumerate().map(|(choice, name)| seed(choice, &stored(name))).collect()
}

pub(crate) fn run(choice: usize, bytes: &[u8]) -> bool {
    let (sandbox, file) = (Sandbox::default(), FILES[choice % FILES.len()]);
    let dir = file.split_once('/').map_or("shards", |(dir, _)| dir);
    let fixture = |name: &str| repository("fixtures/formats/1").join(name).display().to_string();
    sandbox.copy(&fixture(dir), dir);
    sandbox.write(file, bytes);
    let line = |input: &str, flags: &str| {
        let output = format!("--output-dir={}", sandbox.path(dir).display());
        let start = ["tool".into(), fixture(input), output, "--threads=1".into()];
        Vec::from_iter(start.into_iter().chain(flags.split(' ').map(Into::into)))
    };
    let loader = || Loader::new(vec![Dataset::open(sandbox.path(dir))?], Settings::new(2));
    let reads = |loader: Loader| loader.batches().take(2).all(|batch| batch.is_ok());
    match (file, dir) {
        ("loader.json", _) => serde_json::from_slice(bytes)
            .is_ok_and(|state| loader().unwrap().restore(&state).is_ok_and(reads)),
        (_, "split") => corpus_split::run(
            Parser::parse_from(line("text.txt", "--validation-fraction=0.25")),
            &Default::default(),
        )
        .is_ok(),
        (_, "vocab") => vocab_train::run(
            Parser::parse_from(line("split/train.txt", "--vocab-size=150")),
            &Default::default(),
        )
        .is_ok(),
        _ => {
            let is_read = loader().is_ok_and(reads);
            let mut line = line("split/validation.txt", "--max-seq-length=24 --tokenizer");
            line.push(fixture("vocab"));
            shard_writer::run(Parser::parse_from(line), &Default::default()).is_ok() && is_read
        }
    }
}
