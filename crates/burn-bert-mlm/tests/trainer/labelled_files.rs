//! Labelled files as people publish them give the rows of a clean one, or a message with the line.

use serde_json::Value;
use testkit::tasks::{Fact, conll, facts};
use testkit::{Ran, Sandbox};

pub(crate) fn run(sandbox: &Sandbox, train: &str, validation: &str, flags: &str) -> Ran {
    sandbox.run(&format!(
        "burn-bert-mlm finetune --model-name-or-path encoder --train-file {train} --validation-file \
         {validation} --output-dir out --overwrite-output-dir --learning-rate 1e-3 --seeds 1 \
         --max-steps 1 {flags}"
    ))
}

/// The task, and the hash of the texts and labels that were read.
#[track_caller]
pub(crate) fn understood(
    sandbox: &Sandbox,
    name: &str,
    content: impl AsRef<[u8]>,
    flags: &str,
) -> [Value; 2] {
    sandbox.write(name, content);
    run(sandbox, name, name, flags).ok();
    let job = sandbox.json("out/finetune.json");
    [job["settings"]["task"].clone(), job["inputs"][2].clone()]
}

pub(crate) fn rows(header: &str, row: impl Fn(usize, &Fact) -> String) -> String {
    let [train, _] = facts();
    let rows = train.iter().enumerate().map(|(index, fact)| row(index, fact) + "\n");
    format!("{header}{}", String::from_iter(rows))
}

