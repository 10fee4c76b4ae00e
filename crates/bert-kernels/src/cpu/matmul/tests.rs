//! Each form of the matmul against `ndarray`'s.

use burn_tensor::DType;
use ndarray::{Array2, ShapeBuilder, s};

use super::*;

/// Small whole numbers, so that every factor and sum is exact.
fn matrix(rows: usize, columns: usize, transposed: bool) -> Array2<f32> {
    Array2::from_shape_fn((rows, columns).set_f(transposed), |(row, column)| {
        ((row * 31 + column * 17 + row * column) % 7) as f32 - 3.0
    })
}

fn multipliers() -> impl Iterator<Item = Multiplier> {
    let both = |isa| [DType::F32, DType::BF16].map(|precision| Multiplier { isa, precision });
    Isa::available().into_iter().flat_map(both)
}

#[test]
fn a_long_inner_dimension_in_pieces_is_exact() {
    for (inner, transposed) in [(1024, false), (1537, true), (9001, false)] {
        let a = matrix(13, inner, transposed);
        let b = matrix(inner, 35, false);
        let bias = matrix(1, 35, false);
        for multiplier in multipliers() {
            let matmul = multiplier.matmul(a.view(), b.view()).scaled(0.5);
            let found = matmul.with_bias(bias.as_slice().unwrap()).into_vec();
            assert_eq!(found, Vec::from_iter(a.dot(&b) * 0.5 + &bias));
        }
    }
}

/// Has `run` write products of many shapes into the middle of a larger matrix.
fn assert_exact(multiplier: Multiplier, run: impl Fn(Matmul, ArrayViewMut2<f32>, bool)) {
    let shapes = [
        (1, 1, 1),
        (1, 9, 40),
        (13, 1, 33),
        (7, 300, 1),
        (48, 64, 32),
        (50, 257, 71),
        (101, 530, 290),
        (5, 20, 2100),
        (9, 3100, 170),
    ];
    for (rows, inner, columns) in shapes {
        for case in 0..12 {
            let (a, b) = (matrix(rows, inner, case & 1 > 0), matrix(inner, columns, case & 2 > 0));
            let bias = matrix(1, columns, false);
            let mut found = matrix(rows + 2, columns + 3, false);
            let has_bias = case / 4 == 1;
            let accumulates = case / 4 == 2;
            let inside = s![1..=rows, 1..=columns];
            let mut expected = found.clone();
            let addend =
                &found.slice(inside) * f32::from(accumulates) + &bias * f32::from(has_bias);
            expected.slice_mut(inside).assign(&(a.dot(&b) * 0.5 + addend));

            let mut matmul = multiplier.matmul(a.view(), b.view()).scaled(0.5);
            matmul.bias = bias.as_slice().filter(|_| has_bias);
            run(matmul, found.slice_mut(inside), accumulates);
            let Multiplier { isa, precision } = multiplier;
            assert_eq!(found, expected, "{isa} in {precision:?}, case {case}");
        }
    }
}

#[test]
fn every_edge_transpose_and_tiling_is_exact_and_stays_in_its_block() {
    for multiplier in multipliers() {
        assert_exact(multiplier, |matmul, out, accumulates| matmul.run_on(out, accumulates));
    }
}

#[test]
fn bf16_rounds_the_factors_alone_and_gives_the_same_bits_with_and_without_the_instruction() {
    let waves = |shape| Array2::from_shape_fn(shape, |(i, j)| ((i * 97 + j * j) as f32).sin());
    let (a, b) = (waves((37, 333)), waves((333, 45)));
    let rounded = |x: &Array2<f32>| x.mapv(|value| burn_tensor::bf16::from_f32(value).to_f64());
    let expected = rounded(&a).dot(&rounded(&b));
    let product = |isa| Cpu::new(isa).in_bf16().multiply(a.view(), b.view());
    let portable = product(Isa::PORTABLE);
    for (found, expected) in portable.iter().zip(expected) {
        assert!((f64::from(*found) - expected).abs() < 1e-4, "{found} {expected}");
    }
    for isa in Isa::available() {
        assert_eq!(product(isa), portable, "{isa}");
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]
#[test]
fn the_tiling_for_avx_512_is_exact_on_avx2_too() {
    use lanes::{Avx2, Lanes};

    #[derive(Clone, Copy)]
    struct Wide([Avx2; 2]);

    impl Lanes for Wide {
        const WIDTH: usize = 16;
        unsafe fn splat(value: f32) -> Self {
            Self([Avx2::splat(value); 2])
        }
        unsafe fn load(from: *const f32) -> Self {
            Self([Avx2::load(from), Avx2::load(from.add(8))])
        }
        unsafe fn store(self, to: *mut f32) {
            self.0[0].store(to);
            self.0[1].store(to.add(8));
        }
        unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self([0, 1].map(|half| self.0[half].mul_add(factor.0[half], addend.0[half])))
        }
    }

    let Some(&isa) = Isa::available().get(1) else { return };
    assert_exact(Multiplier { isa, precision: DType::F32 }, |matmul, mut out, accumulates| {
        let stride = out.strides()[0] as usize;
        let out = Output { start: out.as_mut_ptr(), stride, accumulates };
        unsafe { blocked::run::<Wide, 12>(&matmul, out) };
    });
}
