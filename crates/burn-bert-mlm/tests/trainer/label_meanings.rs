//! Labels are read as their author meant them, or the message asks.

use serde_json::{Value, json};
use testkit::Sandbox;
use testkit::tasks::{Fact, facts};

use crate::labelled_files::{rows, run, understood};

/// The exported labels, in the order of their ids.
fn exported(sandbox: &Sandbox) -> Vec<String> {
    let names = sandbox.json("out/config.json")["id2label"].clone();
    (0..).map_while(|id: usize| Some(names[id.to_string()].as_str()?.into())).collect()
}

/// A table whose labels go through `labels` again and again.
fn cycling(labels: &[&str]) -> String {
    rows("text\tlabel\n", |at, fact| format!("{}\t{}", fact.text, labels[at % labels.len()]))
}

/// A row's animal and, unless it is the desert, its place.
fn both(fact: &Fact) -> Vec<&'static str> {
    [fact.animal, fact.place].into_iter().filter(|&label| label != "desert").collect()
}

#[test]
fn several_labels_are_read_from_lists_cells_and_columns() {
    let sandbox = Sandbox::with_tasks();
    let lists = rows("", |_, fact| json!({"text": fact.text, "labels": both(fact)}).to_string());
    let expected = understood(&sandbox, "lists.jsonl", lists, "");
    assert_eq!(expected[0], "multi-label");
    assert_eq!(sandbox.json("out/config.json")["problem_type"], "multi_label_classification");
    let cells = |separator: &'static str| {
        rows("id\ttext\ttags\n", move |at, fact| {
            format!("{at}\t{}\t{}", fact.text, both(fact).join(separator))
        })
    };
    let names = ["owl", "cat", "cow", "frog", "forest", "river"];
    let columns = |yes: &'static str, no: &'static str| {
        rows(&format!("id,text,{},note\n", names.join(",")), move |at, fact| {
            let ticks = names.map(|name| if both(fact).contains(&name) { yes } else { no });
            format!("{},{},{},n{at}", at % 2, fact.text, ticks.join(","))
        })
    };
    let python = rows("text\tlabels\n", |_, fact| {
        format!("{}\t{:?}", fact.text, both(fact)).replace('"', "'")
    });
    let fasttext =
        rows("", |_, fact| format!("__label__{} {}", both(fact).join(" __label__"), fact.text));
    for (name, content, flags) in [
        ("bars.tsv", cells("|"), ""),
        ("semicolons.tsv", cells("; "), ""),
        ("commas.tsv", cells(", "), ""),
        ("spaces.tsv", cells(" "), "--task multi-label"),
        ("plus.tsv", cells("+"), "--label-separator +"),
        ("python.tsv", python, ""),
        ("fasttext.txt", fasttext, ""),
        ("named.csv", columns("1", "0"), "--label-column owl,cat,cow,frog,forest,river"),
        ("floats.csv", columns("1.0", "0.0"), ""),
        ("truths.csv", columns("TRUE", "FALSE"), ""),
        ("sums.csv", columns("1", "0") + ",Total,22,21,21,22,29,29,\n", ""),
        ("ticks.csv", columns("x", ""), ""),
    ] {
        assert_eq!(understood(&sandbox, name, content, flags), expected, "{name}");
    }
    assert_eq!(exported(&sandbox), names);
    understood(&sandbox, "aspects.csv", columns("1", "0").replacen("owl", "quality", 1), "");
    assert_eq!(exported(&sandbox).len(), names.len());
    let one_hot =
        rows("text,1.0,2.5\n", |at, fact| format!("{},{},{}", fact.text, at % 2, 1 - at % 2));
    assert_eq!(understood(&sandbox, "one-hot.csv", one_hot, "")[0], "classification");
    assert_eq!(exported(&sandbox), ["1.0", "2.5"]);
    understood(&sandbox, "bins.tsv", cycling(&["[0, 10]", "[10, 20]"]), "--literal-labels");
    assert_eq!(exported(&sandbox), ["[0, 10]", "[10, 20]"]);

    sandbox.write("stray.csv", columns("1", "0").replacen(",1,0,0,0,", ",2,0,0,0,", 1));
    run(&sandbox, "stray.csv", "stray.csv", "").fails(&[
        "stray.csv:",
        "\"owl\"",
        "neither 0 nor 1",
    ]);
    run(&sandbox, "bars.tsv", "bars.tsv", "--task classification")
        .exits(0, &["seems to part several labels"]);
}

