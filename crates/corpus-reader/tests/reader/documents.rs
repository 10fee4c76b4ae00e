//! A document keeps its source, place, id and lines.

use corpus_reader::{Corpus, Reading};

#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    reading: Reading,
}

/// Each part as `place id text`, with `…` where it is cut.
fn parts(name: &str, content: &str, flags: &str) -> Vec<String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(name);
    std::fs::write(&path, content).unwrap();
    let Flags { reading } =
        clap::Parser::parse_from(["test"].into_iter().chain(flags.split_whitespace()));
    let mut parts = Vec::new();
    for batch in Corpus::open(std::slice::from_ref(&path), &reading, None).unwrap().documents() {
        for document in batch.unwrap().documents() {
            assert_eq!(document.source, path);
            let [before, after] =
                [document.is_first, document.is_last].map(|is_end| if is_end { "" } else { "…" });
            let id = document.id.unwrap_or("-");
            parts.push(format!("{} {id} {before}{}{after}", document.place, document.text));
        }
    }
    parts
}

#[test]
fn in_every_format() {
    let text = "\n a \r\nb\n\n\nc\n";
    assert_eq!(parts("a.txt", text, ""), ["2 - a", "3 - b", "6 - c"]);
    assert_eq!(parts("a.txt", text, "--document paragraph"), ["2 - a\nb", "6 - c"]);
    assert_eq!(parts("a.txt", text, "--document file"), ["2 - a\nb\n\nc"]);
    assert_eq!(parts("a.csv", "Title\ntext,ID\n\"a\r\nb\",x7\nc,\n", ""), ["3 x7 a\nb", "5 - c"]);
    let records = "{\"id\": 7, \"text\": \"a\\r\\n\\r\\nb\"}\n\n{\"text\": \"c\", \"id\": \"x\"}";
    assert_eq!(parts("a.jsonl", records, ""), ["1 7 a\n\nb", "3 x c"]);
    let articles = "<doc id=\"12\" title=\"A\">\nA\n\nb\n\n</doc>\n<doc id=\"13\">\nc\n</doc>\n";
    assert_eq!(
        parts("wiki_00", articles, "--input-format wikiextractor"),
        ["1 12 A\n\nb", "7 13 c"]
    );
    assert_eq!(
        parts("a.txt", "8\t\"a\"\n9\tb\n", "--input-format leipzig"),
        ["1 8 \"a\"", "2 9 b"]
    );
}

#[test]
fn a_long_document_comes_in_parts_that_make_the_whole() {
    let long = "word ".repeat(500_000);
    let parts = parts("a.txt", &format!("{long}\nnext\n"), "");
    let (last, parts) = parts.split_last().unwrap();
    assert!(parts.len() > 1 && last == "2 - next");
    assert!(parts.concat().replace("…1 - …", "") == format!("1 - {}", long.trim_end()));
}
