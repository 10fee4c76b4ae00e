//! Tables of labelled pairs, through the real commands.

use serde_json::{Value, json};
use testkit::{Ran, SPECIALS, Sandbox};

/// `a` has the id 5, and so on.
fn write(name: &str, table: impl AsRef<[u8]>, flags: &str) -> (Sandbox, Ran) {
    let sandbox = Sandbox::default();
    sandbox.write("vocab.txt", format!("{SPECIALS}a\nb\nc\nd\n,\n"));
    sandbox.write(name, table);
    let line =
        format!("shard-writer {name} --tokenizer vocab.txt --output-dir out --max-seq-length 10");
    let ran = sandbox.run(&format!("{line} {flags}"));
    (sandbox, ran)
}

#[track_caller]
fn rows(name: &str, table: impl AsRef<[u8]>, flags: &str) -> Value {
    let (sandbox, ran) = write(name, table, flags);
    ran.ok();
    sandbox.run("hdf5-loader verify out").ok();
    sandbox.run("hdf5-loader dump out --no-shuffle --json").ok().json()
}

#[test]
fn a_pair_has_two_segments_and_is_cut_to_the_row() {
    let table = "a b\tc <sep> d\t-2.5\na a a a a a a\tb b b b\t1e3\n";
    for compression in ["none", "gzip"] {
        let found = rows("t.tsv", table, &format!("--task ranking --compression {compression}"));
        assert_eq!(found[0]["input_ids"], json!([2, 5, 6, 3, 7, 3, 8, 3, 0, 0]));
        assert_eq!(found[0]["token_type_ids"], json!([0, 0, 0, 0, 1, 1, 1, 1, 0, 0]));
        assert_eq!(found[1]["input_ids"], json!([2, 5, 5, 5, 5, 5, 3, 6, 6, 3]));
        assert!(
            found[0]["pair_labels"] == json!([-2.5]) && found[1]["pair_labels"] == json!([1e3])
        );
    }
    let (_, ran) = write("t.tsv", table, "--task ranking --json");
    let counts = ran.exits(0, &["4 of 15 tokens are cut off"]).json()["counts"].take();
    let parts = ["tokens", "special_tokens", "padding"].map(|key| counts[key].as_u64().unwrap());
    assert!(parts == [11, 7, 2] && counts["slots"] == 20);
    let literal = rows("t.tsv", "a\t<sep>\t1", "--task relevance");
    assert_eq!(literal[0]["input_ids"], json!([2, 5, 3, 1, 1, 1, 3, 0, 0, 0]));
}

#[test]
fn a_table_as_people_save_it_reads_like_the_clean_one() {
    let clean = rows("t.tsv", "a\tb, c\t0.5\nd\ta\t1\n", "--task relevance");
    let wide = "\u{feff}a\tb, c\t0.5\r\nd\ta\t1".encode_utf16().flat_map(u16::to_le_bytes);
    assert_eq!(rows("t.txt", Vec::from_iter(wide), "--task relevance"), clean);
    for (name, table, flags) in [
        ("T.TSV", "\u{feff}\r\na\tb, c\t0.5\r\n\t\t\r\n\r\nd\ta\t 1.0 \r\n", ""),
        ("t.csv", "a,\"b, c\",0.5\nd,a,1\n", ""),
        ("t.csv", "a,\"b,\nc\",.5\nd,a,1\n", ""),
        ("t.csv", "a;b, c;0,5\nd;a;1\n", ""),
        ("t.csv", "My pairs\n\nQuery;Passage;Label\na;b, c;0.5\nd;a;1\n", ""),
        ("t.csv", "Passage;Query;Label\nb, c;a;0.5\na;d;1\n", ""),
        ("t.csv", "id;label;query;passage\n7;0.5;a;b, c\n8;1;d;a\n", ""),
        ("t.csv", "passage;query;Score\nb, c;a;0.5\na;d;1\n", ""),
        ("t.csv", "query;passage;score;label\na;b, c;17;0.5\nd;a;3;1\n", ""),
        ("t.csv", "passage;query;label\na;b, c;0.5\nd;a;1\n", "--columns 0,1,2"),
        ("t.csv", "document;query;label\nb, c;a;0.5\na;d;1\n", ""),
        ("t.csv", "text;question;label\nb, c;a;0.5\na;d;1\n", ""),
        ("t.csv", "text;text_pair;label\na;b, c;0.5\nd;a;True\n", ""),
        ("t.csv", "id;question;label;answer\n7;a;0.5;b, c\n8;d;1;a\n", ""),
        ("t.csv", ";first;second;label\n0;a;b, c;0.5\n1;d;a;1\n", ""),
        ("t.csv", "0;1;2\na;b, c;0.5\nd;a;1\n", ""),
        ("t.csv", "sep=;\na;b, c;0.5\nd;a;1\n", ""),
        ("t.csv", "My pairs;;\n\na;b, c;0.5\nd;a;1\n", ""),
        ("t.csv", "a;b, c;0.5;\nd;a;1;\n", ""),
        ("part-0", "a\t7\tb, c\t8\t0.5\nd\t9\ta\t10\t1\n", "--columns 0,2,4"),
        ("t.csv", "Export\nok,Text,ID,q\n0.5,\"b, c\",1,a\n1,a,2,d\n", "--columns q,text,OK"),
    ] {
        assert_eq!(rows(name, table, &format!("--task relevance {flags}")), clean, "{table:?}");
    }
    // Cut at its commas, this row would end in a number too.
    assert_eq!(rows("t.csv", "a;b, c;0,5\n", "--task relevance")[0], clean[0]);
}

