//! Each fused operation against its plain twin on the CPU: forwards and backwards, with and without
//! dropout, at odd sizes. The fused ones run on every instruction set that this processor has and,
//! with the feature `wgpu`, on a GPU.

use bert_kernels::{AdamW, Dropout, Indices, Isa, Kernels, Moments, Muon, Norm, tensor, values};
use burn::tensor::{DType, Device, Tensor};
use toolkit::random::Random;

struct Contender {
    kernels: Kernels,
    device: Device,
    precision: DType,
}

impl Contender {
    fn on_cpu(kernels: Kernels) -> Self {
        Self { kernels, device: Device::flex(), precision: DType::F32 }
    }

    fn random(&self, seed: u64, shape: [usize; 2]) -> Tensor<2> {
        let mut random = Random::new(&[seed]);
        tensor((0..shape[0] * shape[1]).map(|_| random.normal()).collect(), shape, &self.device)
    }

    fn scalar(&self, value: f32) -> Tensor<2> {
        tensor(vec![value], [1, 1], &self.device)
    }

    fn activations(&self, x: Tensor<2>) -> Tensor<2> {
        x.cast(self.precision)
    }
}

/// With what each may differ by, as a share of the largest value.
fn contenders() -> Vec<(Contender, f32)> {
    let fused = Isa::available().into_iter().map(|isa| Contender::on_cpu(Kernels::Cpu(isa)));
    // wgpu has no bf16, so f16 tries the kernels' casts.
    #[cfg(feature = "wgpu")]
    let gpu = [(DType::F32, 2e-5), (DType::F16, 1e-2)].map(|(precision, tolerance)| {
        let device = Device::wgpu(Default::default());
        assert!(device.supports_dtype(precision), "the GPU has no {precision:?}");
        (Contender { kernels: Kernels::Gpu, device, precision }, tolerance)
    });
    #[cfg(not(feature = "wgpu"))]
    let gpu = [];
    fused.map(|contender| (contender, 2e-5)).chain(gpu).collect()
}

fn dropouts(tokens: usize) -> [Option<Dropout>; 2] {
    let keys: Indices = (0..tokens as u64).map(|n| Random::new(&[n]).bits() as u32).collect();
    [None, Dropout::new(0.3, 5, &keys)]
}

#[track_caller]
fn assert_twins(label: &str, run: impl Fn(&Contender) -> Vec<Vec<f32>>) {
    let expected = run(&Contender::on_cpu(Kernels::Plain));
    for (contender @ Contender { kernels, precision, .. }, tolerance) in &contenders() {
        let found = run(contender);
        assert_eq!(found.len(), expected.len());
        for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert_eq!(found.len(), expected.len());
            let size = expected.iter().fold(1.0_f32, |size, value| size.max(value.abs()));
            for (a, b) in found.iter().zip(expected) {
                assert!(
                    (a - b).abs() <= tolerance * size,
                    "{label}, {kernels:?} in {precision:?}, result {index}: {a} against {b}"
                );
            }
        }
    }
}

/// Compares the output with and without autodiff, and every input's gradient.
#[track_caller]
fn assert_op<const N: usize>(
    shapes: [[usize; 2]; N],
    op: impl Fn(&Contender, [Tensor<2>; N]) -> Tensor<2>,
) {
    assert_twins(&format!("{shapes:?}"), |on| {
        let inputs: [Tensor<2>; N] =
            std::array::from_fn(|index| on.random(index as u64, shapes[index]));
        let leaves = inputs.clone().map(|input| input.autodiff().require_grad());
        let output = op(on, leaves.clone()).cast(DType::F32);
        let gradients = (output.clone() * on.random(99, output.dims()).autodiff()).sum().backward();
        let gradients = leaves.map(|leaf| leaf.grad(&gradients).unwrap());
        [output, op(on, inputs)].iter().chain(&gradients).map(values).collect()
    });
}

const SIZES: [[usize; 3]; 5] = [[1, 3, 1], [7, 5, 3], [33, 37, 67], [70, 64, 96], [101, 531, 259]];

#[test]
fn linear_with_and_without_gelu() {
    for [tokens, inputs, outputs] in SIZES {
        let shapes = [[tokens, inputs], [outputs, inputs], [1, outputs]];
        assert_op(shapes, |on, [x, weight, bias]| {
            on.kernels.linear(on.activations(x), weight, bias)
        });
        assert_op(shapes, |on, [x, weight, bias]| {
            on.kernels.linear_gelu(on.activations(x), weight * 0.3, bias)
        });
    }
}

