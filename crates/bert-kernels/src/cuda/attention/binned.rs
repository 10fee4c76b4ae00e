//! Attention in [`Bins`], for any head size and precision: cuBLAS's batched matmuls around the
//! kernels of `kernels/bins.cu`.

use burn_tensor::DType;

use super::{Backward, Plans, rope};
use crate::bins::Bins;
use crate::cuda::launch::{Grid, Kernel, Matmul, WARP, arguments, c_type, vector_size};
use crate::cuda::storage::exact;
use crate::cuda::{Cuda, Matrix};
use crate::{Attention, Weight};

const THREADS: usize = 256;
/// A bin's length is a multiple of this.
const ROWS_PER_BLOCK: usize = 8;

#[derive(Clone)]
pub(super) struct Plan {
    slots: Matrix,
    count: usize,
    length: usize,
}

struct Binned {
    cuda: Cuda,
    plan: Plan,
    attention: Attention,
    head_size: usize,
}

impl Binned {
    /// The number of matmuls: one for each bin and head.
    fn batch(&self) -> usize {
        self.plan.count * self.attention.heads
    }

    /// The rows of the split form of Q, K or V, which is `[bins × heads × length, head_size]`.
    fn rows(&self) -> usize {
        self.batch() * self.plan.length
    }

    fn kernel(&self, name: &'static str) -> Kernel {
        let dtype = c_type(self.cuda.precision);
        let vector = vector_size(self.head_size);
        Kernel { file: "bins.cu", name, defines: format!("T={dtype} VEC={vector}") }
    }

    fn grid_of_pieces(&self, parts: usize) -> Grid {
        let pieces = self.rows() * self.head_size / vector_size(self.head_size);
        Grid::new([pieces.div_ceil(THREADS), parts], THREADS)
    }

    fn grid_of_rows(&self) -> Grid {
        Grid { blocks: [self.rows() / ROWS_PER_BLOCK, 1], threads: [WARP, ROWS_PER_BLOCK] }
    }

    /// `N` matrices in the split form, and the one that they lie in.
    fn empty_split<const N: usize>(&self) -> (Matrix, [Matrix; N]) {
        let all = self.cuda.card.empty([N * self.rows(), self.head_size], self.cuda.precision);
        let parts =
            std::array::from_fn(|part| all.view_rows(part * self.rows()..(part + 1) * self.rows()));
        (all, parts)
    }

    /// `[T, N × H]` to `N` matrices in the split form.
    fn split<const N: usize>(&self, merged: &Matrix, bias: Option<&Matrix>) -> [Matrix; N] {
        let Plan { slots, length, .. } = &self.plan;
        let (all, parts) = self.empty_split();
        let arguments = arguments![
            merged,
            bias,
            slots,
            &all,
            self.rows(),
            *length,
            self.attention.heads,
            self.head_size
        ];
        self.cuda.launch(self.kernel("split_heads"), self.grid_of_pieces(N), arguments);
        parts
    }

    fn merge(&self, split: &Matrix) -> Matrix {
        let Plan { slots, length, .. } = &self.plan;
        let heads = self.attention.heads;
        let parts = split.rows / self.rows();
        let shape = [self.attention.sequences.tokens(), parts * heads * self.head_size];
        let merged = self.cuda.card.empty(shape, split.dtype);
        let arguments =
            arguments![split, slots, &merged, self.rows(), *length, heads, self.head_size];
        self.cuda.launch(self.kernel("merge_heads"), self.grid_of_pieces(parts), arguments);
        merged
    }

    fn scale(&self) -> f32 {
        (self.head_size as f32).sqrt().recip()
    }

    /// The output, and the attention weights before dropout.
    fn forward(&self, [q, k, v]: &[Matrix; 3]) -> (Matrix, Matrix) {
        let Self { cuda, plan, attention, .. } = self;
        let weights = cuda
            .matmul(Matmul::new(q, k.t()).scaled(self.scale()).batched(self.batch()), DType::F32);
        let kept = cuda.card.empty(weights.shape(), cuda.precision);
        let dropout = attention.dropout.as_ref();
        let window = attention.window_or_all();
        let arguments =
            arguments![&weights, &plan.slots, dropout, &kept, plan.length, attention.heads, window];
        cuda.launch(self.kernel("softmax"), self.grid_of_rows(), arguments);
        (
            self.merge(&cuda.matmul(Matmul::new(&kept, v).batched(self.batch()), cuda.precision)),
            weights,
        )
    }

    fn backward(&self, [q, k, v]: &[Matrix; 3], weights: &Matrix, dy: &Matrix) -> Matrix {
        let Self { cuda, plan, attention, .. } = self;
        let batch = self.batch();
        let [dy] = self.split(dy, None);
        let dkept = cuda.matmul(Matmul::new(&dy, v.t()).batched(batch), DType::F32);
        let [dscores, kept] = [(); 2].map(|()| cuda.card.empty(weights.shape(), cuda.precision));
        let dropout = attention.dropout.as_ref();
        let arguments = arguments![
            weights,
            &dkept,
            &plan.slots,
            dropout,
            &dscores,
            &kept,
            plan.length,
            attention.heads
        ];
        cuda.launch(self.kernel("softmax_backward"), self.grid_of_rows(), arguments);

        let (all, [dq, dk, dv]) = self.empty_split();
        cuda.matmul_into(Matmul::new(&dscores, k).scaled(self.scale()).batched(batch), &dq, 0.0);
        cuda.matmul_into(Matmul::new(dscores.t(), q).scaled(self.scale()).batched(batch), &dk, 0.0);
        cuda.matmul_into(Matmul::new(kept.t(), &dy).batched(batch), &dv, 0.0);
        self.merge(&all)
    }
}

pub(super) fn attend(
    cuda: Cuda,
    qkv: Matrix,
    bias: Option<Weight>,
    attention: Attention,
) -> (Matrix, Backward) {
    let plan = attention.sequences.prepared::<Plans>().bins.get_or_init(|| {
        let Bins { count, length, slots } = Bins::new(&attention.sequences);
        Plan { slots: cuda.card.upload_words(slots.into_flattened()), count, length }
    });
    let own = Binned {
        plan: plan.clone(),
        head_size: qkv.columns / 3 / attention.heads,
        cuda,
        attention,
    };
    if let Some(rope) = &own.attention.rope {
        rope::rotate(&own.cuda, &qkv, rope::QUERIES_AND_KEYS, rope, rope::FORWARDS);
    }
    let split = own.split(&qkv, bias.as_ref().map(exact).as_ref());
    let (y, weights) = own.forward(&split);
    let backward = move |dy: &Matrix| {
        let dqkv = own.backward(&split, &weights, dy);
        if let Some(rope) = &own.attention.rope {
            rope::rotate(&own.cuda, &dqkv, rope::QUERIES_AND_KEYS, rope, rope::BACKWARDS);
        }
        if let Some(bias) = &bias {
            own.cuda.sum_rows_into(&dqkv, bias);
        }
        dqkv
    };
    (y, Box::new(backward))
}
