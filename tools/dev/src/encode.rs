//! The encoder alone, on the text exactly as it is in the file.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use rayon::prelude::*;
use serde_json::json;
use tokenizer::{Encoded, Tokenizer};
use toolkit::{At, Outcome, Result, files};

#[derive(Args)]
pub(crate) struct Flags {
    tokenizer: PathBuf,
    text: PathBuf,
    /// Where to write the ids as 32-bit numbers, with -1 for each line feed
    #[arg(long)]
    ids: Option<PathBuf>,
}

pub(crate) fn run(flags: &Flags) -> Result<Outcome> {
    let (tokenizer, text) =
        (Tokenizer::load(&flags.tokenizer)?, std::fs::read_to_string(&flags.text).at(&flags.text)?);
    let (mut parts, mut rest) = (Vec::new(), text.as_str());
    while !rest.is_empty() {
        let share = rest.ceil_char_boundary(text.len() / rayon::current_num_threads());
        let part;
        (part, rest) =
            rest.split_at(rest[share..].find('\n').map_or(rest.len(), |end| share + end + 1));
        parts.push(part);
    }

    let started = Instant::now();
    let encoded: Vec<Encoded> =
        parts.par_iter().map(|part| tokenizer.encoder().encode(part)).collect::<Result<_>>()?;
    let seconds = started.elapsed().as_secs_f64();

    if let Some(path) = &flags.ids {
        let mut bytes = Vec::new();
        for Encoded { ids, line_ends, .. } in &encoded {
            let mut start = 0;
            for &end in line_ends {
                bytes.extend(
                    ids[start..end].iter().chain(&[u32::MAX]).flat_map(|id| id.to_le_bytes()),
                );
                start = end;
            }
            bytes.extend(ids[start..].iter().flat_map(|id| id.to_le_bytes()));
        }
        files::write(path, &bytes)?;
    }
    let tokens: usize = encoded.iter().map(|part| part.ids.len()).sum();
    Ok(Outcome::new(
        &json!({ "tokens": tokens, "seconds": seconds }),
        format!("{tokens} tokens in {seconds:.3} s"),
    ))
}
