//! Regression on a teacher's vectors, as in sentence-transformers' `MSELoss`. The teacher reads each text once,
//! before the first run. A student of passages also learns to find each one from its crops, since a vector near the
//! teacher's does not yet rank as the teacher's does.

use bert_infer::{Checkpoint, Embedder, Purpose, Role, Sequence};
use bert_model::embedding::normalized;
use bert_model::principal_directions;
use ndarray::{Array2, Axis, s};
use toolkit::random::Random;
use toolkit::{Result, console};

use super::{Lessons, Reader, StepLoss, contrastive, draw, on_cosines, sequence};
use crate::finetuning::trial::Shared;
use crate::search::collection::key;
use crate::search::scoring::dense;
use crate::search::{Material, SearchData, passages};

/// The teacher reads so many crops of each passage, and fewer if they would be over `MAX_CROPS` in all. They teach a
/// student short texts, such as queries.
const CROPS: usize = 32;
const MAX_CROPS: usize = 400_000;
/// A step draws so many of a passage's crops.
const CROPS_IN_STEP: usize = 8;
/// The weight of finding each crop's passage, beside the squared distance from a teacher's vector of length 1.
const SEARCH_WEIGHT: f32 = 0.1;

/// A text's ids, and the index of the vector that it is to get.
type Target = (Vec<u32>, usize);

pub(in crate::search) struct Taught {
    /// Each text with its crops, if it has any.
    rows: Vec<(Target, Vec<Target>)>,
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

        let embedder = Embedder::new(teacher, None)?;
        let backend = shared.hardware.verified(&teacher.config, Purpose::Teacher)?;
        let model = teacher.load(&[embedder.head()], backend)?.model;
        let mut vectors = Array2::zeros((0, embedder.pipeline.width()));
        let mut targets = |role, lessons: Vec<Lesson>| -> Result<Vec<Target>> {
            let mut targets = Vec::new();
            for ((text, translations), index) in lessons.iter().zip(vectors.nrows()..) {
                for text in [*text].into_iter().chain(translations.iter().map(String::as_str)) {
                    targets.push((reader.ids(role, text)?, index));
                }
            }
            let more =
                dense::vectors(&embedder, &model, role, lessons.iter().map(|(text, _)| *text))?;
            vectors.append(Axis(0), more.view()).expect("they have one width");
            Ok(targets)
        };
        let labelled = [targets(Role::Query, queries)?, targets(Role::Document, documents)?];
        let mut rows =
            Vec::from_iter(labelled.into_iter().flatten().map(|text| (text, Vec::new())));

        let wanted = CROPS.min(MAX_CROPS / data.texts.len().max(1));
        let crops = Vec::from_iter(data.texts.iter().map(|text| {
            let mut random = Random::new(&[key(text)]);
            Vec::from_iter((0..wanted).filter_map(|_| passages::crop_text(text, &mut random)))
        }));
        let alone = |text| (text, Vec::new());
        let mut cropped =
            targets(Role::Query, crops.iter().flatten().copied().map(alone).collect())?.into_iter();
        let whole =
            targets(Role::Document, data.texts.iter().map(String::as_str).map(alone).collect())?;
        rows.extend(
            whole
                .into_iter()
                .zip(&crops)
                .map(|(passage, own)| (passage, cropped.by_ref().take(own.len()).collect())),
        );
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

    fn step(&self, indices: &[usize], random: &mut Random) -> Result<(Vec<Sequence>, StepLoss)> {
        let rows = indices.iter().map(|&index| &self.rows[index]);
        let (cropped, others): (Vec<_>, Vec<_>) = rows.partition(|(_, crops)| !crops.is_empty());
        let (mut texts, mut passage_of_crop) = (Vec::new(), Vec::new());
        for (place, (_, crops)) in cropped.iter().enumerate() {
            texts.extend(draw(crops, CROPS_IN_STEP, random));
            passage_of_crop.resize(texts.len(), place);
        }
        let passages = cropped.len();
        texts.extend(cropped.iter().chain(&others).map(|(text, _)| text));
        let (sequences, places): (_, Vec<_>) =
            texts.into_iter().map(|(ids, place)| (sequence(ids.clone()), *place)).unzip();
        Ok((sequences, loss(self.vectors.select(Axis(0), &places), passage_of_crop, passages)))
    }
}

/// The loss of vectors that are to equal `targets`. They are of crops, then of so many `passages`, and then of any
/// other texts.
fn loss(targets: Array2<f32>, passage_of_crop: Vec<usize>, passages: usize) -> StepLoss {
    let crops = passage_of_crop.len();
    // The squared error is a mean over the dimensions, so the other loss is scaled as the targets' squares are.
    let weight = SEARCH_WEIGHT * targets.pow2().mean().unwrap_or_default();
    let search = on_cosines(&[], move |vectors| {
        contrastive::loss(vectors, &passage_of_crop, &Array2::default((crops, passages)))
    });
    Box::new(move |vectors| {
        let (errors, count) = (&vectors - &targets, targets.len() as f32);
        let (mut total, mut gradient) = (errors.pow2().sum() / count, errors * (2.0 / count));
        if crops > 0 {
            let searched = s![..crops + passages, ..];
            let (part, slopes) = search(vectors.slice(searched));
            total += weight * part;
            gradient.slice_mut(searched).scaled_add(weight, &slopes);
        }
        (total, gradient)
    })
}

#[test]
fn crops_must_find_their_passages_even_where_the_teacher_is_matched() {
    let targets = ndarray::array![[0.6, 0.8], [0.8, 0.6], [0.7, 0.7], [0.8, 0.7], [0.1, 0.9]];
    let loss = loss(targets.clone(), vec![1, 0], 2);
    assert!(loss(targets.view()).0 > 0.01);
    let vectors = targets.mapv(|value| value * value);
    for (place, slope) in loss(vectors.view()).1.indexed_iter() {
        let [below, above] = [-1e-3, 1e-3].map(|step| {
            let mut moved = vectors.clone();
            moved[place] += step;
            loss(moved.view()).0
        });
        assert!(((above - below) / 2e-3 - slope).abs() < 1e-3, "{place:?}");
    }
}
