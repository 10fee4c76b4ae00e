//! libFuzzer on the target that `FUZZ_TARGET` names. It first writes its seeds into `FUZZ_CORPUS`.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use bertsmith_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap();
    TARGETS.iter().find(|target| target.name == name).expect("there is no such target")
});

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = PathBuf::from(env::var("FUZZ_CORPUS").unwrap());
        fs::create_dir_all(&corpus).unwrap();
        for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
        }
    },
    |input: &[u8]| {
        if let Some((&choice, bytes)) = input.split_first() {
            (TARGET.run)(choice.into(), bytes);
        }
    }
);
