//! Each fused operation against its plain twin: forwards and backwards, with and without dropout,
//! at odd sizes. The fused ones run on every instruction set that this processor has, in both
//! precisions, and, with the feature `cuda` or `wgpu`, on that device in each of its forms.

use std::sync::Arc;

use bert_kernels::check::{Comparison, LAYERS, Operation, Sizes};
use bert_kernels::{Activations, Backend, Cpu, CpuInference, Isa, Layout, Linear, Plain};
use burn_tensor::DType;

fn cpus() -> Vec<Arc<dyn Backend>> {
    let cpus =
        Isa::available().into_iter().flat_map(|isa| [Cpu::new(isa), Cpu::new(isa).in_bf16()]);
    cpus.map(|cpu| Arc::new(cpu) as Arc<_>).collect()
}

/// A run on a card leaves out the CPU's kernels, which `just test` has tried.
fn contenders() -> Vec<Arc<dyn Backend>> {
    #[cfg(feature = "cuda")]
    if let Some(card) = card() {
        let best = card.backend(card.precisions()[0]);
        let next = |backend: &Arc<dyn Backend>| backend.fallback().map(|(slower, _)| slower);
        let mut all = Vec::from_iter(std::iter::successors(Some(Arc::new(best) as Arc<_>), next));
        // The run as a card with bf16 has tried the same kernels in f32.
        if all[0].precision() == DType::F16 {
            all.pop();
        }
        return all;
    }
    let mut all = Vec::new();
    all.extend(cpus());
    #[cfg(feature = "wgpu")]
    all.push(Arc::new(bert_kernels::Wgpu(burn_tensor::Device::wgpu(Default::default()))));
    all
}

/// `just test` hides the cards from a CUDA build. Everywhere else one must open.
#[cfg(feature = "cuda")]
fn card() -> Option<Arc<bert_kernels::cuda::Card>> {
    let is_hidden = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|list| list.is_empty());
    (!is_hidden).then(|| bert_kernels::cuda::Card::open(0).unwrap())
}

#[track_caller]
fn assert_twins(names: &[&str], all_sizes: impl IntoIterator<Item = Sizes>) {
    let operations =
        names.iter().map(|&name| Operation::all().find(|own| own.name == name).unwrap());
    for sizes in all_sizes {
        for operation in operations.clone() {
            let expected = operation.results(&Plain::f32(), &sizes);
            assert!(expected.iter().all(|(_, values)| !values.is_empty()), "{}", operation.name);
            let mut contenders = contenders();
            // Two forms of a card in one precision differ only in their attention.
            if !operation.name.contains("attention") {
                contenders.dedup_by_key(|own| (own.name(), own.precision()));
            }
            for (number, backend) in contenders.into_iter().enumerate() {
                let run = |backend: &dyn Backend| operation.results(backend, &sizes);
                let found = Comparison::new(operation.name, &*backend, &expected, run);
                let precision = backend.precision();
                let tolerance = match precision {
                    DType::F32 => 2e-5,
                    DType::F16 => 4e-3,
                    _ => 3e-2,
                };
                let name = backend.name();
                assert!(
                    found.error <= tolerance,
                    "contender {number}, {name} in {precision:?}: {found:?} at {sizes:?}"
                );
            }
        }
    }
}

fn sized([tokens, hidden, outputs]: [usize; 3]) -> Sizes {
    Sizes { sequences: vec![tokens], hidden, heads: 1, outputs, dropout: 0.0, window: None }
}

fn with_and_without_dropout(sizes: Sizes) -> [Sizes; 2] {
    [Sizes { dropout: 0.3, ..sizes.clone() }, sizes]
}

const SIZES: [[usize; 3]; 5] = [[1, 3, 1], [7, 5, 3], [33, 37, 67], [70, 64, 96], [101, 531, 259]];

#[test]
fn linear_layers() {
    assert_twins(&["logits", "linear with tanh", "linear with GELU"], SIZES.map(sized));
}

#[test]
fn feed_forward() {
    // In the last, the CPU writes the wide matrices past its caches.
    let sizes = [SIZES[2], SIZES[3], [290, 9, 901]].map(sized);
    assert_twins(&["feed-forward"], sizes.into_iter().flat_map(with_and_without_dropout));
}

#[test]
fn a_changed_weight_is_packed_again() {
    let backend = Cpu::best().in_bf16();
    let weights = backend.allocate_weights(Layout::new([vec![[1, 2]]]));
    let layer = Linear::without_bias(weights.weight(0..1, None));
    for (values, expected) in [([3.0, 4.0], 11.0), ([5.0, 6.0], 17.0)] {
        weights.write(0, &values);
        let x = backend.upload(vec![1.0, 2.0], [1, 2]);
        assert_eq!(backend.values(&backend.logits(x.into(), &layer)), [expected]);
    }
}

#[test]
fn other_activations() {
    let names = ["linear with ReLU", "linear with SiLU", "approximate GELU"];
    assert_twins(&names, [SIZES[2], SIZES[3]].map(sized));
}

#[test]
fn the_parts_of_a_pre_norm_layer() {
    assert_twins(&["linear, no bias", "pre-norm", "pre-norm residual"], SIZES.map(sized));
    let sizes = SIZES[..4].iter().copied().map(sized).flat_map(with_and_without_dropout);
    assert_twins(&["residual linear", "GeGLU"], sizes);
    assert_twins(&["mean of rows"], [Sizes { sequences: vec![5, 1, 70], ..sized([0, 37, 0]) }]);
}

#[test]
fn norms_and_dropout() {
    // The last is wider than a GPU's block takes at once.
    let sizes =
        SIZES.into_iter().chain([[9, 2056, 8]]).map(sized).flat_map(with_and_without_dropout);
    assert_twins(&["dropout", "layer norm", "residual norm"], sizes);
}

