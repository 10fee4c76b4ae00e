//! The GPUs that this build can reach.

use toolkit::Error;

use super::precision::Backends;

#[derive(Clone, Copy)]
pub(super) enum Api {
    Cuda,
    Wgpu,
}

/// Why an API gives no backend.
pub(super) struct Missing {
    pub cause: String,
    /// What to do, if the machine has a GPU that could be used.
    pub remedy: Option<String>,
}

impl Missing {
    fn new(cause: &str) -> Self {
        Self { cause: cause.into(), remedy: None }
    }

    pub(crate) fn into_error(self) -> Error {
        let remedy = self.remedy.as_deref().unwrap_or("see docs/gpus.md");
        Error::new(self.cause).help(format!("{remedy}, or use --device cpu"))
    }
}

type Opened = Result<Backends, Missing>;

impl Api {
    /// Opens this process's GPU; a machine's ranks take its GPUs in turn. A software device such
    /// as lavapipe counts only if `--device` named this API (`is_named`).
    pub(super) fn open(self, is_named: bool, local_rank: usize) -> Opened {
        match self {
            Self::Cuda => open_cuda(local_rank),
            Self::Wgpu => open_wgpu(is_named, local_rank),
        }
    }
}

#[cfg(feature = "cuda")]
pub(super) fn cuda_cards() -> usize {
    bert_kernels::cuda::Card::count()
}

#[cfg(not(feature = "cuda"))]
pub fn cuda_cards() -> usize {
    0
}

#[cfg(feature = "cuda")]
fn open_cuda(local_rank: usize) -> Opened {
    use std::sync::Arc;

    use bert_kernels::cuda::{Card, Unavailable};

    match Card::open(local_rank) {
        Ok(card) => Ok(Backends(
            card.precisions().into_iter().map(|dtype| Arc::new(card.backend(dtype)) as _).collect(),
        )),
        Err(Unavailable::Absent) => {
            Err(Missing::new("no CUDA device was found: it needs an NVIDIA card and its driver"))
        }
        Err(Unavailable::Unusable { cause, remedy }) => {
            Err(Missing { cause, remedy: Some(remedy) })
        }
    }
}

#[cfg(not(feature = "cuda"))]
fn open_cuda(_: usize) -> Opened {
    // The justfile asks the same way. `nvidia-smi` itself ignores the variable.
    let is_hidden = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|list| list.is_empty());
    let lists_a_card = || {
        let listed = std::process::Command::new("nvidia-smi").arg("-L").output();
        listed.is_ok_and(|listed| listed.stdout.starts_with(b"GPU "))
    };
    let remedy =
        "build with `tools/just gpu=cuda build`, or `cargo install` with `--features cuda`";
    let remedy = (!is_hidden && lists_a_card()).then(|| remedy.into());
    Err(Missing { remedy, ..Missing::new("this build has no CUDA support") })
}

#[cfg(feature = "wgpu")]
fn open_wgpu(is_named: bool, local_rank: usize) -> Opened {
    let mut devices = bert_kernels::Wgpu::all(is_named);
    if devices.is_empty() {
        return Err(Missing::new(
            "no wgpu device was found: it needs a card with a Vulkan, Metal or DirectX 12 driver",
        ));
    }
    Ok(Backends(vec![std::sync::Arc::new(devices.swap_remove(local_rank % devices.len()))]))
}

#[cfg(not(feature = "wgpu"))]
fn open_wgpu(_: bool, _: usize) -> Opened {
    Err(Missing::new("this build has no wgpu support"))
}
