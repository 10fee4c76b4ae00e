//! Queues our own work on burn-cuda's buffers, in order with CubeCL's.
//!
//! CubeCL owns the allocations, the copies to and from the host, and a thread for each card. We
//! send closures to that thread, where they look up their buffers' addresses and call the driver or
//! cuBLAS on CubeCL's own stream. So the caller never waits, and nothing needs an event.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use burn_backend::StreamId;
use burn_cubecl::CubeDevice;
use cubecl::MemoryAllocationMode;
use cubecl::cuda::CudaRuntime;
use cubecl::prelude::Client;
use cubecl::server::{Handle, ServerError};
use cubecl_common::device_handle::DeviceHandle;
use cubecl_server::runtime::Runtime;
use cubecl_server::server::{Server, ServerStorage};
use cudarc::driver::DriverError;
use cudarc::driver::result::{self as driver, event};
use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult, CUstream};

use crate::{Failure, KernelTime};

type CudaServer = <CudaRuntime as Runtime>::Server;

/// A handle of the driver's, which any thread may hold.
#[derive(Clone, Copy)]
pub(super) struct Raw<T>(pub(super) T);

// SAFETY: the driver's handles are not tied to a thread.
unsafe impl<T> Send for Raw<*mut T> {}
// SAFETY: a shared `Raw` only lets threads copy the handle, and the driver's calls are thread-safe.
unsafe impl<T> Sync for Raw<*mut T> {}

/// A launch between two events.
struct Timed {
    name: String,
    events: [Raw<CUevent>; 2],
}

#[derive(Default)]
struct State {
    /// The first failure since the last report. All later work is skipped.
    failure: Option<Failure>,
    /// The launches that have been timed. It is `Some` only while profiling.
    timed: Option<Vec<Timed>>,
}

pub(super) struct Stream {
    /// Keeps to this stream, whichever thread uses it.
    pub(super) client: Client,
    pub(super) device: CubeDevice,
    server: DeviceHandle<CudaServer>,
    id: StreamId,
    raw: Raw<CUstream>,
    state: Arc<Mutex<State>>,
    /// Whether a buffer has been handed out without memory since the last report.
    is_out_of_memory: AtomicBool,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("no thread panics while it holds this lock")
}

impl Stream {
    /// Nothing else may have used the card yet.
    pub(super) fn open(device: CubeDevice) -> Result<Self, String> {
        let mut client = device.client();
        let id = StreamId::current();
        // SAFETY: every buffer that the backend uses is made by this client, so on this stream.
        unsafe { client.set_stream(id) };
        let server = DeviceHandle::<CudaServer>::new(client.service_id().device);
        let described = server.submit_blocking(move |server| {
            // This creates the stream.
            server.flush(id).map(|()| format!("{server:?}"))
        });
        let described =
            described.map_err(|error| format!("{error:?}"))?.map_err(|error| error.to_string())?;
        let raw = only_stream(&described).ok_or("CubeCL's stream was not found")?;
        Ok(Self {
            client,
            device,
            server,
            id,
            raw: Raw(raw),
            state: Arc::default(),
            is_out_of_memory: AtomicBool::new(false),
        })
    }

    /// Runs `work` now, where the card's context is current.
    pub(super) fn call<T: Send>(&self, work: impl FnOnce(CUstream) -> T + Send) -> T {
        let id = self.id;
        let raw = self.raw;
        let done = self.server.submit_blocking(move |server| {
            // Any command makes the context current.
            server.flush(id).map(|()| work({ raw }.0))
        });
        match done {
            Ok(Ok(result)) => result,
            Ok(Err(error)) => fail(from_server(&error)),
            Err(error) => fail(Failure::Other(format!("{error:?}"))),
        }
    }

