//! Sums and broadcasts between cards, in NCCL and on a stream of their own.
//!
//! cudarc has these bindings, but loads a library only by its own search.
//!
//! NCCL can hang while the ranks join or first exchange data, so a helper thread makes those calls.
//! It also calls `ncclCommAbort`, which must not run beside another call. If the thread is stuck in
//! NCCL, it is left there. A non-blocking communicator could be aborted even then, but each later
//! operation would have to be polled until it is queued.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use cudarc::driver::DriverError;
use cudarc::driver::result::{self as driver, ctx, event, stream};
use cudarc::driver::sys::{
    CUcontext, CUevent_flags, CUevent_wait_flags, CUresult, CUstream, cuStreamQuery,
};
use cudarc::nccl::sys::{ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclUniqueId};

use super::libraries::{self, Found};
use super::storage::Buffers;
use super::stream::{Raw, from_driver};
use super::{Card, Matrix};
use crate::{Collectives, Failure, Flat, SetupError};

const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// `ncclResult_t`, as a number, since a newer library may know more of them.
type Status = c_int;

/// The last four parameters are the type, the operation or the root, the communicator and the stream.
type Operation<T> = unsafe extern "C" fn(
    *const c_void,
    *mut c_void,
    usize,
    ncclDataType_t,
    T,
    ncclComm_t,
    CUstream,
) -> Status;

struct Functions {
    unique_id: unsafe extern "C" fn(*mut ncclUniqueId) -> Status,
    init_rank: unsafe extern "C" fn(*mut ncclComm_t, c_int, ncclUniqueId, c_int) -> Status,
    async_error: unsafe extern "C" fn(ncclComm_t, *mut Status) -> Status,
    abort: unsafe extern "C" fn(ncclComm_t) -> Status,
    all_reduce: Operation<ncclRedOp_t>,
    broadcast: Operation<c_int>,
    group_start: unsafe extern "C" fn() -> Status,
    group_end: unsafe extern "C" fn() -> Status,
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
    version: c_int,
    _found: Found,
}

impl Functions {
    fn new(found: Found) -> Result<Self, String> {
        // SAFETY: the types are those of `nccl.h`, which have not changed within version 2.
        unsafe {
            let get_version: unsafe extern "C" fn(*mut c_int) -> Status =
                found.function("ncclGetVersion")?;
            let mut version = 0;
            get_version(&mut version);
            Ok(Self {
                unique_id: found.function("ncclGetUniqueId")?,
                init_rank: found.function("ncclCommInitRank")?,
                async_error: found.function("ncclCommGetAsyncError")?,
                abort: found.function("ncclCommAbort")?,
                all_reduce: found.function("ncclAllReduce")?,
                broadcast: found.function("ncclBroadcast")?,
                group_start: found.function("ncclGroupStart")?,
                group_end: found.function("ncclGroupEnd")?,
                error_string: found.function("ncclGetErrorString")?,
                version,
                _found: found,
            })
        }
    }

    fn check(&self, status: Status) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it returns a static string for any number.
        let words = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(format!("NCCL says: {}", words.to_string_lossy()))
    }
}

/// This rank's end of the connections to the others, with the stream for its operations.
#[derive(Clone, Copy)]
struct Communicator {
    raw: Raw<ncclComm_t>,
    stream: Raw<CUstream>,
}

/// What the helper thread works with.
struct Setup {
    /// The library is never unloaded, since it starts threads.
    functions: &'static Functions,
    context: Raw<CUcontext>,
    communicator: OnceLock<Communicator>,
    /// Ends the helper thread's wait for an operation that hangs.
    is_aborting: AtomicBool,
}

impl Setup {
    /// NCCL, like the driver, knows the card by the calling thread's context.
    fn make_context_current(&self) -> Result<(), String> {
        // SAFETY: the card's context lives as long as the process.
        unsafe { ctx::set_current(self.context.0) }.map_err(describe)
    }

    fn communicator(&self) -> Communicator {
        *self.communicator.get().expect("the ranks join before any operation")
    }

