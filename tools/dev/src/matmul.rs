//! GFLOP/s of one matrix product: ours for training and for inference, the `gemm` crate's and `matrixmultiply`'s.

use std::hint::black_box;
use std::time::Instant;

use bert_kernels::{Activation, Backend, Cpu, CpuInference, DType, Isa, Layout, Linear};
use clap::Args;
use ndarray::{Array2, Axis, ShapeBuilder};
use rayon::prelude::*;
use serde_json::json;
use toolkit::Outcome;

#[derive(Args)]
pub(crate) struct Flags {
    rows: usize,
    inner: usize,
    columns: usize,
    /// Which factor is stored transposed: a, b or neither
    transposed: String,
}

pub(crate) fn run(&Flags { rows, inner, columns, ref transposed }: &Flags) -> Outcome {
    let a = Array2::from_elem((rows, inner).set_f(transposed == "a"), 0.5_f32);
    let b = Array2::from_elem((inner, columns).set_f(transposed == "b"), 0.25_f32);
    let rate = |multiply: &(dyn Fn() + Sync)| {
        let time = |_| {
            let started = Instant::now();
            multiply();
            started.elapsed().as_secs_f64()
        };
        let mut seconds: Vec<f64> = rayon::scope(|_| (0..15).map(time).collect());
        seconds.sort_by(f64::total_cmp);
        2e-9 * (rows * inner * columns) as f64 / seconds[seconds.len() / 2]
    };
    // ndarray multiplies with `matrixmultiply`, on one thread for each share of the rows.
    let shares: Vec<_> =
        a.axis_chunks_iter(Axis(0), rows.div_ceil(rayon::current_num_threads())).collect();
    let rate_of = |cpu: Cpu| rate(&|| drop(black_box(cpu.multiply(a.view(), b.view()))));
    let rate_when_packed = |precision| {
        let backend = CpuInference::new(Isa::best(), precision);
        let weights = backend.allocate_weights(Layout::new([vec![[columns, inner]]]));
        weights.write(0, &vec![0.25; columns * inner]);
        let layer = Linear::without_bias(weights.weight(0..1, None));
        let x = backend.upload(vec![0.5; rows * inner], [rows, inner]);
        rate(&|| drop(black_box(backend.linear(x.clone().into(), &layer, Activation::Identity))))
    };
    let report = json!({
        "packed_f32": rate_when_packed(DType::F32),
        "packed_bf16": rate_when_packed(DType::BF16),
        "packed_int8": rate_when_packed(DType::I8),
        "ours": rate_of(Cpu::best()),
        "ours_bf16": rate_of(Cpu::best().in_bf16()),
        "gemm": rate_of(Cpu::new(Isa::PORTABLE)),
        "matrixmultiply": rate(&|| shares.par_iter().for_each(|share| drop(black_box(share.dot(&b))))),
    });
    Outcome::new(&report, report.to_string())
}
