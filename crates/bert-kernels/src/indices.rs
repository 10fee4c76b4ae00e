//! A batch's whole numbers: token ids, row numbers, labels and dropout keys.

use std::ops::Deref;
use std::sync::Arc;

use burn::tensor::{DType, Device, Int, Tensor, TensorData};

/// Numbers on the host. Clones share them, and their one copy on a GPU.
#[derive(Clone)]
pub struct Indices {
    values: Arc<[u32]>,
    #[cfg(feature = "_gpu")]
    uploaded: Arc<std::sync::OnceLock<Tensor<1, Int>>>,
}

impl Indices {
    /// The same bits, as `select` takes them.
    pub(crate) fn tensor(&self, device: &Device) -> Tensor<1, Int> {
        let values = Vec::from_iter(self.iter().map(|value| value.cast_signed()));
        Tensor::from_data(TensorData::new(values, [self.len()]), (device, DType::I32))
    }

    #[cfg(feature = "_gpu")]
    pub(crate) fn uploaded(&self, device: &Device) -> Tensor<1, Int> {
        self.uploaded.get_or_init(|| self.tensor(device)).clone()
    }
}

impl FromIterator<u32> for Indices {
    fn from_iter<I: IntoIterator<Item = u32>>(values: I) -> Self {
        Self {
            values: values.into_iter().collect(),
            #[cfg(feature = "_gpu")]
            uploaded: Arc::default(),
        }
    }
}

impl Deref for Indices {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.values
    }
}
