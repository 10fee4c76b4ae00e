//! A worksheet of `.xlsx` gives what the same table gives as CSV.

use std::io::{Cursor, Write};

use testkit::Sandbox;
use testkit::tasks::facts;
use zip::write::SimpleFileOptions;

use crate::labelled_files::{run, understood};

/// A workbook whose sheets each have their rows from B1 on. A cell that starts with `#` is an error.
fn workbook(sheets: &[(&str, &[Vec<String>])]) -> Vec<u8> {
    const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, xml: String| {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    };
    let (mut listed, mut related) = (String::new(), String::new());
    for ((name, rows), id) in sheets.iter().zip(1..) {
        listed += &format!(r#"<sheet name="{name}" sheetId="{id}" r:id="r{id}"/>"#);
        related += &format!(
            r#"<Relationship Id="r{id}" Type="{RELATIONS}/worksheet" Target="worksheets/{id}.xml"/>"#
        );
        let rows = rows.iter().zip(1..).map(|(cells, row)| {
            let cells = cells.iter().zip('B'..).map(|(cell, column)| match cell.parse::<f64>() {
                Ok(_) => format!(r#"<c r="{column}{row}"><v>{cell}</v></c>"#),
                _ if cell.starts_with('#') => {
                    format!(r#"<c r="{column}{row}" t="e"><v>{cell}</v></c>"#)
                }
                _ => format!(r#"<c r="{column}{row}" t="inlineStr"><is><t>{cell}</t></is></c>"#),
            });
            format!(r#"<row r="{row}">{}</row>"#, String::from_iter(cells))
        });
        let rows = String::from_iter(rows);
        add(
            &format!("xl/worksheets/{id}.xml"),
            format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        );
    }
    let main = format!(
        r#"<Relationship Id="r" Type="{RELATIONS}/officeDocument" Target="xl/workbook.xml"/>"#
    );
    add("_rels/.rels", format!("<Relationships>{main}</Relationships>"));
    add(
        "xl/workbook.xml",
        format!(r#"<workbook xmlns:r="{RELATIONS}"><sheets>{listed}</sheets></workbook>"#),
    );
    add("xl/_rels/workbook.xml.rels", format!("<Relationships>{related}</Relationships>"));
    archive.finish().unwrap().into_inner()
}

fn row(cells: &[&str]) -> Vec<String> {
    cells.iter().map(|&cell| cell.into()).collect()
}

#[test]
fn a_sheet_with_a_title_gaps_errors_and_a_total_gives_the_rows_of_a_clean_table() {
    let sandbox = Sandbox::with_tasks();
    let [train, _] = facts();
    let texts = Vec::from_iter(train.iter().map(|fact| fact.text.replace(" the ", ",\n\"the\" ")));
    let csv = texts
        .iter()
        .enumerate()
        .map(|(at, text)| format!("\"{}\",{}\n", text.replace('"', "\"\""), at % 2));
    let expected =
        understood(&sandbox, "clean.csv", format!("text,label\n{}", String::from_iter(csv)), "");

    let mut rows = vec![
        row(&["My tickets"]),
        row(&[]),
        row(&["Text", "Label"]),
        row(&["unsure", "#N/A"]),
        row(&[]),
    ];
    rows.extend(texts.iter().enumerate().map(|(at, text)| row(&[text, ["0", "1.0"][at % 2]])));
    rows.push(row(&["Total", "43"]));
    assert_eq!(
        understood(&sandbox, "one.XLSX", workbook(&[("Empty", &[]), ("Data", &rows)]), ""),
        expected
    );
    run(&sandbox, "one.XLSX", "one.XLSX", "")
        .exits(0, &["one.XLSX:4: ", "one.XLSX:92: this row sums up"]);

    let two = workbook(&[("Notes", &[row(&["Read me"])]), ("Data", &rows)]);
    assert_eq!(understood(&sandbox, "two.xlsx", &two, "--sheet data"), expected);
    let results = sandbox
        .run("burn-bert-mlm predict --model-name-or-path out --input one.XLSX --json")
        .ok()
        .json();
    assert!(
        results
            .as_array()
            .unwrap()
            .iter()
            .map(|result| &result["line"])
            .eq(&Vec::from_iter(4..=92))
    );
    run(&sandbox, "two.xlsx", "two.xlsx", "").fails(&["Notes, Data", "--sheet"]);
    run(&sandbox, "two.xlsx", "two.xlsx", "--sheet Rows").fails(&["no sheet \"Rows\""]);
    sandbox.write("cut.xlsx", &two[..two.len() / 2]);
    run(&sandbox, "cut.xlsx", "cut.xlsx", "").fails(&["cannot be read as .xlsx"]);
}
