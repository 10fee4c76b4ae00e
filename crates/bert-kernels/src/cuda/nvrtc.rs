//! Compiles the kernels' source to a card's machine code.
//!
//! cudarc has these bindings, but loads a library only by its own search.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_int};
use std::path::Path;
use std::ptr::null_mut;

use cudarc::nvrtc::sys::nvrtcProgram as Program;

use super::libraries::Found;
use crate::CacheEntry;

/// A folder whose files replace the built-in ones, to try a change without building.
const SOURCE_VARIABLE: &str = "BERTSMITH_KERNELS";

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("kernels/", $name)))),*] };
}

const SOURCES: [(&str, &str); 14] = built_in![
    "activation.cu",
    "attention.cu",
    "attention.cuh",
    "attention_backward.cu",
    "bins.cu",
    "common.cuh",
    "cross_entropy.cu",
    "norm.cu",
    "optimizer.cu",
    "rope.cu",
    "rows.cu",
    "sums.cu",
    "tensor_cores.cuh",
    "tiles.cuh"
];

/// `nvrtcResult`, of which 0 is success.
type Status = c_int;
type Strings = *const *const c_char;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> Status;
type GetBytes = unsafe extern "C" fn(Program, *mut c_char) -> Status;

pub(super) struct Nvrtc {
    create: unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> Status,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> Status,
    destroy: unsafe extern "C" fn(*mut Program) -> Status,
    log: (GetSize, GetBytes),
    cubin: (GetSize, GetBytes),
    /// The architecture that is compiled for, such as `sm_86`.
    architecture: String,
    /// The compute capability whose instructions the kernels may use.
    instructions: u32,
    /// Its version and path.
    pub(super) description: String,
    _found: Found,
}

impl Nvrtc {
    /// Fails unless it can compile for a card of this compute capability.
    pub(super) fn new(found: Found, capability: u32, instructions: u32) -> Result<Self, String> {
        type Getter = unsafe extern "C" fn(*mut c_int) -> Status;
        let mut major = 0;
        let mut minor = 0;
        let mut count = 0;
        // SAFETY: the types are those of `nvrtc.h`, and the list has the length that NVRTC gave.
        unsafe {
            found.function::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status>(
                "nvrtcVersion",
            )?(&mut major, &mut minor);
            found.function::<Getter>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut supported = vec![0; count as usize];
            found.function::<Getter>("nvrtcGetSupportedArchs")?(supported.as_mut_ptr());
            let description = format!("NVRTC {major}.{minor} at {}", found.path.display());
            // Machine code also runs on the later cards of its major version.
            let runs_here = |&known: &u32| known / 10 == capability / 10 && known <= capability;
            let architecture =
                supported.into_iter().map(c_int::cast_unsigned).filter(runs_here).max();
            let architecture =
                architecture.ok_or_else(|| format!("{description} has no sm_{capability}"))?;
            // Hopper's own tensor-core instructions are in no later architecture, and must be asked for.
            let suffix = if instructions == 90 && architecture == 90 { "a" } else { "" };
            Ok(Self {
                architecture: format!("sm_{architecture}{suffix}"),
                instructions,
                create: found.function("nvrtcCreateProgram")?,
                compile: found.function("nvrtcCompileProgram")?,
                destroy: found.function("nvrtcDestroyProgram")?,
                log: (
                    found.function("nvrtcGetProgramLogSize")?,
                    found.function("nvrtcGetProgramLog")?,
                ),
                cubin: (found.function("nvrtcGetCUBINSize")?, found.function("nvrtcGetCUBIN")?),
                description,
                _found: found,
            })
        }
    }

    /// The cubin of one of the kernels' files, from the disk if it has been compiled before. `defines`
    /// are like `T=float VEC=8`.
    pub(super) fn cubin(&self, file: &str, defines: &str) -> Result<Vec<u8>, String> {
        let headers = header_names().map(source).collect::<Result<Vec<_>, _>>()?;
        let architecture = format!("--gpu-architecture={}", self.architecture);
        let options = [&architecture, "--std=c++17", "-lineinfo"];
        // As options, the macros would also apply to NVRTC's built-in header, and break it.
        let defines = format!("ARCH={} {defines}", self.instructions);
        let defines =
            defines.split_whitespace().map(|own| format!("#define {}\n", own.replace('=', " ")));
        let text = format!("{}#line 1\n{}", String::from_iter(defines), source(file)?);
        let entry = CacheEntry::new(
            "kernels",
            &format!("{:?}", (&self.description, options, &headers, &text)),
        );
        if let Some(cubin) = entry.read() {
            return Ok(cubin);
        }
        self.compile(file, &text, &headers, &options).inspect(|cubin| entry.write(cubin))
    }

    fn compile(
        &self,
        file: &str,
        text: &str,
        headers: &[Cow<str>],
        options: &[&str],
    ) -> Result<Vec<u8>, String> {
        let headers = c_strings(headers)?;
        let header_names = c_strings(header_names())?;
        let options = c_strings(options)?;
        let program_text = c_strings([text, file])?;
        let pointers = |strings: &[CString]| Vec::from_iter(strings.iter().map(|own| own.as_ptr()));

        let mut program = null_mut();
        // SAFETY: every list has the stated length, and its strings outlive the calls. The program
        // is used only between its creation and its destruction.
        unsafe {
            let status = (self.create)(
                &mut program,
                program_text[0].as_ptr(),
                program_text[1].as_ptr(),
                headers.len() as c_int,
                pointers(&headers).as_ptr(),
                pointers(&header_names).as_ptr(),
            );
            if status != 0 {
                return Err(format!("nvrtcCreateProgram gave status {status}"));
            }
            let status =
                (self.compile)(program, options.len() as c_int, pointers(&options).as_ptr());
            let (size_of, copy) = if status == 0 { self.cubin } else { self.log };
            let mut size = 0;
            size_of(program, &mut size);
            let mut bytes = vec![0_u8; size];
            copy(program, bytes.as_mut_ptr().cast());
            (self.destroy)(&mut program);
            if status == 0 {
                return Ok(bytes);
            }
            let log = CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy();
            Err(format!("{file} does not compile (status {status}): {log}"))
        }
    }
}

fn header_names() -> impl Iterator<Item = &'static str> {
    SOURCES.iter().map(|(name, _)| *name).filter(|name| name.ends_with(".cuh"))
}

fn c_strings(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<CString>, String> {
    texts
        .into_iter()
        .map(|text| CString::new(text.as_ref()).map_err(|error| error.to_string()))
        .collect()
}

/// Where the source comes from, if not from this build.
pub(super) fn source_folder() -> Option<std::ffi::OsString> {
    std::env::var_os(SOURCE_VARIABLE).filter(|folder| !folder.is_empty())
}

fn source(file: &str) -> Result<Cow<'static, str>, String> {
    let Some(folder) = source_folder() else {
        let (_, text) = SOURCES.iter().find(|(name, _)| *name == file).expect("a built-in file");
        return Ok((*text).into());
    };
    let path = Path::new(&folder).join(file);
    let text = std::fs::read_to_string(&path);
    text.map(Cow::from).map_err(|error| format!("{SOURCE_VARIABLE}: {}: {error}", path.display()))
}