#[test]
fn each_kind_of_cell_gives_its_task_and_labels() {
    let sandbox = Sandbox::with_tasks();
    let cases: [(&[&str], &str, &[&str], u64); 19] = [
        (&["1", "2", "4", "27", "1,2", "4,27"], "multi-label", &["1", "2", "4", "27"], 86),
        (&["a", "b", "a|b", "b|a"], "multi-label", &["a", "b"], 86),
        (&["[0, 1, 1]", "[1, 0, 0]", "[0, 0, 0]"], "multi-label", &["0", "1", "2"], 86),
        (&["food, drink", "hotels, inns"], "classification", &["food, drink", "hotels, inns"], 86),
        (
            &["very bad", "bad", "good", "very good"],
            "classification",
            &["bad", "good", "very bad", "very good"],
            86,
        ),
        (
            &["yes", "no", "NA", "yes", "no", "#N/A", "yes", "-"],
            "classification",
            &["no", "yes"],
            54,
        ),
        (&["+", "-"], "classification", &["+", "-"], 86),
        (&["none", "abuse"], "classification", &["abuse", "none"], 86),
        (&["0", "1", "2", "-1"], "classification", &["0", "1", "2"], 65),
        (&["1", "-1"], "classification", &["-1", "1"], 86),
        (&["1", "0", "-1"], "classification", &["-1", "0", "1"], 86),
        (&["1", "0", "1.00", "TRUE", "false"], "classification", &["0", "1"], 86),
        (&["Good", "Good", "good", "bad"], "classification", &["Good", "bad"], 86),
        (&["1.1", "1.2.1", "1.10", "2.0"], "classification", &["1.1", "1.10", "1.2.1", "2.0"], 86),
        (&["12.4%", "3%", "50.0%"], "regression", &["label"], 86),
        (&["1", "2,5", "3,5", "5"], "regression", &["label"], 86),
        (&["0,05", "1,25", "3,10"], "regression", &["label"], 86),
        (&["0.5", "-1", "NaN", "2.25"], "regression", &["label"], 65),
        (&["1.50", "2.25", "3.10"], "regression", &["label"], 86),
    ];
    for (cells, task, labels, rows) in cases {
        assert_eq!(understood(&sandbox, "t.tsv", cycling(cells), "")[0], task, "{cells:?}");
        assert_eq!(exported(&sandbox), labels, "{cells:?}");
        assert_eq!(sandbox.json("out/finetune.json")["counts"]["train"]["rows"], rows, "{cells:?}");
    }
}

#[test]
fn amounts_are_read_with_any_grouping_of_thousands() {
    let sandbox = Sandbox::with_tasks();
    let expected = understood(&sandbox, "t.tsv", cycling(&["1250.5", "12000.25", "3"]), "");
    assert_eq!(expected[0], "regression");
    for cells in [
        ["1,250.5", "$12,000.25", "3"],
        ["1.250,5", "12.000,25 €", "3"],
        ["1\u{a0}250,5", "12 000,25", "3"],
    ] {
        assert_eq!(understood(&sandbox, "t.tsv", cycling(&cells), ""), expected, "{cells:?}");
    }
}

