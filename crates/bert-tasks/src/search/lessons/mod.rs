//! The ways to learn. Each turns some rows into a step's sequences, and a loss on their outputs.

mod contrastive;
mod mining;
mod reranking;
mod scored;
mod taught;

use std::collections::BTreeSet;

use bert_infer::{Embedder, Role, Sequence, Sequences, UnknownTokens};
use bert_model::embedding::{Differentiated, after_normalizing};
use ndarray::{Array2, ArrayView2, s};
use tokenizer::Encoder;
use toolkit::Result;
use toolkit::random::Random;

pub(super) use self::contrastive::Contrastive;
pub(super) use self::reranking::Reranking;
pub(super) use self::scored::Scored;
pub(super) use self::taught::Taught;

/// The factor from a cosine to a logit, as in sentence-transformers.
const SCALE: f32 = 20.0;

/// A loss on a row for each of a step's sequences.
pub(super) type StepLoss = Box<dyn Fn(ArrayView2<f32>) -> Differentiated + Send + Sync>;

pub(super) trait Lessons {
    /// The number of rows in an epoch.
    fn rows(&self) -> usize;

    /// The step of the rows with these `indices`. All its choices come from `random`.
    fn step(&self, indices: &[usize], random: &mut Random) -> Result<(Vec<Sequence>, StepLoss)>;
}

/// What the texts of a job's lessons came to as tokens.
#[derive(Default)]
pub(super) struct Tally {
    /// Every id that a step may have.
    pub(super) ids: BTreeSet<u32>,
    pub(super) too_long: usize,
    pub(super) unknown: UnknownTokens,
}

impl Tally {
    fn add(&mut self, sequences: &Sequences) {
        self.ids.extend(sequences.all.iter().flat_map(|sequence| &sequence.ids));
        self.too_long += sequences.too_long.len();
        self.unknown.add(sequences.unknown);
    }
}

/// Tokenizes an embedding model's texts, and keeps the tally.
pub(super) struct Reader<'a> {
    embedder: &'a Embedder,
    encoder: Encoder,
    pub(super) tally: Tally,
}

impl<'a> Reader<'a> {
    pub(super) fn new(embedder: &'a Embedder) -> Self {
        Self { embedder, encoder: embedder.tokenizer.encoder(), tally: Tally::default() }
    }

    /// The ids of `text`, with its prompt and the special tokens.
    fn ids(&mut self, role: Role, text: &str) -> Result<Vec<u32>> {
        let mut sequences =
            self.embedder.sequences(self.embedder.prompt_for(role)?, [text], &mut self.encoder)?;
        self.tally.add(&sequences);
        Ok(sequences.all.swap_remove(0).ids)
    }
}

fn sequence(ids: Vec<u32>) -> Sequence {
    Sequence { ids, type_ids: Vec::new(), targets: vec![0] }
}

/// So many of `pool`, or all of them, in a random order.
fn draw<'a, T>(pool: &'a [T], wanted: usize, random: &mut Random) -> Vec<&'a T> {
    let mut all = Vec::from_iter(pool);
    random.shuffle(&mut all);
    all.truncate(wanted);
    all
}

/// Replaces `logits` by the gradient of their cross-entropy with the class `right`, which it returns.
fn cross_entropy(logits: &mut [f32], right: usize) -> f32 {
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    let below = largest - logits[right];
    logits.iter_mut().for_each(|logit| *logit = (*logit - largest).exp());
    let total: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|share| *share /= total);
    logits[right] -= 1.0;
    below + total.ln()
}

/// A `loss` on vectors of length 1, as one on any vectors. It is summed over the whole vectors and over their first
/// so many `dimensions`, as in sentence-transformers' `MatryoshkaLoss`.
fn on_cosines(
    dimensions: &[usize],
    loss: impl Fn(ArrayView2<f32>) -> Differentiated + Send + Sync + 'static,
) -> StepLoss {
    let dimensions = BTreeSet::from_iter(dimensions.iter().copied());
    Box::new(move |vectors| {
        let (mut total, mut gradient) = (0.0, Array2::zeros(vectors.dim()));
        for &width in dimensions.range(..vectors.ncols()).chain([&vectors.ncols()]) {
            let (part, slopes) = after_normalizing(vectors.slice(s![.., ..width]), &loss);
            total += part;
            gradient.slice_mut(s![.., ..width]).scaled_add(1.0, &slopes);
        }
        (total, gradient)
    })
}
