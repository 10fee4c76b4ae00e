//! `predict` streams, keeps its input's columns, and writes what lines up with that input.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;
use testkit::tasks::facts;
use testkit::{Ran, Sandbox, assert_close};

use crate::labelled_files::{rows, run, understood};

const PREDICT: &str = "burn-bert-mlm predict --model-name-or-path out";

fn finetuned(task: &str, extension: &str) -> Sandbox {
    let sandbox = Sandbox::with_tasks();
    let file = format!("tasks/{task}/train.{extension}");
    run(&sandbox, &file, &file, "").ok();
    sandbox
}

#[test]
fn a_piped_line_is_answered_before_the_next_arrives() {
    let sandbox = finetuned("animals", "csv");
    for (flags, lines) in [
        ("", ["a\n", "the cow\r\n"]),
        ("--input -", ["a\n", "the cow\r\n"]),
        ("--input - --input-format csv", ["id,text\r\n1,a\r\n", "2,the cow\r\n"]),
        ("--input - --input-format jsonl", ["{\"text\": \"a\"}\n", "{\"text\": \"the cow\"}\n"]),
    ] {
        let mut child =
            sandbox.command(&format!("{PREDICT} {flags}")).stdin(Stdio::piped()).spawn().unwrap();
        let (mut input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let (sender, answers) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().try_for_each(|line| sender.send(line.unwrap()))
        });
        for (line, text) in lines.into_iter().zip(["\ta", "\tthe cow"]) {
            input.write_all(line.as_bytes()).unwrap();
            let answer = answers.recv_timeout(std::time::Duration::from_secs(60)).expect(flags);
            assert!(answer.ends_with(text), "{flags}: {answer}");
        }
        drop(input);
        Ran::from(child.wait_with_output().unwrap()).ok();
    }
}