#[test]
fn tables_of_texts() {
    let sandbox = Sandbox::with_tasks();
    let with =
        |header, separator: &str| rows(header, |_, fact| [&fact.text, fact.animal].join(separator));
    let clean = with("text,label\n", ",");
    let expected = understood(&sandbox, "clean.csv", &clean, "");
    assert_eq!(expected[0], "classification");
    let utf16 = Vec::from_iter(
        format!("\u{feff}{}", with("text\tlabel\n", "\t"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    assert_eq!(understood(&sandbox, "unicode.txt", utf16, ""), expected);
    let json = |_, fact: &Fact| {
        format!(r#"{{"Label": "{}", "n": NaN, "text": "{}"}}"#, fact.animal, fact.text)
    };
    for (name, content, flags) in [
        (
            "excel.CSV",
            format!("\u{feff}Text;\n;\n{}", with("Text;LABEL\n", ";")).replace('\n', "\r\n"),
            "",
        ),
        ("gaps.csv", format!("My labels\n\n{}", clean.replace("owl\n", "owl\n,\n\n")), ""),
        ("gaps.tsv", with("text\tlabel\n", "\t").replace("owl\n", "owl\n\n"), ""),
        (
            "pandas.csv",
            rows(",review,animal\n", |at, fact| format!("{at},\"{}\", {}", fact.text, fact.animal)),
            "",
        ),
        (
            "glue.tsv",
            rows("idx\tlabel\tsentence\n", |at, fact| {
                format!("{at}\t{}\t{}", fact.animal, fact.text)
            }),
            "",
        ),
        (
            "named.csv",
            rows("id,a,b\n", |at, fact| format!("{at},{},{}", fact.animal, fact.text)),
            "--text-column B --label-column a",
        ),
        ("bare.tsv", with("", "\t"), "--text-column 0 --label-column 1"),
        ("indexed.csv", clean.clone(), "--text-column 0 --label-column 1"),
        ("mixed.csv", clean.clone(), "--label-column 1"),
        ("records.jsonl", rows("\n", json), ""),
        (
            "array.json",
            format!("[\n{}]", rows("", json).replace("}\n{", "},\n{").replace(", \"", ",\n\"")),
            "",
        ),
        (
            "doccano.jsonl",
            rows("", |_, fact| {
                format!(
                    r#"{{"text": "{}", "label": ["{}"], "Comments": []}}"#,
                    fact.text, fact.animal
                )
            }),
            "",
        ),
        ("fasttext.txt", rows("", |_, fact| format!("__label__{} {}", fact.animal, fact.text)), ""),
        ("marked.csv", with("text,label\n", ",__label__"), ""),
        ("pipes.dat", with("text|label\n", "|"), "--delimiter |"),
    ] {
        assert_eq!(understood(&sandbox, name, content, flags), expected, "{name}");
    }

    let numbered = |end: &'static str| {
        rows("text,label\n", move |at, fact| format!("{},{}{end}", fact.text, at % 3))
    };
    let whole = understood(&sandbox, "whole.csv", numbered(""), "");
    assert_eq!(understood(&sandbox, "floats.csv", numbered(".0"), ""), whole);
    assert_eq!(whole[0], "classification");
    let decimals = numbered(".5").replace(',', ";").replace(".5", ",5");
    assert_eq!(understood(&sandbox, "decimals.csv", decimals, "")[0], "regression");
    let pairs = rows("premise,hypothesis,label\n", |_, fact| {
        format!("{},{},{}", fact.text, fact.place, fact.animal)
    });
    understood(&sandbox, "pairs.csv", pairs, "");
    assert_eq!(sandbox.json("out/finetune.json")["settings"]["pairs"], true);
    sandbox
        .run("burn-bert-mlm predict --model-name-or-path out owl")
        .exits(0, &["trained on pairs"]);
}

#[test]
fn files_of_words() {
    let sandbox = Sandbox::with_tasks();
    let [train, _] = facts();
    let clean = conll(&train);
    let expected = understood(&sandbox, "clean.conll", &clean, "");
    assert_eq!(expected[0], "tokens");
    let by_word = |before: &'static str, line: fn(usize, &str, &str) -> String| {
        rows("", move |_, fact| {
            let words = fact
                .tagged()
                .into_iter()
                .zip(1..)
                .map(|((word, tag), id)| line(id, word, tag) + "\n");
            format!("{before}{}", String::from_iter(words))
        })
    };
    let lists = |header, row: fn(Vec<&str>, Vec<&str>) -> String| {
        rows(header, move |_, fact| {
            let (words, tags) = fact.tagged().into_iter().unzip();
            row(words, tags)
        })
    };
    let conllu = by_word("# text = a b\n1-2\tab\t_\t_\t_\t_\t_\t_\t_\t_\n", |id, word, tag| {
        let node = if id == 2 { "\n2.1\tgap\t_\tX\t_\t_\t_\t_\t_\t_" } else { "" };
        format!("{id}\t{word}\tlemma\t{tag}\tNN\t_\t0\troot\t_\t_{node}")
    });
    let conll2003 = by_word("", |_, word, tag| format!("{word} NN B-NP {tag}"));
    for (name, content, flags) in [
        ("windows.conll", format!("\u{feff}\n{}", clean.trim_end()).replace('\n', "\r\n"), ""),
        ("tabs.conll", clean.replace("\n\n", "\n\t\n\n"), ""),
        ("eng.train", format!("-DOCSTART- -X- -X- O\n\n{conll2003}"), ""),
        ("train.txt", clean.replace('\t', " "), ""),
        ("headed.tsv", format!("Token\tLabel\n{clean}"), ""),
        ("ud.conllu", conllu.clone(), ""),
        ("ud.CONLLU", conllu, "--label-column UPOS"),
        (
            "uner.iob2",
            by_word("# sent_id = 1\n", |id, word, tag| format!("{id}\t{word}\t{tag}\t-\t-")),
            "",
        ),
        (
            "first.conll",
            by_word("", |_, word, tag| format!("{tag}\t{word}")),
            "--text-column 1 --label-column 0",
        ),
        (
            "lists.jsonl",
            lists("", |words, tags| format!(r#"{{"tokens": {words:?}, "ner_tags": {tags:?}}}"#)),
            "",
        ),
        (
            "python.csv",
            lists("tokens,tags\n", |words, tags| {
                let [words, tags] =
                    [words, tags].map(|items| format!("{items:?}").replace('"', "'"));
                format!("\"{words}\",{}", tags.replace(',', ""))
            }),
            "",
        ),
        ("wikiann.conll", by_word("", |_, word, tag| format!("en:{word}\t{tag}")), ""),
        (
            "germeval.tsv",
            by_word("#\ta source\t[2001-02-03]\t\n", |id, word, tag| {
                format!("{id}\t{word}\t{tag}\t{}", if word == "river" { "B-PLACE" } else { "O" })
            }),
            "",
        ),
        (
            "spaced.tsv",
            lists("words\ttags\n", |words, tags| {
                format!("{}\t{}", words.join(" "), tags.join(" "))
            }),
            "",
        ),
    ] {
        assert_eq!(understood(&sandbox, name, content, flags), expected, "{name}");
    }
    for separator in ["\t", " "] {
        let hashes = format!("#{separator}O\n#owl{separator}O\n{}", clean.replace('\t', separator));
        understood(&sandbox, "hashes.conll", hashes, "");
        let words = clean.lines().filter(|line| !line.is_empty()).count();
        assert_eq!(sandbox.json("out/finetune.json")["counts"]["train"]["labels"], words + 2);
    }
}

#[test]
fn what_flatters_or_spoils_a_score_is_named_with_its_line() {
    let sandbox = Sandbox::with_tasks();
    let dev = "text,label\nan owl,OWL\nan elk,elk\nThe cat  lives in the forest .,cat\nnothing,\n";
    sandbox.write("dev.csv", format!("{dev}{},cow\n", "a cow ".repeat(20)));
    let words = [
        "dev.csv:3: training never saw the label \"elk\"",
        "dev.csv:4: this text is also at tasks/animals/train.csv:2",
        "dev.csv:5: this row lacks a label",
        "dev.csv:6: 1 row(s), from this one on, have over 24 tokens, and are cut",
    ];
    let report =
        run(&sandbox, "tasks/animals/train.csv", "dev.csv", "--json").exits(0, &words).json();
    let counts = ["rows", "unseen_labels", "also_in_training", "too_long"];
    assert_eq!(counts.map(|key| &report["counts"]["validation"][key]), [4, 1, 1, 1]);
    assert_eq!(report["exported"]["validation"]["labels"]["elk"]["support"], 1);

    sandbox.write("dev.conll", "an\tO\nowl\tB-ANIMAL\n\nin\tO\nwoods\tI-PLACE\n");
    run(&sandbox, "tasks/entities/train.conll", "dev.conll", "")
        .exits(0, &["dev.conll:5: a broken BIO"]);
}

#[test]
fn two_spellings_of_a_label_are_one_label() {
    let sandbox = Sandbox::with_tasks();
    let table = |label: &str| format!("text,label\nthe owl,café\nthe cat,inn\nthe cow,{label}\n");
    sandbox.write("clean.csv", table("café"));
    for (label, unseen) in [("CAFÉ", 0), ("cafe\u{301}", 0), ("ｃａｆé", 0), ("café.", 1)] {
        sandbox.write("odd.csv", table(label));
        run(&sandbox, "odd.csv", "clean.csv", "--literal-labels")
            .exits(0, &["odd.csv:4", "taken as two labels"]);
        let classes = format!("into {} labels", 2 + unseen);
        run(&sandbox, "odd.csv", "clean.csv", "").exits(0, &["warning: odd.csv", &classes]);
        let report = run(&sandbox, "clean.csv", "odd.csv", "--json").ok().json();
        assert_eq!(report["counts"]["validation"]["unseen_labels"], unseen, "{label}");
    }
}

#[test]
fn a_file_that_cannot_be_read_surely_is_refused_with_the_cause() {
    let sandbox = Sandbox::with_tasks();
    let table = sandbox.read("tasks/animals/train.csv");
    let tagged = sandbox.read("tasks/entities/train.conll");
    let values = sandbox.read("tasks/sizes/train.csv");
    let cases: [(&str, String, &str, &[&str]); 15] = [
        ("short.csv", format!("{table}alone\n"), "", &["short.csv:88", "1 field(s)"]),
        ("long.csv", format!("{table}one, two,owl\n"), "", &["long.csv:88", "3 fields"]),
        ("ragged.conll", format!("a\tO\nb\n{tagged}"), "", &["ragged.conll:2", "1 field(s)"]),
        ("odd.conll", format!("a\tO\nb\tPLACE\n{tagged}"), "", &["odd.conll:2", "no BIO tag"]),
        (
            "lists.jsonl",
            r#"{"tokens": ["a", "b"], "tags": ["O"]}"#.into(),
            "",
            &["lists.jsonl:1", "2 word(s), but 1"],
        ),
        (
            "many.jsonl",
            r#"{"text": "a", "labels": [1, 2]}"#.into(),
            "--task classification",
            &["several labels", "--task multi-label"],
        ),
        (
            "nested.jsonl",
            r#"{"text": "a", "label": {"b": 1}}"#.into(),
            "",
            &["nested.jsonl:1", "no text, number or list"],
        ),
        ("value.csv", format!("{values}a,many\n"), "", &["value.csv:88", "not a number"]),
        ("same.csv", "text,label\na,x\nb,x\n".into(), "", &["every label is \"x\""]),
        ("unknown.csv", "a,b\nc,d\n".into(), "", &["no header", "a, b", "-column"]),
        (
            "two.csv",
            "text,category,intent\na,b,c\n".into(),
            "",
            &["more than one column", "--label-column"],
        ),
        (
            "years.csv",
            rows("text,label\n", |at, fact| format!("{},{}", fact.text, 1900 + at)),
            "",
            &["--task regression"],
        ),
        (
            "words.csv",
            format!("word,tag\n{}", tagged.replace('\t', ",")),
            "--task tokens --text-column word",
            &["only one word"],
        ),
        ("far.csv", table.clone(), "--label-column 7", &["no column \"7\"", "text, label"]),
        ("empty.csv", "text,label\n".into(), "", &["is empty"]),
    ];
    for (name, content, flags, words) in cases {
        sandbox.write(name, content);
        run(&sandbox, name, name, flags).fails(words);
    }
    assert!(!sandbox.path("out").exists());
    run(&sandbox, "short.csv", "long.csv", "--skip-invalid")
        .exits(0, &["skipped 1 malformed", "long.csv:88"]);
    sandbox.write("numbers.csv", "text,label\na,0\nb,1\n");
    run(&sandbox, "tasks/animals/train.csv", "numbers.csv", "")
        .fails(&["numbers.csv:2", "never saw"]);
}

#[test]
fn a_held_out_file_is_read_from_the_training_files_columns() {
    let sandbox = Sandbox::with_tasks();
    let nested = |file: &str, inner: &str| {
        let tagged = sandbox.read(&format!("tasks/entities/{file}.conll"));
        let lines = tagged
            .lines()
            .map(|line| if line.is_empty() { "\n".into() } else { format!("{line}\tO\n") });
        sandbox
            .write(file, String::from_iter(lines).replacen("\tO\tO", &format!("\tO\t{inner}"), 1));
    };
    nested("train", "O");
    nested("dev", "B-PLACE");
    let report = run(&sandbox, "train", "dev", "--json").ok().json();
    assert_eq!(report["exported"]["validation"]["labels"]["PLACE"]["support"], 22);

    sandbox.write("test.csv", "row,text\n1,the owl\n2,the cat\n");
    run(&sandbox, "tasks/sizes/train.csv", "test.csv", "")
        .fails(&["test.csv", "name for the label"]);
    sandbox.write(
        "flat.tsv",
        rows("sentence_id\twords\tlabels\n", |at, _| {
            format!("{at}\ta\tO\n{at}\tb\tB-X\n{at}\tc\tO\n{at}\td\tO")
        }),
    );
    run(&sandbox, "flat.tsv", "flat.tsv", "--task tokens").fails(&["in one sentence"]);
}

#[test]
fn predict_finds_the_texts_in_any_such_file() {
    let sandbox = Sandbox::with_tasks();
    let texts = |name: &str, content: &str, flags: &str| {
        sandbox.write(name, content);
        let line =
            format!("burn-bert-mlm predict --model-name-or-path out --json --input {name} {flags}");
        let results = sandbox.run(&line).ok().json();
        Vec::from_iter(results.as_array().unwrap().iter().map(|result| result["text"].clone()))
    };
    run(&sandbox, "tasks/animals/train.csv", "tasks/animals/dev.csv", "").ok();
    assert_eq!(texts("table.txt", "text\tlabel\nan owl\towl\n", ""), ["an owl"]);
    assert_eq!(texts("counts.csv", "id,text,tokens\n1,an owl,2\n", ""), ["an owl"]);
    assert_eq!(
        texts("commas.tsv", "id\ttext\n7\tprice, content, score\n8\tb\n", ""),
        ["price, content, score", "b"]
    );
    assert_eq!(texts("lone.csv", "text\na, b\n\"\"\nquestion\n", ""), ["a, b", "", "question"]);
    assert_eq!(texts("bare.csv", "a\nquestion\nb\n", "--text-column 0"), ["a", "question", "b"]);
    sandbox
        .run("burn-bert-mlm predict --model-name-or-path out owl --output counts.csv")
        .fails(&["in the way"]);

    run(&sandbox, "tasks/entities/train.conll", "tasks/entities/dev.conll", "").ok();
    assert_eq!(texts("lists.csv", "tokens\n\"[\"\"an\"\", \"\"owl\"\"]\"\n", ""), ["an owl"]);
    assert_eq!(
        texts("test.txt", &sandbox.read("tasks/entities/dev.conll").replace('\t', " "), "").len(),
        22
    );
}
