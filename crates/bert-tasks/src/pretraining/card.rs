//! The model card. It holds numbers, hashes, a Hub id and our own words, and no text from the user.

use bert_model::Model;
use bert_train::State;
use serde_json::json;
use toolkit::console::count;

use super::inputs::Inputs;
use crate::distillation::credit;

pub(super) fn text(
    model: &Model,
    state: &State,
    Inputs { tokenizer, pretrained, teacher, .. }: &Inputs,
) -> String {
    let on_hub = pretrained.as_ref().and_then(|model| model.repository.hub_commit());
    let base_model =
        on_hub.map(|(id, _)| format!("base_model: {}\n", json!(id))).unwrap_or_default();
    let loading = tokenizer.rules().and_then(|rules| rules.beyond_bert()).map(|lost| {
        format!("Load its tokenizer with `AutoTokenizer`: `BertTokenizer` ignores {lost}.\n\n")
    });
    let embeddings = model.sentence_modules.as_ref().map(|_| {
        "It has the modules of the sentence-transformers model that it was continued from, so \
         `SentenceTransformer` loads it. Its embeddings were neither trained nor measured, and may \
         be worse than that model's.\n\n"
    });
    let taught = teacher.as_ref().map(|teacher| credit(&teacher.checkpoint.repository));
    let manifest = &state.manifest;
    let step = state.exported_step.unwrap_or(state.global_step);
    let results = state
        .evaluation_at(step)
        .map_or("It was not evaluated.".into(), |evaluation| format!("```text\n{evaluation}\n```"));
    let inputs = manifest.inputs.iter().map(|input| {
        format!("| {} | {} | `{}` |\n", input.name, count(input.digest.bytes), input.digest.blake3)
    });
    let settings = json!(manifest.settings);
    let settings = settings.as_object().into_iter().flatten();
    let settings = settings.filter(|(key, value)| !value.is_null() && *key != "execution");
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
         {embeddings}{taught}\
         ![The loss by step](loss.svg)\n\n\
         ## Inputs\n\n| Input | Bytes | BLAKE3 |\n|---|---|---|\n{inputs}\n\
         ## Settings\n\n| Setting | Value |\n|---|---|\n{settings}",
        model_type = model.config.model_type(),
        class = model.config.class_name("ForMaskedLM"),
        parameters = count(model.config.parameter_count()),
        loading = loading.unwrap_or_default(),
        embeddings = embeddings.unwrap_or_default(),
        taught = taught.unwrap_or_default(),
        steps = count(state.global_step),
        tokens = count(manifest.counts.tokens),
        step = count(step),
        inputs = inputs.collect::<String>(),
        settings = settings.collect::<String>(),
    )
}
