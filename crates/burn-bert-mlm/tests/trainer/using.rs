//! A trained model's evaluation, masks and scores.

use std::fs::File;

use testkit::{Ran, Sandbox};

#[test]
fn a_short_run_learns_facts_that_every_command_shows() {
    let sandbox = Sandbox::default();
    let facts = ["the owl eats mice .", "the cow eats grass .", "a frog lives in ponds ."];
    sandbox.write("text.txt", (facts.join("\n") + "\n").repeat(100));
    sandbox.run("vocab-train text.txt --output-dir vocab --vocab-size 300").ok();
    sandbox
        .run("shard-writer text.txt --tokenizer vocab --output-dir shards --max-seq-length 24")
        .ok();
    let train = "burn-bert-mlm train --train-data shards --eval-data shards --output-dir model --max-steps 150 --json";
    let trained = sandbox.run(&format!("{train} --per-device-train-batch-size 8")).ok().json();
    assert!(
        trained["eval_loss"].as_f64().unwrap() < 0.3
            && trained["unigram_loss"].as_f64().unwrap() > 2.0
    );
    assert!(
        sandbox.read("model/loss.svg").contains("unigram baseline")
            && sandbox.read("model/README.md").contains("train-data")
    );

    let using =
        |command: &str| format!("burn-bert-mlm {command} --model-name-or-path model --json");
    let evaluated =
        sandbox.run(&using("eval --eval-data shards --per-device-eval-batch-size 5")).ok().json();
    for key in ["eval_loss", "perplexity", "eval_accuracy", "unigram_loss", "eval_targets"] {
        assert!(
            (evaluated[key].as_f64().unwrap() - trained[key].as_f64().unwrap()).abs() < 1e-6,
            "{key}"
        );
    }

    let texts = ["The owl eats [MASK].", "A [MASK] lives in [MASK]."];
    let filled = sandbox.run_with(&using("fill-mask --top-k 2"), &texts).ok().json();
    let best: Vec<_> = filled
        .as_array()
        .unwrap()
        .iter()
        .map(|mask| mask[0]["sequence"].as_str().unwrap())
        .collect();
    assert_eq!(best, ["the owl eats mice.", "a frog lives in [MASK].", "a [MASK] lives in ponds."]);
    sandbox.write("input.txt", format!("\u{feff}{}\r\n\r\n", texts.join("\r\n")));
    let piped = sandbox
        .command(&using("fill-mask --top-k 2"))
        .stdin(File::open(sandbox.path("input.txt")).unwrap())
        .output();
    assert_eq!(Ran::from(piped.unwrap()).ok().json(), filled);

    let scored = sandbox.run_with(&using("score"), &[facts[0], "mice the eats owl ."]).ok().json();
    assert!(
        scored[0]["pseudo_perplexity"].as_f64().unwrap() < 1.5
            && scored[1]["pseudo_perplexity"].as_f64().unwrap() > 5.0
    );
    let own = scored[0]["tokens"][3]["log_probability"].as_f64().unwrap();
    assert!((own.exp() - filled[0][0]["score"].as_f64().unwrap()).abs() < 1e-5);

    sandbox.run_with(&using("fill-mask"), &["no mask"]).fails(&["has no [MASK]"]);
    sandbox.run_with(&using("score"), &[&"owl ".repeat(30)]).fails(&["32 tokens", "24 positions"]);
    sandbox.run(&using("score")).fails(&["no text"]);
    let printed = sandbox
        .run_with("burn-bert-mlm fill-mask --model-name-or-path model", &["\u{1b}[2J [MASK]"])
        .ok()
        .stdout;
    assert!(printed.starts_with("<U+001B>"));
}

#[test]
fn a_tokenizer_with_other_casing_is_refused() {
    let sandbox = Sandbox::with_format(1);
    sandbox.write("other/vocab.txt", sandbox.read("vocab/vocab.txt"));
    sandbox.write("other/tokenizer_config.json", r#"{"do_lower_case": false}"#);
    let score = "burn-bert-mlm score --model-name-or-path model The";
    sandbox.run(&format!("{score} --tokenizer other")).fails(&["other casing"]);
    sandbox
        .edit_json("model/tokenizer_config.json", |config| config["strip_accents"] = true.into());
    sandbox.run(score).fails(&["strip_accents is set to true, but is false"]);
}

#[test]
fn each_line_of_score_gets_a_record_that_says_what_happened_to_it() {
    let sandbox = Sandbox::with_format(1);
    let score = |lines: &[&str], flags: &str| {
        sandbox.write("input.txt", lines.join("\r\n") + "\r\n");
        let mut command = sandbox
            .command(&format!("burn-bert-mlm score --model-name-or-path model --json {flags}"));
        Ran::from(command.stdin(File::open(sandbox.path("input.txt")).unwrap()).output().unwrap())
    };
    let (long, overlong) = ("a ".repeat(99), format!("the {}", "a".repeat(101)));
    let lines = ["the owl", "", &long, "\u{200b}", &overlong, "a cat"];
    let records =
        score(&lines, "--each-line").exits(0, &["In line 5", "limit of 100 characters"]).json();
    let field = |key: &str| {
        Vec::from_iter(records.as_array().unwrap().iter().map(|record| record[key].clone()))
    };
    assert_eq!(
        field("status"),
        ["scored", "blank", "too_long", "no_tokens", "has_unknown", "scored"]
    );
    assert_eq!(field("unknown_characters"), [0, 0, 0, 0, 101, 0]);
    assert_eq!(field("line"), [1, 2, 3, 4, 5, 6]);

    assert_eq!(score(&["the\rowl", "a cat"], "--each-line").ok().json()[1]["text"], "a cat");
    score(&lines, "").fails(&["line 3, ", "--each-line"]);
    let plain = score(&["the owl", "", "a cat"], "").exits(0, &["1 blank line(s)"]).json();
    let [plain, each] =
        [&plain[1], &records[5]].map(|record| record["log_likelihood"].as_f64().unwrap());
    assert!((plain - each).abs() < 1e-4);
}