    /// An allocation of its own, if the driver gives one.
    pub(super) fn allocate(&self, bytes: usize) -> Option<Handle> {
        let id = self.id;
        let buffer = Handle::new(self.client.service_id(), id, bytes as u64);
        let memory = buffer.memory.clone();
        let allocated = self.server.submit_blocking(move |server| {
            server.allocation_mode(MemoryAllocationMode::Dedicated, id);
            let allocated = server.initialize_memory(memory, bytes as u64, id);
            server.allocation_mode(MemoryAllocationMode::Auto, id);
            allocated
        });
        match allocated.map(|result| result.map_err(|error| from_server(&error))) {
            Ok(Ok(())) => Some(buffer),
            Ok(Err(Failure::OutOfMemory)) => None,
            Ok(Err(failure)) => fail(failure),
            Err(error) => fail(Failure::Other(format!("{error:?}"))),
        }
    }

    /// A buffer without memory. All work from here on is skipped, and the next read reports why. So a
    /// pass runs to its end, and burn's autodiff is never left half done.
    pub(super) fn out_of_memory(&self, bytes: usize) -> Handle {
        if !self.is_out_of_memory.swap(true, SeqCst) {
            let state = self.state.clone();
            self.server.submit(move |_| {
                lock(&state).failure.get_or_insert(Failure::OutOfMemory);
            });
        }
        Handle::new(self.client.service_id(), self.id, bytes as u64)
    }

    pub(super) fn is_out_of_memory(&self) -> bool {
        self.is_out_of_memory.load(SeqCst)
    }

    /// What the driver counts as free on the card.
    pub(super) fn free_bytes(&self) -> usize {
        let sizes = self.call(|_| driver::mem_get_info());
        sizes.unwrap_or_else(|error| fail(from_driver(error))).0
    }

    /// Gives the allocations that nothing holds back to the driver. This waits for the card.
    pub(super) fn free_dropped_buffers(&self) {
        self.client.memory_cleanup().unwrap_or_else(|error| fail(from_server(&error)));
        // SAFETY: the stream lives as long as the process.
        let waited = self.call(|stream| unsafe { driver::stream::synchronize(stream) });
        waited.unwrap_or_else(|error| fail(from_driver(error)));
    }

    pub(super) fn write(&self, buffer: &Handle, bytes: cubecl::bytes::Bytes) {
        assert!(bytes.len() as u64 <= buffer.size_in_used());
        // The driver puts a copy of up to this size into the stream itself, without pinned memory.
        const INLINE_BYTES: usize = 64 << 10;
        if (1..=INLINE_BYTES).contains(&bytes.len()) {
            self.submit(
                || "upload".into(),
                vec![buffer.clone()],
                move |stream, addresses| {
                    // SAFETY: the buffer has room for the bytes, which the driver has read when it returns.
                    unsafe { driver::memcpy_htod_async(addresses[0], &bytes[..], stream) }
                        .map_err(from_driver)
                },
            );
        } else if !self.is_out_of_memory() {
            self.client.write(buffer, bytes);
        }
    }

    /// Queues `work`, which gets the stream and the buffers' addresses. `name` is for failures and
    /// profiles. There must be a buffer, since looking it up makes the context current.
    pub(super) fn submit(
        &self,
        name: impl FnOnce() -> String + Send + 'static,
        buffers: Vec<Handle>,
        work: impl FnOnce(CUstream, &[u64]) -> Result<(), Failure> + Send + 'static,
    ) {
        let id = self.id;
        let raw = self.raw;
        let state = self.state.clone();
        // A binding keeps its buffer allocated, but does not keep the next operation from taking it.
        let buffers = Vec::from_iter(buffers.into_iter().map(Handle::binding));
        self.server.submit(move |server| {
            let mut state = lock(&state);
            let stream = { raw }.0;
            if state.failure.is_some() {
                return;
            }
            let resources: Result<Vec<_>, _> =
                buffers.into_iter().map(|buffer| server.get_resource(buffer, id)).collect();
            let done = resources.map_err(|error| from_server(&error)).and_then(|resources| {
                let addresses = Vec::from_iter(resources.iter().map(|own| own.resource().ptr));
                let mark = || state.timed.is_some().then(|| record_event(stream)).transpose();
                let start = mark()?;
                work(stream, &addresses)?;
                Ok(start.zip(mark()?))
            });
            match (done, &mut state.timed) {
                (Ok(Some(events)), Some(timed)) => {
                    timed.push(Timed { name: name(), events: events.into() })
                }
                (Ok(_), _) => {}
                (Err(Failure::Other(cause)), _) => {
                    state.failure = Some(Failure::Other(format!("{}: {cause}", name())))
                }
                (Err(failure), _) => state.failure = Some(failure),
            }
        });
    }

