//! TensorBoard's event files. Scalars need four protobuf fields and a checksum, which is less
//! than a protobuf compiler would bring.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use toolkit::Result;
use toolkit::files::write_error;

use crate::record::{Measured, Record};

const SUFFIX: &str = ".bertsmith";

pub(crate) fn is_events_file(name: &str) -> bool {
    name.starts_with("events.out.tfevents.") && name.ends_with(SUFFIX)
}

pub(crate) struct Events {
    path: PathBuf,
    file: File,
}

fn now() -> std::time::Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// A string or a nested message in field `number`.
fn delimited(number: u8, content: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2][..], &varint(content.len() as u64), content].concat()
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

impl Events {
    /// Starts a new file, which tells TensorBoard to forget what came after `step` in older ones.
    pub(crate) fn create(dir: &Path, step: u64) -> Result<Self> {
        let path = dir.join(format!(
            "events.out.tfevents.{}.{:09}{SUFFIX}",
            now().as_secs(),
            now().subsec_nanos()
        ));
        toolkit::files::create_folder(dir)?;
        let file = File::create(&path);
        let mut events = Self { file: file.map_err(|error| write_error(&path, error))?, path };
        events.write(0, &delimited(3, b"brain.Event:2"))?;
        // `session_log { status: START }`
        events.write(step + u64::from(step > 0), &delimited(7, &[1 << 3, 1]))?;
        Ok(events)
    }

    /// The tags are those of Transformers' `Trainer`, and bing_bert's for the overall loss.
    pub(crate) fn append(&mut self, record: &Record, columns: &[String]) -> Result<()> {
        let group = if let Measured::Training { .. } = record.measured { "train" } else { "eval" };
        let figures = record.measured.figures().into_iter();
        let values = figures.filter(|(name, _)| columns.contains(name)).map(|(name, value)| {
            let tag = match name.as_str() {
                "validation_loss" => "Validation/Loss".into(),
                name => format!("{group}/{}", name.trim_start_matches(&format!("{group}_"))),
            };
            // `value { tag, simple_value }`
            delimited(
                1,
                &[&delimited(1, tag.as_bytes())[..], &[2 << 3 | 5], &(value as f32).to_le_bytes()]
                    .concat(),
            )
        });
        self.write(record.step, &delimited(5, &Vec::from_iter(values.flatten())))
    }

    /// An `Event` with its `wall_time` and `step`, framed as a TFRecord.
    fn write(&mut self, step: u64, content: &[u8]) -> Result<()> {
        let event = [
            &[1 << 3 | 1][..],
            &now().as_secs_f64().to_le_bytes(),
            &[2 << 3],
            &varint(step),
            content,
        ]
        .concat();
        let length = (event.len() as u64).to_le_bytes();
        let framed = [&length[..], &checksum(&length), &event, &checksum(&event)].concat();
        self.file.write_all(&framed).map_err(|error| write_error(&self.path, error))
    }
}
