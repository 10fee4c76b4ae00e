//! In-batch negatives, as in sentence-transformers' `MultipleNegativesRankingLoss`: each anchor must pick its own
//! positive among all positives and negatives of the step. A candidate that is known to suit the anchor too, such as
//! a duplicate, is left out of its softmax.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use bert_infer::{Role, Sequence};
use bert_model::embedding::{Differentiated, matmul};
use ndarray::{Array2, ArrayView2, Axis};
use tokenizer::{Boundary, Tokenizer};
use toolkit::Result;
use toolkit::random::Random;

use super::{Lessons, Reader, SCALE, StepLoss, cross_entropy, draw, mining, on_cosines, sequence};
use crate::finetuning::trial::Shared;
use crate::search::collection::{Collection, Passage, key};
use crate::search::{Material, SearchData, passages};

/// How often a crop stays in its passage. Without it a model learns what a passage is about, and with it to match
/// rare words.
const KEEPS_CROP: f64 = 0.95;
/// The queries that a step cuts from each passage. They are short, so all of them cost about as much as it does.
const CROPS: usize = 16;

struct Text {
    ids: Vec<u32>,
    key: u64,
}

enum Row {
    Pair {
        anchor: Rc<Text>,
        /// One of them is drawn, which is not the anchor.
        positives: Rc<[Rc<Text>]>,
        negatives: Rc<[Rc<Text>]>,
        /// The keys of all that suits the anchor.
        related: Rc<HashSet<u64>>,
    },
    /// A passage, whose anchors are runs of its own words.
    Crop(Rc<Text>),
}

pub(in crate::search) struct Contrastive {
    rows: Vec<Row>,
    hard_negatives: usize,
    dimensions: Vec<usize>,
    tokenizer: Arc<Tokenizer>,
    /// `[CLS]` and the prompt, of a query and of a passage.
    starts: [Vec<u32>; 2],
    max_length: usize,
}

fn text(reader: &mut Reader, role: Role, text: &str) -> Result<Rc<Text>> {
    Ok(Rc::new(Text { ids: reader.ids(role, text)?, key: key(text) }))
}

fn rows_of_queries(
    collection: &Collection,
    wanted: usize,
    reader: &mut Reader,
    shared: &Shared,
) -> Result<Vec<Row>> {
    let mut judged = collection.judged()?;
    if wanted > 0 {
        mining::by_cosine(&mut judged, &collection.passages, wanted, reader.embedder, shared)?;
    }
    let (mut rows, mut known) = (Vec::new(), HashMap::new());
    for judged in judged {
        let anchor = text(reader, Role::Query, &judged.query.text)?;
        let mut read = |passage: &Arc<Passage>| -> Result<Rc<Text>> {
            if !known.contains_key(&passage.id) {
                known.insert(passage.id.clone(), text(reader, Role::Document, &passage.text)?);
            }
            Ok(known[&passage.id].clone())
        };
        let negatives: Rc<[_]> = judged.negatives.iter().map(&mut read).collect::<Result<_>>()?;
        let positives: Vec<_> = judged.positives.iter().map(&mut read).collect::<Result<_>>()?;
        let related = Rc::new(positives.iter().chain([&anchor]).map(|text| text.key).collect());
        rows.extend(positives.into_iter().map(|positive| Row::Pair {
            anchor: anchor.clone(),
            positives: [positive].into(),
            negatives: negatives.clone(),
            related: Rc::clone(&related),
        }));
    }
    Ok(rows)
}

/// A text that is alone in its class has no positive, and makes no row.
fn rows_of_classes(labelled: &[[String; 2]], reader: &mut Reader) -> Result<Vec<Row>> {
    let mut classes: BTreeMap<&str, Vec<Rc<Text>>> = BTreeMap::new();
    let mut places = Vec::new();
    for [words, class] in labelled {
        let anchor = text(reader, Role::Query, words)?;
        classes.entry(class).or_default().push(anchor.clone());
        places.push((anchor, class.as_str()));
    }
    let classes = BTreeMap::from_iter(classes.into_iter().map(|(class, members)| {
        let related: Rc<HashSet<_>> = Rc::new(members.iter().map(|member| member.key).collect());
        (class, (Rc::<[_]>::from(members), related))
    }));
    let rows = places.into_iter().filter_map(|(anchor, class)| {
        let (positives, related) = classes[class].clone();
        (positives.len() > 1).then(|| Row::Pair {
            anchor,
            positives,
            negatives: [].into(),
            related,
        })
    });
    Ok(rows.collect())
}

impl Contrastive {
    pub(in crate::search) fn new(
        data: &SearchData,
        reader: &mut Reader,
        shared: &Shared,
    ) -> Result<Self> {
        let (settings, embedder) = (&shared.settings.search, reader.embedder);
        let hard_negatives = settings.hard_negatives.unwrap_or(0);
        let mut rows = match &data.labelled {
            Some(Material::Judged(collection)) => {
                rows_of_queries(collection, hard_negatives, reader, shared)?
            }
            Some(Material::Classes(labelled)) => rows_of_classes(labelled, reader)?,
            _ => Vec::new(),
        };
        for passage in &data.texts {
            rows.push(Row::Crop(text(reader, Role::Document, passage)?));
        }
        let start = |role| embedder.prompt_ids(embedder.prompt_for(role)?.trim_end());
        let starts = [start(Role::Query)?, start(Role::Document)?];
        reader.tally.ids.extend(starts.iter().flatten());
        Ok(Self {
            rows,
            hard_negatives,
            dimensions: settings.matryoshka_dims.clone(),
            tokenizer: embedder.tokenizer.clone(),
            max_length: embedder.pipeline.max_length,
            starts,
        })
    }

