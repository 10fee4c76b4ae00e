//! `cubecl-cuda` always links `cubecl-llvm`, whose build script downloads LLVM. With `cuda-cpp` it
//! compiles kernels through NVRTC and never calls that crate, so this one only has its names.

use std::convert::Infallible;
use std::ffi::c_char;

use cubecl_core::ir::nvidia::SmArch;
use cubecl_server::compiler::CompilationError;
use cubecl_server::kernel::BufferIOAttr;

const UNUSED: &str = "this build compiles CUDA kernels with NVRTC, not with LLVM";

#[derive(Clone, Debug)]
pub struct PlironCompiler {
    pub target: LlvmTarget,
}

impl PlironCompiler {
    pub fn lang_tag(&self) -> &'static str {
        "none"
    }

    pub fn compile<K>(&self, _: K, _: &PlironOptions) -> Result<PlironArtifact, CompilationError> {
        unreachable!("{UNUSED}")
    }
}

#[derive(Clone, Debug)]
pub enum LlvmTarget {
    Nvptx,
}

#[derive(Default)]
pub struct PlironOptions {
    pub arch: Option<Infallible>,
    pub grid_constants: bool,
    pub ptx_version: Option<nvptx::ptx_version::PtxVersion>,
    pub sm_arch: Option<SmArch>,
}

#[non_exhaustive]
pub enum PlironArtifact {
    NvptxCode(NvptxModule),
}

#[derive(Debug)]
pub struct NvptxModule {
    pub io: Vec<BufferIOAttr>,
    pub ir: String,
    pub ptx: Vec<c_char>,
    pub shared_memory_size: usize,
}

pub mod nvptx {
    pub mod ptx_version {
        /// It has no values: only LLVM needs to be told a version.
        #[derive(Clone, Copy, Debug)]
        pub enum PtxVersion {}

        impl PtxVersion {
            pub fn for_driver(_driver: i32) -> Option<Self> {
                None
            }
        }

        impl std::fmt::Display for PtxVersion {
            fn fmt(&self, _: &mut std::fmt::Formatter) -> std::fmt::Result {
                match *self {}
            }
        }
    }
}

pub mod shared {
    pub mod lowered_features {
        pub enum GpuTarget {
            Nvptx,
        }

        pub fn restrict_features(_: &mut cubecl_core::ir::DeviceProperties, _: GpuTarget) {
            unreachable!("{}", crate::UNUSED)
        }
    }
}
