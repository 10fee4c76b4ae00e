//! Picking rows of a table, and adding to them.

use burn::tensor::{DType, IndexingUpdateOp, Tensor};

use crate::{Indices, Kernels};

impl Kernels {
    /// The given rows of `table`, in their order.
    pub fn pick_rows(self, table: Tensor<2>, rows: &Indices) -> Tensor<2> {
        #[cfg(feature = "_gpu")]
        if self == Self::Gpu {
            return crate::gpu::rows::pick(table, rows.clone());
        }
        let rows = rows.tensor(&table.device());
        table.select(0, rows)
    }

    /// Adds each row of `x` to the row of the f32 `table` that `rows` names.
    pub fn add_to_rows(self, table: Tensor<2>, rows: &Indices, x: Tensor<2>) -> Tensor<2> {
        #[cfg(feature = "_gpu")]
        if self == Self::Gpu {
            return crate::gpu::rows::sum_by_row(&x, rows, table.dims()[0]) + table;
        }
        table.select_assign(0, rows.tensor(&x.device()), x.cast(DType::F32), IndexingUpdateOp::Add)
    }
}
