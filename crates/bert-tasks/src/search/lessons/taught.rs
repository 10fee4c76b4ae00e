//! Regression on a teacher's vectors, as in sentence-transformers' `MSELoss`. The teacher reads each text once,
//! before the first run.

use bert_infer::{Checkpoint, Embedder, Purpose, Role, Sequence};
use bert_model::embedding::normalized;
use bert_model::principal_directions;
use ndarray::{Array2, Axis, s};
use toolkit::random::Random;
use toolkit::{Result, console};

use super::{Lessons, Reader, StepLoss, sequence};
use crate::finetuning::trial::Shared;
use crate::search::collection::key;
use crate::search::scoring::dense;
use crate::search::{Material, SearchData, passages};

/// The number of crops of each of so many `passages`. They teach a student short texts, such as queries.
pub(in crate::search) fn crops_for_a_teacher(passages: usize) -> usize {
    (400_000 / passages.max(1)).min(4)
}

pub(in crate::search) struct Taught {
    /// Each with the index of its vector.
    rows: Vec<(Vec<u32>, usize)>,
    vectors: Array2<f32>,
}

/// A text that the teacher reads, and its translations. The student reads all of them.
type Lesson<'a> = (&'a str, Vec<String>);

impl Taught {
    pub(in crate::search) fn new(
        data: &SearchData,
        teacher: &Checkpoint,
        reader: &mut Reader,
        shared: &Shared,
    ) -> Result<Self> {
        let judged = match &data.labelled {
            Some(Material::Judged(collection)) => collection.judged()?,
            _ => Vec::new(),
        };
        let (mut queries, mut documents): (Vec<Lesson>, Vec<Lesson>) = Default::default();
        for judged in &judged {
            let positives = judged.positives.iter().map(|passage| &passage.text);
            queries.push((
                &judged.query.text,
                positives.clone().filter(|_| data.is_parallel).cloned().collect(),
            ));
            documents.extend(
                positives.filter(|_| !data.is_parallel).map(|text| (text.as_str(), Vec::new())),
            );
        }
        for text in &data.texts {
            let mut random = Random::new(&[key(text)]);
            let crops = (0..crops_for_a_teacher(data.texts.len()))
                .filter_map(|_| passages::crop_text(text, &mut random));
            queries.extend(crops.map(|crop| (crop, Vec::new())));
            documents.push((text, Vec::new()));
        }

        let embedder = Embedder::new(teacher, None)?;
        let backend = shared.hardware.verified(&teacher.config, Purpose::Teacher)?;
        let model = teacher.load(&[embedder.head()], backend)?.model;
        let (mut rows, mut vectors) = (Vec::new(), Array2::zeros((0, embedder.pipeline.width())));
        for (role, lessons) in [(Role::Query, queries), (Role::Document, documents)] {
            for ((text, translations), index) in lessons.iter().zip(vectors.nrows()..) {
                for text in [*text].into_iter().chain(translations.iter().map(String::as_str)) {
                    rows.push((reader.ids(role, text)?, index));
                }
            }
            let more =
                dense::vectors(&embedder, &model, role, lessons.iter().map(|(text, _)| *text))?;
            vectors.append(Axis(0), more.view()).expect("they have one width");
        }
        Ok(Self { rows, vectors: fit(vectors, reader.embedder) })
    }
}

/// The teacher's `vectors` in a form that the `student` can give.
fn fit(vectors: Array2<f32>, student: &Embedder) -> Array2<f32> {
    let (theirs, width) = (vectors.ncols(), student.pipeline.width());
    if theirs > width {
        console::note(format_args!(
            "teacher: its {theirs} dimensions become their first {width} principal components, so the two models' vectors cannot be compared"
        ));
        return principal_directions(vectors, width);
    }
    let mut padded = Array2::zeros((vectors.nrows(), width));
    padded.slice_mut(s![.., ..theirs]).assign(&vectors);
    if student.pipeline.normalizes() { normalized(padded.view()) } else { padded }
}

impl Lessons for Taught {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn step(&self, indices: &[usize], _: &mut Random) -> Result<(Vec<Sequence>, StepLoss)> {
        let rows = indices.iter().map(|&index| &self.rows[index]);
        let (sequences, places): (_, Vec<_>) =
            rows.map(|(ids, place)| (sequence(ids.clone()), *place)).unzip();
        let targets = self.vectors.select(Axis(0), &places);
        let loss: StepLoss = Box::new(move |vectors| {
            let (errors, count) = (&vectors - &targets, targets.len() as f32);
            (errors.pow2().sum() / count, errors * (2.0 / count))
        });
        Ok((sequences, loss))
    }
}
