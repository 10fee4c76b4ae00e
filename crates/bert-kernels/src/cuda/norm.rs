//! Layer normalization: `kernels/norm.cu`.
//!
//! After a residual connection its output is the residual stream, which stays f32 as it does under
//! autocast. In half precision the kernel also writes the rounded copy that the next matmul reads. A pre-norm
//! writes only that.

use burn_tensor::{DType, Tensor};

use super::launch::{Grid, Kernel, WARP, arguments, c_type, vector_size};
use super::linear::Projection;
use super::storage::exact;
use super::{Cuda, Matrix};
use crate::autodiff::{Earlier, record};
use crate::{Activations, Dropout, Linear, Norm, Weight};

/// The most threads in a block, and in one of its rows.
const BLOCK_THREADS: usize = 384;
const ROW_THREADS: usize = 256;
/// Enough blocks to fill a card in the backward pass, and no more, since each writes partial sums.
const BACKWARD_BLOCKS: usize = 256;

/// One use of the kernel.
struct Normalization {
    cuda: Cuda,
    norm: Norm,
    has_residual: bool,
    /// With a residual, the bias of the matmul that is normalized.
    x_bias: Option<Weight>,
    before: Option<Dropout>,
    after: Option<Dropout>,
    x_dtype: DType,
    /// Of the most precise output, and of its gradient.
    y_dtype: DType,
    shape: [usize; 2],
}

/// What the backward pass reads.
struct Saved {
    /// The normalized input, or the output if that is just its product with the weight.
    values: Matrix,
    is_output: bool,
    rstds: Matrix,
}

impl Normalization {
    /// The kernel, and the threads in its blocks.
    fn kernel(&self, name: &'static str) -> (Kernel, [usize; 2]) {
        let vector = vector_size(self.shape[1]);
        let vectors = self.shape[1] / vector;
        let chunks = vectors.div_ceil(ROW_THREADS);
        let [x, t, dy] = [self.x_dtype, self.cuda.precision, self.y_dtype].map(c_type);
        let defines = format!("X={x} T={t} DY={dy} VEC={vector} CHUNKS={chunks}");
        let in_row = vectors.div_ceil(chunks).next_multiple_of(WARP);
        (Kernel { file: "norm.cu", name, defines }, [in_row, BLOCK_THREADS / in_row])
    }

    fn forward(
        &self,
        x: &Matrix,
        residual: Option<&Matrix>,
        is_tracked: bool,
    ) -> (Activations, Option<Saved>) {
        let Self { cuda, norm, shape: shape @ [rows, width], .. } = self;
        let empty = |dtype| cuda.card.empty(*shape, dtype);
        let y = empty(cuda.precision);
        let unrounded = (cuda.precision != self.y_dtype).then(|| empty(self.y_dtype));
        // In fp16 the product with a small weight would lose digits.
        let is_output =
            norm.bias.is_none() && self.after.is_none() && cuda.precision == DType::BF16;
        let saved = is_tracked.then(|| Saved {
            values: if is_output { y.clone() } else { empty(cuda.precision) },
            is_output,
            rstds: cuda.card.empty([*rows, 1], DType::F32),
        });
        let (kernel, threads) = self.kernel("layer_norm");
        let arguments = arguments![
            x,
            self.x_bias.as_ref().map(exact).as_ref(),
            self.before.as_ref(),
            residual,
            &exact(&norm.weight),
            norm.bias.as_ref().map(exact).as_ref(),
            self.after.as_ref(),
            &y,
            unrounded.as_ref(),
            saved.as_ref().filter(|_| !is_output).map(|saved| &saved.values),
            saved.as_ref().map(|saved| &saved.rstds),
            *rows,
            *width,
            norm.epsilon,
        ];
        cuda.launch(kernel, Grid { blocks: [rows.div_ceil(threads[1]), 1], threads }, arguments);
        (Activations::new(cuda.card.tensor(y), unrounded.map(|all| cuda.card.tensor(all))), saved)
    }

