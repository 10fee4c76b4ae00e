//! Linear layers: a matmul in cuBLAS, whose bias the next kernel adds. `x` is `[T, in]`, `W` is
//! `[out, in]`, and `matmul_out` is `[T, out]`.
//!
//! ```text
//! matmul_out = x Wᵀ        dx = dmatmul_out W        dW = dmatmul_outᵀ x
//! ```

use burn_tensor::{DType, Device, Tensor};

use super::launch::{Grid, Kernel, Matmul, arguments, c_type, vector_size};
use super::storage::{exact, loss_scale, rounded};
use super::sums::RowBlocks;
use super::{Cuda, Matrix};
use crate::autodiff::{Earlier, record};
use crate::{Activation, Activations, Dropout, Linear, Weight, tensor, values};

/// The rows that a thread of `activate` loads at once.
const ROWS: usize = 4;

/// A layer's matmul, with what its backward pass needs.
pub(super) struct Projection {
    cuda: Cuda,
    /// In the backend's precision.
    x: Matrix,
    weight: Weight,
    /// The type of the input's gradient.
    dx_dtype: DType,
}

impl Projection {
    pub(super) fn new(cuda: &Cuda, x: &Activations, weight: &Weight) -> Self {
        Self {
            cuda: cuda.clone(),
            x: cuda.convert(x.parts().0.clone().into(), cuda.precision),
            weight: weight.clone(),
            dx_dtype: x.exact().dtype(),
        }
    }

    fn weight(&self) -> Matrix {
        rounded(&self.weight, self.weight.shape)
    }

    pub(super) fn forward(&self, dtype: DType) -> Matrix {
        self.cuda.matmul(Matmul::new(&self.x, self.weight().t()), dtype)
    }

    /// The output plus `residual`, in f32. cuBLAS adds, and in place if nothing else needs the residual.
    fn forward_onto(&self, residual: Matrix) -> Matrix {
        let cuda = &self.cuda;
        let sum = if cuda.card.is_exclusive(&residual) { residual } else { cuda.copy(&residual) };
        cuda.matmul_into(Matmul::new(&self.x, self.weight().t()), &sum, 1.0);
        sum
    }

    /// Adds to the weight's gradient in f32, and returns the input's. Where the residual
    /// connection has brought a gradient already, cuBLAS adds to that.
    pub(super) fn backward(
        self,
        dmatmul_out: &Matrix,
        earlier: &mut Option<Tensor<2>>,
    ) -> Tensor<2> {
        let cuda = &self.cuda;
        let weight = self.weight();
        cuda.add_matrix_gradient(&self.weight, dmatmul_out, &self.x);
        let dx = Matmul::new(dmatmul_out, &weight);
        let Some(sum) = earlier.take() else {
            return cuda.card.tensor(cuda.matmul(dx, self.dx_dtype));
        };
        cuda.matmul_into(dx, &sum.clone().into(), 1.0);
        sum
    }
}

/// The kernel for an output like `y`.
fn kernel(name: &'static str, y: &Matrix, activation: Activation) -> Kernel {
    let function = match activation {
        Activation::Identity => "identity",
        Activation::Gelu => "gelu",
        Activation::ApproximateGelu => "approximate_gelu",
        Activation::Relu => "relu",
        Activation::Silu => "silu",
        Activation::Tanh => "hyperbolic_tangent",
    };
    let dtype = c_type(y.dtype);
    let vector = vector_size(y.columns);
    Kernel {
        file: "activation.cu",
        name,
        defines: format!("T={dtype} VEC={vector} ACTIVATION={function} ROWS={ROWS}"),
    }
}

impl Cuda {
    fn activate(
        &self,
        matmul_out: &Matrix,
        bias: Option<&Weight>,
        activation: Activation,
    ) -> Matrix {
        let [rows, width] = matmul_out.shape();
        let y = self.card.empty([rows, width], matmul_out.dtype);
        self.launch(
            kernel("activate", matmul_out, activation),
            Grid::across_rows(rows.div_ceil(ROWS), width),
            arguments![matmul_out, bias.map(exact).as_ref(), &y, rows, width],
        );
        y
    }