#[test]
fn a_doubtful_label_gets_a_question_and_either_answer_works() {
    let sandbox = Sandbox::with_tasks();
    let cases: [(&[&str], _); 6] = [
        (&["1.1", "1.2", "1.10"], [("--task classification", 3), ("--task regression", 1)]),
        (
            &["a|b|c", "a|b|d", "e|f|g", "e|f|h"],
            [("--task classification", 4), ("--task multi-label", 8)],
        ),
        (&["EU", "AS", "NA"], [("--literal-labels", 3), ("--missing-label=NA", 2)]),
        (
            &["founder", "spouse", "n/a", "n/a", "n/a"],
            [("--literal-labels", 3), ("--missing-label=n/a", 2)],
        ),
        (
            &["0", "1", "0", "1", "0", "1", "0", "1", "0", "-1"],
            [("--literal-labels", 3), ("--missing-label=-1", 2)],
        ),
        (
            &["sport|golf", "sport|polo", "art|film", "art|jazz"],
            [("--task classification", 4), ("--task multi-label", 6)],
        ),
    ];
    for (cells, answers) in cases {
        sandbox.write("t.tsv", cycling(cells));
        run(&sandbox, "t.tsv", "t.tsv", "").fails(&answers.map(|(flag, _)| flag));
        for (flag, labels) in answers {
            run(&sandbox, "t.tsv", "t.tsv", flag).ok();
            assert_eq!(exported(&sandbox).len(), labels, "{cells:?} {flag}");
        }
    }
}

#[test]
fn a_total_and_a_row_without_text_are_not_trained_on() {
    let sandbox = Sandbox::with_tasks();
    for labels in [&["0", "1"], &["0.5", "1.25"]] {
        let expected = understood(&sandbox, "clean.tsv", cycling(labels), "");
        sandbox.write("t.tsv", cycling(labels) + " \t1\nTotal:\t43\n");
        run(&sandbox, "t.tsv", "t.tsv", "")
            .exits(0, &["t.tsv:88: this row has no text", "t.tsv:89: this row sums up"]);
        assert_eq!(sandbox.json("out/finetune.json")["inputs"][2], expected[1]);
    }
    sandbox.write(
        "t.csv",
        rows("text,body,label\n", |_, fact| format!(",{},{}", fact.text, fact.animal)),
    );
    run(&sandbox, "t.csv", "t.csv", "")
        .fails(&["no row has a text in column text", "--text-column"]);
}

#[test]
fn a_second_text_is_read_or_named() {
    let sandbox = Sandbox::with_tasks();
    let table = |header| {
        rows(header, |at, fact| {
            format!("{}\t{at}\t{at}\t{}\tcold, wet, late, and {}", at % 2, fact.text, fact.text)
        })
    };
    for header in
        ["label\tid\tidx\tquestion\tanswer\n", "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n"]
    {
        understood(&sandbox, "t.tsv", table(header), "");
        assert_eq!(sandbox.json("out/finetune.json")["settings"]["pairs"], true);
    }
    sandbox.write("t.tsv", table("label\tid\tidx\ttext\ttitle\n"));
    run(&sandbox, "t.tsv", "t.tsv", "")
        .exits(0, &["the text in title is not read", "--text-column text,title"]);
    sandbox.write(
        "t.csv",
        rows("text,reply,label\n", |at, fact| format!("{},猫头鹰住在森林里,{}", fact.text, at % 2)),
    );
    run(&sandbox, "t.csv", "t.csv", "").exits(0, &["the text in reply is not read"]);
    understood(
        &sandbox,
        "t.csv",
        rows("question,answer\n", |_, fact| format!("{},{}", fact.text, fact.animal)),
        "",
    );
    assert_eq!(exported(&sandbox), ["cat", "cow", "frog", "owl"]);
    sandbox.write("t.tsv", table("Q\tI\tJ\tS\tT\n"));
    run(&sandbox, "t.tsv", "t.tsv", "").fails(&["Q, I, J, S, T"]);
}