    /// Queries that are cut from a passage's `ids`, and that passage without some of them.
    fn crop(&self, ids: &[u32], random: &mut Random) -> ([Vec<u32>; CROPS], Vec<u32>) {
        let [query_start, passage_start] = &self.starts;
        let last = ids.len() - 1;
        let first = passage_start.len().min(last);
        let starts_word = |&at: &usize| {
            at == first || !matches!(self.tokenizer.boundary(ids[at]), Boundary::Continues)
        };
        let edges = Vec::from_iter((first..last).filter(starts_word).chain([last]));
        let mut is_kept = vec![true; ids.len()];
        let queries = std::array::from_fn(|_| {
            let words = passages::crop(edges.len() - 1, random);
            let start = edges[words.start];
            let end =
                edges[words.end].min(start + self.max_length.saturating_sub(query_start.len() + 1));
            if random.unit() >= KEEPS_CROP {
                is_kept[start..end].fill(false);
            }
            [query_start, &ids[start..end], &ids[last..]].concat()
        });
        let has_words = is_kept[first..last].contains(&true);
        let rest = ids.iter().zip(is_kept).filter(|(_, is_kept)| *is_kept || !has_words);
        (queries, rest.map(|(&id, _)| id).collect())
    }
}

impl Lessons for Contrastive {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn step(&self, indices: &[usize], random: &mut Random) -> Result<(Vec<Sequence>, StepLoss)> {
        let (mut anchors, mut candidates, mut hard) = (Vec::new(), Vec::new(), Vec::new());
        let whole = |text: &Rc<Text>| (text.ids.clone(), text.key);
        // For each anchor, the place of its positive among the candidates, and so of its row in the step.
        let mut places = Vec::new();
        for &index in indices {
            match &self.rows[index] {
                Row::Crop(passage) => {
                    let (queries, rest) = self.crop(&passage.ids, random);
                    anchors.extend(queries);
                    candidates.push((rest, passage.key));
                }
                Row::Pair { anchor, positives, negatives, .. } => {
                    let drawn = std::iter::repeat_with(|| random.pick(positives))
                        .find(|text| !Rc::ptr_eq(text, anchor));
                    anchors.push(anchor.ids.clone());
                    candidates.extend(drawn.map(whole));
                    hard.extend(
                        draw(negatives, self.hard_negatives, random).into_iter().map(whole),
                    );
                }
            }
            places.resize(anchors.len(), candidates.len() - 1);
        }
        candidates.append(&mut hard);
        let is_left_out =
            Array2::from_shape_fn((anchors.len(), candidates.len()), |(anchor, candidate)| {
                let key = candidates[candidate].1;
                candidate != places[anchor]
                    && match &self.rows[indices[places[anchor]]] {
                        Row::Crop(passage) => passage.key == key,
                        Row::Pair { related, .. } => related.contains(&key),
                    }
            });
        let sequences =
            anchors.into_iter().chain(candidates.into_iter().map(|(ids, _)| ids)).map(sequence);
        Ok((
            sequences.collect(),
            on_cosines(&self.dimensions, move |vectors| loss(vectors, &places, &is_left_out)),
        ))
    }
}

/// `vectors` are the anchors, and then the candidates. `places` says which of those is each anchor's
/// positive. Each row of the step counts alike, however many anchors it has.
pub(super) fn loss(
    vectors: ArrayView2<f32>,
    places: &[usize],
    is_left_out: &Array2<bool>,
) -> Differentiated {
    let (anchors, candidates) = vectors.split_at(Axis(0), is_left_out.nrows());
    let mut logits = matmul(anchors, candidates.t());
    logits.zip_mut_with(is_left_out, |logit, &is_left_out| {
        *logit = if is_left_out { f32::MIN } else { SCALE * *logit }
    });
    let rows = logits
        .as_slice_mut()
        .expect("a product is in row-major order")
        .chunks_mut(candidates.nrows());
    let by_row = Vec::from_iter(places.chunk_by(usize::eq));
    let count = by_row.len() as f32;
    let shares =
        by_row.iter().flat_map(|own| own.iter().map(|&place| (place, 1.0 / own.len() as f32)));
    let mut total = 0.0;
    for (logits, (place, share)) in rows.zip(shares) {
        total += share * cross_entropy(logits, place);
        logits.iter_mut().for_each(|slope| *slope *= share * SCALE / count);
    }
    let mut gradient = matmul(logits.view(), candidates);
    gradient.append(Axis(0), matmul(logits.t(), anchors).view()).expect("they have one width");
    (total / count, gradient)
}

#[test]
fn a_row_counts_once_however_many_anchors_it_has() {
    let vectors = ndarray::array![[0.6, 0.8], [0.8, 0.6], [0.7, 0.7], [0.8, 0.7]];
    let (once, slopes) = loss(vectors.view(), &[0, 1], &Array2::default((2, 2)));
    let repeated = vectors.select(Axis(0), &[0, 0, 1, 2, 3]);
    let (twice, halved) = loss(repeated.view(), &[0, 0, 1], &Array2::default((3, 2)));
    assert!(once > 0.1 && (once - twice).abs() < 1e-6);
    let mut summed = halved.select(Axis(0), &[0, 2, 3, 4]);
    summed.row_mut(0).scaled_add(1.0, &halved.row(1));
    assert!((summed - slopes).abs().sum() < 1e-4);
}