    /// Adds to the weights' gradients, and returns those of `x`, with any `earlier` one, and of the
    /// residual. It also writes the first into `dx_rounded`, if there is one.
    fn backward(
        &self,
        dy: Tensor<2>,
        earlier: Option<Tensor<2>>,
        saved: Option<Saved>,
        dx_rounded: Option<&Matrix>,
    ) -> (Matrix, Option<Matrix>) {
        let Self { cuda, norm, shape: shape @ [rows, width], .. } = self;
        let saved = saved.expect("kept for a tracked pass");
        let mut vectors = vec![Some(&norm.weight), norm.bias.as_ref(), self.x_bias.as_ref()];
        while vectors.pop_if(|last| last.is_none()).is_some() {}
        let (kernel, threads) = self.kernel("layer_norm_backward");
        let blocks = rows.div_ceil(threads[1]).min(BACKWARD_BLOCKS);
        let accumulates = earlier.is_some();
        let dx = earlier.map_or_else(|| cuda.card.empty(*shape, self.x_dtype), Matrix::from);
        assert_eq!(dx.dtype, self.x_dtype);
        let dsum = self.has_residual.then(|| cuda.card.empty(*shape, DType::F32));
        let partial_sums = cuda.card.empty([vectors.len() * blocks, *width], DType::F32);
        let arguments = arguments![
            &cuda.convert(dy.into(), self.y_dtype),
            self.after.as_ref(),
            &saved.values,
            saved.is_output,
            &saved.rstds,
            &exact(&norm.weight),
            self.before.as_ref(),
            dsum.as_ref(),
            &dx,
            dx_rounded,
            accumulates,
            &partial_sums,
            vectors.len(),
            *rows,
            *width,
        ];
        cuda.launch(kernel, Grid { blocks: [blocks, 1], threads }, arguments);
        let parts = (0..).map(|index| partial_sums.view_rows(index * blocks..(index + 1) * blocks));
        cuda.add_vector_gradients(
            vectors.into_iter().zip(parts).filter_map(|(own, part)| Some((own?, part))),
        );
        (dx, dsum)
    }
}

pub(super) fn layer_norm(
    cuda: &Cuda,
    x: Activations,
    norm: &Norm,
    dropout: Option<&Dropout>,
    y_dtype: DType,
) -> Activations {
    let state = x.gradient_state();
    record([x], |[x], is_tracked| {
        let x = Matrix::from(x.exact().clone());
        let own = Normalization {
            cuda: cuda.clone(),
            norm: norm.clone(),
            has_residual: false,
            x_bias: None,
            before: None,
            after: dropout.cloned(),
            x_dtype: x.dtype,
            y_dtype,
            shape: x.shape(),
        };
        let (y, saved) = own.forward(&x, None, is_tracked);
        let backward = move |dy, [earlier]: &mut Earlier<1>| {
            // Before a pre-norm comes a matmul onto the residual stream, which wants its gradient rounded.
            let card = &own.cuda.card;
            let rounded = (own.y_dtype != DType::F32).then(|| card.empty(own.shape, own.y_dtype));
            let (dx, _) = own.backward(dy, earlier.take(), saved, rounded.as_ref());
            state.replace_rounded(rounded.map(|rounded| card.tensor(rounded)));
            [card.tensor(dx)]
        };
        (y, Box::new(backward))
    })
}

pub(super) fn residual_norm(
    cuda: &Cuda,
    [x, residual]: [Activations; 2],
    layer: &Linear,
    dropout: Option<&Dropout>,
    norm: &Norm,
) -> Activations {
    record([x, residual], |[x, residual], is_tracked| {
        let projection = Projection::new(cuda, &x, &layer.weight);
        let matmul_out = projection.forward(cuda.precision);
        let own = Normalization {
            cuda: cuda.clone(),
            norm: norm.clone(),
            has_residual: true,
            x_bias: layer.bias.clone(),
            before: dropout.cloned(),
            after: None,
            x_dtype: matmul_out.dtype,
            y_dtype: DType::F32,
            shape: matmul_out.shape(),
        };
        let residual_dtype = residual.exact().dtype();
        let residual = cuda.convert(residual.exact().clone().into(), DType::F32);
        let (y, saved) = own.forward(&matmul_out, Some(&residual), is_tracked);
        let backward = move |dy, [earlier_x, earlier_residual]: &mut Earlier<2>| {
            let (dmatmul_out, dsum) = own.backward(dy, None, saved, None);
            let dresidual = own.cuda.convert(dsum.expect("there is a residual"), residual_dtype);
            [
                projection.backward(&dmatmul_out, earlier_x),
                own.cuda.total(dresidual, earlier_residual),
            ]
        };
        (y, Box::new(backward))
    })
}
