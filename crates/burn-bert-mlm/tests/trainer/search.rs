//! Embedding models and rerankers: what each kind of file teaches, and what is exported.

use serde_json::{Value, json};
use testkit::faults::{Fault, NO_SPACE};
use testkit::tasks::facts;
use testkit::{Sandbox, assert_close};

const FINETUNE: &str =
    "burn-bert-mlm finetune --model-name-or-path encoder --device cpu --precision f32";
const EMBEDDING: &str = "--task embedding --output-dir out --overwrite-output-dir";
const FIRST_RUN: &str = "out/trials/rate-1e-3-seed-42";

/// Rows under this `header`, of which each has a query that shares no word with its passage.
fn pairs(header: &str) -> String {
    let [train, _] = facts();
    let other = |word: &str| match word {
        "owl" => "lives",
        "cat" => "is",
        "cow" => "eats",
        _ => "too",
    };
    let rows = train.iter().enumerate().map(|(index, fact)| {
        format!("{}{},the {}\n", other(fact.animal), " .".repeat(index / 4 % 12), fact.animal)
    });
    format!("{header}\n{}", String::from_iter(rows))
}

fn score(report: &Value, key: &str) -> f64 {
    report[key].as_f64().unwrap_or_else(|| panic!("{key}: {report}"))
}

#[test]
fn the_columns_choose_the_loss() {
    let sandbox = Sandbox::with_tasks();
    let scored = String::from_iter((0..30).map(|at| format!("owl {at};cat;{},5\n", at % 4)));
    let listed = (0..20).map(|at| {
        format!(
            "{}\n",
            json!({"query": format!("owl {at}"), "pos": ["cat"], "neg": ["cow", "frog"]})
        )
    });
    let translated = String::from_iter((0..20).map(|at| format!("{at},owl {at},cat {at}\n")));
    for (name, text, words) in [
        (
            "a.csv",
            pairs("\u{feff}Question,Answer").replace('\n', "\r\n"),
            "negatives on pairs, from column Question and Answer",
        ),
        ("a.csv", format!("sentence1;sentence2;score\n{scored}"), "CoSENT"),
        ("a.jsonl", String::from_iter(listed), "from column query and pos and neg"),
        ("a.csv", sandbox.read("tasks/animals/train.csv"), "texts of one class"),
        ("a.csv", format!("id,ind,jav\n{translated}"), "negatives on pairs"),
        ("a.csv", format!("category,query,reply\n{translated}"), "from column query and reply;"),
        ("a.txt", sandbox.read("text.txt"), "crops of passages"),
    ] {
        sandbox.write(name, text);
        sandbox
            .run(&format!("{FINETUNE} {EMBEDDING} --max-steps 1 --train-file {name}"))
            .exits(0, &[words]);
    }
    for (text, flags, words) in [
        ("text1,text2,label\na,b,entailment\n", "", "no plain number"),
        ("premise,hypothesis,label\na,b,0\n", "", "its pairs have classes"),
        ("query,doc,notes\na,b,c\n", "", "usual name for the passage"),
        ("id,a,b,c\n1,2,3,4\n", "", "--text-column"),
        ("query,passage\nowl,cat\n", "", "too few rows"),
        (&pairs("query,passage"), "--rerank-depth 5", "--rerank-depth does not apply"),
        (&pairs("query,passage"), "--matryoshka-dims 64", "has 32 dimensions"),
    ] {
        sandbox.write("b.csv", text);
        sandbox.run(&format!("{FINETUNE} {EMBEDDING} --train-file b.csv {flags}")).fails(&[words]);
    }
    assert!(sandbox.path("out/1_Pooling/config.json").exists());
}

#[test]
fn an_embedding_model_and_a_reranker_learn_and_a_worse_one_is_not_exported() {
    let sandbox = Sandbox::with_tasks();
    sandbox.write("pairs.csv", pairs("query,passage"));
    let line =
        format!("{FINETUNE} --train-file pairs.csv --json --max-steps 80 --learning-rate 3e-3");
    let report = sandbox.run(&format!("{line} {EMBEDDING}")).exits(0, &["mined"]).json();
    assert_eq!(report["metric"], "ndcg_at_10");
    assert!(score(&report, "score") > 0.99 && score(&report, "before") < 0.9, "{report}");
    assert_eq!(report["bm25"].to_string(), "0.0");
    sandbox.run(&format!("{line} --output-dir out")).exits(0, &["up to date"]);

    let again = line.replace("encoder", "out").replace("3e-3", "10");
    let report = sandbox
        .run(&format!("{again} --task embedding --output-dir worse"))
        .exits(0, &["exported as it was"])
        .json();
    assert!(score(&report, "mean") < score(&report, "score"), "{report}");
    assert!(
        sandbox.files("worse")["model.safetensors"] == sandbox.files("out")["model.safetensors"]
    );

    // BM25 finds a reranker's candidates, so the queries need a word of theirs.
    sandbox.write("pairs.csv", pairs("query,passage").replace(",the", " the,the"));
    let reranking = format!("{line} --task reranking --output-dir out --overwrite-output-dir")
        .replace("steps 80", "steps 200");
    let report = sandbox.run(&reranking).exits(0, &["a new head"]).json();
    assert!(score(&report, "score") > 0.99 && score(&report, "bm25") < 0.9, "{report}");
    assert!(!sandbox.path("out/modules.json").exists() && !sandbox.path("out/1_Pooling").exists());
}

