//! The GPUs that this build can reach.

use burn::tensor::Device;

use crate::ranks;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Api {
    Cuda,
    Wgpu,
}

impl Api {
    pub(super) fn is_built(self) -> bool {
        match self {
            Self::Cuda => cfg!(feature = "cuda"),
            Self::Wgpu => cfg!(feature = "wgpu"),
        }
    }

    /// This process's card with its name, or why there is none. A machine's ranks take its cards in
    /// turn. A device that only imitates a GPU counts if the user has named the API.
    pub(super) fn open(self, is_named: bool) -> Result<(Device, String), String> {
        let (name, needs) = match self {
            Self::Cuda => ("CUDA", "an NVIDIA card and its driver"),
            Self::Wgpu => ("wgpu", "a card with a Vulkan, Metal or DirectX 12 driver"),
        };
        if !self.is_built() {
            return Err(format!("this build has no {name} support"));
        }
        let mut devices = self.devices(is_named);
        if devices.is_empty() {
            return Err(format!("no {name} device was found: it needs {needs}"));
        }
        #[cfg(feature = "cuda")]
        if let Some(missing) = (self == Self::Cuda).then(bert_kernels::missing_for_cuda).flatten() {
            return Err(missing.into());
        }
        let device = devices.swap_remove(ranks::local_rank() % devices.len());
        let name = format!("{} through {name}", card(&device));
        Ok((device, name))
    }

    /// Listed before any is used, since using one that is not there panics.
    #[cfg_attr(not(feature = "wgpu"), expect(unused_variables))]
    fn devices(self, is_named: bool) -> Vec<Device> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda => Device::enumerate(burn::tensor::DeviceType::Cuda).into_vec(),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => {
                use burn::tensor::DeviceKind::{Cpu, DiscreteGpu, IntegratedGpu, VirtualGpu};
                let all = Device::enumerate(burn::tensor::DeviceType::Wgpu).into_vec();
                let of_kind = |kind: fn(usize) -> _| {
                    let numbered = (0..all.len()).map(|index| Device::wgpu(kind(index)));
                    Vec::from_iter(numbered.filter(|device| all.contains(device)))
                };
                let imitated = if is_named { of_kind(|_| Cpu) } else { Vec::new() };
                let kinds = [DiscreteGpu, IntegratedGpu, VirtualGpu].map(of_kind);
                kinds.into_iter().find(|devices| !devices.is_empty()).unwrap_or(imitated)
            }
            #[cfg(not(all(feature = "cuda", feature = "wgpu")))]
            _ => Vec::new(),
        }
    }
}

#[cfg(any(feature = "cuda", feature = "wgpu"))]
fn card(device: &Device) -> String {
    device.identity().map_or("a GPU".into(), |identity| identity.name)
}

#[cfg(not(any(feature = "cuda", feature = "wgpu")))]
fn card(device: &Device) -> String {
    format!("{device:?}")
}
