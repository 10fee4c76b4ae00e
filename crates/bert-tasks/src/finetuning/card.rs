//! The finetuned model's card. It holds numbers, a Hub id and our own words, and no text from the user.

use bert_infer::Checkpoint;
use serde_json::json;
use tokenizer::Kind;
use toolkit::console::count;

use super::data::Data;
use super::report::Report;
use crate::labelled::{LabelForm, LabelShape};
use crate::regression;

/// The header's line for a starting model from the Hub.
pub(crate) fn base_model(start: &Checkpoint) -> String {
    start
        .repository
        .hub_commit()
        .map(|(id, _)| format!("base_model: {}\n", json!(id)))
        .unwrap_or_default()
}

/// A table with a row for each held-out file.
pub(crate) fn scores(report: &Report) -> String {
    let metric = report.metric;
    let heading = |(name, _): (&str, f64)| {
        let name = name.trim_start_matches("the ");
        name[..1].to_uppercase() + &name[1..]
    };
    let names = Vec::from_iter(report.validation.baselines.named(metric).into_iter().map(heading));
    let mut text = format!(
        "## Scores ({})\n\n| File | This model | Mean of {} seed(s) | {} |\n{}|\n",
        metric.name,
        report.seeds(),
        names.join(" | "),
        "|---".repeat(3 + names.len()),
    );
    for (file, summary) in [("Validation", Some(report.validation)), ("Test", report.test)] {
        let Some(summary) = summary else { continue };
        let baselines =
            summary.baselines.named(metric).into_iter().map(|(_, score)| metric.show(score));
        let baselines = Vec::from_iter(baselines).join(" | ");
        text += &format!(
            "| {file} | {} | {} | {baselines} |\n",
            metric.show(summary.score),
            report.show(summary)
        );
    }
    text
}

pub(super) fn text(report: &Report, data: &Data, start: &Checkpoint) -> String {
    let is_tagger = data.train.has_words();
    format!(
        "---\nlibrary_name: transformers\npipeline_tag: {pipeline}\n{base_model}tags:\n- {model_type}\n---\n\n\
         # A model for {task}\n\n\
         A stock `{class}`, finetuned with bertsmith on {train} rows at a learning rate of {rate:e}.\n\n{taught}\
         {scores}\n\
         This model was chosen by its score on the {validation} validation rows, so that figure is a little too \
         good. The linear baseline is a model without pretraining, on n-grams or on a window of words.\n\n\
         ## Use\n\n\
         This gives what `bertsmith predict` gives. Set `MODEL` to this folder.\n\n```python\n{snippet}```\n",
        pipeline = if is_tagger { "token-classification" } else { "text-classification" },
        base_model = base_model(start),
        model_type = start.config.model_type(),
        task = data.task.describe(),
        class = start.config.class_name(if is_tagger {
            "ForTokenClassification"
        } else {
            "ForSequenceClassification"
        }),
        taught = data.taught.as_ref().map_or("", |taught| &taught.credit),
        train = count(data.train.records.len()),
        rate = report.exported.trial.learning_rate,
        scores = scores(report),
        validation = count(data.validation.file.records.len()),
        snippet = if is_tagger { tagging_snippet(data, start) } else { classifying_snippet(data) },
    )
}

fn classifying_snippet(data: &Data) -> String {
    let (arguments, input) = if data.has_pairs() {
        ("text, text_pair", r#"{"text": text, "text_pair": text_pair}"#)
    } else {
        ("text", "text")
    };
    let function = if data.task_type.name == regression::TASK.name {
        r#", function_to_apply="none""#
    } else {
        ""
    };
    let result = match data.task_type.label_shape {
        LabelShape::List => r#"[answer for answer in answers if answer["score"] > 0.5]"#,
        _ => "answers[0]",
    };
    format!(
        r#"from transformers import pipeline

MODEL = "."
classifier = pipeline("text-classification", MODEL)


def predict({arguments}):
    (answers,) = classifier([{input}], truncation=True, top_k=None{function})
    return {result}
"#
    )
}

/// `pipeline` joins neighbouring words of one tag, so this calls the model itself.
fn tagging_snippet(data: &Data, start: &Checkpoint) -> String {
    let words = match (data.train.form, start.tokenizer.kind()) {
        (LabelForm::Spans, _) => {
            "    # Each punctuation mark is a word, and each word keeps any space before it.\n"
        }
        (_, Kind::ByteLevel) => "    words = words[:1] + [\" \" + word for word in words[1:]]\n",
        _ => "",
    };
    format!(
        r#"from transformers import AutoModelForTokenClassification, AutoTokenizer

MODEL = "."
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForTokenClassification.from_pretrained(MODEL)


def predict(words):
{words}    inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
    classes = model(**inputs).logits[0].argmax(-1).tolist()
    first_tokens = [inputs.word_to_tokens(word).start for word in range(len(words))]
    return [model.config.id2label[classes[token]] for token in first_tokens]
"#
    )
}
