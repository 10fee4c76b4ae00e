//! Where a stream stands, and what must be unchanged to go on from there.

use std::fmt::Debug;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::{Error, Result};

use crate::{Dataset, Masking, Settings};

const FORMAT_VERSION: u32 = 1;

/// A point in the stream, to keep with a checkpoint. It is the same on every rank, and can be
/// restored with another batch size, number of ranks or number of workers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct State {
    format_version: u32,
    /// Rows consumed, over all ranks and epochs.
    pub(crate) position: u64,
    /// A hash of each dataset.
    data: Vec<String>,
    /// Each dataset's rows in use, as starts and ends.
    data_subset: Vec<Vec<(u64, u64)>>,
    shuffle: bool,
    seed: u64,
    num_samples: Option<u64>,
    weights: Option<Vec<f64>>,
    /// The rate of dynamic masking.
    masking: Option<f64>,
}

impl State {
    pub(crate) fn start(datasets: &[Dataset], settings: &Settings) -> Self {
        let ranges = |dataset: &Dataset| {
            dataset.ranges.iter().map(|range| (range.start, range.end)).collect()
        };
        Self {
            format_version: FORMAT_VERSION,
            position: 0,
            data: datasets.iter().map(|dataset| dataset.identity.blake3.clone()).collect(),
            data_subset: datasets.iter().map(ranges).collect(),
            shuffle: settings.shuffle,
            seed: settings.seed,
            num_samples: settings.num_samples,
            weights: settings.weights.clone(),
            masking: if let Masking::Dynamic(rate) = settings.masking { Some(rate) } else { None },
        }
    }

    /// The rows consumed so far, over all ranks and epochs.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub(crate) fn require_same_stream(&self, saved: &Self) -> Result<()> {
        fn same<T: PartialEq + Debug>(name: &str, saved: &T, now: &T) -> Result<()> {
            if saved == now {
                return Ok(());
            }
            Err(Error::new(format!(
                "the state was saved with {name} {saved:?}, and now it is {now:?}"
            ))
            .help("restore it with the same data and settings, or start again"))
        }
        same("format_version", &saved.format_version, &self.format_version)?;
        same("data", &saved.data, &self.data)?;
        same("data_subset", &saved.data_subset, &self.data_subset)?;
        same("shuffle", &saved.shuffle, &self.shuffle)?;
        same("seed", &saved.seed, &self.seed)?;
        same("num_samples", &saved.num_samples, &self.num_samples)?;
        same("weights", &saved.weights, &self.weights)?;
        same("masking", &saved.masking, &self.masking)
    }
}
