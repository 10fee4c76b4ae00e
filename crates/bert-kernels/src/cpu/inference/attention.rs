//! `softmax(Q Kᵀ / √head_size) V` for some queries. A task packs the keys and values of one head of one
//! sequence, and takes its queries 12 at a time, each with only the keys that it sees.

#![allow(unsafe_code, reason = "tasks write their own blocks of one output")]

use std::f32::consts::LOG2_E;
use std::ops::Range;

use ndarray::{ArrayView2, s};
use rayon::prelude::*;

use super::factors::{Panel, Tile};
use super::format::{Format, WORDS, pair};
use super::functions::{exp2, fold};
use super::kernel::{Operands, ROWS, Strip, Sums};
use super::output::Output;
use super::product::Multiplier;
use crate::Attention;
use crate::cpu::isa::vectorized;
use crate::cpu::matmul::line;
use crate::cpu::matmul::square::{SIDE, row_by_row};

/// `queries` is `[N, H]`, for the `tokens` with these indices, and `keys_and_values` is `[T, 2H]`. The
/// result is `[N, H]`.
pub(super) fn attend(
    multiplier: &Multiplier,
    attention: &Attention,
    tokens: &[u32],
    queries: ArrayView2<f32>,
    keys_and_values: ArrayView2<f32>,
) -> Vec<f32> {
    let width = queries.ncols();
    let head_size = width / attention.heads;
    let span_of = |token: &u32| attention.sequences.span_around(*token as usize);
    let mut runs: Vec<(Range<usize>, Range<usize>)> = Vec::new();
    for (row, token) in tokens.iter().enumerate() {
        match runs.last_mut() {
            Some((rows, span)) if span.contains(&(*token as usize)) => rows.end += 1,
            _ => runs.push((row..row + 1, span_of(token))),
        }
    }
    let out = Output::new(tokens.len(), width);
    let tasks = (0..runs.len() * attention.heads).into_par_iter();
    tasks.for_each_init(Scratch::new, |scratch, task| {
        let (rows, span) = &runs[task / attention.heads];
        let column = task % attention.heads * head_size;
        let [keys, values] = [column, width + column]
            .map(|first| keys_and_values.slice(s![span.clone(), first..first + head_size]));
        let Multiplier { isa, kernel } = *multiplier;
        let head = Head {
            multiplier,
            attention,
            span: span.clone(),
            column,
            queries: queries.slice(s![.., column..column + head_size]),
            keys: Panel::of_transpose(isa, kernel.format, keys),
            values: Panel::of(isa, kernel.format, values),
        };
        for first in rows.clone().step_by(ROWS) {
            let tokens = &tokens[first..rows.end.min(first + ROWS)];
            // SAFETY: each task has other rows or another head.
            vectorized!(isa, unsafe { head.attend(first, tokens, scratch, &out) });
        }
    });
    // SAFETY: the runs cover the rows, and the heads the columns.
    unsafe { out.finish() }
}

/// What a thread keeps from one tile of queries for the next.
struct Scratch {
    queries: Tile,
    /// For each panel of keys.
    scores: Vec<Sums>,
    weights: Tile,
    context: Sums,
}

impl Scratch {
    fn new() -> Self {
        Self {
            queries: Tile::new(0),
            scores: Vec::new(),
            weights: Tile::new(0),
            context: Sums::ZEROS,
        }
    }
}

/// One head of one sequence.
struct Head<'a> {
    multiplier: &'a Multiplier,
    attention: &'a Attention,
    span: Range<usize>,
    /// Its first column in the result.
    column: usize,
    queries: ArrayView2<'a, f32>,
    keys: Vec<Panel>,
    values: Vec<Panel>,
}

