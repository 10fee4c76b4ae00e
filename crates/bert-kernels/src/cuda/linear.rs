//! Linear layers: a product in cuBLAS, whose bias the next kernel adds.
//!
//! ```text
//! product = x Wᵀ        dx = dproduct W        dW = dproductᵀ x
//! ```

use burn::tensor::{DType, Device, Tensor};

use super::launch::{Grid, Kernel, Matmul, arguments, c_type, vector_size};
use super::storage::{Gradient, exact, rounded};
use super::sums::RowBlocks;
use super::{Cuda, Matrix};
use crate::autodiff::{Earlier, record};
use crate::{Activation, Activations, Linear, Weight, tensor, values};

const FORWARD_ROWS_PER_BLOCK: usize = 8;

/// A layer's product, with what its backward pass needs.
pub(super) struct Projection {
    cuda: Cuda,
    /// In the backend's precision.
    x: Matrix,
    weight: Weight,
    /// The type of the input's gradient.
    dx_dtype: DType,
}

impl Projection {
    pub(super) fn new(cuda: &Cuda, x: &Activations, layer: &Linear) -> Self {
        Self {
            cuda: cuda.clone(),
            x: cuda.convert(x.parts().0.clone().into(), cuda.precision),
            weight: layer.weight.clone(),
            dx_dtype: x.exact().dtype(),
        }
    }

    fn weight(&self) -> Matrix {
        rounded(&self.weight, self.weight.shape)
    }

    pub(super) fn forward(&self, dtype: DType) -> Matrix {
        self.cuda.matmul(Matmul::new(&self.x, self.weight().t()), dtype)
    }

    /// Adds to the weight's gradient in f32, and returns the input's. Where the residual
    /// connection has brought a gradient already, cuBLAS adds to that.
    pub(super) fn backward(self, dproduct: &Matrix, earlier: &mut Option<Tensor<2>>) -> Tensor<2> {
        let (cuda, weight) = (&self.cuda, self.weight());
        let dweight = Gradient::of(&self.weight, self.weight.shape);
        cuda.matmul_into(Matmul::new(dproduct.t(), &self.x), &dweight.matrix, dweight.kept());
        let dx = Matmul::new(dproduct, &weight);
        let Some(sum) = earlier.take() else {
            return cuda.card.tensor(cuda.matmul(dx, self.dx_dtype));
        };
        cuda.matmul_into(dx, &sum.clone().into(), 1.0);
        sum
    }
}

fn kernel(name: &'static str, product: &Matrix, activation: Activation) -> Kernel {
    let function = match activation {
        Activation::Identity => "identity",
        Activation::Gelu => "gelu",
        Activation::Tanh => "hyperbolic_tangent",
    };
    let (dtype, vector) = (c_type(product.dtype), vector_size(product.columns));
    Kernel {
        file: "activation.cu",
        name,
        defines: format!("T={dtype} VEC={vector} ACTIVATION={function}"),
    }
}

impl Cuda {
    fn activate(&self, product: &Matrix, bias: &Weight, activation: Activation) -> Matrix {
        let [rows, width] = product.shape();
        let y = self.card.empty([rows, width], product.dtype);
        self.launch(
            kernel("activate", product, activation),
            Grid::across_rows(rows.div_ceil(FORWARD_ROWS_PER_BLOCK), width),
            arguments![product, &exact(bias), &y, rows, FORWARD_ROWS_PER_BLOCK, width],
        );
        y
    }

    /// Adds to the bias's gradient, and returns the product's.
    fn activate_backward(
        &self,
        product: &Matrix,
        bias: &Weight,
        activation: Activation,
        dy: Matrix,
    ) -> Matrix {
        let [rows, width] = product.shape();
        let (dy, blocks) = (self.convert(dy, product.dtype), RowBlocks::new(rows, width));
        let dproduct = self.card.empty([rows, width], product.dtype);
        let partial_sums = self.card.empty([blocks.count, width], DType::F32);
        self.launch(
            kernel("activate_backward", product, activation),
            Grid::across_rows(blocks.count, width),
            arguments![
                product,
                &exact(bias),
                &dy,
                &dproduct,
                &partial_sums,
                rows,
                blocks.rows_each,
                width
            ],
        );
        self.finish_sums(&partial_sums, &[bias]);
        dproduct
    }

    pub(super) fn linear_layer(
        &self,
        x: Activations,
        layer: &Linear,
        activation: Activation,
    ) -> Activations {
        record([x], |[x], _| {
            let projection = Projection::new(self, &x, layer);
            let product = projection.forward(self.precision);
            let y = self.activate(&product, &layer.bias, activation);
            let (cuda, bias) = (self.clone(), layer.bias.clone());
            let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
                let dproduct = cuda.activate_backward(&product, &bias, activation, dy.into());
                [projection.backward(&dproduct, earlier)]
            };
            (self.card.tensor(y).into(), Box::new(backward))
        })
    }

    pub(super) fn logits_on_cpu(&self, x: Activations, layer: &Linear) -> Tensor<2> {
        let logits = record([x], |[x], _| {
            let projection = Projection::new(self, &x, layer);
            let y =
                self.activate(&projection.forward(DType::F32), &layer.bias, Activation::Identity);
            let (cuda, bias) = (self.clone(), layer.bias.clone());
            let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
                let dy = cuda.card.upload(values(&dy), dy.dims());
                cuda.sum_rows_into(&dy, &bias);
                [projection.backward(&cuda.convert(dy, cuda.precision), earlier)]
            };
            (tensor(self.card.read(&y), y.shape(), &Device::flex()).into(), Box::new(backward))
        });
        logits.into_tensor()
    }
}
