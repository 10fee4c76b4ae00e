//! The generated files, and the justfile's chain.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use testkit::{Ran, Sandbox, corpus, repository};

const TOOLS: [&str; 7] = [
    "corpus-clean",
    "corpus-split",
    "vocab-train",
    "vocab-check",
    "shard-writer",
    "hdf5-loader",
    "burn-bert-mlm",
];

#[test]
fn generated_files_are_current() {
    let sandbox = Sandbox::default();
    sandbox.run("bertsmith-dev generate .").ok();
    assert_eq!(sandbox.files("schemas").len(), repository("schemas").read_dir().unwrap().count());
    for dir in ["schemas", "docs"] {
        for (name, fresh) in sandbox.files(dir) {
            let stored = std::fs::read(repository(dir).join(&name)).unwrap_or_default();
            assert!(stored == fresh, "{dir}/{name} is stale: run `just generate`");
        }
    }
}

/// The tools are built already, so the `build` recipe is left out.
fn just(sandbox: &Sandbox, arguments: &[&str]) -> Ran {
    let mut command = Command::new(repository("tools/just"));
    Ran::from(
        command.arg("--no-deps").args(arguments).current_dir(sandbox.path("")).output().unwrap(),
    )
}

#[test]
fn prep_and_train_take_any_path_as_text() {
    let (sandbox, name) = (Sandbox::default(), "-my 'odd' \"$(touch gotcha)\" text.txt");
    sandbox.write(name, corpus(400));
    sandbox.write(
        "my recipe.toml",
        "[vocab-train]\nvocab-size = 200\n[burn-bert-mlm]\nmax-steps = 3\n",
    );
    let variables = [&format!("corpus={name}"), "recipe=my recipe.toml", "out=-out $HOME"];
    just(&sandbox, &[&variables[..], &["prep", "train"]].concat())
        .exits(0, &["held-out loss", "[MASK]", "hidden:"]);
    assert!(
        sandbox.path("-out $HOME/model/model.safetensors").exists()
            && !sandbox.path("gotcha").exists()
    );
    sandbox.write("-my pairs.csv", "good,bad\nthe owl,owl the\n");
    let compare = ["pairs=-my pairs.csv", "compare", "-out $HOME/model/checkpoint-3"];
    just(&sandbox, &[&variables[..], &compare].concat())
        .exits(0, &["bits per byte", "accuracy", "checkpoint-3", "random weights", "compare.svg"]);
    let again = just(&sandbox, &[&variables[..], &["prep", "train"]].concat()).ok();
    assert_eq!(again.stdout.matches("up to date").count(), 5);
    assert!(
        !just(&sandbox, &[&variables[..], &["overwrite=1", "train"]].concat())
            .ok()
            .stdout
            .contains("up to date")
    );
}

#[test]
fn the_mixture_recipe_takes_each_entry_as_a_source() {
    let sandbox = Sandbox::default();
    let recipe = std::fs::read_to_string(repository("tools/recipes/mixture.toml")).unwrap();
    sandbox.write("mixture-short.toml", recipe.replace("max-steps = 800", "max-steps = 4"));
    let words =
        ["source 1, mlm", "source 2, ranking", "source 3, relevance", "source 4, mlm", "hidden:"];
    just(&sandbox, &["recipe=mixture-short.toml", "prep", "train"]).exits(0, &words);

    sandbox.write("-my $sources/it's one.txt", corpus(200));
    let arguments =
        ["recipe=mixture-short.toml", "corpus=-my $sources/", "overwrite=1", "prep", "train"];
    assert!(!just(&sandbox, &arguments).ok().stdout.contains("source 2"));
    assert_eq!(sandbox.read("work/shards/sources.txt"), "it's one.txt\n");
    just(&sandbox, &[&arguments[..2], &["mixture=0", "prep"]].concat()).ok();
    assert!(!sandbox.path("work/shards/sources.txt").exists());
}

#[test]
fn a_recipe_lists_its_sources_with_their_tasks_and_weights() {
    let sandbox = Sandbox::default();
    let pairs =
        |path: &str| std::fs::read(repository(&format!("fixtures/mixture/{path}"))).unwrap();
    sandbox.write("ranking of texts.txt", corpus(400));
    sandbox.write("faq/train.tsv", pairs("relevance/train.tsv"));
    sandbox.write("faq/validation.tsv", pairs("relevance/validation.tsv"));
    sandbox.write("clicks.tsv", pairs("ranking/train.tsv"));
    sandbox.write("held.tsv", pairs("ranking/validation.tsv"));
    let recipe = r#"
        sources = [
            { path = "ranking of texts.txt", name = "text", weight = 2 },
            { path = "faq/", task = "relevance", weight = 0.5 },
            { path = "clicks.tsv", validation = "held.tsv", task = "ranking", weight = 1 },
        ]
        [vocab-train]
        vocab-size = 200
        [burn-bert-mlm]
        max-steps = 4
    "#;
    sandbox.write("mine.toml", recipe);
    let words = ["source 1, mlm", "source 2, relevance", "source 3, ranking", "hidden:"];
    just(&sandbox, &["recipe=mine.toml", "prep", "train"]).exits(0, &words);
    assert_eq!(sandbox.read("work/shards/sources.txt"), "text\nfaq\nclicks.tsv\n");
    let state = sandbox.json("work/model/trainer_state.json");
    assert_eq!(state["settings"]["weights"], serde_json::json!([2.0, 0.5, 1.0]));

    let alone = ["recipe=mine.toml", "corpus=ranking of texts.txt", "out=alone", "prep", "train"];
    assert!(!just(&sandbox, &alone).ok().stdout.contains("source 2"));
}

