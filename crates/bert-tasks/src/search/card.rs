//! The card of an embedding model or a reranker. It holds numbers, Hub ids and our own words, and no text from
//! the user.

use bert_infer::Checkpoint;
use toolkit::console::count;

use super::data::MADE_UP;
use super::{Goal, SearchData};
use crate::distillation::credit;
use crate::finetuning::Report;
use crate::finetuning::card::{base_model, scores};

const EMBEDDING_SNIPPET: &str = r#"from sentence_transformers import SentenceTransformer

MODEL = "."
model = SentenceTransformer(MODEL)


def score(query, passages):
    return model.similarity(model.encode_query([query]), model.encode_document(passages))[0]
"#;

const RERANKING_SNIPPET: &str = r#"from sentence_transformers import CrossEncoder

MODEL = "."
model = CrossEncoder(MODEL)


def score(query, passages):
    return model.predict([(query, passage) for passage in passages])
"#;

pub(super) fn text(report: &Report, data: &SearchData, start: &Checkpoint) -> String {
    let (title, pipeline, snippet, ranks) = match data.goal {
        Goal::Embedding => (
            "An embedding model",
            "sentence-similarity",
            EMBEDDING_SNIPPET,
            "It compares texts by their cosine.",
        ),
        Goal::Reranking => (
            "A reranker",
            "text-ranking",
            RERANKING_SNIPPET,
            "It has reordered BM25's best passages.",
        ),
    };
    let training = match report.exported.step {
        Some(0) => "Training with bertsmith did not make it better, so these are the starting model's weights.".into(),
        _ => format!(
            "It was trained with bertsmith for {}, at a learning rate of {:e}.",
            data.method(),
            report.exported.trial.learning_rate
        ),
    };
    let made_up = match data.validation_origin.starts_with(MADE_UP) {
        true => " Those are sentences that were taken out of the passages, and no real queries.",
        false => "",
    };
    format!(
        "---\nlibrary_name: sentence-transformers\npipeline_tag: {pipeline}\n{base_model}tags:\n- sentence-transformers\n- {model_type}\n---\n\n\
         # {title}\n\n{training}\n\n{taught}{scores}\n\
         {ranks} The validation file has {rows} rows.{made_up}\n\n\
         ## Use\n\nSet `MODEL` to this folder.\n\n```python\n{snippet}```\n",
        base_model = base_model(start),
        model_type = start.config.model_type(),
        taught =
            data.teacher.as_ref().map(|teacher| credit(&teacher.repository)).unwrap_or_default(),
        scores = scores(report),
        rows = count(data.validation.rows()),
    )
}
