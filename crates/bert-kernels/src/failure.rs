//! How a backend reports that its device failed.

use std::any::Any;
use std::fmt;

/// The payload of the panic with which a backend reports that its device failed.
#[derive(Clone, Debug)]
pub enum Failure {
    /// A buffer did not fit.
    OutOfMemory,
    /// The call or kernel that failed, and the library's words.
    Other(String),
}

impl Failure {
    /// From the words of CubeCL or wgpu, which have no common type for a buffer that does not fit.
    pub fn from_message(message: &str) -> Self {
        const NO_ROOM: [&str; 3] = ["can't allocate", "out of device memory", "out of memory"];
        let lowercase = message.to_lowercase();
        if NO_ROOM.iter().any(|words| lowercase.contains(words)) {
            Self::OutOfMemory
        } else {
            Self::Other(message.into())
        }
    }

    /// From the payload of a panic.
    pub fn from_panic(payload: &(dyn Any + Send)) -> Self {
        if let Some(failure) = payload.downcast_ref::<Self>() {
            return failure.clone();
        }
        let message = payload.downcast_ref::<String>().map(String::as_str);
        Self::from_message(
            message.or(payload.downcast_ref().copied()).unwrap_or("no stated reason"),
        )
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::OutOfMemory => f.write_str("out of memory"),
            Self::Other(cause) => f.write_str(cause),
        }
    }
}
