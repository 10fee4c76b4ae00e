//! Attention in half precision on tensor cores, with no matrix of scores in memory:
//! `kernels/attention.cu`.

use burn_tensor::DType;

use super::{Backward, Plans};
use crate::cuda::launch::{Argument, Grid, Kernel, arguments, c_type};
use crate::cuda::storage::exact;
use crate::cuda::{Cuda, Matrix};
use crate::{Attention, Dropout, Sequences, Weight};

pub(super) const HEAD_SIZES: [usize; 2] = [32, 64];
const TILE: usize = 64;
const THREADS: usize = 128;
/// The sizes of the kernels' `Job` and `QueryStats`.
const JOB_WORDS: usize = 3;
const STATS_WORDS: usize = 3 * TILE;

/// A job for each tile of each sequence.
#[derive(Clone)]
pub(super) struct Plan {
    jobs: Matrix,
    /// The tiles of the longest sequence.
    most_tiles: usize,
}

impl Plan {
    /// Long sequences go first, so that short ones fill the card's gaps at the end.
    fn new(cuda: &Cuda, sequences: &Sequences) -> Self {
        let mut spans = Vec::from_iter(sequences.spans());
        spans.sort_by_key(|span| std::cmp::Reverse(span.len().div_ceil(TILE)));
        let most_tiles = spans[0].len().div_ceil(TILE);
        let jobs = spans.into_iter().flat_map(|span| {
            (0..span.len()).step_by(TILE).flat_map(move |first| [span.start, span.len(), first])
        });
        Self {
            jobs: cuda.card.upload_words(jobs.map(|number| number as u32).collect()),
            most_tiles,
        }
    }
}

struct Fused {
    cuda: Cuda,
    plan: Plan,
    attention: Attention,
    /// The forward pass leaves Q in it with its bias or RoPE.
    qkv: Matrix,
    bias: Option<Weight>,
}

/// What the backward pass reads beside Q, K, V and the output.
struct Saved {
    logsumexps: Matrix,
    /// With dropout, a bit for each score.
    kept: Option<Matrix>,
    /// With RoPE, K as it was used.
    turned_keys: Option<Matrix>,
}

impl Fused {
    fn width(&self) -> usize {
        self.qkv.columns / 3
    }

    fn jobs(&self) -> usize {
        self.plan.jobs.size() / JOB_WORDS
    }

    fn blocks(&self) -> usize {
        self.jobs() * self.attention.heads
    }

    /// The most tiles that a block sees.
    fn reach(&self) -> usize {
        self.plan.most_tiles.min(2 * self.attention.window_or_all().div_ceil(TILE) + 1)
    }

    /// Launches a kernel, whose first parameters are those that all three share.
    fn launch(&self, name: &'static str, rest: Vec<Argument>) {
        let Attention { heads, rope, dropout, .. } = &self.attention;
        let head_size = self.width() / heads;
        let defines = format!(
            "T={} D={head_size} HAS_BIAS={} HAS_ROPE={} HAS_DROPOUT={} MODE={}",
            c_type(self.qkv.dtype),
            self.bias.is_some(),
            rope.is_some(),
            dropout.is_some(),
            u8::from(rope.is_some()),
        );
        let sizes = [*heads, self.attention.window_or_all(), self.reach()].map(Argument::from);
        let scale = (head_size as f32).sqrt().recip();
        let plan = [(&self.plan.jobs).into()].into_iter().chain(sizes).chain([scale.into()]);
        let mut arguments = arguments![
            Argument::structure(plan),
            &self.qkv,
            self.bias.as_ref().map(exact).as_ref(),
            rope.as_ref().map(|own| Matrix::from(own.table.clone())).as_ref(),
            rope.as_ref().map(|own| own.positions.prepared::<Matrix>()),
        ];
        arguments.extend(rest);
        let kernel = Kernel { file: "attention.cu", name, defines };
        self.cuda.launch(kernel, Grid::new([self.blocks(), 1], THREADS), arguments);
    }

    fn forward(&self, is_tracked: bool) -> (Matrix, Option<Saved>) {
        let Self { cuda: Cuda { card, .. }, attention, qkv, .. } = self;
        let like_output = || card.empty([qkv.rows, self.width()], qkv.dtype);
        let kept = || card.empty([self.blocks() * self.reach(), THREADS], DType::U32);
        let saved = is_tracked.then(|| Saved {
            logsumexps: card.empty([self.blocks(), TILE], DType::F32),
            kept: attention.dropout.is_some().then(kept),
            turned_keys: attention.rope.is_some().then(like_output),
        });
        let y = like_output();
        let arguments = arguments![
            attention.dropout.as_ref(),
            saved.as_ref().and_then(|own| own.kept.as_ref()),
            saved.as_ref().map(|own| &own.logsumexps),
            &y,
            saved.as_ref().and_then(|own| own.turned_keys.as_ref()),
        ];
        self.launch("attention", arguments);
        (y, saved)
    }

    fn backward(&self, y: &Matrix, saved: &Saved, dy: &Matrix) -> Matrix {
        let Self { cuda, attention, qkv, bias, .. } = self;
        let dqkv = cuda.card.empty(qkv.shape(), qkv.dtype);
        let query_stats = cuda.card.empty([self.blocks(), STATS_WORDS], DType::F32);
        let partial_sums =
            bias.as_ref().map(|_| cuda.card.empty([self.jobs(), qkv.columns], DType::F32));
        let shared = || {
            arguments![
                attention.dropout.as_ref().map_or(1.0, Dropout::scale),
                saved.kept.as_ref(),
                saved.turned_keys.as_ref(),
                dy,
                &query_stats,
                &dqkv,
                partial_sums.as_ref(),
            ]
        };
        let by_queries = shared().into_iter().chain(arguments![y, &saved.logsumexps]);
        self.launch("attention_backward_queries", by_queries.collect());
        self.launch("attention_backward_keys", shared());
        cuda.add_vector_gradients(bias.as_ref().zip(partial_sums));
        dqkv
    }
}

pub(super) fn attend(
    cuda: Cuda,
    qkv: Matrix,
    bias: Option<Weight>,
    attention: Attention,
    is_tracked: bool,
) -> (Matrix, Backward) {
    let sequences = &attention.sequences;
    let plan =
        sequences.prepared::<Plans>().tiles.get_or_init(|| Plan::new(&cuda, sequences)).clone();
    let own = Fused { cuda, plan, attention, qkv, bias };
    let (y, saved) = own.forward(is_tracked);
    let output = y.clone();
    (y, Box::new(move |dy| own.backward(&output, &saved.expect("kept for a tracked pass"), dy)))
}
