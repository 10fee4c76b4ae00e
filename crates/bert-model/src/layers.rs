//! The layers that families and heads are built from. Each declares its weights under a module's
//! name, and hands them to the kernels in a pass.

use bert_kernels::{Activation, Activations, Indices, Lookup, Norm, Weight};

use crate::parameters::{Parameter, Parameters, Role, Slot};
use crate::pass::Pass;

/// `torch.nn.Embedding`.
#[derive(Clone, Copy)]
pub(crate) struct Embedding {
    pub(crate) table: Slot,
}

impl Embedding {
    pub(crate) fn new(
        parameters: &mut Parameters,
        module: &str,
        rows: usize,
        width: usize,
    ) -> Self {
        Self {
            table: parameters.declare(format!("{module}.weight"), [rows, width], Role::Embedding),
        }
    }

    pub(crate) fn lookup(&self, pass: &Pass, rows: &Indices) -> Lookup {
        Lookup { table: pass.weight(self.table, 1), rows: rows.clone() }
    }
}

/// `torch.nn.Linear`, or several of one shape whose outputs come side by side from one matmul.
#[derive(Clone, Copy)]
pub(crate) struct Linear {
    /// Of the first layer. Those of the others follow.
    pub(crate) weight: Slot,
    pub(crate) bias: Option<Slot>,
    count: usize,
}

impl Linear {
    pub(crate) fn new(
        parameters: &mut Parameters,
        module: &str,
        inputs: usize,
        outputs: usize,
    ) -> Self {
        Self::with_role(parameters, module, [outputs, inputs], Role::Linear)
    }

    pub(crate) fn without_bias(
        parameters: &mut Parameters,
        module: &str,
        inputs: usize,
        outputs: usize,
    ) -> Self {
        let weight =
            parameters.declare(format!("{module}.weight"), [outputs, inputs], Role::Linear);
        Self { weight, bias: None, count: 1 }
    }

    /// A head's last layer.
    pub(crate) fn classifier(
        parameters: &mut Parameters,
        module: &str,
        inputs: usize,
        classes: usize,
    ) -> Self {
        Self::with_role(parameters, module, [classes, inputs], Role::Classifier)
    }

    fn with_role(parameters: &mut Parameters, module: &str, shape: [usize; 2], role: Role) -> Self {
        Self {
            weight: parameters.declare(format!("{module}.weight"), shape, role),
            bias: Some(parameters.declare(format!("{module}.bias"), [1, shape[0]], Role::Bias)),
            count: 1,
        }
    }

    /// One layer for each of `modules`, such as those for the query, key and value.
    pub(crate) fn fused(
        parameters: &mut Parameters,
        modules: &[String],
        inputs: usize,
        outputs: usize,
    ) -> Self {
        let count = modules.len();
        let weight = parameters.reserve([outputs, inputs], count);
        let bias = parameters.reserve([1, outputs], count);
        for (index, module) in modules.iter().enumerate() {
            for (part, shape, role, first) in [
                ("weight", [outputs, inputs], Role::Linear, weight),
                ("bias", [1, outputs], Role::Bias, bias),
            ] {
                parameters.record(Parameter {
                    name: format!("{module}.{part}"),
                    shape,
                    role,
                    slot: first + index,
                });
            }
        }
        Self { weight, bias: Some(bias), count }
    }

    /// A layer whose matrix is an embedding table, with a bias of its own under this name.
    pub(crate) fn tied_to(parameters: &mut Parameters, embedding: Embedding, bias: &str) -> Self {
        let (table, _) = parameters.in_slot(embedding.table);
        let shape = [1, table.shape[0]];
        Self {
            weight: embedding.table,
            bias: Some(parameters.declare(bias.into(), shape, Role::Bias)),
            count: 1,
        }
    }

    pub(crate) fn matrix(&self, pass: &Pass) -> Weight {
        pass.weight(self.weight, self.count)
    }

    pub(crate) fn weights(&self, pass: &Pass) -> bert_kernels::Linear {
        match self.bias {
            Some(bias) => {
                bert_kernels::Linear::new(self.matrix(pass), pass.weight(bias, self.count))
            }
            None => bert_kernels::Linear::without_bias(self.matrix(pass)),
        }
    }

    pub(crate) fn slots(&self) -> Vec<Slot> {
        [self.weight].into_iter().chain(self.bias).collect()
    }
}

/// `torch.nn.LayerNorm`.
#[derive(Clone, Copy)]
pub(crate) struct LayerNorm {
    pub(crate) weight: Slot,
    bias: Option<Slot>,
}

impl LayerNorm {
    pub(crate) fn new(parameters: &mut Parameters, module: &str, width: usize) -> Self {
        let norm = Self::without_bias(parameters, module, width);
        Self {
            bias: Some(parameters.declare(format!("{module}.bias"), [1, width], Role::Bias)),
            ..norm
        }
    }

    pub(crate) fn without_bias(parameters: &mut Parameters, module: &str, width: usize) -> Self {
        Self {
            weight: parameters.declare(format!("{module}.weight"), [1, width], Role::Gain),
            bias: None,
        }
    }

    pub(crate) fn slots(&self) -> Vec<Slot> {
        [self.weight].into_iter().chain(self.bias).collect()
    }

    pub(crate) fn weights(&self, pass: &Pass) -> Norm {
        Norm {
            weight: pass.weight(self.weight, 1),
            bias: self.bias.map(|bias| pass.weight(bias, 1)),
            epsilon: pass.config.layer_norm_eps as f32,
        }
    }
}

/// What a family puts between its last layer and a head's own: `norm(activation(dense(x)))`.
#[derive(Clone, Copy)]
pub(crate) struct Projection {
    pub(crate) dense: Linear,
    pub(crate) activation: Activation,
    pub(crate) norm: Option<LayerNorm>,
}

impl Projection {
    /// `[N, H]` to `[N, H]`.
    pub(crate) fn forward(&self, pass: &Pass, x: Activations) -> Activations {
        let x = pass.backend.head_linear(x, &self.dense.weights(pass), self.activation);
        match self.norm {
            Some(norm) => pass.backend.layer_norm(x, &norm.weights(pass), None),
            None => x,
        }
    }

    pub(crate) fn slots(&self) -> Vec<Slot> {
        self.dense.slots().into_iter().chain(self.norm.iter().flat_map(LayerNorm::slots)).collect()
    }
}
