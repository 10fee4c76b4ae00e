//! The `bertsmith` command, with the real tools.

mod finetuning;
mod help;
mod live;
mod random;
mod recipes;
mod releases;
mod safety;
mod settings;
mod sources;

use serde_json::Value;
use testkit::{Sandbox, corpus};

/// A recipe whose whole chain takes a fraction of a second.
const SMALL: &str = "[corpus-split]
validation-fraction = 0.25
[vocab-train]
vocab-size = 150
[shard-writer]
max-seq-length = 24
[burn-bert-mlm]
hidden-size = 16
num-hidden-layers = 1
per-device-train-batch-size = 2
max-steps = 2
logging-steps = 1
device = 'cpu'
";

/// A sandbox with `small.toml`, and the corpora `a.txt` and `b.txt`, which share half of their lines.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with_file("small.toml", SMALL);
    sandbox.write("a.txt", corpus(40));
    sandbox.write("b.txt", String::from_iter(corpus(60).split_inclusive('\n').skip(20)));
    sandbox
}

/// The same, with a finished model of `a.txt` in `work`.
fn trained() -> Sandbox {
    let sandbox = sandbox();
    sandbox.run("bertsmith corpus=a.txt recipe=small.toml prep train").ok();
    sandbox
}

fn status(sandbox: &Sandbox) -> Value {
    sandbox.run("bertsmith status --json").ok().json()
}

fn state(sandbox: &Sandbox, folder: &str) -> Value {
    sandbox.json(&format!("{folder}/model/trainer_state.json"))
}

/// The name of the file that the split in `work` was made from.
fn split_source(sandbox: &Sandbox) -> Value {
    sandbox.json("work/split/split.json")["inputs"][0]["name"].clone()
}
