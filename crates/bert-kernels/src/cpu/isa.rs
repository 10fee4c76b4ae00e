//! Instruction sets, chosen at run time. A loop is written once in plain Rust, and the compiler
//! vectorizes it for each set.

#![allow(unsafe_code, reason = "calling code compiled for an instruction set")]

use std::fmt;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512 {
        has_bf16: bool,
    },
}

impl Isa {
    /// What every processor of this architecture has. On Arm that includes NEON.
    pub const PORTABLE: Self = Self(Level::Portable);

    /// Every set that can run here, the fastest last.
    pub fn available() -> Vec<Self> {
        #[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut))]
        let mut found = vec![Self::PORTABLE];
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            found.push(Self(Level::Avx2));
            if is_x86_feature_detected!("avx512f") {
                found
                    .push(Self(Level::Avx512 { has_bf16: is_x86_feature_detected!("avx512bf16") }));
            }
        }
        found
    }

    /// The fastest set that can run here.
    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self::PORTABLE)
    }

    /// Whether it multiplies bf16 with an instruction, and not with the portable form of that.
    pub(crate) fn has_bf16(self) -> bool {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 { has_bf16 } => has_bf16,
            _ => false,
        }
    }

    /// Whether products in bf16 are known to be faster than in f32. AMD's instruction does twice the
    /// work of a fused multiply-add in the same time, and Intel's does not.
    ///
    /// For tests, `BERTSMITH_FAST_BF16=1` or `0` overrides the answer. That is safe on any processor,
    /// since one without the instruction computes the same bits with its portable form.
    pub fn is_faster_in_bf16(self) -> bool {
        match std::env::var("BERTSMITH_FAST_BF16").as_deref() {
            Ok("1") => true,
            Ok("0") => false,
            _ => self.has_bf16() && is_amd(),
        }
    }

    /// Whether `mul_add` is one instruction, and not a slow call.
    pub(crate) fn has_fma(self) -> bool {
        self != Self::PORTABLE || cfg!(target_arch = "aarch64")
    }

    /// Whether products in int8 have vector instructions here.
    pub fn is_faster_in_int8(self) -> bool {
        self != Self::PORTABLE
    }

    /// Whether one instruction multiplies and adds up four pairs of bytes in each lane.
    pub fn has_vnni(self) -> bool {
        match self.0 {
            Level::Portable => false,
            #[cfg(target_arch = "x86_64")]
            _ => is_x86_feature_detected!("avxvnni") || is_x86_feature_detected!("avx512vnni"),
        }
    }

    pub(crate) fn level(self) -> Level {
        self.0
    }

    /// Runs `work` compiled for this set. Only code that is inlined into it benefits, which the
    /// [`vectorized`] macro sees to.
    #[inline(always)]
    pub(crate) fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma")]
        fn avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma,avx512f")]
        fn avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        match self.0 {
            Level::Portable => work(),
            // SAFETY: only `available` makes this level, after detecting AVX2 and FMA.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { avx2(work) },
            // SAFETY: only `available` makes this level, after detecting AVX2, FMA and AVX-512F.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 { .. } => unsafe { avx512(work) },
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn is_amd() -> bool {
    let vendor = std::arch::x86_64::__cpuid(0);
    [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes).as_flattened() == b"AuthenticAMD"
}

#[cfg(not(target_arch = "x86_64"))]
fn is_amd() -> bool {
    false
}

/// Asks for a cache line. It is only a hint, so any address will do.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch<T>(address: *const T) {
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.0 {
            Level::Portable if cfg!(target_arch = "aarch64") => "NEON",
            Level::Portable => "portable code",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 { .. } => "AVX-512",
        })
    }
}

/// Compiles a block once for each instruction set, and runs the one that `$isa` names.
macro_rules! vectorized {
    ($isa:expr, $body:expr) => {
        $isa.run(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorized;