    /// Adds to the bias's gradient, and returns the gradient of `matmul_out`.
    fn activate_backward(
        &self,
        matmul_out: &Matrix,
        bias: Option<&Weight>,
        activation: Activation,
        dy: Matrix,
    ) -> Matrix {
        let [rows, width] = matmul_out.shape();
        let dy = self.convert(dy, matmul_out.dtype);
        let blocks = RowBlocks::new(rows, width);
        let dmatmul_out = self.card.empty([rows, width], matmul_out.dtype);
        let partial_sums = self.card.empty([blocks.count, width], DType::F32);
        self.launch(
            kernel("activate_backward", matmul_out, activation),
            Grid::across_rows(blocks.count, width),
            arguments![
                matmul_out,
                bias.map(exact).as_ref(),
                &dy,
                &dmatmul_out,
                &partial_sums,
                rows,
                width
            ],
        );
        self.add_vector_gradients(bias.zip(Some(partial_sums)));
        dmatmul_out
    }

    pub(super) fn linear_layer(
        &self,
        x: Activations,
        layer: &Linear,
        activation: Activation,
        dtype: DType,
    ) -> Activations {
        record([x], |[x], _| {
            let projection = Projection::new(self, &x, &layer.weight);
            let matmul_out = projection.forward(dtype);
            let y = self.activate(&matmul_out, layer.bias.as_ref(), activation);
            let cuda = self.clone();
            let bias = layer.bias.clone();
            let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
                let dmatmul_out =
                    cuda.activate_backward(&matmul_out, bias.as_ref(), activation, dy.into());
                [projection.backward(&cuda.convert(dmatmul_out, cuda.precision), earlier)]
            };
            (self.card.tensor(y).into(), Box::new(backward))
        })
    }

    pub(super) fn gated_layer(
        &self,
        x: Activations,
        weight: &Weight,
        activation: Activation,
        dropout: Option<Dropout>,
    ) -> Activations {
        record([x], |[x], _| {
            let projection = Projection::new(self, &x, weight);
            let halves = projection.forward(self.precision);
            let width = halves.columns / 2;
            let grid = Grid::of_vectors(halves.rows * width / vector_size(width));
            let y = self.card.empty([halves.rows, width], self.precision);
            let arguments = arguments![&halves, dropout.as_ref(), &y, halves.rows, width];
            self.launch(kernel("gate", &y, activation), grid, arguments);
            let cuda = self.clone();
            let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
                let dy = cuda.convert(dy.into(), cuda.precision);
                let arguments = arguments![&halves, dropout.as_ref(), &dy, halves.rows, width];
                cuda.launch(kernel("gate_backward", &dy, activation), grid, arguments);
                [projection.backward(&halves, earlier)]
            };
            (self.card.tensor(y).into(), Box::new(backward))
        })
    }

    pub(super) fn layer_with_residual(
        &self,
        [x, residual]: [Activations; 2],
        weight: &Weight,
        dropout: Option<Dropout>,
    ) -> Activations {
        record([x, residual], |[x, residual], _| {
            let projection = Projection::new(self, &x, weight);
            let residual_dtype = residual.exact().dtype();
            let residual = self.convert(residual.into_exact().into(), DType::F32);
            let y = match &dropout {
                Some(dropout) => {
                    self.add_dropped(&projection.forward(self.precision), dropout, &residual)
                }
                None => projection.forward_onto(residual),
            };
            let y = Activations::from(self.card.tensor(y));
            let state = y.gradient_state();
            let cuda = self.clone();
            let backward = move |dy: Tensor<2>, [earlier_x, earlier_residual]: &mut Earlier<2>| {
                let dy = Matrix::from(dy);
                let dmatmul_out = match state.replace_rounded(None) {
                    Some(rounded) if dropout.is_none() => rounded.into(),
                    _ => cuda.dropped(dy.clone(), dropout.as_ref(), cuda.precision),
                };
                [
                    projection.backward(&dmatmul_out, earlier_x),
                    cuda.total(cuda.convert(dy, residual_dtype), earlier_residual),
                ]
            };
            (y, Box::new(backward))
        })
    }

    pub(super) fn logits_on_cpu(&self, x: Activations, layer: &Linear) -> Tensor<2> {
        let logits = record([x], |[x], _| {
            let projection = Projection::new(self, &x, &layer.weight);
            let y = self.activate(
                &projection.forward(DType::F32),
                layer.bias.as_ref(),
                Activation::Identity,
            );
            let cuda = self.clone();
            let bias = layer.bias.clone();
            let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
                let dy = cuda.card.upload(values(&dy), dy.dims());
                let dy = cuda.scaled(dy, loss_scale(&projection.weight));
                if let Some(bias) = &bias {
                    cuda.sum_rows_into(&dy, bias);
                }
                [projection.backward(&cuda.convert(dy, cuda.precision), earlier)]
            };
            (tensor(self.card.read(&y), y.shape(), &Device::flex()).into(), Box::new(backward))
        });
        logits.into_tensor()
    }
}
