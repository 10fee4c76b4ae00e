//! How settings are given, remembered, changed and cleared.

use testkit::Ran;

use crate::{SMALL, sandbox, split_source, state, status};

#[test]
fn after_prep_the_folder_is_enough_from_any_directory_and_after_a_move() {
    let sandbox = sandbox();
    sandbox.write("project/a.txt", sandbox.read("a.txt"));
    sandbox.write("project/small.toml", SMALL);
    let run_in = |dir: &str, line: &str| {
        Ran::from(sandbox.command(line).current_dir(sandbox.path(dir)).output().unwrap())
    };
    run_in("project", "bertsmith corpus=a.txt recipe=small.toml out=ro learning-rate=3e-3 prep")
        .ok();
    std::fs::rename(sandbox.path("project"), sandbox.path("moved")).unwrap();
    run_in("", "bertsmith out=moved/ro train").exits(0, &["remembered:", "corpus=moved/a.txt"]);
    assert_eq!(state(&sandbox, "moved/ro")["settings"]["learning_rate"], 3e-3);
    let again = run_in("moved/ro", "bertsmith out=. prep train").ok();
    assert_eq!(again.stdout.matches("up to date").count(), 5);
}

#[test]
fn a_flag_is_given_in_any_form_before_or_after_the_commands() {
    let sandbox = sandbox();
    for (index, line) in [
        "learning-rate=3e-3 cased=true prep train",
        "prep train --learning-rate 3e-3 --cased",
        "--cased prep burn-bert-mlm.learning_rate=3e-3 train",
        "vocab-train.cased=YES prep --learning-rate=3e-3 train",
    ]
    .into_iter()
    .enumerate()
    {
        sandbox.run(&format!("bertsmith corpus=a.txt --config small.toml out={index} {line}")).ok();
        assert_eq!(state(&sandbox, &index.to_string())["settings"]["learning_rate"], 3e-3);
        assert_eq!(
            sandbox.json(&format!("{index}/vocab/vocab_manifest.json"))["settings"]["cased"],
            true
        );
    }
}

#[test]
fn a_mistake_is_refused_before_any_work() {
    let sandbox = sandbox();
    for (words, expected) in [
        ("learning-rat=1 prep", "did you mean learning-rate?"),
        ("prep --lr 1", "did you mean learning-rate?"),
        ("epochs=1 prep", "did you mean num-train-epochs?"),
        ("vocab-trian.cased=1 prep", "did you mean vocab-train?"),
        ("recipe=atuo prep", "did you mean recipe=auto?"),
        ("prep trian", "did you mean train?"),
        ("a.txt prep", "corpus=a.txt"),
        ("learning-rate=fast prep", "--learning-rate"),
        ("clean=maybe prep", "expected true or false"),
        ("prep --learning-rate", "needs a value"),
        ("corpus=b.txt prep", "given twice"),
        ("hours=1 max-steps=5 prep", "exclude each other"),
        ("compare", "holds no finished model"),
        ("train-data=x prep", "cannot be set"),
        ("near-duplicates=0.9 prep", "add clean=1"),
        ("seed=1 prep train finetune a.txt", "say which"),
    ] {
        sandbox.run(&format!("bertsmith corpus=a.txt {words}")).fails(&[expected]);
        assert!(!sandbox.path("work").exists(), "{words}");
    }
}

#[test]
fn a_tools_advice_works_as_printed() {
    let sandbox = sandbox();
    let rows = sandbox.read("a.txt").replace(',', "").replace('\n', " caf\u{e9},x\n");
    sandbox.write("a.csv", Vec::from_iter(format!("Body,Other\n{rows}").chars().map(|c| c as u8)));
    let line = "bertsmith corpus=a.csv recipe=small.toml prep";
    sandbox.run(line).fails(&["--encoding windows-1252"]);
    sandbox.run(&format!("{line} --encoding windows-1252")).fails(&["--text-column"]);
    sandbox.run(&format!("{line} --text-column Body")).ok();
    assert!(sandbox.read("work/split/train.txt").lines().all(|line| line.ends_with("café")));
}

#[test]
fn a_recipes_key_is_turned_off_and_a_setting_is_cleared() {
    let sandbox = sandbox();
    sandbox
        .write("cased.toml", "[vocab-train]\nvocab-size = 150\ncased = true\nreplace = ['q=k']\n");
    let vocabulary = |words: &str| {
        sandbox.run(&format!("bertsmith {words} prep")).ok();
        let settings = &sandbox.json("work/vocab/vocab_manifest.json")["settings"];
        (settings["cased"] == true, settings["replace"].as_array().unwrap().len())
    };
    assert_eq!(vocabulary("corpus=a.txt recipe=cased.toml"), (true, 1));
    assert_eq!(vocabulary("cased=false replace=off"), (false, 0));
    assert_eq!(vocabulary(""), (false, 0));
    assert_eq!(vocabulary("cased= replace=q=k replace=x=s"), (true, 2));
}

#[test]
fn the_file_is_edited_by_hand_and_keeps_its_comments() {
    let sandbox = sandbox();
    let text = "\u{feff}# Mine.\r\ncorpus = '../b.txt' # the second\r\nrecipe = '../small.toml'\r\n\
                learning_rate = 2e-3\r\n";
    sandbox.write("work/bertsmith.toml", text);
    sandbox.run("bertsmith max-steps=3 corpus=a.txt train").ok();
    let (state, file) = (state(&sandbox, "work"), sandbox.read("work/bertsmith.toml"));
    assert!(state["settings"]["learning_rate"] == 2e-3 && state["global_step"] == 3);
    assert!(file.contains("# Mine.") && file.contains("\"../a.txt\" # the second"), "{file}");

    for (text, words) in [
        ("\nlearning-rat = 1", ["bertsmith.toml:2", "did you mean learning-rate?"]),
        ("overwrite = true", ["bertsmith.toml:1", "one call only"]),
        ("hours = 1\nmax-time = '1h'", ["bertsmith.toml:2", "set twice"]),
        ("corpus = ['a', 'b']", ["bertsmith.toml:1", "not a list"]),
        ("corpus = ", ["bertsmith.toml:1", "string"]),
    ] {
        sandbox.write("work/bertsmith.toml", text);
        sandbox.run("bertsmith train").fails(&words);
    }
}

#[test]
fn train_prepares_again_what_a_setting_has_changed() {
    let sandbox = sandbox();
    sandbox.run("bertsmith corpus=a.txt recipe=small.toml prep").ok();
    sandbox
        .run("bertsmith corpus=b.txt clean=True")
        .exits(0, &["bertsmith.toml: clean=true corpus=b.txt"]);
    assert_eq!(status(&sandbox)["prep"], "unfinished");
    sandbox.run("bertsmith dry-run").fails(&["prep dry-run"]);
    sandbox.run("bertsmith train").ok();
    assert_eq!(split_source(&sandbox), "clean");
    assert_eq!(sandbox.json("work/clean/clean.json")["inputs"][0]["name"], "b.txt");
}

#[test]
fn a_length_in_steps_takes_the_place_of_the_remembered_hours() {
    let sandbox = sandbox();
    sandbox.run("bertsmith corpus=a.txt recipe=small.toml hours=8 prep").ok();
    sandbox.run("bertsmith max-steps=3 train").ok();
    assert_eq!(status(&sandbox)["settings"], "corpus=a.txt recipe=small.toml max-steps=3");
    assert_eq!(state(&sandbox, "work")["global_step"], 3);
}
