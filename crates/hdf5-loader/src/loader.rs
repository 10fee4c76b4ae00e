//! The stream of batches.

use std::iter::successors;
use std::ops::Range;
use std::sync::Arc;

use shard_format::{Layout, Masker, Row};
use toolkit::random::Random;
use toolkit::{Error, Result, ordered_map};

use crate::order::Order;
use crate::reader::Reader;
use crate::{Batch, Dataset, LastBatch, Masking, Settings, State};

/// Keeps the masks' random numbers apart from others with the same seed.
const MASK_STREAM: u64 = u64::from_le_bytes(*b"masking ");

/// An endless stream of rows from one or more datasets, and a place in it.
#[derive(Clone)]
pub struct Loader {
    settings: Settings,
    order: Arc<Order>,
    reader: Reader,
    /// One for each dataset, with dynamic masking.
    maskers: Vec<Masker>,
    layout: Layout,
    state: State,
}

/// A batch before it becomes arrays.
#[doc(hidden)]
pub struct Rows<'a> {
    pub position: u64,
    pub layout: Layout,
    pub rows: &'a [Row],
}

impl Loader {
    /// A stream that stands at its start. Batches mix the datasets, which must have one layout.
    pub fn new(datasets: Vec<Dataset>, settings: Settings) -> Result<Self> {
        settings.check(datasets.len())?;
        require_alike(&datasets)?;
        let (mut layout, mut maskers) = (datasets[0].layout(), Vec::new());
        if let Masking::Dynamic(rate) = settings.masking {
            let slots = Layout::slots_for(rate, layout.seq_length);
            layout.gathered = layout.gathered.map(|_| slots);
            for dataset in &datasets {
                let whole_word = dataset.params.as_ref().is_some_and(|params| params.whole_word);
                maskers.push(Masker::new(dataset.tokenizer()?, rate, slots, whole_word));
            }
        }
        let order = Arc::new(Order::new(datasets.iter().map(Dataset::rows).collect(), &settings));
        let state = State::start(&datasets, &settings);
        Ok(Self { settings, order, reader: Reader::new(datasets.into()), maskers, layout, state })
    }

    /// The rows in an epoch, over all ranks.
    pub fn epoch_rows(&self) -> u64 {
        self.settings
            .num_samples
            .unwrap_or_else(|| self.reader.datasets.iter().map(Dataset::rows).sum())
    }

    /// The same stream, standing at `position` rows from its start. This takes no time.
    #[must_use]
    pub fn seek(&self, position: u64) -> Self {
        let mut moved = self.clone();
        moved.state.position = position;
        moved
    }

    /// The same stream, standing where `state` was taken. Fails, naming the difference, if the
    /// data or a setting that decides the rows has changed.
    pub fn restore(&self, state: &State) -> Result<Self> {
        self.state.require_same_stream(state)?;
        Ok(self.seek(state.position))
    }

    /// Starts the workers, and returns this rank's batches from here on.
    pub fn batches(&self) -> Batches {
        self.map_batches(|batch| batch)
    }

    /// Like [`Loader::batches`], with `map` applied on the worker threads.
    pub fn map_batches<T: Send + 'static>(
        &self,
        map: impl Fn(Batch) -> T + Send + Sync + 'static,
    ) -> Batches<T> {
        self.map_rows(move |rows| map(Batch::new(rows)))
    }

    #[doc(hidden)]
    pub fn map_rows<T: Send + 'static>(
        &self,
        map: impl Fn(Rows) -> T + Send + Sync + 'static,
    ) -> Batches<T> {
        let Settings { batch_size, world_size, last_batch, num_workers, prefetch_factor, .. } =
            self.settings;
        let epoch = if last_batch == LastBatch::Carry { u64::MAX } else { self.epoch_rows() };
        let global_batch = move |start: u64| {
            let rows = (epoch - start % epoch).min((batch_size * world_size) as u64);
            Some(start..start.checked_add(rows)?)
        };
        let spans =
            successors(global_batch(self.state.position), move |last| global_batch(last.end));
        let (mut loader, map, mut rows) = (self.clone(), Arc::new(map), Vec::new());
        let work = move |span: Range<u64>| {
            let position = loader.read(&span, &mut rows)?;
            Ok((span.end, map(Rows { position, layout: loader.layout, rows: &rows })))
        };
        Batches {
            results: Box::new(ordered_map(spans, num_workers, prefetch_factor, work)),
            state: self.state.clone(),
        }
    }

    /// Reads this rank's part of a global batch, and returns its position.
    fn read(&mut self, span: &Range<u64>, rows: &mut Vec<Row>) -> Result<u64> {
        let Settings { batch_size, rank, seed, last_batch, .. } = self.settings;
        let start = span.start.saturating_add((rank * batch_size) as u64).min(span.end);
        rows.resize_with(batch_size.min((span.end - start) as usize), Row::default);
        for (row, position) in rows.iter_mut().zip(start..) {
            let (source, index) = self.order.at(position);
            self.reader.read(source, index, row)?;
            if let Some(masker) = self.maskers.get_mut(source) {
                masker.mask(row, Random::new(&[seed, MASK_STREAM, position]));
            }
        }
        if last_batch == LastBatch::Pad {
            let tokenizer = self.reader.datasets[0].tokenizer.as_ref();
            let pad_id = tokenizer.map_or(0, |tokenizer| tokenizer.special().pad);
            rows.resize(batch_size, Row { pad_id, ..Row::default() });
        }
        Ok(start)
    }
}

fn require_alike(datasets: &[Dataset]) -> Result<()> {
    let first = &datasets[0];
    let with_tokenizer =
        datasets.iter().find_map(|dataset| Some((dataset, dataset.tokenizer.as_ref()?)));
    for dataset in &datasets[1..] {
        if dataset.layout() != first.layout() {
            let cause = format!(
                "holds {}, but {} holds {}",
                dataset.layout(),
                first.dir.display(),
                first.layout()
            );
            return Err(
                Error::at(&dataset.dir, cause).help("datasets that share a batch need one shape")
            );
        }
        if let (Some((other, theirs)), Some(own)) = (with_tokenizer, &dataset.tokenizer)
            && let Some(difference) = own.difference(theirs)
        {
            let cause = format!("has another tokenizer than {}: {difference}", other.dir.display());
            return Err(Error::at(&dataset.dir, cause).help("write all shards with one tokenizer"));
        }
    }
    Ok(())
}

/// An endless iterator of batches, which ends only after an error. Dropping it stops the workers.
pub struct Batches<T = Batch> {
    results: Box<dyn Iterator<Item = Result<(u64, T)>> + Send>,
    state: State,
}

impl<T> Batches<T> {
    /// The point after the last batch that was returned, whatever the workers have read ahead.
    pub fn state(&self) -> State {
        self.state.clone()
    }
}

impl<T: Send + 'static> Iterator for Batches<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        Some(match self.results.next()? {
            Ok((position, batch)) => {
                self.state.position = position;
                Ok(batch)
            }
            Err(error) => {
                self.results = Box::new(std::iter::empty());
                Err(error)
            }
        })
    }
}