/// Where every candidate suits every anchor, nothing is left to tell apart.
#[test]
fn duplicates_are_never_negatives() {
    let sandbox = Sandbox::with_tasks();
    let same_passage = String::from_iter(
        (0..20).map(|at| format!("owl {at},{}\n", ["the cat", "The  Cat"][at % 2])),
    );
    let same_query = String::from_iter((0..20).map(|at| format!("owl,cat {at}\n")));
    let one_class = String::from_iter((0..20).map(|at| format!("cat {at},a\n")));
    for (header, rows) in
        [("query,passage", same_passage), ("query,passage", same_query), ("text,label", one_class)]
    {
        sandbox.write("a.csv", format!("{header}\n{rows}"));
        sandbox
            .run(&format!(
                "{FINETUNE} {EMBEDDING} --train-file a.csv --validation-file a.csv --max-steps 1"
            ))
            .ok();
        assert_eq!(sandbox.column(FIRST_RUN, "loss"), [0.0]);
    }
}

#[test]
fn a_step_in_passes_and_a_resumed_run_are_the_same_with_dropout() {
    let sandbox = Sandbox::with_tasks();
    let line = format!(
        "{FINETUNE} --task embedding --train-file text.txt --dropout 0.2 --max-steps 9 --logging-steps 1 --save-steps 3"
    );
    let losses = [(8, 1), (2, 4)].map(|(rows, passes)| {
        let split =
            format!("--per-device-train-batch-size {rows} --gradient-accumulation-steps {passes}");
        sandbox.run(&format!("{line} {split} --output-dir out --overwrite-output-dir")).ok();
        [sandbox.column(FIRST_RUN, "loss"), sandbox.column(FIRST_RUN, "grad_norm")].concat()
    });
    assert_close(&losses[0], &losses[1], 1e-3);
    let line = format!(
        "{line} --per-device-train-batch-size 2 --gradient-accumulation-steps 4 --output-dir resumed"
    );
    let fault =
        Fault { operation: "write", path: "checkpoint-6", errno: NO_SPACE, ..Fault::default() };
    sandbox.faulty(fault, &line).unwrap().fails(&[]);
    sandbox.run(&line).exits(0, &["resuming from"]);
    assert_eq!(sandbox.column(&FIRST_RUN.replace("out", "resumed"), "loss"), losses[1][..9]);
}

#[test]
fn a_narrower_student_follows_its_teacher() {
    let sandbox = Sandbox::with_tasks();
    sandbox.run("burn-bert-mlm train --train-data shards --output-dir wide --hidden-size 48 --max-steps 1 --device cpu").ok();
    let line = format!(
        "{FINETUNE} {EMBEDDING} --train-file text.txt --teacher wide --learning-rate 1e-3 --max-steps 100 --json"
    );
    let report = sandbox.run(&line).exits(0, &["principal components"]).json();
    let losses = sandbox.column(FIRST_RUN, "loss");
    assert!(losses[losses.len() - 1] < 0.7 * losses[0] && report["teacher"].is_f64(), "{losses:?}");
    let cut = format!("{} --keep-layers 1", line.replace("encoder", "wide").replace("100", "1"));
    sandbox.run(&cut).ok();
    assert_eq!(sandbox.json("out/config.json")["num_hidden_layers"], 1);
}

#[test]
fn compare_has_the_starting_model_and_bm25() {
    let sandbox = Sandbox::with_tasks();
    let lines = |text: String| {
        String::from_iter(
            text.lines()
                .enumerate()
                .map(|(id, text)| format!("{}\n", json!({"_id": id, "text": text}))),
        )
    };
    sandbox.write("search/owls/corpus.jsonl", lines(sandbox.read("text.txt")));
    sandbox.write("search/owls/queries.jsonl", lines("cat lives forest".into()));
    sandbox.write("search/owls/qrels/test.tsv", "query-id\tcorpus-id\tscore\n0\t0\t1\n");
    sandbox.write("search/owls/task.toml", "max-steps = 1\n");
    let table = sandbox.run("burn-bert-mlm compare encoder --tasks search").ok().stdout;
    assert!(
        ["nDCG@10", "before finetuning", "BM25"].iter().all(|word| table.contains(word))
            && !table.contains("linear"),
        "{table}"
    );
}

#[test]
fn embed_replaces_only_its_own_results_and_names_what_it_cannot_do() {
    let sandbox = Sandbox::with_tasks();
    let line = "burn-bert-mlm embed --model-name-or-path encoder --input text.txt";
    for name in ["out.npy", "out.jsonl", "out.parquet"] {
        sandbox
            .run(&format!("{line} --output {name}"))
            .exits(0, &["no embedding model", "86 vector(s) of 32"]);
        sandbox
            .run(&format!("{line} --output {name} --truncate-dim 8"))
            .exits(0, &["86 vector(s) of 8"]);
        sandbox.write(name, "mine");
        sandbox.run(&format!("{line} --output {name}")).fails(&["in the way"]);
    }
    sandbox.run(&format!("{line} --prompt-name query")).fails(&["no prompt named"]);
    let modules = ["Transformer", "LSTM"]
        .map(|class| json!({"path": "", "type": format!("sentence_transformers.models.{class}")}));
    sandbox.write("encoder/modules.json", json!(modules).to_string());
    sandbox.run(line).fails(&["LSTM as module 1 is not supported"]);
}
