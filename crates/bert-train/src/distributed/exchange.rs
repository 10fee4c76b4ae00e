//! How the ranks share gradients and weights: between GPUs with NCCL, or else through the host.

use std::sync::Arc;

use bert_kernels::{Backend, Collectives, Flat};
use toolkit::Result;

use super::ring::Ring;
use super::{Ranks, nccl_setup};

pub(crate) struct Exchange {
    pub(crate) ring: Arc<Ring>,
    pub device: Option<Arc<dyn Collectives>>,
}

impl Exchange {
    /// `None` for a run with one rank.
    pub(crate) fn open(ranks: &Ranks, backend: &dyn Backend) -> Result<Option<Self>> {
        let Some(ring) = ranks.ring.clone() else { return Ok(None) };
        let device = nccl_setup::connect(ranks, &ring, backend)?.map(Arc::from);
        Ok(Some(Self { ring, device }))
    }

    /// Copies slots to every rank. Each pair in `owners` is a slot and the rank that sends it.
    pub(crate) fn broadcast(&self, flat: &Flat, owners: &[(usize, usize)]) {
        if owners.is_empty() {
            return;
        }
        if let Some(device) = &self.device {
            device.start_broadcasts(flat, owners);
            return device.finish(flat);
        }
        let slots_of = |rank| owners.iter().filter(move |pair| pair.1 == rank).map(|pair| pair.0);
        let bytes_of =
            |slot| flat.layout().shape(slot).iter().product::<usize>() * size_of::<f32>();
        let lengths =
            Vec::from_iter((0..self.ring.count).map(|rank| slots_of(rank).map(bytes_of).sum()));
        let mut outgoing = Vec::with_capacity(lengths[self.ring.rank]);
        for slot in slots_of(self.ring.rank) {
            outgoing.extend_from_slice(bytemuck::cast_slice(&flat.read(slot)));
        }
        let all = self.ring.all_gather_sized(outgoing, &lengths);
        for (rank, bytes) in all.iter().enumerate().filter(|(rank, _)| *rank != self.ring.rank) {
            let mut rest = &bytes[..];
            for slot in slots_of(rank) {
                let part = rest.split_off(..bytes_of(slot)).expect("the lengths add up");
                flat.write(
                    slot,
                    &Vec::from_iter(part.as_chunks().0.iter().copied().map(f32::from_ne_bytes)),
                );
            }
        }
    }
}
