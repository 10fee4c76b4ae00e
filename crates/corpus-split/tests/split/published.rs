//! Corpora in the layouts and containers in which they are published.

use parquet::data_type::{ByteArrayType, Int32Type};

use super::*;

#[track_caller]
fn assert_reads_in_silence(name: &str, content: impl AsRef<[u8]>, flags: &str, expected: &str) {
    assert_eq!(assert_reads(name, content, flags, expected).stderr, "");
}

#[test]
fn a_structure_is_warned_of_with_the_flag_that_reads_it() {
    let chinese = "天地玄黄宇宙洪荒日月盈昃辰宿列张寒来暑往秋收冬藏闰";
    for (unit, flag, expected) in [
        ("One.\nTwo.\nThree.\n\n", "--document paragraph", "One. Two. Three.\n"),
        (
            "<doc id=\"1\" title=\"A\">\nA\n\nText.\n</doc>\n",
            "--input-format wikiextractor",
            "A Text.\n",
        ),
        ("17\t\"Quoted.\"\n", "--input-format leipzig", "\"Quoted.\"\n"),
        ("{\"text\": \"A.\"}\n", "--input-format jsonl", "A.\n"),
    ] {
        for name in ["corpus", "corpus.txt"] {
            let saved = format!("\u{feff}{}", unit.repeat(9).replace('\n', "\r\n"));
            read_file(name, &saved, "").exits(0, &["warning", flag]);
            assert_reads_in_silence(name, &saved, flag, &expected.repeat(9));
        }
    }
    for (unit, words) in [
        (&*format!("{chinese}\n"), "hard-wrapped at 50"),
        ("x\tsome text\ty\n", "--input-format tsv"),
        ("# sent_id = 1\n1\tA\tDET\n2\tcat\tNOUN\n\n", "CoNLL"),
        ("<!DOCTYPE html>\n", "markup"),
    ] {
        read_file("a.txt", unit.repeat(30), "").exits(0, &[words]);
    }
    let paragraphs = "A paragraph.\n\n".repeat(30);
    assert_reads_in_silence("a.txt", paragraphs, "", &"A paragraph.\n".repeat(30));
}

#[test]
fn a_named_format_is_held_to() {
    read_file("a", "stray\n", "--input-format wikiextractor").fails(&["a:1", "outside <doc>"]);
    read_file("a", "<doc id=\"1\">\ncut", "--input-format wikiextractor")
        .fails(&["a:1", "ends inside"]);
    read_file("a-words.txt", "1\tthe\t900\n", "--input-format leipzig").fails(&["-sentences.txt"]);
    let sandbox = Sandbox::with_file("corpus/part.dat", "id,text\n1,a\n");
    read_all(&sandbox, "corpus --input-format csv").ok();
    assert_eq!(sandbox.read("out/train.txt"), "a\n");
}

#[test]
fn quotation_marks_in_tsv_are_kept_or_named() {
    let (table, text) = ("1\tPlain.\n2\t\"Quoted.\"\n", "Plain.\n\"Quoted.\"\n");
    assert_reads_in_silence("a.txt", table, "--text-column 1 --delimiter tab", text);
    assert_reads_in_silence("a.tsv", table, "--text-column 1 --no-quoting", text);
    read_file("a.tsv", table, "--text-column 1").exits(0, &["a.tsv:2", "--no-quoting"]);
    let all_quoted = "1\t\"All.\"\n2\t\"Quoted.\"\n";
    assert_reads_in_silence("a.tsv", all_quoted, "--text-column 1", "All.\nQuoted.\n");
}

#[test]
fn containers_are_read_as_their_own_tools_read_them() {
    let padded =
        [compressed("gz", "a\n"), vec![0; 70_000], compressed("gz", "b\n"), vec![0; 512]].concat();
    assert_reads_in_silence("a.txt.gz", &padded, "", "a\nb\n");
    assert_reads_in_silence("download", &padded, "", "a\nb\n");
    let mut long = zstd::Encoder::new(Vec::new(), 1).unwrap();
    long.window_log(31).and_then(|()| long.write_all(b"a\n")).and_then(|()| long.flush()).unwrap();
    assert_reads_in_silence("a.zst", long.finish().unwrap(), "", "a\n");

    let surrogates = r#"{"text": "a \ud83d\ude00 \ud83d"}"#;
    assert_reads("a.jsonl", surrogates, "", "a 😀 \u{fffd}\n")
        .exits(0, &["a.jsonl:1", "surrogate"]);
}

