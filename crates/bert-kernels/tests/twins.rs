//! Each fused operation against its plain twin: forwards and backwards, with and without dropout,
//! at odd sizes, on every instruction set that this processor has.

use std::sync::Arc;

use bert_kernels::{AdamW, Dropout, Isa, Kernels, Moments, Muon, Norm, tensor, values};
use burn::tensor::{Device, Tensor};
use toolkit::random::Random;

fn random(seed: u64, shape: [usize; 2]) -> Tensor<2> {
    let mut random = Random::new(&[seed]);
    tensor((0..shape[0] * shape[1]).map(|_| random.normal()).collect(), shape, &Device::flex())
}

fn dropouts(tokens: usize) -> [Option<Dropout>; 2] {
    let keys: Arc<[u32]> = (0..tokens as u64).map(|n| Random::new(&[n]).bits() as u32).collect();
    [None, Dropout::new(0.3, 5, &keys)]
}

#[track_caller]
fn assert_twins(label: &str, run: impl Fn(Kernels) -> Vec<Vec<f32>>) {
    let expected = run(Kernels::Plain);
    for isa in Isa::available() {
        let found = run(Kernels::Fused(isa));
        assert_eq!(found.len(), expected.len());
        for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert_eq!(found.len(), expected.len());
            let size = expected.iter().fold(1.0_f32, |size, value| size.max(value.abs()));
            for (a, b) in found.iter().zip(expected) {
                assert!(
                    (a - b).abs() <= 2e-5 * size,
                    "{label}, {isa}, result {index}: {a} against {b}"
                );
            }
        }
    }
}

/// Compares the output with and without autodiff, and every input's gradient.
#[track_caller]
fn assert_op<const N: usize>(
    shapes: [[usize; 2]; N],
    op: impl Fn(Kernels, [Tensor<2>; N]) -> Tensor<2>,
) {
    assert_twins(&format!("{shapes:?}"), |kernels| {
        let inputs: [Tensor<2>; N] =
            std::array::from_fn(|index| random(index as u64, shapes[index]));
        let leaves = inputs.clone().map(|input| input.autodiff().require_grad());
        let output = op(kernels, leaves.clone());
        let gradients = (output.clone() * random(99, output.dims()).autodiff()).sum().backward();
        let gradients = leaves.map(|leaf| leaf.grad(&gradients).unwrap());
        [output, op(kernels, inputs)].iter().chain(&gradients).map(values).collect()
    });
}

const SIZES: [[usize; 3]; 5] = [[1, 3, 1], [7, 5, 3], [33, 37, 67], [70, 64, 96], [101, 531, 259]];

#[test]
fn linear_with_and_without_gelu() {
    for [tokens, inputs, outputs] in SIZES {
        let shapes = [[tokens, inputs], [outputs, inputs], [1, outputs]];
        assert_op(shapes, |kernels, [x, weight, bias]| kernels.linear(x, weight, bias));
        assert_op(shapes, |kernels, [x, weight, bias]| kernels.linear_gelu(x, weight * 0.3, bias));
    }
}

#[test]
fn norms_and_dropout() {
    for [tokens, width, _] in SIZES {
        let (rows, vector) = ([tokens, width], [1, width]);
        let norm = |weight, bias| Norm { weight, bias, epsilon: 1e-12 };
        assert_op([rows, vector, vector], |kernels, [x, w, b]| kernels.layer_norm(x, norm(w, b)));
        for dropout in dropouts(tokens) {
            assert_op([rows], |kernels, [x]| kernels.dropout(x * 1.0, dropout.clone()));
            assert_op([rows, rows, vector, vector], |kernels, [x, residual, w, b]| {
                kernels.residual_norm(x, dropout.clone(), residual, norm(w, b))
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
            assert_op([[tokens, heads * head_size]; 3], |kernels, qkv| {
                kernels.attention(qkv, units, heads, dropout.clone())
            });
        }
    }
}

#[test]
fn decoder_with_cross_entropy() {
    // The last size takes several blocks.
    for [targets, width, vocabulary] in SIZES.into_iter().chain([[301, 5, 70_001]]) {
        let labels: Vec<u32> = (0..targets).map(|n| (n * n % vocabulary) as u32).collect();
        let shapes = [[targets, width], [vocabulary, width], [1, vocabulary]];
        assert_op(shapes, |kernels, [x, weight, bias]| {
            kernels.decoder_loss([x * 0.3, weight, bias], &labels, 0.25)
        });
        assert_twins("scores", |kernels| {
            let inputs = std::array::from_fn(|index| random(index as u64, shapes[index]));
            let scores = kernels.decoder_scores(inputs, &labels);
            let (losses, tops) =
                scores.iter().map(|score| (score.loss, f32::from(score.is_top))).unzip();
            vec![losses, tops]
        });
    }
}

#[test]
fn adamw_and_the_gradient_norm() {
    for [rows, columns, _] in SIZES {
        assert_twins("adamw", |kernels| {
            let mut weight = random(0, [rows, columns]);
            let mut moments = Moments { first: weight.zeros_like(), second: weight.zeros_like() };
            for step in 1..5 {
                let settings = AdamW {
                    learning_rate: 0.1,
                    betas: (0.9, 0.98),
                    epsilon: 1e-3,
                    weight_decay: 0.2,
                    step,
                    gradient_scale: 1.0 / step as f32,
                };
                (weight, moments) =
                    kernels.adamw(weight, random(step, [rows, columns]), moments, &settings);
            }
            let norm = vec![kernels.squared_norm(&weight) as f32];
            vec![values(&weight), values(&moments.first), values(&moments.second), norm]
        });
    }
}

#[test]
fn muon_on_tall_and_wide_matrices() {
    for [rows, columns, _] in SIZES {
        assert_twins("muon", |kernels| {
            let start = [random(0, [rows, columns]), random(0, [rows, columns]).zeros_like()];
            let end = (1..4).fold(start, |[weight, momentum], step| {
                let settings = Muon {
                    learning_rate: 0.1,
                    weight_decay: 0.2,
                    gradient_scale: 1.0 / step as f32,
                };
                kernels.muon(weight, random(step, [rows, columns]), momentum, &settings)
            });
            end.iter().map(values).collect()
        });
    }
}
