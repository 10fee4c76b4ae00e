//! Weights, gradients and optimizer state, each in one flat f32 buffer, as in llm.c. Operations
//! change them in place, and one kernel can update them all.

mod layout;
mod storage;
mod watch;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use burn_tensor::{DType, Device, Tensor};

pub use self::layout::Layout;
pub(crate) use self::storage::{Storage, Tensors, places};
pub use self::watch::Written;
use self::watch::{Lease, Watcher};
use crate::autodiff::source;
use crate::{Backend, LossScale};

/// What will be done with a tensor that is loaded.
#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    /// It is the matrix of one of the encoder's linear layers. A forward-only backend keeps it only in
    /// packed form, so there it cannot be read again.
    LayerMatrix,
    /// Anything else.
    Other,
}

/// Tensors in the slots of a [`Layout`], on a backend's device. Clones share the values.
#[derive(Clone)]
pub struct Flat {
    layout: Arc<Layout>,
    device: Device,
    storage: Arc<dyn Storage>,
}

impl Flat {
    pub(crate) fn new(layout: Arc<Layout>, device: &Device, storage: impl Storage) -> Self {
        Self { layout, device: device.clone(), storage: Arc::new(storage) }
    }

    /// Where its tensors lie.
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// A slot's values in row-major order. This waits for the device.
    pub fn read(&self, slot: usize) -> Vec<f32> {
        self.read_slots(slot..slot + 1)
    }

    /// The values of adjacent slots, with zeros in any gaps between them.
    pub fn read_slots(&self, slots: Range<usize>) -> Vec<f32> {
        self.storage.read(self, slots)
    }

    /// Replaces a slot's values.
    pub fn write(&self, slot: usize, values: &[f32]) {
        assert_eq!(values.len(), self.layout.range(slot).len());
        self.storage.write(self, slot..slot + 1, values);
    }

    /// The same for a checkpoint's tensor, whose memory a backend may take over.
    pub fn load(&self, slot: usize, values: Vec<f32>, usage: Usage) {
        assert_eq!(values.len(), self.layout.range(slot).len());
        self.storage.load(self, slot, values, usage);
    }

    /// The slots of one group as one weight, one below the other. A pass that is to be
    /// differentiated gives `gradients`.
    pub fn weight(&self, slots: Range<usize>, gradients: Option<&Gradients>) -> Weight {
        let [rows, columns] = self.layout.shape(slots.start);
        let size = self.layout.span(slots.clone()).len();
        assert_eq!(size, slots.len() * rows * columns, "the slots are alike, and of one group");
        let shape = [slots.len() * rows, columns];
        let watcher = gradients.and_then(|gradients| gradients.watcher.as_ref());
        let lease = watcher.map(|watcher| Arc::new(watcher.lease(slots.clone())));
        Weight { values: self.clone(), slots, shape, gradients: gradients.cloned(), lease }
    }

    pub(crate) fn storage<S: Storage>(&self) -> &S {
        let storage: &dyn Any = &*self.storage;
        storage.downcast_ref().expect("a backend is given the buffers that it allocated")
    }

    pub(crate) fn tensor(&self, slot: usize) -> Tensor<2> {
        self.storage.tensor(self, slot)
    }

    pub(crate) fn set_tensor(&self, slot: usize, tensor: Tensor<2>) {
        self.storage.set_tensor(self, slot, tensor);
    }
}

/// The weights' gradients, summed over a step's batches. Clones share them.
///
/// The first operation that reaches a slot overwrites it, so no pass is spent on zeroing.
#[derive(Clone)]
pub struct Gradients {
    flat: Flat,
    is_set: Arc<[AtomicBool]>,
    watcher: Option<Arc<Watcher>>,
    /// The two numbers of the [`LossScale`] that they are multiplied by, if there is one.
    pub(crate) loss_scale: Option<Flat>,
}

impl Gradients {
    /// `flat` must have the weights' layout.
    pub fn new(flat: Flat) -> Self {
        let is_set = (0..flat.layout.slots()).map(|_| AtomicBool::new(false)).collect();
        Self { flat, is_set, watcher: None, loss_scale: None }
    }

    /// The same gradients under this loss scale, if `backend` computes in fp16.
    #[must_use]
    pub fn scaled(self, backend: &dyn Backend, start: LossScale) -> Self {
        let loss_scale = (backend.precision() == DType::F16).then(|| {
            let numbers = backend.allocate(Layout::new([vec![[1, 2]]]));
            numbers.write(0, &[start.scale, start.steps_to_growth as f32]);
            numbers
        });
        Self { loss_scale, ..self }
    }

    /// The loss scale of the next step, if there is one. This waits for the device.
    pub fn loss_scale(&self) -> Option<LossScale> {
        let numbers = self.loss_scale.as_ref()?.read(0);
        Some(LossScale { scale: numbers[0], steps_to_growth: numbers[1] as u32 })
    }

    /// The same gradients, for a pass that reports each operation which has added to them.
    #[must_use]
    pub fn watched(&self, on_written: impl Fn(Written) + Send + Sync + 'static) -> Self {
        let watcher = Watcher::new(self.is_set.len(), on_written);
        Self { watcher: Some(Arc::new(watcher)), ..self.clone() }
    }

