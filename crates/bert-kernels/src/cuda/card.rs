//! Opens an NVIDIA card, or says what keeps it from being used and how to mend that.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::sync::{Arc, Mutex};

use burn_cubecl::CubeDevice;
use burn_tensor::{DType, Device};
use cudarc::driver::result::{self as driver, device, function, module};
use cudarc::driver::sys::{self, CUdevice_attribute, CUfunction, CUmodule, CUresult};

use super::cublas::Cublas;
use super::deferred::Deferred;
use super::memory::BufferCache;
use super::nvrtc::{self, Nvrtc};
use super::stream::{Raw, Stream, fail, from_driver};
use super::{Cuda, libraries};
use crate::Failure;

/// Why there is no card to use.
#[derive(Debug)]
pub enum Unavailable {
    /// The machine has no NVIDIA driver, or shows this process no card.
    Absent,
    /// There is a card.
    Unusable {
        /// What is wrong.
        cause: String,
        /// What mends it.
        remedy: String,
    },
}

const UPDATE_DRIVER: &str =
    "install a driver of version 525 or later (on Ubuntu: sudo ubuntu-drivers install), and reboot";

/// An older compute capability, such as 75, whose kernels and precision a newer card is to use.
const CAPABILITY_VARIABLE: &str = "BERTSMITH_CUDA_ARCH";

/// The Turing cards that have no tensor cores, and on which fp16 gains nothing.
const WITHOUT_TENSOR_CORES: [&str; 9] =
    ["GTX 16", "MX450", "MX550", " T400", " T5", " T600", " T1000", " T1200", " T2000"];

