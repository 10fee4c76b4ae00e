//! Recognizes a vocabulary that release 0.1.0 or 0.2.0 wrote for the same command. Those releases had
//! no default normalization form, and ignored some of a base tokenizer's settings. Their result stays
//! up to date, since a training run may depend on it.

use tokenizer::stored::SPECIAL_TOKENS_MAP;
use tokenizer::{Release, Tokenizer};
use toolkit::{Input, OutputDir, Repository, Result};

use crate::{Cli, Manifest};

/// The manifest of such a vocabulary in `output`. `base` is the tokenizer of `--extend` or `--trim`.
pub(crate) fn earlier_result(
    output: &OutputDir,
    cli: &Cli,
    inputs: &[Input],
    base: Option<&Repository>,
) -> Result<Option<Manifest>> {
    // Every later release writes this file.
    if !output.is_finished()? || output.owned().contains(SPECIAL_TOKENS_MAP) {
        return Ok(None);
    }
    let mut inputs = inputs.to_vec();
    if let Some(base) = base
        && let Some(base) = Tokenizer::as_read_by(Release::V0_2, base)?
        && let Some(input) = inputs.iter_mut().rfind(|input| input.name == cli.base_flag())
    {
        input.digest = base.digest();
    }
    output.up_to_date(&cli.settings, &inputs)
}
