//! The vocabulary head and its loss, a block of targets at a time: `kernels/cross_entropy.cu`.

use std::collections::BTreeSet;
use std::ops::Range;

use burn_tensor::DType;

use super::launch::{Grid, Kernel, Matmul, WARP, arguments, c_type, vector_size};
use super::storage::{Buffers, Gradient, loss_scale, rounded};
use super::sums::VectorSum;
use super::{Cuda, Matrix};
use crate::{Activations, Backend, Indices, Layout, Linear, Loss, Sample, Score};

/// 256 MiB in half precision. Each further block costs a pass over the weight's gradient.
const BLOCK_LOGITS: usize = 1 << 27;
const MAX_THREADS: usize = 512;

/// The tokens that get a logit, with some more up to a round number.
struct Columns {
    weight: Matrix,
    bias: Matrix,
    /// The first so many are in every target's softmax, and the others only where they are its label.
    rivals: usize,
    /// Each target's label, as a column.
    labels: Matrix,
    /// Under a sampled softmax: each column's token, and what its bias has been raised by.
    sampled: Option<(Indices, Matrix)>,
}

impl Columns {
    fn all(layer: &Linear, labels: &Indices) -> Self {
        let [vocabulary, width] = layer.weight.shape;
        labels.assert_below(vocabulary);
        let bias = layer.decoder_bias();
        // Zeros follow both in their buffer.
        let padded = Layout::padded_rows(vocabulary);
        Self {
            weight: rounded(&layer.weight, [padded, width]),
            bias: Buffers::of(&bias.values).values.view(bias.span().start, [padded, 1]),
            rivals: vocabulary,
            labels: labels.prepared::<Matrix>().clone(),
            sampled: None,
        }
    }

    /// The sample, and then the labels that it lacks.
    fn sampled(cuda: &Cuda, layer: &Linear, labels: &Indices, sample: &Sample) -> Self {
        let all = Self::all(layer, labels);
        let rivals = sample.ids.len();
        let others =
            labels.iter().copied().filter(|label| sample.ids.binary_search(label).is_err());
        let others = Vec::from_iter(BTreeSet::from_iter(others));
        let column_of = |label| {
            let among_others = |_| rivals + others.partition_point(|other| other < label);
            sample.ids.binary_search(label).unwrap_or_else(among_others) as u32
        };
        let mut ids = [&sample.ids[..], &others].concat();
        ids.resize(Layout::padded_rows(ids.len()), ids[0]);
        let corrections = ids.iter().map(|&id| -sample.rates[id as usize].ln());
        let corrections = cuda.card.upload(corrections.collect(), [ids.len(), 1]);
        let ids = cuda.indices(ids);
        Self {
            weight: cuda.gather(&all.weight, &ids, None),
            bias: cuda.gather(&all.bias, &ids, Some(&corrections)),
            rivals,
            labels: cuda.card.upload_words(labels.iter().map(column_of).collect()),
            sampled: Some((ids, corrections)),
        }
    }
}

struct Decoder<'a> {
    cuda: &'a Cuda,
    layer: &'a Linear,
    x: Matrix,
    columns: Columns,
    /// `[N, 1]`.
    losses: Matrix,
}

impl<'a> Decoder<'a> {
    fn new(cuda: &'a Cuda, x: &Activations, layer: &'a Linear, columns: Columns) -> Self {
        let x = cuda.convert(x.parts().0.clone().into(), cuda.precision);
        Self { cuda, layer, losses: cuda.card.empty([x.rows, 1], DType::F32), x, columns }
    }

    fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        let targets = self.x.rows;
        let count = targets.div_ceil((BLOCK_LOGITS / self.columns.weight.rows).max(1));
        let each = targets.div_ceil(count);
        (0..targets).step_by(each).map(move |first| first..targets.min(first + each))
    }

    /// Writes the block's losses. With `is_top` it writes that too; without, it returns the
    /// gradient of the logits.
    fn cross_entropy(&self, block: Range<usize>, is_top: Option<&Matrix>, scale: f32) -> Matrix {
        let Self { cuda, columns, .. } = self;
        let x = self.x.view_rows(block.clone());
        let matmul_out = cuda.matmul(Matmul::new(&x, columns.weight.t()), cuda.precision);
        let width = matmul_out.columns;
        let vector = vector_size(width);
        let defines = format!("T={} VEC={vector}", c_type(matmul_out.dtype));
        let arguments = arguments![
            &matmul_out,
            &columns.bias,
            columns.sampled.as_ref().map(|(_, corrections)| corrections),
            &columns.labels.view(block.start, [1, block.len()]),
            &self.losses.view_rows(block.clone()),
            is_top.map(|all| all.view_rows(block.clone())).as_ref(),
            width,
            columns.rivals,
            scale,
            loss_scale(&self.layer.weight),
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

    /// Adds a block's part to the gradients of the decoder's weight and bias.
    fn add_gradients(&self, block: Range<usize>, dlogits: &Matrix) {
        let Self { cuda, layer, columns, .. } = self;
        let x = self.x.view_rows(block);
        let (weight, bias) = (&layer.weight, layer.decoder_bias());
        let dweight = Matmul::new(dlogits.t(), &x);
        let Some((ids, _)) = &columns.sampled else {
            let gradient = cuda.gradient_of(weight, columns.weight.shape());
            cuda.matmul_into(dweight, &gradient.matrix, gradient.beta());
            return cuda.sum_rows_into(dlogits, bias);
        };
        cuda.index_add(
            &cuda.matmul(dweight, DType::F32),
            ids,
            &cuda.gradient_of(weight, weight.shape),
        );
        let dbias = cuda.card.empty([ids.len(), 1], DType::F32);
        let gradient = Gradient { matrix: dbias.clone(), accumulates: false };
        cuda.finish_sums(&[VectorSum { partial_sums: cuda.partial_sums(dlogits), gradient }]);
        cuda.index_add(&dbias, ids, &cuda.gradient_of(bias, [weight.shape[0], 1]));
    }
}

pub(super) fn loss(
    cuda: &Cuda,
    x: Activations,
    layer: &Linear,
    labels: &Indices,
    sample: Option<&Sample>,
    scale: f32,
) -> Loss {
    let columns = match sample {
        Some(sample) => Columns::sampled(cuda, layer, labels, sample),
        None => Columns::all(layer, labels),
    };
    let decoder = Decoder::new(cuda, &x, layer, columns);
    let dx =
        layer.weight.is_tracked().then(|| cuda.card.empty(decoder.x.shape(), x.exact().dtype()));
    for block in decoder.blocks() {
        let dlogits = decoder.cross_entropy(block.clone(), None, scale);
        let Some(dx) = &dx else { continue };
        let own_dx = dx.view_rows(block.clone());
        cuda.matmul_into(Matmul::new(&dlogits, &decoder.columns.weight), &own_dx, 0.0);
        decoder.add_gradients(block, &dlogits);
    }
    let terms = cuda.card.tensor(decoder.losses);
    let cuda = cuda.clone();
    Loss { terms, root: dx.map(|dx| x.into_root(move |earlier| cuda.total(dx, earlier))) }
}

pub(super) fn scores(cuda: &Cuda, x: &Activations, layer: &Linear, labels: &Indices) -> Vec<Score> {
    let decoder = Decoder::new(cuda, x, layer, Columns::all(layer, labels));
    let is_top = cuda.card.empty([labels.len(), 1], DType::F32);
    for block in decoder.blocks() {
        decoder.cross_entropy(block, Some(&is_top), 0.0);
    }
    let scores = cuda.card.read(&decoder.losses).into_iter().zip(cuda.card.read(&is_top));
    scores.map(|(loss, is_top)| Score { loss, is_top: is_top > 0.0 }).collect()
}
