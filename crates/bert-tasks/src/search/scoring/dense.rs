//! Exact search by cosine. The corpus is embedded a chunk at a time, and no vector of it is kept.

use bert_infer::{Embedder, Role};
use bert_model::Model;
use bert_model::embedding::{matmul, normalized};
use ndarray::{Array2, ArrayView2, Axis};
use rayon::prelude::*;
use toolkit::{Progress, Result, console};

use super::ranking::{Best, Hit};
use crate::search::collection::{CHUNK, Passages};

/// The model's vectors of `texts`, a row for each.
pub(in crate::search) fn vectors<'a>(
    embedder: &Embedder,
    model: &Model,
    role: Role,
    texts: impl Iterator<Item = &'a str>,
) -> Result<Array2<f32>> {
    let (prompt, mut encoder) = (embedder.prompt_for(role)?, embedder.tokenizer.encoder());
    let mut all = Array2::zeros((0, embedder.pipeline.width()));
    for texts in Vec::from_iter(texts).chunks(CHUNK) {
        let sequences = embedder.sequences(prompt, texts.iter().copied(), &mut encoder)?;
        all.append(Axis(0), embedder.vectors(model, &sequences, prompt)?.view())
            .expect("they have one width");
    }
    Ok(all)
}

/// The same at a length of 1.
pub(in crate::search) fn unit_vectors<'a>(
    embedder: &Embedder,
    model: &Model,
    role: Role,
    texts: impl Iterator<Item = &'a str>,
) -> Result<Array2<f32>> {
    Ok(normalized(vectors(embedder, model, role, texts)?.view()))
}

/// The `most` best passages for each row of `queries`, among those for which `admits` holds with the query's index
/// and the cosine.
pub(in crate::search) fn search(
    embedder: &Embedder,
    model: &Model,
    queries: ArrayView2<f32>,
    passages: &Passages,
    most: usize,
    admits: impl Fn(usize, f32) -> bool + Sync,
) -> Result<Vec<Vec<Hit>>> {
    let mut best = Best::for_each_of(queries.nrows(), most);
    let (mut progress, mut done) = (Progress::new("searching", 0, 0), 0);
    passages.for_each_chunk(|chunk| {
        let vectors = unit_vectors(
            embedder,
            model,
            Role::Document,
            chunk.iter().map(|passage| passage.text.as_str()),
        )?;
        let blocks = best.chunks_mut(CHUNK).zip(queries.axis_chunks_iter(Axis(0), CHUNK));
        for ((best, queries), first) in blocks.zip((0..).step_by(CHUNK)) {
            let cosines = matmul(queries, vectors.t());
            best.par_iter_mut().enumerate().for_each(|(index, best)| {
                let admitted = cosines
                    .row(index)
                    .into_iter()
                    .zip(chunk)
                    .filter(|(cosine, _)| admits(first + index, **cosine));
                admitted.for_each(|(&cosine, passage)| best.offer(cosine, passage));
            });
        }
        done += chunk.len();
        progress.update(done as u64, || format!("{} passages", console::count(done)));
        Ok(())
    })?;
    Ok(best.into_iter().map(Best::ranking).collect())
}
