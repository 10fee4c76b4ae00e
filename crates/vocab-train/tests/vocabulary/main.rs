//! `vocab-train` through its command line.

mod changing;
mod training;

use testkit::Sandbox;
use tokenizer::Tokenizer;

fn load(sandbox: &Sandbox, dir: &str) -> Tokenizer {
    Tokenizer::load(&sandbox.path(dir)).unwrap()
}

fn pieces(tokenizer: &Tokenizer, text: &str) -> Vec<String> {
    let ids = tokenizer.encoder().encode(text).unwrap().ids;
    ids.iter().map(|&id| tokenizer.token(id).into()).collect()
}