impl Head<'_> {
    /// Writes the result for up to 12 `tokens`, whose queries start at `first_row`.
    ///
    /// # Safety
    /// No other thread may write these rows of this head.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant indices let it be vectorized")]
    unsafe fn attend(&self, first_row: usize, tokens: &[u32], scratch: &mut Scratch, out: &Output) {
        let Scratch { queries, scores, weights, context } = scratch;
        let kernel = &self.multiplier.kernel;
        let (rows, head_size) = (tokens.len(), self.queries.ncols());
        let reach =
            |token: u32| self.attention.reach(token as usize - self.span.start, self.span.len());
        let seen = tokens.iter().map(|&token| reach(token));
        let (start, end) =
            seen.fold((usize::MAX, 0), |all, own| (all.0.min(own.start), all.1.max(own.end)));
        let panels = start / SIDE..end.div_ceil(SIDE);
        let first_key = panels.start * SIDE;
        let multiply = |left: &[_], right: &[_], sums: &mut _| {
            kernel.run(Operands { left, rows, right, upcoming: right.as_ptr().cast() }, sums);
        };

        queries.clear(kernel.format.lines(head_size));
        for row in first_row..first_row + rows {
            queries.push(kernel, line(&self.queries, row));
        }
        scores.resize(panels.len(), Sums::ZEROS);
        for (keys, scores) in self.keys[panels].iter().zip(&mut *scores) {
            multiply(&queries.strips, &keys.squares, scores);
        }

        let mut largest = [0.0; ROWS];
        for (row, (&token, largest)) in tokens.iter().zip(&mut largest).enumerate() {
            let reach = reach(token);
            *largest = mask(scores, row, reach.start - first_key..reach.end - first_key);
        }
        weights.clear(kernel.format.lines(SIDE) * scores.len());
        let (largest, strips) = (&largest[..rows], &mut weights.strips[..]);
        let scale = LOG2_E / (head_size as f32).sqrt();
        let totals = match self.multiplier.isa.has_fma() {
            true => exponentiate::<true>(scores, largest, scale, kernel.format, strips),
            false => exponentiate::<false>(scores, largest, scale, kernel.format, strips),
        };

        let mut inverses = [0.0; ROWS];
        for (inverse, total) in inverses.iter_mut().zip(&totals).take(rows) {
            *inverse = fold(total, |a, b| a + b).recip();
        }

        let lines = kernel.format.lines(first_key)..kernel.format.lines(end);
        for (index, values) in self.values.iter().enumerate() {
            multiply(&weights.strips[..lines.len()], &values.squares[lines.clone()], context);
            let (rows, column) = (first_row..first_row + rows, self.column + index * SIDE);
            // SAFETY: the caller guarantees the rows, and the columns are this head's.
            unsafe {
                out.write(
                    rows,
                    column,
                    0..values.columns,
                    #[inline(always)]
                    |row| {
                        let mut means = [0.0; SIDE];
                        for at in 0..SIDE {
                            means[at] = f32::from_bits(context.0[row][at]) * inverses[row];
                        }
                        means
                    },
                )
            };
        }
    }
}

/// Lowers a row's scores outside `reach` so that they get no weight, and returns the largest of the others.
#[inline(always)]
fn mask(scores: &mut [Sums], row: usize, reach: Range<usize>) -> f32 {
    let mut largest = [f32::MIN; SIDE];
    for (index, scores) in scores.iter_mut().enumerate() {
        row_by_row();
        let offset = (reach.start as u32).wrapping_sub((index * SIDE) as u32);
        let mut own = scores.0[row];
        for key in 0..SIDE {
            let is_seen = (key as u32).wrapping_sub(offset) < reach.len() as u32;
            let score = if is_seen { f32::from_bits(own[key]) } else { f32::MIN };
            largest[key] = if largest[key] > score { largest[key] } else { score };
            own[key] = score.to_bits();
        }
        scores.0[row] = own;
    }
    fold(&largest, |a, b| if a > b { a } else { b })
}

/// Writes `2^((score - largest) × scale)` to `weights`, for as many rows as `largest` has. Each row's sum is left
/// in 32 parts.
#[inline(always)]
fn exponentiate<const FUSED: bool>(
    scores: &[Sums],
    largest: &[f32],
    scale: f32,
    format: Format,
    weights: &mut [Strip],
) -> [[f32; SIDE]; ROWS] {
    let mut totals = [[0.0; SIDE]; ROWS];
    for (scores, strips) in scores.iter().zip(weights.chunks_exact_mut(format.lines(SIDE))) {
        for row in 0..largest.len().min(ROWS) {
            row_by_row();
            let mut shares = [0.0; SIDE];
            for key in 0..SIDE {
                shares[key] =
                    exp2::<FUSED>((f32::from_bits(scores.0[row][key]) - largest[row]) * scale);
                totals[row][key] += shares[key];
            }
            let (low, high) = shares.split_at(WORDS);
            for at in 0..WORDS {
                if let [first, second] = strips {
                    (first.0[row][at], second.0[row][at]) = (low[at].to_bits(), high[at].to_bits());
                } else {
                    strips[0].0[row][at] = pair(low[at], high[at]);
                }
            }
        }
    }
    totals
}