#[test]
fn what_is_not_read_is_named_for_what_it_is() {
    let tar = format!("{:\0<257}ustar\x0000{:\0<300}", "a.txt", "");
    for (name, content, what) in [
        ("a.tar.gz", compressed("gz", &tar), "a tar archive"),
        ("a.csv", b"PK\x03\x04\x14\0".into(), "a zip archive"),
        ("a.arrow", b"\xff\xff\xff\xff\x10\0".into(), "an Arrow file"),
        ("part-0", b"PAR1\x15\0".into(), "--input-format parquet"),
    ] {
        read_file(name, content, "--skip-invalid").fails(&[name, what]);
    }
}

#[test]
fn a_row_of_millions_of_fields_is_refused_in_little_memory() {
    let commas = ",".repeat(60_000_000);
    for (table, flags) in [
        (format!("id,text\n{commas}\n"), ""),
        (format!("text{commas}"), ""),
        (commas, "--text-column 1"),
    ] {
        let sandbox = Sandbox::with_file("a.csv", table);
        let line = format!("corpus-split a.csv --output-dir out --threads 1 {flags}");
        sandbox.limited("-v 900000", &line).fails(&["a.csv:", "limit of 100,000 fields"]);
    }
}

#[test]
fn a_folder_that_spark_wrote_gives_its_rows() {
    let sandbox = Sandbox::default();
    // Arrow gives a column without any value the type null.
    let nulls = parquet_file::<Int32Type>("int32 text (UNKNOWN)", &[&[]], &[0, 0]);
    let texts = ["a", "b"].map(Into::into);
    let texts = parquet_file::<ByteArrayType>("binary text (STRING)", &[&texts], &[1, 1]);
    sandbox.write("data/part-0.parquet", &nulls);
    sandbox.write("data/part-1.parquet", texts);
    sandbox.write("data/_common_metadata", nulls);
    sandbox.write("data/_committed_1", r#"{"added": ["part-0.parquet"]}"#);
    sandbox.write("data/_SUCCESS", "");
    read_all(&sandbox, "data").exits(0, &["left out 3", "Spark", "2 of 4 records have no text"]);
    assert_eq!(sandbox.read("out/train.txt"), "a\nb\n");
}

#[test]
fn a_source_that_came_out_empty_is_named() {
    let sandbox = Sandbox::default();
    sandbox.write("corpus/books/a.txt", "text\n");
    sandbox.write("corpus/wiki/wiki.txt", "\n");
    std::fs::create_dir_all(sandbox.path("corpus/news/2020")).unwrap();
    read_all(&sandbox, "corpus --quiet").exits(
        0,
        &["1 file(s) are empty", "corpus/wiki/wiki.txt", "1 folder(s) are empty", "corpus/news\n"],
    );
}

#[test]
fn documents_of_any_length_a_tab_in_a_sentence_and_escaped_markup_are_understood() {
    for sentences in [2, 250] {
        let text = ("One.\n".repeat(sentences) + "\n").repeat(9);
        read_file("a.txt", text, "").exits(0, &["--document paragraph"]);
    }
    let leipzig = "1\tA.\n".repeat(20) + "2\tB\tC.\n";
    read_file("a.txt", &leipzig, "").exits(0, &["--input-format leipzig"]);
    assert_reads("a.txt", &leipzig, "--input-format leipzig", &("A.\n".repeat(20) + "B\tC.\n"));
    let escaped = "<doc id=\"1\">\nR&amp;D &lt;b&gt; &amp;lt;\n</doc>\n";
    assert_reads_in_silence("a", escaped, "--input-format wikiextractor", "R&D <b> &lt;\n");
}