    /// Whether the card has finished all operations so far.
    fn is_idle(&self) -> Result<bool, String> {
        let Some(communicator) = self.communicator.get() else { return Ok(true) };
        // SAFETY: the stream is never destroyed.
        match unsafe { cuStreamQuery(communicator.stream.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => status.result().map(|()| true).map_err(describe),
        }
    }

    /// Polls, since a wait in the driver could not be ended.
    fn wait_until_idle(&self) -> Result<(), String> {
        while !self.is_idle()? {
            if self.is_aborting.load(Relaxed) {
                return Err("the operation was aborted".into());
            }
            let mut error = 0;
            // SAFETY: only this thread aborts the communicator, and it has not yet.
            let status =
                unsafe { (self.functions.async_error)(self.communicator().raw.0, &mut error) };
            self.functions.check(status.max(error))?;
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Runs an operation in place on a copy of `values`, whose address it gets, and returns the result.
    fn run_on_copy(
        &self,
        values: &[f32],
        operation: impl FnOnce(*mut c_void) -> Status,
    ) -> Result<Vec<f32>, String> {
        let own = self.communicator().stream.0;
        let mut result = vec![0.0; values.len()];
        // SAFETY: the buffer has the size of both slices, and each copy is waited for. After a failure
        // the buffer is not freed: that would wait for the operation, which may never end.
        unsafe {
            let buffer = driver::malloc_sync(size_of_val(values)).map_err(describe)?;
            driver::memcpy_htod_async(buffer, values, own).map_err(describe)?;
            stream::synchronize(own).map_err(describe)?;
            self.functions.check(operation(buffer as *mut c_void))?;
            self.wait_until_idle()?;
            driver::memcpy_dtoh_async(&mut result, buffer, own).map_err(describe)?;
            stream::synchronize(own).map_err(describe)?;
            driver::free_sync(buffer).map_err(describe)?;
        }
        Ok(result)
    }
}

fn describe(error: DriverError) -> String {
    format!("the driver says: {:?}", error.0)
}

type Task = Box<dyn FnOnce() + Send>;

pub(super) struct Nccl {
    card: Arc<Card>,
    setup: Arc<Setup>,
    /// The helper thread runs these in order.
    tasks: Sender<Task>,
}

impl Nccl {
    pub(super) fn load(card: &Arc<Card>) -> Result<Self, String> {
        let functions = libraries::find_file("libnccl.so.2", Functions::new).map_err(|causes| {
            let passed_over = String::from_iter(causes.iter().map(|cause| format!("; {cause}")));
            format!("no NCCL was found{passed_over}. `{}` installs it", card.nccl_install_command())
        })?;
        let context = card.stream.call(|_| ctx::get_current().map(|context| context.map(Raw)));
        let setup = Arc::new(Setup {
            functions: Box::leak(Box::new(functions)),
            context: context.map_err(describe)?.ok_or("the card has no context")?,
            communicator: OnceLock::new(),
            is_aborting: AtomicBool::new(false),
        });
        let (tasks, queue) = mpsc::channel::<Task>();
        thread::spawn(move || queue.into_iter().for_each(|task| task()));
        Ok(Self { card: card.clone(), setup, tasks })
    }

    /// Runs `work` on the helper thread once that is free, and waits at most `timeout` for the result.
    fn on_helper_thread<T: Send + 'static>(
        &self,
        timeout: Duration,
        work: impl FnOnce(&Setup) -> Result<T, String> + Send + 'static,
    ) -> Result<T, SetupError> {
        let (setup, (sender, result)) = (self.setup.clone(), mpsc::channel());
        let task = move || {
            // The caller may have stopped waiting.
            sender.send(setup.make_context_current().and_then(|()| work(&setup))).ok();
        };
        self.tasks.send(Box::new(task)).ok();
        match result.recv_timeout(timeout) {
            Ok(result) => result.map_err(SetupError::Failed),
            Err(RecvTimeoutError::Timeout) => Err(SetupError::TimedOut),
            Err(RecvTimeoutError::Disconnected) => {
                Err(SetupError::Failed("the thread that calls NCCL has ended".into()))
            }
        }
    }

    /// Queues `work` for NCCL's stream, after all that the card's own stream has so far. Flat
    /// buffers are not cached, so nothing else is given their memory while it runs.
    fn submit(
        &self,
        matrices: &[Matrix],
        work: impl FnOnce(ncclComm_t, CUstream, &[u64]) -> Status + Send + 'static,
    ) {
        let functions = self.setup.functions;
        let Communicator { raw: communicator, stream: own } = self.setup.communicator();
        let buffers = matrices.iter().map(|matrix| matrix.buffer.clone()).collect();
        self.card.stream.submit(
            || "a sum over the ranks".into(),
            buffers,
            move |cards, addresses| {
                let own = { own }.0;
                order(cards, own)?;
                functions.check(work({ communicator }.0, own, addresses)).map_err(Failure::Other)
            },
        );
        // Another rank may be waiting for this.
        self.card.stream.flush();
    }
}

/// Makes what is queued on `later` from now on wait for what `earlier` has so far.
fn order(earlier: CUstream, later: CUstream) -> Result<(), Failure> {
    let event = event::create(CUevent_flags::CU_EVENT_DISABLE_TIMING).map_err(from_driver)?;
    // SAFETY: both streams live as long as the process. The driver keeps an event that is
    // destroyed until the work that waits for it is done.
    unsafe {
        event::record(event, earlier)
            .and_then(|()| {
                stream::wait_event(later, event, CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT)
            })
            .and_then(|()| event::destroy(event))
    }
    .map_err(from_driver)
}

impl Collectives for Nccl {
    fn name(&self) -> String {
        let version = self.setup.functions.version;
        format!("NCCL {}.{}", version / 10_000, version / 100 % 100)
    }

    fn new_id(&self, timeout: Duration) -> Result<Vec<u8>, SetupError> {
        self.on_helper_thread(timeout, |Setup { functions, .. }| {
            let mut id = ncclUniqueId { internal: [0; 128] };
            // SAFETY: it only fills in `id`.
            functions.check(unsafe { (functions.unique_id)(&mut id) })?;
            Ok(id.internal.map(|byte| byte.to_ne_bytes()[0]).into())
        })
    }

    fn join(
        &self,
        id: &[u8],
        rank: usize,
        ranks: usize,
        timeout: Duration,
    ) -> Result<(), SetupError> {
        let id =
            ncclUniqueId { internal: std::array::from_fn(|at| c_char::from_ne_bytes([id[at]])) };
        self.on_helper_thread(timeout, move |Setup { functions, communicator, .. }| {
            let own = stream::create(stream::StreamKind::NonBlocking).map_err(describe)?;
            let mut raw = null_mut();
            // SAFETY: the card's context is current, and the call only fills in `raw`.
            let status =
                unsafe { (functions.init_rank)(&mut raw, ranks as c_int, id, rank as c_int) };
            functions.check(status)?;
            communicator.get_or_init(|| Communicator { raw: Raw(raw), stream: Raw(own) });
            Ok(())
        })
    }

    fn trial(&self, values: Vec<f32>, timeout: Duration) -> Result<[Vec<f32>; 2], SetupError> {
        self.on_helper_thread(timeout, move |setup| {
            let Communicator { raw: Raw(communicator), stream: Raw(stream) } = setup.communicator();
            let Functions { all_reduce, broadcast, .. } = *setup.functions;
            let (count, bytes) = (values.len(), size_of_val(&values[..]));
            let (f32, sum) = (ncclDataType_t::ncclFloat32, ncclRedOp_t::ncclSum);
            let byte = ncclDataType_t::ncclUint8;
            // SAFETY: the address is that of `count` values in f32.
            let summed = setup.run_on_copy(&values, |buffer| unsafe {
                all_reduce(buffer, buffer, count, f32, sum, communicator, stream)
            })?;
            // SAFETY: the address is that of so many bytes.
            let received = setup.run_on_copy(&values, |buffer| unsafe {
                broadcast(buffer, buffer, bytes, byte, 0, communicator, stream)
            })?;
            Ok([summed, received])
        })
    }

    fn abort(&self, timeout: Duration) -> bool {
        self.setup.is_aborting.store(true, Relaxed);
        let abort = |Setup { functions, communicator, .. }: &Setup| match communicator.get() {
            // SAFETY: no other call into NCCL is running, and none follows.
            Some(communicator) => functions.check(unsafe { (functions.abort)(communicator.raw.0) }),
            None => Ok(()),
        };
        // An abort may stop the card's operations and then hang itself, so only the card's state counts.
        self.on_helper_thread(timeout, abort).ok();
        self.setup.make_context_current().and_then(|()| self.setup.is_idle()) == Ok(true)
    }

    fn start_sum(&self, flat: &Flat, slots: Range<usize>) {
        let span = flat.layout().span(slots);
        let count = span.len();
        let all_reduce = self.setup.functions.all_reduce;
        let matrix = Buffers::of(flat).values.view(span.start, [1, count]);
        self.submit(&[matrix], move |communicator, stream, addresses| {
            let values = addresses[0] as *mut c_void;
            let (f32, sum) = (ncclDataType_t::ncclFloat32, ncclRedOp_t::ncclSum);
            // SAFETY: the address is that of `count` values in f32.
            unsafe { all_reduce(values, values, count, f32, sum, communicator, stream) }
        });
    }

    fn start_broadcasts(&self, flat: &Flat, owners: &[(usize, usize)]) {
        let Buffers { values, rounded, .. } = Buffers::of(flat);
        let mut matrices = Vec::new();
        let mut sizes_and_roots = Vec::new();
        for &(slot, owner) in owners {
            let range = flat.layout().range(slot);
            for all in [values].into_iter().chain(rounded) {
                let matrix = all.view(range.start, [1, range.len()]);
                sizes_and_roots.push((matrix.bytes(), owner as c_int));
                matrices.push(matrix);
            }
        }
        let Functions { broadcast, group_start, group_end, .. } = *self.setup.functions;
        self.submit(&matrices, move |communicator, stream, addresses| {
            // SAFETY: each address is that of a matrix of so many bytes, and the group is ended.
            unsafe {
                let mut status = group_start();
                for (&address, (bytes, root)) in addresses.iter().zip(sizes_and_roots) {
                    let (values, byte) = (address as *mut c_void, ncclDataType_t::ncclUint8);
                    status = status.max(broadcast(
                        values,
                        values,
                        bytes,
                        byte,
                        root,
                        communicator,
                        stream,
                    ));
                }
                status.max(group_end())
            }
        });
    }

    fn finish(&self, flat: &Flat) {
        let own = self.setup.communicator().stream;
        let buffers = vec![Buffers::of(flat).values.buffer.clone()];
        let name = || "the end of a sum over the ranks".into();
        self.card.stream.submit(name, buffers, move |cards, _| order({ own }.0, cards));
    }
}
