//! Attention in half precision on tensor cores, with no matrix of scores in memory:
//! `kernels/attention.cuh`.

use burn_tensor::DType;

use super::{Backward, Plans, rope};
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
/// The backward kernel's two `QueryStage`s.
const STAGES_BYTES: usize = 2 * (STATS_WORDS + THREADS) * size_of::<u32>();

/// A job for each tile of each sequence.
#[derive(Clone)]
pub(super) struct Plan {
    jobs: Matrix,
    /// The tiles of the longest sequence.
    most_tiles: usize,
}

impl Plan {
    /// Long sequences go first, so that short ones fill the card's gaps at the end. Among equals the last
    /// goes first, since the matmul before has left it in the cache.
    fn new(cuda: &Cuda, sequences: &Sequences) -> Self {
        let mut spans = Vec::from_iter(sequences.spans());
        spans.sort_by_key(|span| std::cmp::Reverse((span.len().div_ceil(TILE), span.start)));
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
    /// The forward pass leaves Q and K in it as it used them.
    qkv: Matrix,
    bias: Option<Weight>,
}

/// What the backward pass reads beside Q, K, V and the output.
struct Saved {
    stats: Matrix,
    /// With dropout, a bit for each score.
    kept: Option<Matrix>,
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

    /// Launches a kernel, whose first parameter is the `Plan`.
    fn launch(&self, name: &'static str, blocks: usize, shared_bytes: usize, rest: Vec<Argument>) {
        let Attention { heads, rope, dropout, .. } = &self.attention;
        let head_size = self.width() / heads;
        let defines = format!(
            "T={} D={head_size} HAS_BIAS={} HAS_ROPE={} HAS_DROPOUT={}",
            c_type(self.qkv.dtype),
            self.bias.is_some(),
            rope.is_some(),
            dropout.is_some(),
        );
        let scale = (head_size as f32).sqrt().recip();
        let plan = arguments![
            &self.plan.jobs,
            *heads,
            self.attention.window_or_all(),
            self.reach(),
            scale
        ];
        let arguments = [Argument::structure(plan)].into_iter().chain(rest).collect();
        let file = if name == "attention" { "attention.cu" } else { "attention_backward.cu" };
        let kernel = Kernel { file, name, defines };
        let grid = Grid::new([blocks, 1], THREADS);
        self.cuda.launch_with_shared_memory(kernel, grid, shared_bytes, arguments);
    }

    /// RoPE's table and positions.
    fn rope(&self) -> (Option<Matrix>, Option<&Matrix>) {
        let rope = self.attention.rope.as_ref();
        rope.map(|own| (own.table.clone().into(), own.positions.prepared::<Matrix>())).unzip()
    }

    fn forward(&self, is_tracked: bool) -> (Matrix, Option<Saved>) {
        let Self { cuda, attention, qkv, bias, .. } = self;
        if let Some(own) = &attention.rope {
            rope::rotate(cuda, qkv, rope::KEYS, own, rope::FORWARDS);
        }
        let kept = || cuda.card.empty([self.blocks() * self.reach(), THREADS], DType::U32);
        let saved = is_tracked.then(|| Saved {
            stats: cuda.card.empty([self.blocks(), STATS_WORDS], DType::F32),
            kept: attention.dropout.is_some().then(kept),
        });
        let y = cuda.card.empty([qkv.rows, self.width()], qkv.dtype);
        let (table, positions) = self.rope();
        let arguments = arguments![
            qkv,
            bias.as_ref().map(exact).as_ref(),
            table.as_ref(),
            positions,
            attention.dropout.as_ref(),
            saved.as_ref().and_then(|own| own.kept.as_ref()),
            saved.as_ref().map(|own| &own.stats),
            &y,
        ];
        self.launch("attention", self.blocks(), 0, arguments);
        (y, saved)
    }

    fn backward(&self, y: &Matrix, Saved { stats, kept }: &Saved, dy: &Matrix) -> Matrix {
        let Self { cuda, attention, qkv, bias, .. } = self;
        let dropout_scale = attention.dropout.as_ref().map_or(1.0, Dropout::scale);
        let biases = bias.as_ref().map(exact);
        self.launch(
            "attention_deltas",
            self.blocks(),
            0,
            arguments![biases.as_ref(), dropout_scale, y, dy, stats],
        );

        let dqkv = cuda.card.empty(qkv.shape(), qkv.dtype);
        let partial_sums = biases.map(|_| cuda.card.empty([self.jobs(), qkv.columns], DType::F32));
        let (table, positions) = self.rope();
        let pass = arguments![
            qkv,
            dy,
            &dqkv,
            table.as_ref(),
            positions,
            kept.as_ref(),
            stats,
            partial_sums.as_ref(),
            dropout_scale
        ];
        self.launch(
            "attention_backward",
            2 * self.blocks(),
            STAGES_BYTES,
            vec![Argument::structure(pass)],
        );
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
