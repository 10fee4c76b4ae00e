//! A batch's whole numbers. A [`Backend`](crate::Backend) makes them, and keeps beside them what
//! it derives once for all layers, such as a copy on its device.

use std::any::Any;
use std::ops::{Deref, Range};
use std::sync::Arc;

use burn_tensor::{DType, Device, Int, Tensor, TensorData};

type Prepared = Arc<dyn Any + Send + Sync>;

#[cfg(feature = "_gpu")]
fn downcast<T: Any>(prepared: &Prepared) -> &T {
    prepared.downcast_ref().expect("a backend is given the numbers that it prepared")
}

/// Token ids, row numbers, labels or dropout keys. Clones share them.
#[derive(Clone)]
pub struct Indices {
    values: Arc<[u32]>,
    #[cfg_attr(not(feature = "_gpu"), expect(dead_code))]
    prepared: Prepared,
}

impl Indices {
    pub(crate) fn new(values: Vec<u32>, prepared: impl Any + Send + Sync) -> Self {
        Self { values: values.into(), prepared: Arc::new(prepared) }
    }

    #[cfg(feature = "_gpu")]
    pub(crate) fn prepared<T: Any>(&self) -> &T {
        downcast(&self.prepared)
    }

    /// Panics unless every index is below `rows`. A GPU's kernel would clamp a larger one, or read
    /// out of bounds.
    #[cfg(feature = "_gpu")]
    pub(crate) fn assert_below(&self, rows: usize) {
        let largest = self.iter().copied().max().unwrap_or(0);
        assert!((largest as usize) < rows, "row {largest} was asked of a table with {rows} rows");
    }

    /// The indices as the i32 tensor that `select` takes, with the same bits.
    pub(crate) fn tensor(&self, device: &Device) -> Tensor<1, Int> {
        int_tensor(self, device)
    }
}

pub(crate) fn int_tensor(values: &[u32], device: &Device) -> Tensor<1, Int> {
    let signed = Vec::from_iter(values.iter().map(|value| value.cast_signed()));
    Tensor::from_data(TensorData::new(signed, [values.len()]), (device, DType::I32))
}

impl Deref for Indices {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.values
    }
}

/// How a batch's tokens are cut into sequences. Clones share it.
#[derive(Clone)]
pub struct Sequences {
    /// Where each sequence starts, and then where the last one ends.
    cu_seqlens: Arc<[usize]>,
    #[cfg_attr(not(feature = "_gpu"), expect(dead_code))]
    prepared: Prepared,
}

impl Sequences {
    pub(crate) fn new(lengths: &[usize], prepared: impl Any + Send + Sync) -> Self {
        let ends = lengths.iter().scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        Self { cu_seqlens: [0].into_iter().chain(ends).collect(), prepared: Arc::new(prepared) }
    }

    #[cfg(feature = "_gpu")]
    pub(crate) fn prepared<T: Any>(&self) -> &T {
        downcast(&self.prepared)
    }

    pub(crate) fn count(&self) -> usize {
        self.cu_seqlens.len() - 1
    }

    #[cfg(feature = "_gpu")]
    pub(crate) fn tokens(&self) -> usize {
        self.cu_seqlens[self.count()]
    }

    /// The tokens of one sequence.
    pub(crate) fn span(&self, sequence: usize) -> Range<usize> {
        self.cu_seqlens[sequence]..self.cu_seqlens[sequence + 1]
    }

    /// The tokens of the sequence that holds this one.
    pub(crate) fn span_around(&self, token: usize) -> Range<usize> {
        self.span(self.cu_seqlens.partition_point(|&start| start <= token) - 1)
    }

    pub(crate) fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count()).map(|sequence| self.span(sequence))
    }
}
