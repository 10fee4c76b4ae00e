//! A flag that can do nothing says so.

use testkit::Sandbox;

#[test]
fn a_flag_without_effect_is_named_but_a_recipes_key_is_not() {
    let (write, train) = (
        "shard-writer --tokenizer vocab --output-dir new",
        "burn-bert-mlm train --config recipe.toml --max-steps 1 --output-dir new",
    );
    for (line, flag) in [
        ("corpus-split text.txt --output-dir new --method sequential", "--seed=7"),
        ("corpus-split text.txt --output-dir new", "--text-column=body"),
        ("corpus-split pairs.tsv --text-column 1 --output-dir new", "--document=file"),
        ("vocab-check vocab", "--encoding=latin1"),
        (&format!("{write} text.txt"), "--columns=0,1,2"),
        (&format!("{write} pairs.tsv --task relevance"), "--packing=pad"),
        ("hdf5-loader inspect shards", "--start=1"),
        ("hdf5-loader verify shards", "--num-samples=1"),
        (&format!("{train} --masking stored"), "--mlm-probability=0.5"),
        (&format!("{train} --eval-strategy epoch"), "--eval-steps=1"),
        (train, "--warmup-steps=2"),
    ] {
        assert!(!Sandbox::with_format(1).run(line).ok().stderr.contains("no effect"), "{line}");
        let warning = format!("warning: {} has no effect", flag.split('=').next().unwrap());
        Sandbox::with_format(1).run(&format!("{line} {flag}")).exits(0, &[&warning]);
    }
    let sandbox = Sandbox::with_format(1);
    sandbox.write("both.toml", "[shard-writer]\ncolumns = '0,1,2'\n");
    assert!(
        !sandbox
            .run(&format!("{write} text.txt --config both.toml"))
            .ok()
            .stderr
            .contains("no effect")
    );
}