#[test]
fn prep_stops_at_the_first_fault() {
    let sandbox = Sandbox::default();
    sandbox.write("empty.txt", "");
    sandbox.write("vocab.txt", format!("{}a\na\n", testkit::SPECIALS));
    sandbox.write("typo.toml", "[burn-bert-mlm]\nmodel-name-or-paht = 'model'\n");
    just(&sandbox, &["recipe=typo.toml", "prep"]).fails(&["typo.toml:2", "model-name-or-path"]);
    just(&sandbox, &["corpus=nowhere.txt", "prep", "train"]).fails(&["nowhere.txt"]);
    just(&sandbox, &["corpus=empty.txt", "prep", "train"]).fails(&["empty.txt: is empty"]);
    just(&sandbox, &["tokenizer=vocab.txt", "prep", "train"]).exits(1, &["duplicate-token"]);
    assert!(!sandbox.path("work/shards").exists() && !sandbox.path("work/model").exists());
}

#[test]
fn check_runs_each_tool_alone() {
    let ran = just(&Sandbox::default(), &["check"]).exits(0, &["5 steps"]);
    assert_eq!(ran.stdout.lines().filter(|line| line.starts_with("+ ")).count(), TOOLS.len());
}

#[test]
fn the_build_is_for_cuda_where_the_driver_lists_a_card() {
    let sandbox = Sandbox::default();
    let features = |answer: &str, variables: &[&str]| {
        sandbox.write("nvidia-smi", format!("#!/bin/sh\n{answer}\n"));
        std::fs::set_permissions(sandbox.path("nvidia-smi"), Permissions::from_mode(0o755))
            .unwrap();
        let path = format!("{}:{}", sandbox.path("").display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(repository("tools/just"));
        command.env("PATH", path).arg("--evaluate").args(variables).arg("features");
        Ran::from(command.output().unwrap()).ok().stdout
    };
    let card = "echo 'GPU 0: a card'";
    assert_eq!(features(card, &[]), "--features=bertsmith-dev/cuda");
    assert_eq!(features(card, &["gpu=none"]), "");
    assert_eq!(features("echo 'cannot reach the driver'; exit 9", &[]), "");
}

#[test]
fn every_tool_completes_its_flags_in_bash() {
    let deeper = [
        ("hdf5-loader dump", "--weig", "--weights"),
        ("burn-bert-mlm fill-mask", "--top", "--top-k"),
    ];
    for (words, start, whole) in
        TOOLS.map(|tool| (tool, "--conf", "--config")).into_iter().chain(deeper)
    {
        let (sandbox, tool) = (Sandbox::default(), words.split(' ').next().unwrap());
        sandbox.write("script", sandbox.run(&format!("{tool} --completions bash")).ok().stdout);
        let ask = format!(
            "source ./script; COMP_WORDS=({words} {start}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             $(complete -p {tool} | awk '{{print $(NF-1)}}') {tool} {start} {tool}; echo $COMPREPLY"
        );
        let bash = Command::new("bash").args(["-c", &ask]).current_dir(sandbox.path("")).output();
        assert_eq!(Ran::from(bash.unwrap()).ok().stdout.trim(), whole, "{words}");
    }
}

#[test]
fn every_recipe_is_valid_for_every_tool() {
    for recipe in repository("tools/recipes").read_dir().unwrap() {
        let path = recipe.unwrap().path();
        for tool in TOOLS.into_iter().chain(["burn-bert-mlm train"]) {
            Sandbox::default()
                .run_with(&format!("{tool} --check-config --config"), &[path.to_str().unwrap()])
                .ok();
        }
    }
}

#[test]
fn prep_refuses_a_model_or_tokenizer_that_we_cannot_serve_before_any_work() {
    let sandbox = Sandbox::default();
    sandbox.write("deberta/config.json", r#"{"model_type": "deberta-v2"}"#);
    sandbox.write("no-mask/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\na\n");
    just(&sandbox, &["recipe=adapt", "model=deberta", "prep"]).fails(&["deberta-v2", "modernbert"]);
    just(&sandbox, &["tokenizer=no-mask", "prep"]).exits(1, &["[MASK]"]);
    assert!(!sandbox.path("work").exists());
}

#[test]
fn prep_refuses_mlm_on_an_embedding_model_unless_it_is_allowed_or_under_way() {
    let sandbox = Sandbox::with_format(1);
    let modules = r#"[{"path": "", "type": "Transformer"}, {"path": "1", "type": "Pooling"}]"#;
    sandbox.write("model/modules.json", modules);
    sandbox.edit_json("model/config.json", |config| config["pad_token_id"] = 2.into());
    let recipe = "[shard-writer]\nmax-seq-length = 16\n[burn-bert-mlm]\nmax-steps = 1\n";
    let chain = ["corpus=text.txt", "recipe=mine.toml", "model=model", "prep", "train"];
    sandbox.write("mine.toml", recipe);
    just(&sandbox, &chain).fails(&["allow-mlm-on-embedding-model = true"]);
    assert!(!sandbox.path("work").exists());
    sandbox.write("mine.toml", format!("{recipe}allow-mlm-on-embedding-model = true\n"));
    just(&sandbox, &chain).ok();
    sandbox.write("mine.toml", recipe);
    just(&sandbox, &chain).exits(0, &["up to date"]);
}

#[test]
fn the_recipe_adapt_trims_the_vocabulary_of_a_model_from_the_recipe_modern() {
    let sandbox = Sandbox::default();
    sandbox.write("all.txt", corpus(200));
    sandbox.write("part.txt", corpus(30));
    just(&sandbox, &["recipe=modern", "corpus=all.txt", "prep", "train"]).exits(0, &["hidden:"]);
    just(
        &sandbox,
        &["recipe=adapt", "corpus=part.txt", "model=work/model", "out=new", "prep", "train"],
    )
    .exits(0, &["the same pieces", "0 new tokens", "before:"]);
    let [old, new] = ["work", "new"].map(|out| sandbox.json(&format!("{out}/model/config.json")));
    assert!(
        new["model_type"] == "modernbert"
            && new["vocab_size"].as_u64() < old["vocab_size"].as_u64()
    );
}

#[test]
fn the_recipe_auto_needs_only_a_corpus_and_the_hours() {
    let sandbox = Sandbox::default();
    sandbox.write("a.txt", corpus(3000));
    let with = |words: &[&str]| {
        just(&sandbox, &[&["recipe=auto", "corpus=a.txt", "gpu=none"], words].concat())
    };
    with(&["hours=soon", "prep"]).fails(&["hours: expected a number"]);
    with(&["hours=0.0005", "prep", "dry-run"])
        .exits(0, &["vocabulary size: 256 tokens", "size:  tiny", "disk:"]);
    assert!(!sandbox.path("work/model").exists());
    let budget = &sandbox.json("work/vocab/vocab_manifest.json")["settings"];
    assert!(budget["max_seconds"] == 2.0 && budget["train_on"] == "cpu");
    with(&["hours=0.0005", "train"]).exits(0, &["held-out loss"]);
    let steps = || sandbox.json("work/model/trainer_state.json")["global_step"].as_u64().unwrap();
    let before = steps();
    with(&["hours=0.002", "finish=2", "recover=1e-4", "train"]).exits(0, &["changed to 1e-4"]);
    assert_eq!(steps(), before + 2);
}

#[test]
fn cleaning_reads_the_sources_as_the_split_would() {
    let sandbox = Sandbox::default();
    let rows =
        String::from_iter(corpus(300).lines().map(|line| format!("1\t\"{line} caf\u{e9}\n")));
    let latin1 = Vec::from_iter(rows.repeat(2).chars().map(|c| c as u8));
    sandbox.write("pages.dat", latin1);
    let reading = "input-format = 'tsv'\ntext-column = 1\nencoding = 'latin1'\nno-quoting = true";
    let recipe = format!("[corpus-clean]\nskip = ['quality']\n[corpus-split]\n{reading}\n");
    sandbox.write("mine.toml", recipe + "[vocab-train]\nvocab-size = 200\n");
    just(&sandbox, &["recipe=mine.toml", "corpus=pages.dat", "clean=1", "prep"])
        .exits(0, &["of 600 documents"]);
    let kept = &sandbox.json("work/clean/clean.json")["counts"]["documents"];
    assert!(kept.as_u64() <= Some(300));
    assert_eq!(sandbox.json("work/split/split.json")["counts"]["read"]["documents"], *kept);
    let train = sandbox.read("work/split/train.txt");
    assert!(train.lines().all(|line| line.starts_with('"') && line.ends_with("café")));
}

#[test]
fn prep_with_a_tokenizer_does_not_need_the_model() {
    let sandbox = Sandbox::with_format(1);
    just(&sandbox, &["corpus=text.txt", "tokenizer=vocab", "model=./not-yet", "prep"]).ok();
    assert!(sandbox.path("work/shards/train/shard-00000.h5").exists());
}
