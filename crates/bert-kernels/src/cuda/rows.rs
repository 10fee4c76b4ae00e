//! Embeddings, picking and averaging rows, dropout and conversions: `kernels/rows.cu`.

use burn_tensor::{DType, Device, Tensor};

use super::launch::{Grid, Kernel, Matmul, arguments, c_type, vector_size};
use super::storage::{Gradient, exact, loss_scale_of};
use super::{Cuda, Matrix};
use crate::autodiff::{Earlier, record, source};
use crate::{Activations, Backend, Dropout, Gradients, Indices, Lookup, tensor, values};

/// The most rows that one thread adds up on the first level.
const PIECE: usize = 64;

fn kernel(name: &'static str, from: DType, to: &Matrix) -> Kernel {
    let from = c_type(from);
    let vector = vector_size(to.columns);
    Kernel {
        file: "rows.cu",
        name,
        defines: format!("IN={from} OUT={} VEC={vector}", c_type(to.dtype)),
    }
}

/// What `copy_rows` does beyond copying.
#[derive(Clone, Copy, Default)]
struct Copying<'a> {
    rows: Option<&'a Indices>,
    dropout: Option<&'a Dropout>,
    factor: Option<&'a Matrix>,
    addend: Option<&'a Matrix>,
}

impl Cuda {
    fn copy_rows(
        &self,
        x: &Matrix,
        to: &Matrix,
        Copying { rows, dropout, factor, addend }: Copying,
    ) {
        let rows = rows.map(Indices::prepared::<Matrix>);
        self.launch(
            kernel("copy_rows", x.dtype, to),
            Grid::across_rows(to.rows, to.columns),
            arguments![x, rows, dropout, factor, addend, to, to.columns],
        );
    }

    fn copied(&self, x: &Matrix, dtype: DType, copying: Copying) -> Matrix {
        let to =
            self.card.empty([copying.rows.map_or(x.rows, |rows| rows.len()), x.columns], dtype);
        self.copy_rows(x, &to, copying);
        to
    }

    /// `x` itself if it has this type.
    pub(super) fn convert(&self, x: Matrix, dtype: DType) -> Matrix {
        if x.dtype == dtype { x } else { self.copied(&x, dtype, Copying::default()) }
    }

    /// `dropout(x)` in this type, which is `x` itself if neither changes it.
    pub(super) fn dropped(&self, x: Matrix, dropout: Option<&Dropout>, dtype: DType) -> Matrix {
        match dropout {
            Some(_) => self.copied(&x, dtype, Copying { dropout, ..Copying::default() }),
            None => self.convert(x, dtype),
        }
    }

    /// `dropout(x) + addend`, in the addend's type.
    pub(super) fn add_dropped(&self, x: &Matrix, dropout: &Dropout, addend: &Matrix) -> Matrix {
        self.copied(
            x,
            addend.dtype,
            Copying { dropout: Some(dropout), addend: Some(addend), ..Copying::default() },
        )
    }

    /// `x` times the first value of `factor`, if there is one.
    pub(super) fn scaled(&self, x: Matrix, factor: Option<&Matrix>) -> Matrix {
        match factor {
            Some(_) => self.copied(&x, x.dtype, Copying { factor, ..Copying::default() }),
            None => x,
        }
    }

    /// These rows of `x`, plus any `addend`.
    pub(super) fn gather(&self, x: &Matrix, rows: &Indices, addend: Option<&Matrix>) -> Matrix {
        self.copied(x, x.dtype, Copying { rows: Some(rows), addend, ..Copying::default() })
    }

    /// An input's gradient: `part`, plus what earlier operations gave it. burn would add the two
    /// with a kernel of its own, which needs the toolkit's headers.
    pub(super) fn total(&self, part: Matrix, earlier: &mut Option<Tensor<2>>) -> Tensor<2> {
        let Some(sum) = earlier.take() else { return self.card.tensor(part) };
        let to = Matrix::from(sum.clone());
        self.copy_rows(&part, &to, Copying { addend: Some(&to), ..Copying::default() });
        sum
    }

