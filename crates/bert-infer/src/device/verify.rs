//! A GPU must give the CPU's results before a model is put on it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bert_kernels::check::{Comparison, tolerance};
use bert_kernels::{Backend, CacheEntry, Cpu};
use bert_model::{Config, check};
use toolkit::{Error, Result, console};

use super::precision::{Precision, Purpose};
use super::{Hardware, failure};

pub fn is_within_tolerance(comparison: &Comparison, backend: &dyn Backend) -> bool {
    comparison.error <= tolerance(backend.precision())
}

impl Hardware {
    /// The backend that was asked for or, with a warning, the first of its slower forms that gives
    /// the CPU's results at this model's width.
    pub fn verified(&self, config: &Config, purpose: Purpose) -> Result<Arc<dyn Backend>> {
        let mut backend = self.backend(purpose);
        if !self.is_gpu {
            return Ok(backend);
        }
        while let Some(fault) = failure::tolerating_panics(|| find_fault(&backend, config, purpose))
        {
            let fault = describe(&fault, &*backend);
            let Some((slower, what)) = backend.fallback().filter(|_| still_works(&*backend)) else {
                return Err(Error::new(fault)
                    .help("use --device cpu, and report this with the output of `burn-bert-mlm check-device`"));
            };
            console::warn(format_args!("{fault}; falling back to {what}, which is slower"));
            backend = slower;
        }
        Ok(backend)
    }
}

/// A fault shows in all that follows it, so before training each operation is tried alone first.
fn find_fault(backend: &Arc<dyn Backend>, config: &Config, purpose: Purpose) -> Option<Comparison> {
    let is_wrong = |comparison: &Comparison| !is_within_tolerance(comparison, &**backend);
    let cpu: Arc<dyn Backend> = Arc::new(Cpu::best());
    let trains = !purpose.is_forward_only();
    let passed = record_of_passing(&**backend, config, trains);
    if passed.as_ref().is_some_and(|passed| passed.read().is_some()) {
        return None;
    }
    let fault = match trains {
        true => check::everything(backend, &cpu, config).find(is_wrong),
        false => check::for_inference(backend, &cpu, config).find(is_wrong),
    };
    if let (None, Some(passed)) = (&fault, passed) {
        passed.write(&[]);
    }
    fault
}

/// Where it is noted that this build has passed the check on this device, with its libraries and for this
/// model. One `predict` would otherwise spend most of its time on the check.
fn record_of_passing(backend: &dyn Backend, config: &Config, trains: bool) -> Option<CacheEntry> {
    let program = std::env::current_exe().and_then(std::fs::metadata).ok()?;
    let build = (program.len(), program.modified().ok()?);
    let key = (
        build,
        trains,
        backend.identity()?,
        backend.precision(),
        serde_json::to_string(config).ok()?,
    );
    Some(CacheEntry::new("checks", &format!("{key:?}")))
}

/// After some faults, such as an illegal address, a GPU refuses all further work of this process.
fn still_works(backend: &dyn Backend) -> bool {
    let round_trip = AssertUnwindSafe(|| backend.values(&backend.upload(vec![1.0], [1, 1])));
    failure::tolerating_panics(|| catch_unwind(round_trip).is_ok())
}

fn describe(Comparison { operation, result, error }: &Comparison, backend: &dyn Backend) -> String {
    let place = format!("{} in {}", backend.name(), Precision::of(backend));
    if error.is_finite() {
        format!("{place} differs from the CPU in {operation}: {result}, by {error:.1e} of its size")
    } else {
        format!("{place} fails in {operation}: {}", failure::shortened(result))
    }
}