fn attention(
    sequences: &[usize],
    heads: usize,
    head_size: usize,
    window: Option<usize>,
) -> [Sizes; 2] {
    let sizes = sized([0, heads * head_size, 0]);
    with_and_without_dropout(Sizes { sequences: sequences.into(), heads, window, ..sizes })
}

#[test]
fn attention_over_sequences() {
    let sizes = [
        attention(&[1], 1, 1, None),
        attention(&[5, 1, 2], 3, 7, None),
        attention(&[67, 33, 128], 2, 32, None),
        attention(&[19; 5], 4, 65, None),
        attention(&[1, 64, 197, 31, 65], 2, 64, None),
    ];
    assert_twins(&["attention"], sizes.into_iter().flatten());
}

#[test]
fn attention_within_a_window() {
    let sizes = [
        attention(&[5, 1, 12], 3, 7, Some(2)),
        attention(&[70, 3], 1, 32, Some(0)),
        attention(&[150, 40], 2, 32, Some(9)),
        attention(&[300, 66], 1, 64, Some(64)),
        attention(&[200], 1, 64, Some(130)),
    ];
    assert_twins(&["attention"], sizes.into_iter().flatten());
}

#[test]
fn attention_with_rope() {
    let sizes = [
        attention(&[5, 1, 12], 3, 6, None),
        attention(&[70, 3], 2, 32, None),
        attention(&[200, 66], 1, 64, Some(64)),
    ];
    assert_twins(&["rotary attention"], sizes.into_iter().flatten());
}

#[test]
fn attention_whose_weights_the_cpu_computes_again() {
    assert_twins(&["attention"], attention(&[530], 1, 8, None));
}

#[test]
fn embeddings_and_picking_rows() {
    // In the last two, one row is named more often than a GPU's thread adds up.
    let sizes = SIZES.into_iter().chain([[3, 5, 301], [301, 8, 3]]);
    assert_twins(&["embeddings", "picking rows"], sizes.map(sized));
}

#[test]
fn picking_rows_gives_the_values_and_gradients_worked_out_by_hand() {
    for backend in contenders() {
        let column = |values: [f32; 3]| {
            backend.upload(values.into_iter().flat_map(|value| [value; 8]).collect(), [3, 8])
        };
        let (rows, gradient) = Activations::from(column([1.0, 2.0, 3.0])).tracked();
        let picked = backend.pick_rows(rows, &backend.indices(vec![2, 0, 2]));
        assert_eq!(backend.values(picked.exact()), backend.values(&column([3.0, 1.0, 3.0])));
        backend.backward(vec![picked.with_gradient(column([1.0, 10.0, 100.0]))]);
        assert_eq!(
            backend.values(&gradient.take().unwrap()),
            backend.values(&column([10.0, 0.0, 101.0]))
        );
    }
}

/// The last has a large vocabulary. On the CPU it also has the targets for several blocks, which on a card would
/// still be one.
fn decoder_sizes() -> impl Iterator<Item = Sizes> {
    let targets = if contenders().iter().all(|backend| backend.is_gpu()) { 21 } else { 301 };
    SIZES.into_iter().chain([[targets, 5, 70_001]]).map(sized)
}

#[test]
fn decoder_with_cross_entropy() {
    assert_twins(&["decoder"], decoder_sizes());
}

#[test]
fn decoder_with_a_sampled_softmax() {
    assert_twins(&["sampled decoder"], decoder_sizes());
}

#[test]
fn adamw_and_muon_with_clipping() {
    assert_twins(&["AdamW", "Muon"], SIZES.map(sized));
}

#[test]
fn forward_only_operations() {
    let layers = [
        "embeddings",
        "logits",
        "linear with tanh",
        "linear with SiLU",
        "layer norm",
        "residual norm",
        "residual linear",
        "feed-forward",
        "gated feed-forward",
    ];
    let attentions = ["attention", "rotary attention", "attention of rows"];
    let sequences = [
        attention(&[5, 1, 12], 3, 6, None),
        attention(&[67, 33, 128], 2, 32, None),
        attention(&[19; 5], 2, 66, Some(2)),
        attention(&[300, 66], 1, 64, Some(64)),
    ];
    let cases = layers.into_iter().flat_map(|name| SIZES.map(|size| (name, sized(size))));
    let without_dropout = |name| sequences.clone().map(|[_, sizes]| (name, sizes));
    for (name, sizes) in cases.chain(attentions.into_iter().flat_map(without_dropout)) {
        let operation = Operation::all().find(|own| own.name == name).unwrap();
        let expected = operation.outputs(&Plain::f32(), &sizes);
        for isa in Isa::available() {
            for (precision, tolerance) in
                [(DType::F32, 2e-5), (DType::BF16, 3e-2), (DType::I8, 5e-2)]
            {
                let run = |backend: &dyn Backend| operation.outputs(backend, &sizes);
                let found =
                    Comparison::new(name, &CpuInference::new(isa, precision), &expected, run);
                assert!(found.error <= tolerance, "{isa} in {precision:?}: {found:?} at {sizes:?}");
            }
        }
    }
}

#[test]
fn a_comparison_sees_a_small_difference_and_a_failure() {
    let sizes = sized([33, 37, 67]);
    let rounding = Plain { precision: DType::BF16, ..Plain::f32() };
    let operation = LAYERS.into_iter().find(|own| own.name == "logits").unwrap();
    let error = operation.compare(&rounding, &Plain::f32(), &sizes).error;
    assert!((1e-3..3e-2).contains(&error), "{error}");
    let failed = Comparison::new("", &rounding, &Vec::new(), |_| panic!("it broke"));
    assert_eq!((failed.error, &*failed.result), (f32::INFINITY, "it broke"));
}