    pub(super) fn drop_elements(&self, x: Activations, dropout: &Dropout) -> Activations {
        record([x], |[x], _| {
            let x = Matrix::from(x.exact().clone());
            let dtype = x.dtype;
            let y = self.dropped(x, Some(dropout), dtype);
            let cuda = self.clone();
            let dropout = dropout.clone();
            let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
                [cuda.total(cuda.dropped(dy.into(), Some(&dropout), dtype), earlier)]
            };
            (self.card.tensor(y).into(), Box::new(backward))
        })
    }

    pub(super) fn pick(&self, x: Activations, rows: &Indices) -> Activations {
        record([x], |[x], _| {
            let shape = x.exact().dims();
            let dtype = x.exact().dtype();
            rows.assert_below(shape[0]);
            let pick =
                |all: &Tensor<2>| self.card.tensor(self.gather(&all.clone().into(), rows, None));
            let (rounded, unrounded) = x.parts();
            let cuda = self.clone();
            let rows = rows.clone();
            let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
                let accumulates = earlier.is_some();
                let matrix =
                    earlier.take().map_or_else(|| cuda.card.empty(shape, dtype), Matrix::from);
                cuda.index_add(
                    &dy.into(),
                    &rows,
                    &Gradient { matrix: matrix.clone(), accumulates },
                );
                [cuda.card.tensor(matrix)]
            };
            (Activations::new(pick(rounded), unrounded.map(pick)), Box::new(backward))
        })
    }

    pub(super) fn average(&self, x: Activations, lengths: &[usize]) -> Activations {
        record([x], |[x], _| {
            let dtype = x.exact().dtype();
            let x = self.convert(x.exact().clone().into(), DType::F32);
            let runs = lengths.len();
            let run_of_token =
                (0..).zip(lengths).flat_map(|(run, &length)| std::iter::repeat_n(run, length));
            let run_of_token = self.indices(run_of_token.collect());
            let sums = Gradient {
                matrix: self.card.empty([runs, x.columns], DType::F32),
                accumulates: false,
            };
            self.index_add(&x, &run_of_token, &sums);
            // A diagonal matrix divides each run's sum by its length.
            let mut shares = vec![0.0; runs * runs];
            for (share, &length) in shares.iter_mut().step_by(runs + 1).zip(lengths) {
                *share = 1.0 / length as f32;
            }
            let shares = self.card.upload(shares, [runs, runs]);
            let y = self.matmul(Matmul::new(&shares, &sums.matrix), DType::F32);
            let cuda = self.clone();
            let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
                let by_run = cuda.matmul(Matmul::new(&shares, &Matrix::from(dy)), DType::F32);
                [cuda
                    .total(cuda.gather(&cuda.convert(by_run, dtype), &run_of_token, None), earlier)]
            };
            (self.card.tensor(y).into(), Box::new(backward))
        })
    }

    pub(super) fn rows_on_cpu(&self, x: Activations, gradients: Option<&Gradients>) -> Tensor<2> {
        let moved = record([x], |[x], _| {
            let dtype = x.exact().dtype();
            let x = self.convert(x.exact().clone().into(), DType::F32);
            let (cuda, loss_scale) = (self.clone(), gradients.and_then(loss_scale_of).cloned());
            let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
                let dy = cuda.scaled(cuda.card.upload(values(&dy), dy.dims()), loss_scale.as_ref());
                [cuda.total(cuda.convert(dy, dtype), earlier)]
            };
            (tensor(self.card.read(&x), x.shape(), &Device::flex()).into(), Box::new(backward))
        });
        moved.into_tensor()
    }

    pub(super) fn sum_embeddings(&self, lookups: &[Lookup]) -> Activations {
        assert!(lookups.len() <= 3, "the kernel takes three tables");
        let y = self.card.empty([lookups[0].rows.len(), lookups[0].table.shape[1]], DType::F32);
        let mut arguments = Vec::new();
        for index in 0..3 {
            let lookup =
                lookups.get(index).inspect(|own| own.rows.assert_below(own.table.shape[0]));
            let table = lookup.map(|own| exact(&own.table));
            arguments.extend(arguments![
                table.as_ref(),
                lookup.map(|own| own.rows.prepared::<Matrix>())
            ]);
        }
        arguments.extend(arguments![&y, y.columns]);
        self.launch(
            kernel("embed", DType::F32, &y),
            Grid::across_rows(y.rows, y.columns),
            arguments,
        );

        let y = self.card.tensor(y).into();
        if !lookups[0].table.is_tracked() {
            return y;
        }
        let cuda = self.clone();
        let lookups = lookups.to_vec();
        source(y, move |dy| {
            let dy = Matrix::from(dy);
            for Lookup { table, rows } in &lookups {
                cuda.index_add(&dy, rows, &cuda.gradient_of(table, table.shape));
            }
        })
    }

    /// Adds each row of `x` to the row of `to` that `rows` names. The host sorts them into groups,
    /// so that no sum needs atomics. A long group is summed in pieces first.
    pub(super) fn index_add(&self, x: &Matrix, rows: &[u32], to: &Gradient) {
        if !to.accumulates {
            self.fill_with_zeros(&to.matrix);
        }
        let mut sorted = Vec::from_iter(
            rows.iter().zip(0_u32..).map(|(&row, at)| u64::from(row) << 32 | u64::from(at)),
        );
        sorted.sort_unstable();
        let destination = |entry: u64| (entry >> 32) as u32;
        let runs = || sorted.chunk_by(|&a, &b| destination(a) == destination(b));
        let order = Vec::from_iter(sorted.iter().map(|&entry| entry as u32));

        if runs().all(|run| run.len() <= PIECE) {
            let groups = runs().map(|run| (run.len(), destination(run[0])));
            return self.sum_groups(x, order, groups, &to.matrix, true);
        }
        let pieces = || runs().flat_map(|run| run.chunks(PIECE)).map(<[u64]>::len).zip(0..);
        let partial_sums = self.card.empty([pieces().count(), x.columns], DType::F32);
        self.sum_groups(x, order, pieces(), &partial_sums, false);
        let groups = runs().map(|run| (run.len().div_ceil(PIECE), destination(run[0])));
        self.sum_groups(
            &partial_sums,
            (0..partial_sums.rows as u32).collect(),
            groups,
            &to.matrix,
            true,
        );
    }

    /// Takes the rows of `x` in `order`. Each group is a number of them and the row for their sum.
    fn sum_groups(
        &self,
        x: &Matrix,
        order: Vec<u32>,
        groups: impl Iterator<Item = (usize, u32)>,
        to: &Matrix,
        accumulates: bool,
    ) {
        // The order and the groups travel in one buffer.
        let rows = order.len();
        let mut words = order;
        let mut start = 0;
        for (size, destination) in groups {
            words.extend([start, start + size as u32, destination]);
            start += size as u32;
        }
        let count = (words.len() - rows) / 3;
        let order = self.card.upload_words(words);
        self.launch(
            kernel("sum_groups", x.dtype, to),
            Grid::across_rows(count, x.columns),
            arguments![x, &order, &order.view(rows, [count, 3]), to, accumulates, x.columns],
        );
    }
}