#[test]
fn norms_and_dropout() {
    for [tokens, width, _] in SIZES {
        let (rows, vector) = ([tokens, width], [1, width]);
        let norm = |weight, bias| Norm { weight, bias, epsilon: 1e-12 };
        assert_op([rows, vector, vector], |on, [x, w, b]| {
            on.kernels.layer_norm(on.activations(x), norm(w, b))
        });
        for dropout in dropouts(tokens) {
            assert_op([rows], |on, [x]| {
                on.kernels.dropout(on.activations(x * 1.0), dropout.clone())
            });
            assert_op([rows, rows, vector, vector], |on, [x, residual, w, b]| {
                let [x, residual] = [x, residual].map(|x| on.activations(x));
                on.kernels.residual_norm(x, dropout.clone(), residual, norm(w, b))
            });
        }
    }
}

#[test]
fn attention_over_units() {
    for (units, heads, head_size) in
        [(&[1][..], 1, 1), (&[5, 1, 2], 3, 7), (&[67, 33, 128], 2, 32), (&[19; 5], 4, 65)]
    {
        let tokens = units.iter().sum();
        for dropout in dropouts(tokens) {
            assert_op([[tokens, heads * head_size]; 3], |on, qkv| {
                on.kernels.attention(
                    qkv.map(|x| on.activations(x)),
                    &units.into(),
                    heads,
                    dropout.clone(),
                )
            });
        }
    }
}

#[test]
fn picking_rows_and_adding_to_them() {
    // In the last, one row is named more often than a GPU's thread adds up.
    for [height, width, count] in SIZES.into_iter().chain([[3, 5, 301]]) {
        let rows: Indices = (0..count).map(|n| (n * n % height) as u32).collect();
        assert_op([[height, width]], |on, [x]| on.kernels.pick_rows(on.activations(x), &rows));
        assert_twins("adding", |on| {
            let (table, x) = (on.random(0, [height, width]), on.random(1, [count, width]));
            vec![values(&on.kernels.add_to_rows(table, &rows, on.activations(x)))]
        });
    }
}

#[test]
fn decoder_with_cross_entropy() {
    // The last size takes several blocks.
    for [targets, width, vocabulary] in SIZES.into_iter().chain([[301, 5, 70_001]]) {
        let labels: Indices = (0..targets).map(|n| (n * n % vocabulary) as u32).collect();
        let shapes = [[targets, width], [vocabulary, width], [1, vocabulary]];
        assert_op(shapes, |on, [x, weight, bias]| {
            on.kernels.decoder_loss([on.activations(x * 0.3), weight, bias], &labels, 0.25)
        });
        assert_twins("scores", |on| {
            let [x, weight, bias] = [0, 1, 2].map(|index| on.random(index as u64, shapes[index]));
            let scores = on.kernels.decoder_scores([on.activations(x), weight, bias], &labels);
            let (losses, tops) =
                scores.iter().map(|score| (score.loss, f32::from(score.is_top))).unzip();
            vec![losses, tops]
        });
    }
}

#[test]
fn adamw_and_the_gradient_norm() {
    for [rows, columns, _] in SIZES {
        assert_twins("adamw", |on| {
            let mut weight = on.random(0, [rows, columns]);
            let mut moments = Moments { first: weight.zeros_like(), second: weight.zeros_like() };
            for step in 1..5 {
                let settings = AdamW {
                    learning_rate: 0.1,
                    betas: (0.9, 0.98),
                    epsilon: 1e-3,
                    weight_decay: 0.2,
                    step,
                    gradient_scale: &on.scalar(1.0 / step as f32),
                };
                (weight, moments) =
                    on.kernels.adamw(weight, on.random(step, [rows, columns]), moments, &settings);
            }
            let norm = values(&on.kernels.length(&[&weight, &moments.first]));
            vec![values(&weight), values(&moments.first), values(&moments.second), norm]
        });
    }
}

#[test]
fn muon_on_tall_and_wide_matrices() {
    for [rows, columns, _] in SIZES {
        assert_twins("muon", |on| {
            let start = [on.random(0, [rows, columns]), on.random(0, [rows, columns]).zeros_like()];
            let end = (1..4).fold(start, |[weight, momentum], step| {
                let settings = Muon {
                    learning_rate: 0.1,
                    weight_decay: 0.2,
                    gradient_scale: &on.scalar(1.0 / step as f32),
                };
                on.kernels.muon(weight, on.random(step, [rows, columns]), momentum, &settings)
            });
            end.iter().map(values).collect()
        });
    }
}
