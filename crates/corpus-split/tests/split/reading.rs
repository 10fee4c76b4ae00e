//! Files as people save them give the documents of the clean file, or a message with the cause.

use parquet::data_type::ByteArrayType;

use super::*;

const CLEAN: &str = "Première ligne, \"citée\"; null\nNA\nlast one\n";

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn line_ends_marks_and_blank_lines_change_nothing_in_any_format() {
    let csv = "id,text\n1,\"Première ligne, \"\"citée\"\"; null\"\n2,NA\n3,\"last\none\"\n";
    let tsv = "text\tid\nPremière ligne, \"citée\"; null\t1\nNA\t2\nlast one\t3\n";
    let jsonl = "{\"text\": \"Premi\\u00e8re ligne, \\\"citée\\\"; null\"}\n{\"Text\":\"NA\"}\n{\"text\":\"last\\r\\none\"}\n";
    for (name, text) in [("a.TXT", CLEAN), ("a.Csv", csv), ("a.tsv", tsv), ("a.jsonl", jsonl)] {
        let marked = format!("\u{feff}{text}");
        for saved in [
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            text.trim_end().into(),
            format!("\n{}", text.replace('\n', "\n \n")),
            marked.clone(),
        ] {
            assert_reads(name, saved, "", CLEAN);
        }
        assert_reads(name, utf16(&marked, u16::to_le_bytes), "", CLEAN);
        assert_reads(name, utf16(&marked, u16::to_be_bytes), "--encoding latin1", CLEAN);
        assert_reads(name, utf16(text, u16::to_le_bytes), "--encoding utf-16le", CLEAN);
        assert_refused(name, utf16(text, u16::to_le_bytes), "", &[":1:", "--encoding"]);
    }
}

#[test]
fn documents_are_lines_paragraphs_or_files() {
    let text = "a\u{2028}b\u{85}c\nd\te\n\n\nf\u{2029}g\n";
    assert_reads("a.txt", text, "", "a b c\nd\te\nf g\n");
    assert_reads("a.txt", text, "--document paragraph", "a b c d\te\nf g\n");
    assert_reads("a.txt", text, "--document file", "a b c d\te f g\n");
    assert_reads("a.txt", "字".repeat(900_000), "", &("字".repeat(900_000) + "\n"));
    assert_refused("a.txt", "x".repeat(3 << 20), "", &["a.txt", "without a space"]);
}

#[test]
fn bad_bytes_are_refused_with_their_line_and_read_with_the_named_flags() {
    let legacy = b"good\r\ncaf\xe9\r\nfine";
    assert_refused("a.txt", legacy, "", &["a.txt:2:", "0xE9", "--encoding", "--skip-invalid"]);
    assert_reads("a.txt", legacy, "--encoding latin1", "good\ncafé\nfine\n");
    let ran = assert_reads("a.txt", legacy, "--skip-invalid", "good\nfine\n");
    assert_eq!(records(&ran, "invalid"), 1);
    assert_reads("a.txt", legacy, "--skip-invalid --document paragraph", "good fine\n");
    assert_refused("a.txt", b"ok\n\x81\x20\n", "--encoding shift_jis", &["a.txt:2:", "Shift_JIS"]);
    let long = "word ".repeat(300_000);
    let damaged = [long.as_bytes(), b"b\xffd ", long.as_bytes()].concat();
    let ran =
        assert_reads("a.txt", damaged, "--skip-invalid", &format!("{long}{}\n", long.trim_end()));
    assert_eq!(records(&ran, "invalid"), 1);
    assert_refused("a.csv", b"text\nok\ncaf\xe9\n", "", &["a.csv:3:", "--encoding"]);
}

