//! Recognizes shards that an earlier release wrote for the same command. That release read the
//! tokenizer differently, but its shards stay up to date, since a training run may depend on them.

use shard_format::TokenCounts;
use tokenizer::stored::SPECIAL_TOKENS_MAP;
use tokenizer::{Release, Tokenizer};
use toolkit::{Input, OutputDir, Repository, Result, console};

use crate::cli::Settings;
use crate::{Counts, job};

/// Whether `output` holds such shards, made from `texts`. If so, warns of how they may differ.
pub(crate) fn holds_earlier_result(
    output: &OutputDir,
    settings: &Settings,
    texts: &[Input],
    repository: &Repository,
) -> Result<bool> {
    for release in [Release::V0_1, Release::V0_2] {
        let (file_of_later_releases, difference) = match release {
            Release::V0_1 => (
                TokenCounts::FILE,
                "may have cut up this tokenizer's added tokens, masked parts of words or joined \
                 pairs as BERT does",
            ),
            Release::V0_2 => (
                SPECIAL_TOKENS_MAP,
                "ignored some of this tokenizer's settings, such as add_prefix_space",
            ),
        };
        if !output.is_finished()? || output.owned().contains(file_of_later_releases) {
            continue;
        }
        let Some(tokenizer) = Tokenizer::as_read_by(release, repository)? else { continue };
        let mut inputs = job::inputs(texts, &tokenizer, settings);
        if release == Release::V0_1 {
            // That release recorded only the texts and the tokenizer's digest.
            inputs.truncate(texts.len() + 1);
        }
        if output.up_to_date::<_, Counts>(settings, &inputs)?.is_some() {
            console::warn(format_args!(
                "{} was written by an earlier release, which {difference}; unless a run is under \
                 way on it, delete it and run this again",
                output.path().display()
            ));
            return Ok(true);
        }
    }
    Ok(false)
}
