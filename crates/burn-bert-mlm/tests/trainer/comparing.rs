//! Minimal pairs, candidates, and `compare`.

use serde_json::{Value, json};
use testkit::tasks::{facts, finetune};
use testkit::{Sandbox, assert_close};

const PAIRS: &str = "sentence_good,sentence_bad,group
the owl is in the river .,the owl in is the river .,order
the cat lives in the forest .,the cat lives in the the .,words
cow the is in the river .,the cow is in the river .,order
The owl is in the desert .,the owl is in the desert .,words
";

/// With the tasks, a model in `trained` that knows their sentences, and held-out ones in `held.txt`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with_tasks();
    let flags = "--hidden-size 32 --num-hidden-layers 1 --max-steps 200 --logging-steps 20 \
                 --precision f32";
    let data = "--train-data shards --eval-data shards --per-device-train-batch-size 8";
    sandbox
        .run(&format!(
            "burn-bert-mlm train {data} {flags} --learning-rate 1e-2 --output-dir trained"
        ))
        .ok();
    let [_, held_out] = facts();
    sandbox
        .write("held.txt", String::from_iter(held_out.iter().map(|own| format!("{}\n", own.text))));
    sandbox.write("pairs.csv", PAIRS);
    sandbox
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn pairs_count_by_group_with_a_tie_as_wrong_and_candidates_are_ranked() {
    let sandbox = sandbox();
    let score = "burn-bert-mlm score --model-name-or-path trained --json";
    let ran = sandbox.run(&format!("{score} --pairs pairs.csv"));
    let report = ran.exits(0, &["pairs.csv:5: both sentences have the same score"]).json();
    assert_eq!((&report["accuracy"], &report["ties"]), (&json!(0.5), &json!(1)));
    assert_eq!(report["groups"]["words"], json!({ "accuracy": 0.5, "pairs": 2, "ties": 1 }));
    let alone = sandbox.run_with(score, &["the owl in is the river ."]).ok().json();
    assert_close(
        &[number(&report["scores"][0]["bad"])],
        &[number(&alone[0]["log_likelihood"])],
        1e-4,
    );
    sandbox.write("bare.tsv", PAIRS.split_once('\n').unwrap().1.replace(',', "\t"));
    sandbox.run(&format!("{score} --pairs bare.tsv")).fails(&["no header"]);
    let swapped = sandbox.run(&format!("{score} --pairs bare.tsv --pair-columns 1,0")).ok().json();
    assert_eq!((&swapped["accuracy"], &swapped["groups"]), (&json!(0.25), &json!({})));

    let candidates = format!("{score} --candidates");
    let text = "the owl {in is|is in} the {rivre|☃|river} .";
    let choice = &sandbox.run_with(&candidates, &[text]).ok().json()[0];
    assert_eq!(choice["best"], "the owl is in the river .");
    let all = choice["candidates"].as_array().unwrap();
    assert_close(&[all.iter().map(|own| number(&own["probability"])).sum()], &[1.0], 1e-9);
    assert!(all.len() == 6 && all[4..].iter().all(|own| own["chosen"][1] == "☃"), "{choice}");
    sandbox.run_with(&candidates, &["the {owl}"]).fails(&["no alternatives"]);
    sandbox.run_with(&candidates, &[&"{a|b}".repeat(40)]).fails(&["limit of 1024"]);
}

#[test]
fn compare_gives_each_models_figures_beside_random_weights_and_resumes() {
    let sandbox = sandbox();
    sandbox.copy("encoder", "a<b&c");
    let keys = "learning-rate = [5e-3]\nmax_steps = 30\n";
    for task in ["animals", "sizes", "entities"] {
        sandbox.write(&format!("tasks/{task}/task.toml"), keys);
    }
    std::fs::rename(sandbox.path("tasks/sizes/dev.csv"), sandbox.path("tasks/sizes/other.csv"))
        .unwrap();
    sandbox.write("tasks/sizes/task.toml", format!("{keys}validation-file = 'other.csv'\n"));
    sandbox.write("tasks/animals/task.toml", keys.replace("5e-3", "1e-9, 5e-3"));
    sandbox.write("tasks/unfinished/dev.csv", "");
    let line = "burn-bert-mlm compare trained a<b&c --text held.txt --pairs pairs.csv --tasks tasks \
                --seeds 2 --output-dir out";
    let report =
        sandbox.run(&format!("{line} --json")).exits(0, &["unfinished is left out"]).json();
    let [trained, untrained] = [&report[0], &report[1]];
    assert!(
        report[2].is_null() && untrained["model"] == "a<b&c" && trained["pair_accuracy"] == 0.5
    );
    assert!(2.0 * number(&trained["bits_per_byte"]) < number(&untrained["bits_per_byte"]));
    assert_eq!(trained["random_weights"], untrained["random_weights"]);
    assert_ne!(trained["tasks"], trained["random_weights"]["tasks"]);

    // Random weights give each token about the same probability.
    let tokens = sandbox.read("held.txt").split_whitespace().count() as f64;
    let vocabulary = number(&sandbox.json("encoder/config.json")["vocab_size"]);
    let bytes = number(&sandbox.json("out/compare.json")["text_bytes"]);
    assert_eq!(bytes as usize, sandbox.read("held.txt").replace('\n', "").len());
    let random = number(&trained["random_weights"]["bits_per_byte"]);
    assert_close(&[random], &[tokens * vocabulary.log2() / bytes], 0.03);

    let flags = "--learning-rate 5e-3 --max-steps 30 --seeds 2 --output-dir alone --json";
    let alone =
        sandbox.run(&format!("{} {flags}", finetune("entities").replace("encoder", "trained")));
    assert_eq!(trained["tasks"]["entities"], alone.ok().json());

    let again =
        sandbox.run(line).exits(0, &["bits per byte", "random weights", "span F1", "guessing"]);
    assert!(again.stdout.contains("best learning rate of trained: 5e-3 for animals\n"));
    assert_eq!(again.stderr.matches("up to date").count(), 9);
    let picture = sandbox.read("out/compare.svg");
    assert!(picture.contains("a&lt;b&amp;c") && picture.contains("million tokens"));
    sandbox.write("tasks/animals/task.toml", "seeeds = 1\n");
    sandbox.run(line).fails(&["task.toml:1", "did you mean \"seeds\""]);
    sandbox.run("burn-bert-mlm compare trained").fails(&["--text, --pairs or --tasks"]);
}

#[test]
fn words_that_a_vocabulary_cannot_spell_cost_bits_and_a_long_line_is_read_in_passages() {
    let sandbox = Sandbox::with_tasks();
    let bits = |text: String, flags: &str| {
        sandbox.write("own.txt", text);
        sandbox.run(&format!("burn-bert-mlm compare encoder --text own.txt --json {flags}")).ok()
    };
    let unknown = bits("ξξξξξξξξξξ ".repeat(5), "").exits(0, &["cannot spell"]).json();
    assert!(number(&unknown[0]["bits_per_byte"]) > 7.5, "{unknown}");
    let line = "the owl is in the river . ";
    let [short, long] =
        [1, 400].map(|times| number(&bits(line.repeat(times), "").json()[0]["bits_per_byte"]));
    assert_close(&[long], &[short], 0.1);
    bits(line.repeat(400), "--max-text-bytes 600").exits(0, &["text:  5"]);
}