#[test]
fn tables() {
    let titled = "Export of \"May\nsep=;\n\nId; TEXT ;n\n1;a, b;2\n;;\n2;;3\n3; \"c;d\" ;4;\n";
    let ran = assert_reads("a.csv", titled, "", "a, b\nc;d\n");
    assert_eq!(["header", "blank", "without_text"].map(|fate| records(&ran, fate)), [4, 1, 1]);
    assert_reads("a.csv", "text\na, b; c\n\"d, e\"\n", "", "a, b; c\nd, e\n");
    assert_reads("a.csv", "id\ttext\n1\ta,b\n", "", "a,b\n");
    assert_reads("a.csv", "id|body\n1|a,b\n", "--delimiter | --text-column Body", "a,b\n");
    assert_reads("a.csv", "1;a, b\n2;c\n", "--text-column 1", "a, b\nc\n");
    assert_reads("a.csv", "1,\"a\nb\"\n2,c\n", "--text-column 1", "a b\nc\n");
    assert_refused("a.csv", "1;a,b\n2;c,d\n", "--text-column 1", &["--delimiter"]);
    assert_refused("a.csv", "1,a\n", "--text-column 2", &["no column 2"]);
    assert_refused("a.csv", "id;body\n1;a\n", "", &["no column is named \"text\"", "id, body"]);
    assert_refused("a.csv", "text,Text\na,b\n", "", &["a.csv:1:", "more than once"]);
    assert_refused("a.csv", "id,text\n1,a\n2,b, c\n", "", &["a.csv:3:", "3 fields"]);

    let text_as_value = "id,body,kind\n1,a,image\n2,b,text\n3,c,video\n";
    assert_refused("a.csv", text_as_value, "", &["id, body, kind"]);
    let inner_quotes = "id,text,n\n1,\"He said \"no\", ok\"\n";
    assert_refused("a.csv", inner_quotes, "", &["a.csv:2:", "closing quote"]);
    assert_refused("a.csv", "Hello, world\nBye, you\n", "--text-column 0", &["--delimiter"]);
    assert_reads("a.csv.001", "Text\nid,text\n1,a\nid,text\n2,b\n", "", "a\nb\n");

    let unclosed = "id,text\n1,a\n2,\"b\n3,c\n4,\"d\"\n";
    assert_refused("a.csv", unclosed, "", &["a.csv:3:", "quote", "not closed"]);
    assert_reads("a.csv", unclosed, "--skip-invalid", "a\nc\nd\n");
}

#[test]
fn tsv_with_and_without_quoting() {
    let raw = "id\ttext\n1\t\"Well,\" she said.\n2\t\"It opens here\n3\tand ends here\"\n4\t\"never closed\n";
    let as_written = "\"Well,\" she said.\n\"It opens here\nand ends here\"\n\"never closed\n";
    assert_reads("a.tsv", raw, "", as_written);
    let quoted = "id\ttext\n1\t\"two\nlines \"\"q\"\"\"\n2\t\"a\tb\"\n";
    assert_reads("a.tsv", quoted, "", "two lines \"q\"\na\tb\n");
    assert_reads("a.tsv", "a\tb\ttext\n\"x\ty\"\tz\n", "", "z\n");
}

