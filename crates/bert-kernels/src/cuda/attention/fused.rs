//! Attention in bf16 on tensor cores, with no matrix of scores in memory: `kernels/attention.cu`.

use burn_tensor::DType;

use super::{Backward, Plans};
use crate::cuda::launch::{Grid, Kernel, arguments};
use crate::cuda::storage::exact;
use crate::cuda::{Cuda, Matrix};
use crate::{Attention, Sequences, Weight};

pub(super) const HEAD_SIZES: [usize; 2] = [32, 64];
const TILE: usize = 64;
const THREADS: usize = 128;
/// The sizes of the kernels' `Job` and `Query`.
const JOB_WORDS: usize = 3;
const QUERY_WORDS: usize = 4;

/// A block for each tile of each sequence. Long sequences go first, so that short ones fill the
/// card's gaps at the end.
fn jobs(sequences: &Sequences) -> Vec<u32> {
    let mut spans = Vec::from_iter(sequences.spans());
    spans.sort_by_key(|span| std::cmp::Reverse(span.len().div_ceil(TILE)));
    let tiles = spans.into_iter().flat_map(|span| {
        (0..span.len()).step_by(TILE).flat_map(move |first| [span.start, span.len(), first])
    });
    tiles.map(|number| number as u32).collect()
}

pub(super) fn attend(
    cuda: Cuda,
    qkv: Matrix,
    bias: Option<Weight>,
    attention: Attention,
) -> (Matrix, Backward) {
    let Attention { ref sequences, heads, .. } = attention;
    let jobs = sequences
        .prepared::<Plans>()
        .jobs
        .get_or_init(|| cuda.card.upload_words(jobs(sequences)))
        .clone();
    let tokens = qkv.rows;
    let width = qkv.columns / 3;
    let head_size = width / heads;
    let window = attention.window_or_all();
    let scale = (head_size as f32).sqrt().recip();
    let blocks = jobs.size() / JOB_WORDS;
    let grid = Grid::new([blocks, heads], THREADS);
    let defines = format!("D={head_size} HAS_BIAS={}", bias.is_some());
    let kernel = move |name| Kernel { file: "attention.cu", name, defines: defines.clone() };

    let y = cuda.card.empty([tokens, width], DType::BF16);
    let logsumexp = cuda.card.empty([heads, tokens], DType::F32);
    let dropout = attention.dropout;
    let arguments = arguments![
        &qkv,
        bias.as_ref().map(exact).as_ref(),
        &jobs,
        dropout.as_ref(),
        &y,
        &logsumexp,
        tokens,
        window,
        scale
    ];
    cuda.launch(kernel("attention"), grid, arguments);

    let output = y.clone();
    let backward = move |dy: &Matrix| {
        let dqkv = cuda.card.empty(qkv.shape(), DType::BF16);
        let query_stats = cuda.card.empty([heads * tokens, QUERY_WORDS], DType::U32);
        let partial_sums = cuda.card.empty([blocks, 3 * width], DType::F32);
        let inputs =
            || arguments![&qkv, bias.as_ref().map(exact).as_ref(), &jobs, dropout.as_ref()];

        let mut by_queries = inputs();
        by_queries.extend(arguments![
            &output,
            &logsumexp,
            dy,
            &dqkv,
            &query_stats,
            &partial_sums,
            tokens,
            window,
            scale
        ]);
        cuda.launch(kernel("attention_backward_queries"), grid, by_queries);

        let mut by_keys = inputs();
        by_keys.extend(arguments![&query_stats, dy, &dqkv, &partial_sums, tokens, window, scale]);
        cuda.launch(kernel("attention_backward_keys"), grid, by_keys);

        if bias.is_some() {
            cuda.finish_sums(&partial_sums, &[bias.as_ref()]);
        }
        dqkv
    };
    (y, Box::new(backward))
}