    /// CubeCL passes work on in batches. This passes on the rest, without waiting.
    pub(super) fn flush(&self) {
        self.server.flush_queue();
    }

    /// A buffer's bytes. This waits for the card, and reports any failure up to here.
    pub(super) fn read(&self, buffer: Handle) -> cubecl::bytes::Bytes {
        if self.is_out_of_memory.swap(false, SeqCst) {
            fail(self.call(|_| lock(&self.state).failure.take()).unwrap_or(Failure::OutOfMemory));
        }
        let bytes = self.client.read_one(buffer);
        let failure = lock(&self.state).failure.take();
        match (failure, bytes) {
            (Some(failure), _) => fail(failure),
            (None, Err(error)) => fail(from_server(&error)),
            (None, Ok(bytes)) => bytes,
        }
    }

    /// Times what `work` submits, the slowest kernel first.
    pub(super) fn profile(&self, work: &mut dyn FnMut()) -> Vec<KernelTime> {
        self.call(|_| lock(&self.state).timed = Some(Vec::new()));
        work();
        let times = self.call(|_| {
            let mut times = BTreeMap::<String, KernelTime>::new();
            for Timed { name, events } in lock(&self.state).timed.take().unwrap_or_default() {
                let new = || KernelTime { name: name.clone(), launches: 0, time: Duration::ZERO };
                let own = times.entry(name.clone()).or_insert_with(new);
                own.launches += 1;
                own.time += time_between(events)?;
            }
            Ok(times)
        });
        let mut times =
            Vec::from_iter(times.unwrap_or_else(|error| fail(from_driver(error))).into_values());
        times.sort_by_key(|own| std::cmp::Reverse(own.time));
        times
    }
}

/// CubeCL has no accessor for its stream, but its server's `Debug` form shows the handle.
fn only_stream(server: &str) -> Option<CUstream> {
    let mut handles = server.split("Stream { sys: 0x").skip(1);
    let digits = handles.next()?.split(',').next()?;
    let address = usize::from_str_radix(digits, 16).ok()?;
    handles.next().is_none().then_some(address as CUstream)
}

fn record_event(stream: CUstream) -> Result<Raw<CUevent>, Failure> {
    let event = event::create(CUevent_flags::CU_EVENT_DEFAULT).map_err(from_driver)?;
    // SAFETY: the event is new, and the stream is alive.
    unsafe { event::record(event, stream) }.map_err(from_driver)?;
    Ok(Raw(event))
}

fn time_between([Raw(start), Raw(end)]: [Raw<CUevent>; 2]) -> Result<Duration, DriverError> {
    // SAFETY: both events have been recorded, and are not used again.
    unsafe {
        event::synchronize(end)?;
        let milliseconds = event::elapsed(start, end)?;
        event::destroy(start)?;
        event::destroy(end)?;
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }
}

pub(super) fn from_driver(error: DriverError) -> Failure {
    match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Failure::OutOfMemory,
        other => Failure::Other(format!("{other:?}")),
    }
}

fn from_server(error: &ServerError) -> Failure {
    Failure::from_message(&error.to_string())
}

pub(super) fn fail(failure: Failure) -> ! {
    std::panic::panic_any(failure)
}
