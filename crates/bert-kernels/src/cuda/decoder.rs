//! The vocabulary head and its loss, a block of targets at a time: `kernels/cross_entropy.cu`.

use std::ops::Range;

use burn_tensor::DType;

use super::launch::{Grid, Kernel, Matmul, WARP, arguments, c_type, vector_size};
use super::storage::{Buffers, Gradient, rounded};
use super::{Cuda, Matrix};
use crate::{Activations, Indices, Layout, Linear, Loss, Score};

/// 256 MiB in bf16. Each further block costs a pass over the weight's gradient.
const BLOCK_LOGITS: usize = 1 << 27;
/// The logits are often the largest buffer, and each new record makes the pool replace its pages.
const ROWS_ALLOCATED: usize = 256;
const MAX_THREADS: usize = 512;

struct Decoder<'a> {
    cuda: &'a Cuda,
    x: Matrix,
    /// With the zeros that follow them in their buffer, up to a round vocabulary.
    weight: Matrix,
    bias: Matrix,
    vocabulary: usize,
    labels: &'a Matrix,
    /// `[N, 1]`.
    losses: Matrix,
}

impl<'a> Decoder<'a> {
    fn new(cuda: &'a Cuda, x: &Activations, layer: &Linear, labels: &'a Indices) -> Self {
        let [vocabulary, width] = layer.weight.shape;
        labels.assert_below(vocabulary);
        let bias = layer.decoder_bias();
        let padded = Layout::padded_rows(vocabulary);
        Self {
            cuda,
            x: cuda.convert(x.parts().0.clone().into(), cuda.precision),
            weight: rounded(&layer.weight, [padded, width]),
            bias: Buffers::of(&bias.values).values.view(bias.span().start, [1, padded]),
            vocabulary,
            labels: labels.prepared(),
            losses: cuda.card.empty([labels.len(), 1], DType::F32),
        }
    }

    fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        let targets = self.x.rows;
        let count = targets.div_ceil((BLOCK_LOGITS / self.weight.rows).max(1));
        let each = targets.div_ceil(count);
        (0..targets).step_by(each).map(move |first| first..targets.min(first + each))
    }

    /// Writes the block's losses. With `is_top` it writes that too; without, it returns the
    /// gradient of the logits.
    fn cross_entropy(&self, block: Range<usize>, is_top: Option<&Matrix>, scale: f32) -> Matrix {
        let Self { cuda, vocabulary, .. } = *self;
        let x = self.x.view_rows(block.clone());
        let room = [block.len().next_multiple_of(ROWS_ALLOCATED), self.weight.rows];
        let matmul_out = cuda.card.empty(room, cuda.precision).view_rows(0..block.len());
        cuda.matmul_into(Matmul::new(&x, self.weight.t()), &matmul_out, 0.0);
        let width = matmul_out.columns;
        let vector = vector_size(matmul_out.columns);
        let defines = format!("T={} VEC={vector}", c_type(matmul_out.dtype));
        let arguments = arguments![
            &matmul_out,
            &self.bias,
            &self.labels.view(block.start, [1, block.len()]),
            &self.losses.view_rows(block.clone()),
            is_top.map(|all| all.view_rows(block.clone())).as_ref(),
            width,
            vocabulary,
            scale,
        ];
        let grid =
            Grid::new([block.len(), 1], (width / vector).next_multiple_of(WARP).min(MAX_THREADS));
        cuda.launch(
            Kernel { file: "cross_entropy.cu", name: "cross_entropy", defines },
            grid,
            arguments,
        );
        matmul_out
    }
}

pub(super) fn loss(
    cuda: &Cuda,
    x: Activations,
    layer: &Linear,
    labels: &Indices,
    scale: f32,
) -> Loss {
    let decoder = Decoder::new(cuda, &x, layer, labels);
    let dx =
        layer.weight.is_tracked().then(|| cuda.card.empty(decoder.x.shape(), x.exact().dtype()));
    for block in decoder.blocks() {
        let dlogits = decoder.cross_entropy(block.clone(), None, scale);
        let Some(dx) = &dx else { continue };
        cuda.matmul_into(Matmul::new(&dlogits, &decoder.weight), &dx.view_rows(block.clone()), 0.0);
        let dweight = Gradient::of(&layer.weight, decoder.weight.shape());
        cuda.matmul_into(
            Matmul::new(dlogits.t(), &decoder.x.view_rows(block)),
            &dweight.matrix,
            dweight.beta(),
        );
        cuda.sum_rows_into(&dlogits, layer.decoder_bias());
    }
    let terms = cuda.card.tensor(decoder.losses);
    let cuda = cuda.clone();
    Loss { terms, root: dx.map(|dx| x.into_root(move |earlier| cuda.total(dx, earlier))) }
}

pub(super) fn scores(cuda: &Cuda, x: &Activations, layer: &Linear, labels: &Indices) -> Vec<Score> {
    let decoder = Decoder::new(cuda, x, layer, labels);
    let is_top = cuda.card.empty([labels.len(), 1], DType::F32);
    for block in decoder.blocks() {
        decoder.cross_entropy(block, Some(&is_top), 0.0);
    }
    let scores = cuda.card.read(&decoder.losses).into_iter().zip(cuda.card.read(&is_top));
    scores.map(|(loss, is_top)| Score { loss, is_top: is_top > 0.0 }).collect()
}
