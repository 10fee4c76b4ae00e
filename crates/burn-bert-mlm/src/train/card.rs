//! The model card. It holds numbers, hashes, a Hub id and our own words, and no text from the user.

use std::path::Path;

use serde_json::json;
use toolkit::console::{self, count};
use toolkit::{Digest, Result, files};

use super::parts::Parts;
use super::state::State;

/// The last line holds the hash of the rest, which tells whether someone has edited the card.
fn signed(text: &str) -> String {
    format!("{text}<!-- {} -->\n", Digest::of(text.as_bytes()).blake3)
}

/// Whether there is a card at `path` that is not as we wrote it.
pub(super) fn is_edited(path: &Path) -> Result<bool> {
    let is_ours = |card: &str| card.rfind("<!--").is_some_and(|end| signed(&card[..end]) == card);
    Ok(files::find(path)?.is_some_and(|bytes| !std::str::from_utf8(&bytes).is_ok_and(is_ours)))
}

pub(super) fn write_card(path: &Path, state: &State, parts: Parts) -> Result<()> {
    if is_edited(path)? {
        console::warn(format_args!(
            "{} was edited, so its figures are not updated",
            path.display()
        ));
        return Ok(());
    }
    files::write(path, signed(&(card(state, parts) + "\n")).as_bytes()).map(drop)
}

fn card(state: &State, Parts { model, tokenizer, base_model, .. }: Parts) -> String {
    let base_model =
        base_model.map(|id| format!("base_model: {}\n", json!(id))).unwrap_or_default();
    let loading = tokenizer.rules().and_then(|rules| rules.beyond_bert()).map(|lost| {
        format!("Load its tokenizer with `AutoTokenizer`: `BertTokenizer` ignores {lost}.\n\n")
    });
    let embeddings = model.sentence_modules.as_ref().map(|_| {
        "It has the modules of the sentence-transformers model that it was continued from, so \
         `SentenceTransformer` loads it. Its embeddings were neither trained nor measured, and may \
         be worse than that model's.\n\n"
    });
    let manifest = &state.manifest;
    let step = state.exported_step.unwrap_or(state.global_step);
    let results = state
        .evaluation_at(step)
        .map_or("It was not evaluated.".into(), |evaluation| format!("```text\n{evaluation}\n```"));
    let inputs = manifest.inputs.iter().map(|input| {
        format!("| {} | {} | `{}` |\n", input.name, count(input.digest.bytes), input.digest.blake3)
    });
    let settings = json!(manifest.settings);
    let settings = settings.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let settings = settings.map(|(key, value)| format!("| {key} | `{value}` |\n"));
    let steered = String::from_iter(
        state
            .steering
            .describe()
            .iter()
            .map(|change| format!("On the way its course was changed: {change}.\n\n")),
    );
    format!(
        "---\nlibrary_name: transformers\npipeline_tag: fill-mask\n{base_model}tags:\n- {model_type}\n---\n\n\
         # Masked language model\n\n\
         A stock `{class}` with {parameters} parameters, trained with bertsmith for {steps} \
         steps on {tokens} tokens. These are the weights of step {step}.\n\n{results}\n\n{steered}{loading}\
         {embeddings}\
         ![The loss by step](loss.svg)\n\n\
         ## Inputs\n\n| Input | Bytes | BLAKE3 |\n|---|---|---|\n{inputs}\n\
         ## Settings\n\n| Setting | Value |\n|---|---|\n{settings}",
        model_type = model.config.model_type(),
        class = model.config.class_name(None),
        parameters = count(model.config.parameter_count()),
        loading = loading.unwrap_or_default(),
        embeddings = embeddings.unwrap_or_default(),
        steps = count(state.global_step),
        tokens = count(manifest.counts.tokens),
        step = count(step),
        inputs = inputs.collect::<String>(),
        settings = settings.collect::<String>(),
    )
}