/// Holding the results took a tagger a hundred times the file's size.
#[test]
fn memory_does_not_grow_with_the_input() {
    let sandbox = finetuned("entities", "conll");
    let peak_kb = |copies: usize| -> u64 {
        sandbox.write("texts.txt", sandbox.read("text.txt").repeat(copies));
        let script = "grep VmHWM /proc/$PPID/status > peak.txt";
        let fault = testkit::faults::Fault {
            operation: "rename",
            path: "all.jsonl",
            script,
            ..Default::default()
        };
        sandbox
            .faulty(fault, &format!("{PREDICT} --threads 1 --input texts.txt --output all.jsonl"))
            .unwrap()
            .ok();
        assert_eq!(sandbox.read("all.jsonl").lines().count(), 86 * copies);
        sandbox.read("peak.txt").split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    // Even the small input has more chunks than are read, answered and written at one time.
    let (small, large) = (peak_kb(100), peak_kb(500));
    assert!(large < small + 20_000, "{small} kB, and then {large} kB");
}

#[test]
fn a_texts_scores_depend_on_neither_its_neighbours_nor_the_threads_in_any_precision() {
    let sandbox = finetuned("animals", "csv");
    let text = sandbox.read("text.txt");
    sandbox.write("backwards.txt", Vec::from_iter(text.lines().rev()).join("\n"));
    let scores = |flags: String| {
        let answers = sandbox.run(&format!("{PREDICT} --json {flags}")).ok().json();
        Vec::from_iter(answers.as_array().unwrap().iter().map(|one| one["score"].as_f64()))
    };
    let [exact, rounded @ ..] = ["f32", "bf16", "int8"].map(|precision| {
        let forwards = scores(format!("--precision {precision} --threads 1 --input text.txt"));
        let backwards =
            scores(format!("--precision {precision} --threads 3 --input backwards.txt"));
        assert!(forwards.iter().eq(backwards.iter().rev()), "{precision}");
        Vec::from_iter(forwards.into_iter().flatten())
    });
    for scores in rounded {
        assert_ne!(scores, exact);
        assert_close(&scores, &exact, 0.01);
    }
}

#[test]
fn nothing_is_trained_in_int8() {
    let sandbox = Sandbox::with_tasks();
    let file = "tasks/animals/train.csv";
    run(&sandbox, file, file, "--precision int8")
        .fails(&["int8 is for running a model", "predict"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn each_row_gets_a_result_with_its_other_columns() {
    let sandbox = finetuned("animals", "csv");
    sandbox.write("new.csv", "id,Label,Body\nA1,x,the owl\n,,\n\nA2,y,a;=1+1;b ;-)\n\n");
    sandbox.run(&format!("{PREDICT} --input new.csv --output a.csv")).exits(0, &["4 result(s)"]);
    let written = sandbox.read("a.csv");
    let [header, first, empty, blank, last] = Vec::from_iter(written.lines())[..] else {
        panic!("{written}")
    };
    assert_eq!(
        [header, empty, blank],
        ["line,Body,label,score,id,input_Label", "3,,,,,", "4,,,,,"]
    );
    assert!(first.starts_with("2,the owl,") && first.ends_with(",A1,x"), "{first}");
    assert!(last.starts_with("5,\"a;'=1+1;b ;-)\","), "{last}");
    sandbox.write("a.csv", written.replace("A1", "B1"));
    sandbox
        .run(&format!("{PREDICT} --input new.csv --output a.csv"))
        .exits(0, &["kept as a.csv.changed"]);

    let others = json!({"id": 12345678901234567890_u64, "meta": {"seen": [true, null]}});
    sandbox.write("new.jsonl", others.to_string().replacen('{', r#"{"text": "the owl", "#, 1));
    sandbox.run(&format!("{PREDICT} --input new.jsonl --output a.jsonl")).ok();
    assert_eq!(sandbox.json("a.jsonl")["columns"], others);

    assert!(
        std::process::Command::new("mkfifo")
            .arg(sandbox.path("pipe.csv"))
            .status()
            .unwrap()
            .success()
    );
    sandbox.run(&format!("{PREDICT} owl --output pipe.csv")).fails(&["is in the way"]);
}

#[test]
fn the_columns_that_the_model_was_trained_on_are_read_again() {
    let sandbox = Sandbox::with_tasks();
    let table = rows("text,english,label\n", |at, fact| {
        format!("el animal {at},{},{}", fact.text, fact.animal)
    });
    let predict = format!("{PREDICT} --input t.csv --json");
    understood(&sandbox, "t.csv", &table, "--text-column english");
    assert_eq!(sandbox.run(&predict).ok().json()[0]["text"], facts()[0][0].text);
    understood(
        &sandbox,
        "t.csv",
        table.replace("text,english", "premise,hypothesis"),
        "--text-column hypothesis,premise",
    );
    assert_eq!(sandbox.run(&predict).ok().json()[0]["text_pair"], "el animal 0");
    sandbox.write("t.csv", &table);
    sandbox.run(&predict).exits(0, &["trained on column hypothesis and premise"]);
}

#[test]
fn several_labels_come_from_the_likeliest_down() {
    let sandbox = finetuned("animals", "csv");
    let result = sandbox.run(&format!("{PREDICT} owl --top-k 9 --json")).ok().json()[0].clone();
    let scores = Vec::from_iter(
        result["labels"].as_array().unwrap().iter().map(|label| label["score"].as_f64().unwrap()),
    );
    assert!(
        scores.len() == 4
            && scores.is_sorted_by(|a, b| a >= b)
            && (scores.iter().sum::<f64>() - 1.0).abs() < 1e-5
    );
    assert_eq!(result["labels"][0], json!({"label": result["label"], "score": result["score"]}));
    sandbox.run(&format!("{PREDICT} owl --top-k 2 --output a.tsv")).ok();
    assert!(sandbox.read("a.tsv").starts_with("line\ttext\tlabel\tscore\tlabel_2\tscore_2\n"));

    sandbox.write(
        "t.csv",
        rows("text,labels\n", |_, fact| format!("{},{}|{}", fact.text, fact.animal, fact.place)),
    );
    let flags = "--learning-rate 5e-3 --seeds 1 --max-steps 150 --per-device-train-batch-size 8 --precision f32";
    let files =
        "--train-file t.csv --validation-file t.csv --output-dir out --overwrite-output-dir";
    sandbox
        .run(&format!("burn-bert-mlm finetune --model-name-or-path encoder {files} {flags}"))
        .ok();
    let printed = sandbox.run_with(PREDICT, &["the cow is in the river ."]).ok().stdout;
    assert!(printed.starts_with("cow|river\t") || printed.starts_with("river|cow\t"), "{printed}");
}

#[test]
fn conllu_comes_back_with_only_its_tags_changed() {
    let sandbox = Sandbox::with_tasks();
    let conllu = |tags: [&str; 2], misc: &str| {
        let [a, b] = tags;
        format!(
            "# text = the owl\n1-2\ttheowl\t_\t_\t_\t_\t_\t_\t_\t_\n1\tthe\tthe\tDET\t{a}\t_\t2\tdet\t_\t_\n2\towl\towl\tNOUN\t{b}\t_\t0\troot\t_\t{misc}\n\n"
        )
    };
    let gold = conllu(["DT", "NN"], "SpaceAfter=No").repeat(2);
    sandbox.write("gold.conllu", &gold);
    let flags = "--label-column xpos --learning-rate 1e-2 --seeds 1 --max-steps 30 --precision f32";
    let files = "--train-file gold.conllu --validation-file gold.conllu --output-dir out";
    sandbox
        .run(&format!("burn-bert-mlm finetune --model-name-or-path encoder {files} {flags}"))
        .ok();
    sandbox
        .write("new.conllu", conllu(["_", "_"], "SpaceAfter=No").repeat(2).replace('\n', "\r\n"));
    sandbox.run(&format!("{PREDICT} --input new.conllu --output tagged.conllu")).ok();
    assert_eq!(sandbox.read("tagged.conllu"), gold);

    run(&sandbox, "tasks/entities/train.conll", "tasks/entities/dev.conll", "").ok();
    sandbox.run(&format!("{PREDICT} --input gold.conllu --output tagged.conllu")).ok();
    assert!(sandbox.read("tagged.conllu").contains("\tNOUN\tNN\t_\t0\troot\t_\tSpaceAfter=No|NE="));
    sandbox
        .run(&format!("{PREDICT} owl --output words.conllu"))
        .fails(&["only by a tagger, for CoNLL"]);
}

#[test]
fn a_models_name_cannot_break_the_comparisons_picture() {
    let sandbox = Sandbox::with_tasks();
    sandbox.copy("encoder", "m\u{ffff}");
    sandbox
        .run("burn-bert-mlm compare m\u{ffff} --text text.txt --max-text-bytes 100 --output-dir c")
        .ok();
    assert!(!sandbox.read("c/compare.svg").contains('\u{ffff}'));
}