/// A file of kernels with the values of its macros.
type Variant = (&'static str, String);

struct Module {
    raw: Raw<CUmodule>,
    functions: HashMap<&'static str, Raw<CUfunction>>,
}

/// A card with its libraries, and the kernels that have been compiled for it.
pub struct Card {
    pub(super) stream: Stream,
    pub(super) cublas: Cublas,
    pub(super) device: Device,
    pub(super) buffers: BufferCache,
    pub(super) deferred: Mutex<Deferred>,
    pub(super) memory_bytes: usize,
    pub(super) is_integrated: bool,
    nvrtc: Nvrtc,
    modules: Mutex<HashMap<Variant, Module>>,
    name: String,
    capability: u32,
    /// The compute capability whose instructions the kernels use.
    instructions: u32,
    driver_version: u32,
}

impl Card {
    /// The card with this number, counted round the machine's cards. It stays open for good.
    pub fn open(number: usize) -> Result<Arc<Self>, Unavailable> {
        static OPEN: Mutex<BTreeMap<usize, Arc<Card>>> = Mutex::new(BTreeMap::new());
        let index = number % count_cards()?;
        let mut open = OPEN.lock().expect("no thread panics while it holds this lock");
        if let Some(card) = open.get(&index) {
            return Ok(card.clone());
        }
        let card = Arc::new(Self::new(index)?);
        open.insert(index, card.clone());
        Ok(card)
    }

    /// The cards that this process may use.
    pub fn count() -> usize {
        count_cards().unwrap_or(0)
    }

    fn new(index: usize) -> Result<Self, Unavailable> {
        let raw = device::get(index as i32).map_err(unusable_driver)?;
        let mut driver_version = 0;
        // SAFETY: the device is the driver's own, and the calls only read from it.
        let (capability, memory_bytes, is_integrated) = unsafe {
            use CUdevice_attribute::*;
            sys::cuDriverGetVersion(&mut driver_version).result().map_err(unusable_driver)?;
            let attribute = |name| device::get_attribute(raw, name).map_err(unusable_driver);
            let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            // CubeCL would panic where this fails: on a card that is full, or reserved for another.
            driver::primary_ctx::retain(raw).map_err(unusable_driver)?;
            let memory_bytes = device::total_mem(raw).map_err(unusable_driver)?;
            (
                (10 * major + minor) as u32,
                memory_bytes,
                attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
            )
        };
        let older = std::env::var(CAPABILITY_VARIABLE).ok().and_then(|text| text.parse().ok());
        let instructions = older.unwrap_or(capability).min(capability);
        let name = device::get_name(raw).map_err(unusable_driver)?;
        let driver_version = driver_version as u32;
        let driver_major = driver_version / 1000;
        if driver_major < libraries::OLDEST {
            let cause = format!("the driver of {name} is for CUDA {}", dotted(driver_version));
            return Err(Unavailable::Unusable { cause, remedy: UPDATE_DRIVER.into() });
        }

        let missing = |library: &str, causes: Vec<String>| {
            let passed_over = String::from_iter(causes.iter().map(|cause| format!("; {cause}")));
            Unavailable::Unusable {
                cause: format!(
                    "no {library} was found for {name} and its driver for CUDA {}{passed_over}",
                    dotted(driver_version)
                ),
                remedy: format!(
                    "run `{}`, or set CUDA_HOME to a toolkit",
                    libraries::install_command(driver_major, capability)
                ),
            }
        };
        let nvrtc = libraries::find("nvrtc", "nvrtc-builtins", driver_major, |found| {
            Nvrtc::new(found, capability, instructions)
        })
        .map_err(|causes| missing("NVRTC", causes))?;
        let stream = Stream::open(CubeDevice::Cuda(cubecl::cuda::CudaDevice::new(index))).map_err(
            |cause| Unavailable::Unusable { cause, remedy: "build with `--locked`".into() },
        )?;
        let cublas = stream.call(|raw| {
            // SAFETY: `call` makes the context current, and CubeCL never destroys its stream.
            libraries::find("cublas", "cublasLt", driver_major, |found| unsafe {
                Cublas::new(found, capability, raw)
            })
        });
        Ok(Self {
            cublas: cublas.map_err(|causes| missing("cuBLAS", causes))?,
            stream,
            device: Device::cuda(index),
            buffers: BufferCache::new(),
            deferred: Mutex::default(),
            is_integrated,
            instructions,
            nvrtc,
            modules: Mutex::default(),
            name,
            capability,
            driver_version,
            memory_bytes,
        })
    }

    /// Such as "NVIDIA H100 through CUDA".
    pub fn name(&self) -> String {
        format!("{} through CUDA", self.name)
    }

    /// The precisions that it has, the best for training first. bf16 came with Ampere, and fp16 on tensor
    /// cores with Volta.
    pub fn precisions(&self) -> Vec<DType> {
        let lacks_tensor_cores = WITHOUT_TENSOR_CORES.iter().any(|name| self.name.contains(name));
        match self.instructions {
            80.. => vec![DType::BF16, DType::F16, DType::F32],
            75.. if lacks_tensor_cores => vec![DType::F32, DType::F16],
            70.. => vec![DType::F16, DType::F32],
            _ => vec![DType::F32],
        }
    }

    /// The backend on this card, in one of its [precisions](Card::precisions).
    pub fn backend(self: &Arc<Self>, precision: DType) -> Cuda {
        assert!(self.precisions().contains(&precision));
        let fuses_attention = precision != DType::F32 && self.instructions >= 75;
        Cuda { card: self.clone(), precision, fuses_attention }
    }

    /// Whether a kernel may start before the one before it has ended. It then waits for that itself, in
    /// `await_earlier_kernels`.
    pub(super) fn starts_kernels_early(&self) -> bool {
        self.instructions >= 90
    }

    pub(super) fn nccl_install_command(&self) -> String {
        let major = libraries::major_to_install(self.driver_version / 1000, self.capability);
        format!("python3 -m pip install nvidia-nccl-cu{major}")
    }

    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let mut facts = vec![
            ("architecture", format!("sm_{}", self.capability)),
            ("memory", toolkit::console::size(self.memory_bytes as u64).to_string()),
            ("driver", format!("for CUDA {}", dotted(self.driver_version))),
            ("compiler", self.nvrtc.description.clone()),
            ("products", self.cublas.description.clone()),
        ];
        if self.instructions != self.capability {
            facts.push(("instructions", format!("those of sm_{}", self.instructions)));
        }
        facts.extend(
            nvrtc::source_folder().map(|folder| ("kernels", format!("from {}", folder.display()))),
        );
        facts
    }

    /// A kernel, whose file is compiled the first time that it is wanted with these macros. It may take
    /// `shared_bytes` of dynamic shared memory.
    pub(super) fn function(
        &self,
        variant: Variant,
        name: &'static str,
        shared_bytes: usize,
    ) -> Raw<CUfunction> {
        self.try_function(variant, name, shared_bytes).unwrap_or_else(|failure| fail(failure))
    }

    fn try_function(
        &self,
        variant: Variant,
        name: &'static str,
        shared_bytes: usize,
    ) -> Result<Raw<CUfunction>, Failure> {
        use std::collections::hash_map::Entry::{Occupied, Vacant};
        // A failure leaves the map whole.
        let mut modules = self.modules.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let module = match modules.entry(variant) {
            Occupied(known) => known.into_mut(),
            Vacant(new) => {
                let cubin = self.nvrtc.cubin(new.key().0, &new.key().1).map_err(Failure::Other)?;
                // SAFETY: the bytes are a whole cubin.
                let raw = self
                    .stream
                    .call(|_| unsafe { module::load_data(cubin.as_ptr().cast()) }.map(Raw));
                new.insert(Module { raw: raw.map_err(from_driver)?, functions: HashMap::new() })
            }
        };
        if let Some(function) = module.functions.get(name) {
            return Ok(*function);
        }
        let raw = module.raw;
        let symbol = CString::new(name).expect("a name has no NUL");
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is never unloaded.
        let function = self.stream.call(move |_| unsafe {
            let found = module::get_function({ raw }.0, symbol)?;
            function::set_function_attribute(found, limit, shared_bytes as i32).map(|()| Raw(found))
        });
        let function =
            function.map_err(|error| Failure::Other(format!("{name}: {:?}", error.0)))?;
        module.functions.insert(name, function);
        Ok(function)
    }
}

fn count_cards() -> Result<usize, Unavailable> {
    // SAFETY: it only tries to load the driver, as the next call would.
    if !unsafe { sys::is_culib_present() } {
        return Err(Unavailable::Absent);
    }
    match driver::init().and_then(|()| device::get_count()) {
        Ok(0) => Err(Unavailable::Absent),
        Ok(count) => Ok(count as usize),
        Err(error) if error.0 == CUresult::CUDA_ERROR_NO_DEVICE => Err(Unavailable::Absent),
        Err(error) => Err(unusable_driver(error)),
    }
}

fn unusable_driver(error: cudarc::driver::DriverError) -> Unavailable {
    let remedy = match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY | CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE => {
            "run `nvidia-smi` to see what holds the card, or choose another with CUDA_VISIBLE_DEVICES"
        }
        CUresult::CUDA_ERROR_STUB_LIBRARY => {
            "take the toolkit's folder `stubs` off LD_LIBRARY_PATH"
        }
        _ => "run `nvidia-smi` to see what the driver says; after an update of the driver, reboot",
    };
    Unavailable::Unusable {
        cause: format!("the NVIDIA driver gives {:?}", error.0),
        remedy: remedy.into(),
    }
}

/// 12080 is 12.8.
fn dotted(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}