#[test]
fn a_bad_row_is_named_with_its_line_or_skipped() {
    for (row, cause) in [
        ("a\tb\tyes", "the label \"yes\" in column 2 is not a number"),
        ("a\tb\tNaN", "not a number"),
        ("a\tb\t", "not a number"),
        ("a\tb\t1,000", "may group thousands"),
        ("a\tb\t3", "the label 3 is not from 0 to 1"),
        ("a\tb", "too few columns: 2 of 3"),
        ("a\tb\tc\t1", "4 fields in a table of 3"),
    ] {
        let table = format!("a\tb\t1\n\n{row}\nc\td\t0\n");
        write("t.tsv", &table, "--task relevance").1.fails(&["t.tsv:3: ", cause]);
        let (_, ran) = write("t.tsv", &table, "--task relevance --skip-invalid --json");
        assert_eq!(ran.exits(0, &["skipped 1"]).json()["counts"]["rows"], 2);
    }
    let task = "--task ranking";
    write("t.tsv", "q\tp\tgrade\na\tb\t1", task).1.fails(&["t.tsv:1: ", "if there is a header"]);
    write("t.tsv", "a\tb\t1", "--task ranking --columns 0,2,4").1.fails(&["t.tsv:1: too few"]);
    write("t.tsv", "a\tb\t1", "--task ranking --columns 0,1").1.fails(&["three columns"]);
    write("t.csv", "query,passage,rating,score\na,b,1,2", task).1.fails(&["`rating` or `score`"]);
    write("t.csv", "query,passage,label,label\na,b,1,2", task).1.fails(&["`label` or `label`"]);
    write("t.csv", "id,query,score,text\n1,a,1,b", task).1.fails(&["does not say", "--columns"]);
    write("t.csv", "queryId,text,label\nq1,a,1", task).1.fails(&["does not say"]);
    for ids in ["Unnamed: 0,text,label\n0,a,1\n1,b,0", "a,7,1\nb,8,0"] {
        write("t.csv", ids, task).1.fails(&["only numbers", "--columns"]);
    }
    write("t.csv", "a,b,0,5\nc,d,0,75", task).1.fails(&["4 columns, and no header"]);
    write("t.tsv", "\n", task).1.fails(&["t.tsv: is empty"]);
    write("t.tsv", "\ta\t1\n", task).1.fails(&["no row has a query"]);
    write("t.jsonl", "{}", task).1.fails(&["CSV and TSV only"]);
}

#[test]
fn many_shards_are_the_same_bytes_on_any_threads() {
    let table: String =
        (0..20_000).map(|row| format!("a b c d a b c d\tc d a b\t{row}\n")).collect();
    let flags = |threads| format!("--task ranking --max-shard-size 1 --threads {threads}");
    let [one, three] = [1, 3].map(|threads| write("t.tsv", &table, &flags(threads)).0);
    assert!(one.files("out") == three.files("out") && one.path("out/shard-00002.h5").exists());
    let found = one.run("hdf5-loader dump out --no-shuffle --json").ok().json();
    let labels =
        found.as_array().unwrap().iter().map(|row| row["pair_labels"][0].as_f64().unwrap());
    assert!(labels.eq((0..20_000).map(f64::from)));
}

#[test]
fn a_column_of_ids_is_not_guessed_to_be_text() {
    for header in ["id,question,label", "query_id,doc_id,score"] {
        write("t.csv", format!("{header}\n12,a,1\n"), "--task relevance").1.fails(&["--columns"]);
    }
}
