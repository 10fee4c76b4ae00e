//! A sheet finds its header, and streams its rows with their places.

use corpus_reader::Reading;
use corpus_reader::rows::{Cell, Content, Expected, RowFile, RowReading};

/// Each row as `place: cells`, with all the columns, or else its error.
fn rows(name: &str, content: &str) -> Vec<String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(name);
    std::fs::write(&path, content).unwrap();
    let names = ["text", "label", "content", "score"].map(String::from).into();
    let expected = Expected { names, has_indices: true, content: Content::Unlabelled };
    let sheet = RowFile::open(&path, &RowReading::from(&Reading::default()), &expected).unwrap();
    let columns = Vec::from_iter(0..sheet.header.width.unwrap_or(sheet.header.names.len()));
    let rows = sheet.rows(&columns, |row| {
        let cells = row.cells.into_iter().map(|cell| match cell {
            Cell::Text(text) => text,
            Cell::Nested(json) => json.to_string(),
            Cell::List(items) => format!("{items:?}"),
        });
        Ok(format!("{}: {}", row.place, Vec::from_iter(cells).join("|")))
    });
    rows.map(|row| row.unwrap_or_else(|error| error.first_line())).collect()
}

#[test]
fn rows_come_until_the_first_error() {
    let lines = ["{\"text\": [\"a\", 1.50]}", "", "{\"text\": null}", "{}", "{\"text\": \"b\"}"];
    let rows = rows("a.jsonl", &lines.join("\n"));
    assert_eq!(rows[..2], [r#"1: ["a", "1.50"]"#, "3: "]);
    assert!(rows.len() == 3 && rows[2].ends_with("a.jsonl:4: \"text\" is missing"), "{rows:?}");
}

#[test]
fn a_title_with_a_wanted_name_is_not_the_header() {
    for title in ["Text", "Score,2024", "Export, content, May"] {
        assert_eq!(rows("a.csv", &format!("{title}\ntext,label\na,x\n")), ["3: a|x"], "{title}");
    }
}

#[test]
fn a_row_with_wanted_names_is_not_the_header() {
    assert_eq!(
        rows("a.tsv", "id\ttext\n7\tprice, content, score\n"),
        ["2: 7|price, content, score"]
    );
    let sentences = "text\nI liked the plot, content, score, and all the rest.\n";
    assert_eq!(rows("a.csv", sentences).len(), 1);
    let headerless = rows("a.csv", "a,image\nb,text\nc,\nd,text\ne,image\n");
    assert_eq!(headerless, ["1: a|image", "2: b|text", "3: c|", "4: d|text", "5: e|image"]);
}
