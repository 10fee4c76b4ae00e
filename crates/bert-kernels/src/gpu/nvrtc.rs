//! CUDA kernels are compiled at run time, which takes more than the driver.

#![allow(unsafe_code, reason = "one call that tries to load a library")]

/// What this machine lacks to compile CUDA kernels. CubeCL would panic at the first one.
pub fn missing_for_cuda() -> Option<&'static str> {
    let toolkit = cubecl::cuda::install::cuda_path();
    if !toolkit.is_some_and(|toolkit| toolkit.join("include/cuda_runtime.h").exists()) {
        return Some("the CUDA toolkit's headers were not found: install it, or set CUDA_PATH");
    }
    // SAFETY: it only tries to load NVRTC, as the first kernel would.
    let has_nvrtc = unsafe { cudarc::nvrtc::sys::is_culib_present() };
    (!has_nvrtc).then_some("NVRTC was not found: add the CUDA toolkit's lib64 to LD_LIBRARY_PATH")
}
