//! `corpus-split` through its command line.

mod published;
mod reading;
mod splitting;

use std::io::{Read, Write};
use std::sync::Arc;

use parquet::data_type::DataType;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use testkit::{Ran, Sandbox};

/// Runs a split that holds nothing out, so that `out/train.txt` has every document.
fn read_all(sandbox: &Sandbox, arguments: &str) -> Ran {
    sandbox.run(&format!("corpus-split {arguments} --output-dir out --validation-fraction 0"))
}

/// Runs [`read_all`] on one file.
fn read_file(name: &str, content: impl AsRef<[u8]>, flags: &str) -> Ran {
    read_all(&Sandbox::with_file(name, content), &format!("{name} {flags}"))
}

/// Asserts the documents of a file, and that the fates of its records add up. Returns the run, which
/// printed its manifest.
#[track_caller]
fn assert_reads(name: &str, content: impl AsRef<[u8]>, flags: &str, expected: &str) -> Ran {
    let sandbox = Sandbox::with_file(name, content);
    let ran = read_all(&sandbox, &format!("{name} {flags} --json")).ok();
    assert_eq!(sandbox.read("out/train.txt"), expected);
    assert_eq!(ran.json(), sandbox.json("out/split.json"));
    let fates = ["kept", "blank", "header", "without_text", "invalid"];
    assert_eq!(records(&ran, "records"), fates.map(|fate| records(&ran, fate)).iter().sum::<u64>());
    ran
}

/// One of the reader's counts, from a run with `--json`.
fn records(ran: &Ran, key: &str) -> u64 {
    ran.json()["counts"]["read"][key].as_u64().unwrap()
}

/// Asserts that reading a file fails with each of `words`.
#[track_caller]
fn assert_refused(name: &str, content: impl AsRef<[u8]>, flags: &str, words: &[&str]) {
    read_file(name, content, flags).fails(words);
}

/// `text` in the compression that has this file extension.
fn compressed(extension: &str, text: &str) -> Vec<u8> {
    let (plain, mut bytes) = (text.as_bytes(), Vec::new());
    let mut encoder: Box<dyn Read> = match extension {
        "gz" => Box::new(flate2::read::GzEncoder::new(plain, Default::default())),
        "bz2" => Box::new(bzip2::read::BzEncoder::new(plain, Default::default())),
        "xz" => Box::new(liblzma::read::XzEncoder::new(plain, 1)),
        _ => return zstd::encode_all(plain, 1).unwrap(),
    };
    encoder.read_to_end(&mut bytes).unwrap();
    bytes
}

/// A Parquet file of one optional `column`, with a row group for each of `groups`. In `levels`, 1
/// stands for a row with the group's next value and 0 for a null.
fn parquet_file<T: DataType>(column: &str, groups: &[&[T::T]], levels: &[i16]) -> Vec<u8> {
    let schema = parse_message_type(&format!("message m {{ optional {column}; }}")).unwrap();
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default()).unwrap();
    for values in groups {
        let mut group = file.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<T>().write_batch(values, Some(levels), None).unwrap();
        column.close().and_then(|()| group.close()).unwrap();
    }
    file.into_inner().unwrap()
}
