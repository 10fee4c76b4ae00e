//! What sentence-transformers does between an encoder's states and a text's vector: pooling, and then Dense
//! and Normalize modules. They are a small part of the work, and run on the CPU.

mod files;

use std::collections::BTreeMap;

use bert_kernels::Cpu;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use crate::families::Pooling;

/// A loss, and its gradient with respect to some rows.
pub type Differentiated = (f32, Array2<f32>);

/// How a text becomes a vector, but for the encoder itself.
#[derive(Clone)]
pub struct Pipeline {
    /// Their results stand side by side.
    modes: Vec<Mode>,
    /// Whether the tokens of a prompt are pooled too.
    pools_prompt: bool,
    layers: Vec<Layer>,
    hidden_size: usize,
    /// The most tokens of a text that are read.
    pub max_length: usize,
    /// Whether texts are put in lower case before the tokenizer sees them.
    pub lowercases: bool,
    /// What is put before a text, by name.
    pub prompts: BTreeMap<String, String>,
    /// The name of the prompt of a text for which none is asked.
    pub default_prompt: Option<String>,
    /// The number of dimensions that the model's own files cut its vectors to.
    pub truncate_dim: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Cls,
    Max,
    Mean,
    MeanSqrtLength,
    /// Each token weighs as much as its position, from 1.
    WeightedMean,
    LastToken,
}

#[derive(Clone)]
enum Layer {
    Dense { weight: Array2<f32>, bias: Option<Array1<f32>>, activation: Activation },
    Normalize,
}

#[derive(Clone, Copy, PartialEq)]
enum Activation {
    Identity,
    Tanh,
    Relu,
}

/// `a × b`, in f32.
pub fn matmul(a: ArrayView2<f32>, b: ArrayView2<f32>) -> Array2<f32> {
    let product = Cpu::best().multiply(a, b);
    Array2::from_shape_vec((a.nrows(), b.ncols()), product).expect("it has that shape")
}

/// As a column. PyTorch's `normalize` has the same floor.
fn row_norms(rows: ArrayView2<f32>) -> Array2<f32> {
    rows.map_axis(Axis(1), |row| row.dot(&row).sqrt().max(1e-12)).insert_axis(Axis(1))
}

/// Each row scaled to a length of 1.
pub fn normalized(rows: ArrayView2<f32>) -> Array2<f32> {
    &rows / &row_norms(rows)
}

/// `loss` of the [`normalized`] rows, with its gradient for the rows as they are.
pub fn after_normalizing(
    rows: ArrayView2<f32>,
    loss: &dyn Fn(ArrayView2<f32>) -> Differentiated,
) -> Differentiated {
    let units = normalized(rows);
    let (value, gradient) = loss(units.view());
    let along = (&gradient * &units).sum_axis(Axis(1)).insert_axis(Axis(1));
    (value, (gradient - units * along) / row_norms(rows))
}

impl Layer {
    fn forward(&self, x: ArrayView2<f32>) -> Array2<f32> {
        let Self::Dense { weight, bias, activation } = self else { return normalized(x) };
        let y = bias.iter().fold(matmul(x, weight.t()), |y, bias| y + bias);
        match activation {
            Activation::Identity => y,
            Activation::Tanh => y.mapv_into(f32::tanh),
            Activation::Relu => y.mapv_into(|value| value.max(0.0)),
        }
    }
}

fn after_layers(
    layers: &[Layer],
    x: ArrayView2<f32>,
    loss: &dyn Fn(ArrayView2<f32>) -> Differentiated,
) -> Differentiated {
    let [first, later @ ..] = layers else { return loss(x) };
    let Layer::Dense { weight, activation, .. } = first else {
        return after_normalizing(x, &|y| after_layers(later, y, loss));
    };
    let y = first.forward(x);
    let (value, gradient) = after_layers(later, y.view(), loss);
    let slopes = y.mapv_into(|y| match activation {
        Activation::Identity => 1.0,
        Activation::Tanh => 1.0 - y * y,
        Activation::Relu => f32::from(y > 0.0),
    });
    (value, matmul((gradient * slopes).view(), weight.view()))
}

impl Pipeline {
    /// The size of a vector.
    pub fn width(&self) -> usize {
        self.layers.iter().fold(self.modes.len() * self.hidden_size, |width, layer| match layer {
            Layer::Dense { weight, .. } => weight.nrows(),
            Layer::Normalize => width,
        })
    }

    /// Whether its vectors have a length of 1.
    pub fn normalizes(&self) -> bool {
        matches!(self.layers.last(), Some(Layer::Normalize))
    }

    /// The same with a Normalize module at its end.
    pub fn with_normalization(mut self) -> Self {
        self.layers.extend((!self.normalizes()).then_some(Layer::Normalize));
        self
    }

    /// Its pooling, if that is one which a head can do on the model's device.
    pub fn pooling_on_device(&self) -> Option<Pooling> {
        match self.modes[..] {
            [Mode::Cls] if self.pools_prompt => Some(Pooling::Cls),
            [Mode::Mean] if self.pools_prompt => Some(Pooling::Mean),
            _ => None,
        }
    }

    /// Pools one text's `states`, `[T, H]`, of which the first so many are those of `[CLS]` and a prompt.
    pub fn pool(&self, states: ArrayView2<f32>, prompt_tokens: usize) -> Vec<f32> {
        let first = if self.pools_prompt { 0 } else { prompt_tokens.min(states.nrows() - 1) };
        let states = states.slice(s![first.., ..]);
        let count = states.nrows();
        let pooled = self.modes.iter().flat_map(|mode| match mode {
            Mode::Cls => states.row(0).to_owned(),
            Mode::LastToken => states.row(count - 1).to_owned(),
            Mode::Max => states.fold_axis(Axis(0), f32::MIN, |most, &value| most.max(value)),
            Mode::Mean => states.sum_axis(Axis(0)) / count as f32,
            Mode::MeanSqrtLength => states.sum_axis(Axis(0)) / (count as f32).sqrt(),
            Mode::WeightedMean => {
                let weights = Array1::from_iter((1..=count).map(|place| (first + place) as f32));
                weights.dot(&states) / weights.sum()
            }
        });
        pooled.collect()
    }

    /// From `pooled` states to vectors, a row for each text.
    pub fn finish(&self, pooled: Array2<f32>) -> Array2<f32> {
        self.layers.iter().fold(pooled, |x, layer| layer.forward(x.view()))
    }

    /// `loss` of the vectors, with its gradient for the `pooled` states. A Dense module is not trained.
    pub fn differentiate(
        &self,
        pooled: ArrayView2<f32>,
        loss: &dyn Fn(ArrayView2<f32>) -> Differentiated,
    ) -> Differentiated {
        after_layers(&self.layers, pooled, loss)
    }
}