#[test]
fn entities_with_offsets_become_words_and_tags() {
    let sandbox = Sandbox::with_tasks();
    let text = |fact: &Fact| format!("é {}, {}.", fact.animal, fact.place);
    let spans = |fact: &Fact| {
        let place = 4 + fact.animal.len();
        [(2, place - 2, "ANIMAL"), (place, place + fact.place.len(), "PLACE")]
    };
    let file = |key: &'static str, entities: fn([(usize, usize, &str); 2]) -> Value| {
        rows("", move |_, fact| json!({"text": text(fact), key: entities(spans(fact))}).to_string())
    };
    let expected = understood(&sandbox, "doccano.jsonl", file("label", |spans| json!(spans)), "");
    let scores = sandbox.json("out/finetune.json");
    assert!(expected[0] == "tokens" && scores["counts"]["train"]["labels"] == 5 * 86);
    assert_eq!(scores["best"]["validation"]["labels"]["PLACE"]["support"], 86);
    assert_eq!(exported(&sandbox), ["B-ANIMAL", "B-PLACE", "O"]);
    let studio = rows("text\tlabel\n", |_, fact| {
        let spans = spans(fact)
            .map(|(start, end, kind)| json!({"start": start, "end": end, "labels": [kind]}));
        format!("{}\t{}", text(fact), json!(spans))
    });
    for (name, content, flags) in [
        (
            "relations.jsonl",
            file("entities", |spans| {
                spans.map(|(start, end, kind)| json!({"start_offset": start, "end_offset": end, "label": kind})).into()
            }),
            "",
        ),
        (
            "spans.jsonl",
            file(
                "spans",
                |[a, b]| json!({"start": [a.0, b.0], "end": [a.1, b.1], "label": [a.2, b.2]}),
            ),
            "",
        ),
        ("spacy.jsonl", file("label", |spans| json!({"entities": spans})), "--task tokens"),
        (
            "inside.jsonl",
            file("label", |[a, b]| json!([[a.0 + 1, a.1, a.2], b, [b.0, b.0 + 1, "X"]])),
            "",
        ),
        ("studio.tsv", studio, ""),
    ] {
        assert_eq!(understood(&sandbox, name, content, flags), expected, "{name}");
    }
    run(&sandbox, "inside.jsonl", "inside.jsonl", "").exits(0, &["inside a word", "overlaps"]);
    for (entity, words) in [
        (json!([0, 99, "X"]), "from 0 to 99"),
        (json!({"start": 1, "end": 3, "text": "owl", "label": "X"}), "point at"),
    ] {
        sandbox.write("t.jsonl", json!({"text": "an owl", "label": [entity]}).to_string());
        run(&sandbox, "t.jsonl", "t.jsonl", "").fails(&["t.jsonl:1", words]);
    }
}

#[test]
fn tags_without_prefixes_are_scored_by_spans() {
    let sandbox = Sandbox::with_tasks();
    let bare = testkit::tasks::conll(&facts()[0]).replace("B-", "").replace("I-", "");
    sandbox.write("t.conll", bare);
    let report = run(&sandbox, "t.conll", "t.conll", "--json").ok().json();
    assert!(
        report["metric"] == "f1"
            && report["exported"]["validation"]["labels"]["PLACE"]["support"] == 86
    );
}

#[test]
fn other_tools_formats_are_refused_by_name() {
    let sandbox = Sandbox::with_tasks();
    for (name, content, words) in [
        (
            "t.jsonl",
            r#"{"text": "a", "label": "x", "answer": "reject", "_task_hash": 1}"#,
            "Prodigy",
        ),
        ("t.json", r#"[{"data": {"text": "a"}, "annotations": []}]"#, "JSON-MIN"),
        ("t.tsv", "#FORMAT=WebAnno TSV 3.3\n", "WebAnno"),
        ("t.ann", "T1\tPER 0 3\tAda\n", "brat"),
        ("t.ods", "PK", "save it as .xlsx"),
    ] {
        sandbox.write(name, content);
        run(&sandbox, name, name, "").fails(&[words]);
    }
}

#[test]
fn text_that_the_model_cannot_read_is_reported() {
    let sandbox = Sandbox::with_tasks();
    sandbox.write("t.csv", "text,label\nхорошо,a\nплохо,b\n");
    let warning = "100% of the tokens are unknown";
    run(&sandbox, "t.csv", "t.csv", "").exits(0, &[warning]);
    sandbox.run("burn-bert-mlm predict --model-name-or-path out хорошо").exits(0, &[warning]);
}