    /// Forgets one gradient.
    pub fn unset(&self, slot: usize) {
        self.is_set[slot].store(false, Relaxed);
    }

    /// Forgets all gradients, for the next step.
    pub fn clear(&self) {
        for is_set in self.is_set.iter() {
            is_set.store(false, Relaxed);
        }
    }

    /// Whether the weight in `slot` has a gradient.
    pub fn is_set(&self, slot: usize) -> bool {
        self.is_set[slot].load(Relaxed)
    }

    /// A slot's gradient, if it has one. This waits for the device.
    pub fn read(&self, slot: usize) -> Option<Vec<f32>> {
        self.is_set(slot).then(|| self.flat.read(slot))
    }

    /// Replaces a slot's gradient.
    pub fn write(&self, slot: usize, values: &[f32]) {
        self.write_slots(slot..slot + 1, values);
    }

    /// Replaces the gradients of adjacent slots by values as [`Flat::read_slots`] gives them.
    pub fn write_slots(&self, slots: Range<usize>, values: &[f32]) {
        assert_eq!(values.len(), self.flat.layout.span(slots.clone()).len());
        self.flat.storage.write(&self.flat, slots.clone(), values);
        for is_set in &self.is_set[slots] {
            is_set.store(true, Relaxed);
        }
    }

    /// Gives a slot a gradient of zeros, unless it has one.
    pub fn set_to_zero_if_unset(&self, slot: usize) {
        if !self.is_set(slot) {
            self.write(slot, &vec![0.0; self.flat.layout.range(slot).len()]);
        }
    }

    /// The size of the gradients that are set.
    pub fn bytes(&self) -> usize {
        let slots = (0..self.is_set.len()).filter(|&slot| self.is_set(slot));
        slots.map(|slot| self.flat.layout.range(slot).len() * size_of::<f32>()).sum()
    }

    /// Their buffer. A slot that is not set holds old values.
    pub fn flat(&self) -> &Flat {
        &self.flat
    }
}

/// One weight of a layer, and where its gradient goes.
#[derive(Clone)]
pub struct Weight {
    pub(crate) values: Flat,
    slots: Range<usize>,
    pub(crate) shape: [usize; 2],
    pub(crate) gradients: Option<Gradients>,
    lease: Option<Arc<Lease>>,
}

/// Where an operation must now put its part of a weight's gradient.
pub(crate) struct Destination<'a> {
    pub(crate) flat: &'a Flat,
    pub(crate) span: Range<usize>,
    /// Whether the part is added to what is there. If not, it must replace all of it.
    pub(crate) accumulates: bool,
}

impl Weight {
    pub(crate) fn slots(&self) -> Range<usize> {
        self.slots.clone()
    }

    /// Its place in the flat buffer.
    pub(crate) fn span(&self) -> Range<usize> {
        self.values.layout.span(self.slots.clone())
    }

    /// Whether its gradient is wanted.
    pub(crate) fn is_tracked(&self) -> bool {
        self.gradients.is_some()
    }

    /// Whether ranks sum its gradient as soon as it is dropped.
    #[cfg(feature = "cuda")]
    pub(crate) fn is_watched(&self) -> bool {
        self.lease.is_some()
    }

    /// Marks the gradient as set, so the caller must write it.
    pub(crate) fn gradient(&self) -> Destination<'_> {
        let gradients = self.gradients.as_ref().expect("a tracked pass has gradients");
        let accumulates = gradients.is_set(self.slots.start);
        for slot in self.slots.clone() {
            assert_eq!(gradients.is_set[slot].swap(true, Relaxed), accumulates);
        }
        if let Some(lease) = &self.lease {
            lease.note_write();
        }
        Destination { flat: &gradients.flat, span: self.span(), accumulates }
    }

    /// As a burn tensor. In a tracked pass, its gradient finds its way to the flat buffer.
    pub(crate) fn tensor(&self) -> Tensor<2> {
        if !self.is_tracked() {
            return self.untracked();
        }
        let weight = self.clone();
        source(self.untracked().into(), move |gradient| weight.add_gradient(gradient)).into_tensor()
    }

    pub(crate) fn untracked(&self) -> Tensor<2> {
        let mut parts = Vec::from_iter(self.slots.clone().map(|slot| self.values.tensor(slot)));
        let whole = if parts.len() == 1 { parts.remove(0) } else { Tensor::cat(parts, 0) };
        whole.reshape(self.shape)
    }

    pub(crate) fn add_gradient(&self, gradient: Tensor<2>) {
        let Destination { flat, accumulates, .. } = self.gradient();
        let [rows, columns] = flat.layout.shape(self.slots.start);
        let stacked = gradient.reshape([self.slots.len() * rows, columns]);
        for (index, slot) in self.slots.clone().enumerate() {
            let part = stacked.clone().narrow(0, index * rows, rows);
            flat.set_tensor(slot, if accumulates { flat.tensor(slot) + part } else { part });
        }
    }
}
