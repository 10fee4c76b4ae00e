//! The model card. It holds numbers, hashes and our own words, and no text from the user.

use std::path::Path;

use bert_model::Config;
use serde_json::json;
use toolkit::console::{self, count};
use toolkit::{Digest, Result, files};

use super::state::State;

/// The last line holds the hash of the rest, which tells whether someone has edited the card.
fn signed(text: &str) -> String {
    format!("{text}<!-- {} -->\n", Digest::of(text.as_bytes()).blake3)
}

pub(super) fn write_card(path: &Path, state: &State, config: &Config) -> Result<()> {
    let is_edited = |old: String| old.rfind("<!--").is_none_or(|end| signed(&old[..end]) != old);
    if std::fs::read_to_string(path).is_ok_and(is_edited) {
        console::warn(format_args!(
            "{} was edited, so its figures are not updated",
            path.display()
        ));
        return Ok(());
    }
    files::write(path, signed(&(card(state, config) + "\n")).as_bytes()).map(drop)
}

fn card(state: &State, config: &Config) -> String {
    let (manifest, step) = (&state.manifest, state.exported_step.unwrap_or(state.global_step));
    let results = state
        .evaluation_at(step)
        .map_or("It was not evaluated.".into(), |evaluation| format!("```text\n{evaluation}\n```"));
    let inputs = manifest.inputs.iter().map(|input| {
        format!("| {} | {} | `{}` |\n", input.name, count(input.digest.bytes), input.digest.blake3)
    });
    let settings = json!(manifest.settings);
    let settings = settings.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let settings = settings.map(|(key, value)| format!("| {key} | `{value}` |\n"));
    format!(
        "---\nlibrary_name: transformers\npipeline_tag: fill-mask\ntags:\n- bert\n---\n\n\
         # BERT masked language model\n\n\
         A stock `BertForMaskedLM` with {parameters} parameters, trained with bertsmith for {steps} \
         steps on {tokens} tokens. These are the weights of step {step}.\n\n{results}\n\n\
         ![The loss by step](loss.svg)\n\n\
         ## Inputs\n\n| Input | Bytes | BLAKE3 |\n|---|---|---|\n{inputs}\n\
         ## Settings\n\n| Setting | Value |\n|---|---|\n{settings}",
        parameters = count(config.parameter_count()),
        steps = count(state.global_step),
        tokens = count(manifest.counts.tokens),
        step = count(step),
        inputs = inputs.collect::<String>(),
        settings = settings.collect::<String>(),
    )
}
