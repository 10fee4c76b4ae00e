//! The finished model's `README.md`, which is rewritten only while nobody has edited it.

use std::path::Path;

use toolkit::{Digest, Result, console, files};

pub const FILE: &str = "README.md";

/// The last line holds the hash of the rest, which tells whether someone has edited the card.
fn signed(text: &str) -> String {
    format!("{text}<!-- {} -->\n", Digest::of(text.as_bytes()).blake3)
}

/// Whether there is a card at `path` that is not as we wrote it.
pub fn is_edited(path: &Path) -> Result<bool> {
    let is_ours = |card: &str| card.rfind("<!--").is_some_and(|end| signed(&card[..end]) == card);
    Ok(files::find(path)?.is_some_and(|bytes| !std::str::from_utf8(&bytes).is_ok_and(is_ours)))
}

pub fn write_card(path: &Path, text: &str) -> Result<()> {
    if is_edited(path)? {
        console::warn(format_args!(
            "{} was edited, so its figures are not updated",
            path.display()
        ));
        return Ok(());
    }
    files::write(path, signed(&format!("{text}\n")).as_bytes()).map(drop)
}