#[test]
fn json_lines() {
    let sparse = "{\"text\":\"a\"}\n{\"text\":null}\n{\"text\":\"\"}\n{\"id\":1}\n{\"text\":7}\n";
    assert_eq!(records(&assert_reads("a.jsonl", sparse, "", "a\n7\n"), "without_text"), 3);
    assert_reads("a.jsonl", r#"{"text":"a\u0000b","other":"\ud83d"}"#, "", "a b\n");
    assert_refused("a.json", "[\n{\"text\":\"a\"}\n]\n", "", &["a.json:1:", "one object a line"]);
    let deep = format!("{{\"text\":{}", "[".repeat(100_000));
    for (lines, words) in [
        ("{\"body\":\"a\",\"id\":1}\n", ["no record has \"text\"", "body, id"]),
        ("{\"text\":\"a\"}\n{\"text\":\"b\n", ["a.jsonl:2:", "--skip-invalid"]),
        ("{\"text\":[\"a\"]}\n", ["a.jsonl:1:", "a list"]),
        (&deep, ["a.jsonl:1:", "not a JSON object"]),
    ] {
        assert_refused("a.jsonl", lines, "", &words);
    }
}

#[test]
fn json_lines_from_python_may_hold_nan() {
    let lines = [
        r#"{"score": NaN, "text": "NaN is \"NaN\", é \\", "range": [-Infinity, Infinity]}"#,
        r#"{"text": NaN}"#,
        r#"{"NaN": {"deep": NaN}, "text": "to Infinity"}"#,
    ];
    let ran = assert_reads("a.jsonl", lines.join("\n"), "", "NaN is \"NaN\", é \\\nto Infinity\n");
    assert_eq!(records(&ran, "without_text"), 1);
    assert_refused("a.jsonl", lines[1], "", &["holds no text", "--text-column"]);
    for broken in [r#"{"a": NaN, "text": "open"#, r#"{"a": NaNa, "text": "b"}"#, "NaN"] {
        assert_refused("a.jsonl", broken, "", &["a.jsonl:1:", "not a JSON object"]);
    }
}

#[test]
fn every_stream_of_an_archive_is_read_and_a_truncated_one_is_refused() {
    for extension in ["gz", "bz2", "xz", "zst"] {
        let pack = |text| compressed(extension, text);
        let (name, both) =
            (format!("a.csv.{extension}"), [pack("id,text\n1,a\n"), pack("2,b\n")].concat());
        assert_reads(&name, &both, "", "a\nb\n");
        assert_refused(&name, &both[..both.len() - 5], "--skip-invalid", &[&name, "truncated"]);
    }
}

#[test]
fn parquet_with_nulls_and_several_row_groups() {
    let groups = [&["a\nb".into()][..], &["é".into()]];
    let file = parquet_file::<ByteArrayType>("binary Text (UTF8)", &groups, &[0, 1]);
    assert_eq!(records(&assert_reads("a.parquet", &file, "", "a b\né\n"), "without_text"), 2);
    assert_reads("a.parquet.gz", &file, "", "a b\né\n");
    assert_reads("a.parquet.zst", zstd::encode_all(&file[..], 1).unwrap(), "", "a b\né\n");
    assert_refused("a.parquet", &file, "--text-column body", &["the columns are: Text"]);
    assert_refused("a.parquet", &file[..file.len() - 9], "", &["not a whole Parquet file"]);
}

#[test]
fn a_folder_is_walked_in_order_and_what_is_left_out_is_said() {
    let sandbox = Sandbox::default();
    (0..300).for_each(|n| sandbox.write(&format!("in/b/{n:03}.txt"), format!("{n}")));
    sandbox.write("in/a.csv", "text\nfirst");
    for other in ["in/.hidden.txt", "in/.git/config", "in/picture.png"] {
        sandbox.write(other, "no");
    }
    std::os::unix::fs::symlink("..", sandbox.path("in/b/loop")).unwrap();
    std::os::unix::fs::symlink("a.csv", sandbox.path("in/c.csv")).unwrap();
    let command = "corpus-split in --output-dir in/out --validation-fraction 0 --threads 2";
    sandbox
        .limited("-n 32", command)
        .exits(0, &["2 hidden", "1 link(s)", "picture.png", "1 file(s) already read"]);
    let expected: String = (0..300).map(|n| format!("{n}\n")).collect();
    assert_eq!(sandbox.read("in/out/train.txt"), format!("first\n{expected}"));
    sandbox.run(command).exits(0, &["up to date"]);
    sandbox.run("corpus-split in --output-dir in").fails(&["both an input and the output"]);
}

#[test]
fn hard_wrapped_text_gets_a_warning() {
    let wrapped = "this line runs on to the right margin of the page and then it just\n".repeat(40);
    read_file("wrapped.txt", wrapped, "").exits(0, &["--document paragraph"]);
    assert_eq!(read_file("sentences.txt", testkit::corpus(500), "").ok().stderr, "");
}

#[test]
fn where_a_reading_is_in_doubt_a_warning_names_the_line() {
    for (name, content, warning) in [
        (
            "a.csv",
            "id,text,label\n1,first half\nsecond, half,pos\n",
            "a.csv:2: this row has another number",
        ),
        (
            "a.csv",
            "name,body,kind\nx,a,text\ny,b,video\n",
            "a.csv:2: this line is taken as the header",
        ),
        ("a.csv", "review\nGood\nText\nBad\n", "a.csv:3: this line is taken as the header"),
        ("a.csv", "Text\nNo.,text,year\n1,a,2\n", "a.csv:2: this line looks like a header"),
        ("a.tsv", "text\n\"opens\nand 5\"\n", "a.tsv:2: a quote opens here"),
        ("wiki_00", "{\"text\": \"a\"}\n", "wiki_00:1: this looks like JSON"),
    ] {
        read_file(name, content, "--quiet").exits(0, &[warning]);
    }
    let sandbox = Sandbox::default();
    ["books/a.txt", "out/news.txt"].iter().for_each(|name| sandbox.write(name, "text"));
    read_all(&sandbox, ".").exits(0, &["left out 1 output folder"]);
}

#[test]
fn a_title_or_a_second_header_never_makes_another_column_the_text() {
    for title in ["Text,,", "Text, exported 2024"] {
        assert_reads("a.csv", format!("{title}\nid,text,year\n1,a,2\n"), "", "a\n");
        assert_reads("a.csv", format!("{title}\ntext,id,year\na,1,2\n"), "", "a\n");
    }
    let prose =
        "Fine.\nYou can call, text, or email them.\nCall, text\nCheap, sturdy, and light.\n";
    assert_reads("a.csv", format!("text\n{prose}"), "", prose);
    assert_reads("a.csv", format!("text;label\n{}", prose.replace('\n', ";1\n")), "", prose);
    assert_reads("a.tsv", format!("text\tlabel\n{}", prose.replace('\n', "\t1\n")), "", prose);
    assert_reads("a.csv", "\u{feff}id,text\n1,a\n".repeat(2), "", "a\na\n");
    assert_reads("a.csv", "text,type\na,text\n", "", "a\n");
    assert_reads("a.csv", "id,text\n1,a\n\"ID\",\"Text\"\n2,b\n", "", "a\nb\n");
    assert_refused("a.csv", "id,text\n1,a\ntext,id\nb,2\n", "", &[":3:", "another order"]);
    assert_reads("a.csv", "id        ,text      \n1,a\n".repeat(2), "", "a\na\n");
    for table in [
        "Text,,\nNo.,text,Date of last change\n1,a,2\n",
        "Text\nExported Jan 3, 2024\nid,text,year\n1,a,2\n",
        "Text\n,text\n0,a\n",
        "\ttext\n0\ta\n",
        "text\t\na\t\n",
        "Text\t\t\nid\ttext\tyear\n1\ta\t2\n",
    ] {
        assert_reads("a.csv", table, "", "a\n");
    }
    let prose = "Fine.\nYou can call, text, or email\nCheap, sturdy, and light.\nGood.\n";
    assert_reads("a.csv", format!("text\n{prose}"), "", prose);
    assert_refused("a.csv", "id,body,kind\n1,a,text\n2,b,video\n", "", &["id, body, kind"]);
    let typed = ",content,type\n0,hello,text\n1,world,image\n";
    assert_refused("a.csv", typed, "", &["no column is named", "content, type"]);
}

#[test]
fn a_git_lfs_pointer_is_not_text() {
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\n", 0);
    for name in ["a.txt", "a.parquet", "a.jsonl.gz"] {
        assert_refused(name, &pointer, "", &[name, "git lfs pull"]);
    }
}

#[test]
fn pythons_names_of_encodings_are_known() {
    assert_reads("a.txt", b"caf\xe9\n", "--encoding latin-1", "café\n");
    assert_reads("a.txt", utf16("café", u16::to_le_bytes), "--encoding utf_16_le", "café\n");
    assert_reads("a.txt", "\u{feff}café\n", "--encoding UTF_8_SIG", "café\n");
}
