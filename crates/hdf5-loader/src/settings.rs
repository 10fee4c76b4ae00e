//! What a caller chooses about the stream of batches.

use toolkit::{Error, Result};

/// The most rows in a batch, over all ranks.
const MAX_BATCH_ROWS: usize = 1 << 20;

/// How rows are ordered, shared out and masked. Start from [`Settings::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Rows in each batch of each rank.
    pub batch_size: usize,
    /// Whether each pass over a dataset has a new random order. Default: true.
    pub shuffle: bool,
    /// Decides the order and the dynamic masks. Default: 42.
    pub seed: u64,
    /// The length of an epoch in rows; the next epoch goes on where this one stops. Default: as
    /// many as the datasets hold together.
    pub num_samples: Option<u64>,
    /// Each dataset's share of the rows. Default: their sizes.
    pub weights: Option<Vec<f64>>,
    /// What happens where an epoch ends inside a batch. Default: [`LastBatch::Carry`].
    pub last_batch: LastBatch,
    /// Default: [`Masking::Stored`].
    pub masking: Masking,
    /// This process's number, from 0.
    pub rank: usize,
    /// The number of processes. Each takes its own part of every global batch. Default: 1.
    pub world_size: usize,
    /// Threads that read ahead. They never change the order. 0 counts as 1, the default.
    pub num_workers: usize,
    /// How many finished batches each worker may hold. Default: 2.
    pub prefetch_factor: usize,
}

/// What happens where an epoch ends inside a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LastBatch {
    /// The next epoch's rows fill it, so no row is lost. Cerebras's `drop_last: true`.
    Carry,
    /// It is short; a rank may get no rows. Cerebras's `drop_last: false`.
    Short,
    /// Rows of padding fill it. Cerebras's `pad_last: true`.
    Pad,
}

/// Which tokens are targets.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Masking {
    /// Those that the shard holds.
    Stored,
    /// This share of the tokens, drawn anew at each visit. Needs the dataset's tokenizer.
    Dynamic(f64),
}

impl Settings {
    /// The defaults, with `batch_size` rows a batch.
    pub fn new(batch_size: usize) -> Self {
        Self {
            batch_size,
            shuffle: true,
            seed: 42,
            num_samples: None,
            weights: None,
            last_batch: LastBatch::Carry,
            masking: Masking::Stored,
            rank: 0,
            world_size: 1,
            num_workers: 1,
            prefetch_factor: 2,
        }
    }

    pub(crate) fn check(&self, datasets: usize) -> Result<()> {
        let require = |holds: bool, rule: &str| if holds { Ok(()) } else { Err(Error::new(rule)) };
        let rows = self.batch_size.saturating_mul(self.world_size);
        require(datasets > 0, "there is no dataset")?;
        require(self.rank < self.world_size, "rank must be below world_size")?;
        require((1..=MAX_BATCH_ROWS).contains(&rows), "a batch must have 1 to 1,048,576 rows")?;
        require(self.num_samples != Some(0), "num_samples must be at least 1")?;
        require(self.num_workers <= 1024, "num_workers must be at most 1024")?;
        require(self.prefetch_factor <= 1024, "prefetch_factor must be at most 1024")?;
        if let Masking::Dynamic(rate) = self.masking {
            require(rate > 0.0 && rate <= 1.0, "the masking rate must be above 0 and at most 1")?;
        }
        let Some(weights) = &self.weights else { return Ok(()) };
        let (given, sum) = (weights.len(), weights.iter().sum::<f64>());
        require(
            given == datasets,
            &format!("there are {given} weights for {datasets} dataset(s)"),
        )?;
        require(
            weights.iter().all(|w| *w >= 0.0) && sum.is_finite(),
            "weights must be finite and not negative",
        )?;
        require(sum > 0.0, "the weights sum to zero")
            .map_err(|error| error.help("give --weights with at least one above 0"))
    }
}
