//! Each recipe's chain, from the corpus to the model.

use testkit::{Ran, Sandbox, corpus, repository};

fn run(sandbox: &Sandbox, arguments: &[&str]) -> Ran {
    sandbox.run_with("bertsmith", arguments)
}

#[test]
fn a_student_has_its_teachers_vocabulary_unless_one_is_asked_for() {
    let sandbox = crate::trained();
    let student = "bertsmith corpus=b.txt teacher=work/model max-steps=2 device=cpu prep train";
    let sizes =
        [("same", ""), ("own", "vocab-size=120"), ("kept", "keep-layers=1")].map(|(out, more)| {
            let shards = "max-seq-length=24 validation-fraction=0.25";
            sandbox
                .run(&format!("{student} {shards} out={out} {more}"))
                .exits(0, &["teacher's layer 1"]);
            let config = sandbox.json(&format!("{out}/model/config.json"));
            ["vocab_size", "hidden_size"].map(|key| config[key].as_u64().unwrap())
        });
    assert_eq!(sizes, [[150, 128], [120, 128], [150, 16]]);
    let auto = format!("{student} recipe=auto out=auto validation-fraction=0.25 max-seq-length=24");
    sandbox.run(&auto).exits(0, &["tokens are dropped", "route: the teacher has"]);
}

#[test]
fn the_mixture_recipe_takes_each_entry_as_a_source() {
    let sandbox = Sandbox::default();
    let recipe = std::fs::read_to_string(repository("tools/recipes/mixture.toml")).unwrap();
    sandbox.write("mixture-short.toml", recipe.replace("max-steps = 800", "max-steps = 4"));
    let words =
        ["source 1, mlm", "source 2, ranking", "source 3, relevance", "source 4, mlm", "hidden:"];
    run(&sandbox, &["recipe=mixture-short.toml", "prep", "train"]).exits(0, &words);

    sandbox.write("-my $sources/it's one.txt", corpus(200));
    let arguments =
        ["recipe=mixture-short.toml", "corpus=-my $sources/", "overwrite=1", "prep", "train"];
    assert!(!run(&sandbox, &arguments).ok().stdout.contains("source 2"));
    assert_eq!(sandbox.read("work/shards/sources.txt"), "it's one.txt\n");
    run(&sandbox, &[&arguments[..2], &["mixture=0", "overwrite=1", "prep"]].concat()).ok();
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
    run(&sandbox, &["recipe=mine.toml", "prep", "train"]).exits(0, &words);
    assert_eq!(sandbox.read("work/shards/sources.txt"), "text\nfaq\nclicks.tsv\n");
    let state = sandbox.json("work/model/trainer_state.json");
    assert_eq!(state["settings"]["weights"], serde_json::json!([2.0, 0.5, 1.0]));

    let alone = ["recipe=mine.toml", "corpus=ranking of texts.txt", "out=alone", "prep", "train"];
    assert!(!run(&sandbox, &alone).ok().stdout.contains("source 2"));
}

#[test]
fn prep_stops_at_the_first_fault() {
    let sandbox = Sandbox::default();
    sandbox.write("empty.txt", "");
    sandbox.write("vocab.txt", format!("{}a\na\n", testkit::SPECIALS));
    sandbox.write("typo.toml", "[burn-bert-mlm]\nmodel-name-or-paht = 'model'\n");
    run(&sandbox, &["recipe=typo.toml", "prep"]).fails(&["typo.toml:2", "model-name-or-path"]);
    run(&sandbox, &["corpus=nowhere.txt", "prep", "train"]).fails(&["nowhere.txt"]);
    run(&sandbox, &["corpus=empty.txt", "prep", "train"]).fails(&["empty.txt: is empty"]);
    run(&sandbox, &["tokenizer=vocab.txt", "prep", "train"]).exits(1, &["duplicate-token"]);
    assert!(!sandbox.path("work/shards").exists() && !sandbox.path("work/model").exists());
}

#[test]
fn prep_refuses_a_model_or_tokenizer_that_we_cannot_serve_before_any_work() {
    let sandbox = Sandbox::default();
    sandbox.write("deberta/config.json", r#"{"model_type": "deberta-v2"}"#);
    sandbox.write("no-mask/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\na\n");
    run(&sandbox, &["recipe=adapt", "model=deberta", "prep"]).fails(&["deberta-v2", "modernbert"]);
    run(&sandbox, &["tokenizer=no-mask", "prep"]).exits(1, &["[MASK]"]);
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
    run(&sandbox, &chain).fails(&["--allow-mlm-on-embedding-model"]);
    assert!(!sandbox.path("work").exists());
    sandbox.write("mine.toml", format!("{recipe}allow-mlm-on-embedding-model = true\n"));
    run(&sandbox, &chain).ok();
    sandbox.write("mine.toml", recipe);
    run(&sandbox, &chain).exits(0, &["up to date"]);
}

#[test]
fn the_recipe_adapt_trims_the_vocabulary_of_a_model_from_the_recipe_modern() {
    let sandbox = Sandbox::default();
    sandbox.write("all.txt", corpus(200));
    sandbox.write("part.txt", corpus(30));
    run(&sandbox, &["recipe=modern", "corpus=all.txt", "prep", "train"]).exits(0, &["hidden:"]);
    run(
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
        run(&sandbox, &[&["recipe=auto", "corpus=a.txt", "gpu=none"], words].concat())
    };
    with(&["hours=soon", "prep"]).fails(&["hours: expected a number"]);
    with(&["hours=0.0005", "prep", "dry-run"])
        .exits(0, &["vocabulary size: 512 tokens", "size:  tiny", "disk:"]);
    assert!(!sandbox.path("work/model").exists());
    let budget = &sandbox.json("work/vocab/vocab_manifest.json")["settings"];
    assert!(budget["max_seconds"] == 2.0 && budget["train_on"] == "cpu");
    with(&["hours=0.0005", "train"]).exits(0, &["held-out loss"]);
    assert_eq!(sandbox.json("work/model/config.json")["max_position_embeddings"], 512);
    assert_eq!(sandbox.json("work/model/trainer_state.json")["settings"]["first_seq_length"], 128);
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
    run(&sandbox, &["recipe=mine.toml", "corpus=pages.dat", "clean=1", "prep"])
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
    run(&sandbox, &["corpus=text.txt", "tokenizer=vocab", "model=./not-yet", "prep"]).ok();
    assert!(sandbox.path("work/shards/train/shard-00000.h5").exists());
}
