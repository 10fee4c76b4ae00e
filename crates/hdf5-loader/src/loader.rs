//! The stream of batches.

use std::fmt;
use std::iter::{from_fn, successors};
use std::ops::Range;
use std::sync::Arc;

use shard_format::{Layout, Masker, Row};
use toolkit::random::Random;
use toolkit::{Error, Result, ordered_map};

use crate::order::Order;
use crate::picker::{Pick, Picker};
use crate::reader::Reader;
use crate::{Batch, Dataset, LastBatch, Masking, Settings, State};

/// Keeps the masks' random numbers apart from others with the same seed.
const MASK_STREAM: u64 = u64::from_le_bytes(*b"masking ");

/// The positions of a global batch, and its dataset if it has only one.
type Span = (Range<u64>, Option<Pick>);

/// A batch's rows, and their places.
type ReadRows = (Vec<Row>, Vec<(usize, u64)>);

/// An endless stream of rows from one or more datasets, and a place in it.
#[derive(Clone)]
pub struct Loader {
    settings: Settings,
    order: Arc<Order>,
    reader: Reader,
    /// One for each dataset, with dynamic masking.
    maskers: Vec<Masker>,
    /// One for each dataset.
    layouts: Vec<Layout>,
    /// Where each batch has one dataset.
    picker: Option<Picker>,
    state: State,
}

/// A batch before it becomes arrays.
#[doc(hidden)]
pub struct Rows<'a> {
    pub position: u64,
    pub layout: Layout,
    /// The dataset, unless the batch mixes several.
    pub source: Option<usize>,
    pub rows: &'a [Row],
    /// The dataset of each row that is no padding, and its number there.
    pub places: &'a [(usize, u64)],
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Loader").field("settings", &self.settings).finish_non_exhaustive()
    }
}

impl Loader {
    /// A stream that stands at its start. Batches mix the datasets, which must have one layout.
    pub fn new(datasets: Vec<Dataset>, settings: Settings) -> Result<Self, Error> {
        settings.check(datasets.len())?;
        require_one_layout(&datasets)?;
        Self::with_picker(datasets, settings, None)
    }

    /// A stream in which each global batch has one dataset, for `bucket_steps` batches running.
    /// Its positions hold for one size of the global batch only.
    #[doc(hidden)]
    pub fn by_source(
        datasets: Vec<Dataset>,
        settings: Settings,
        bucket_steps: u64,
    ) -> Result<Self> {
        settings.check(datasets.len())?;
        let sizes = datasets.iter().map(Dataset::rows).collect();
        let picker = Picker::new(sizes, bucket_steps, &settings);
        Self::with_picker(datasets, settings, Some(picker))
    }

    fn with_picker(
        datasets: Vec<Dataset>,
        settings: Settings,
        picker: Option<Picker>,
    ) -> Result<Self> {
        require_one_tokenizer(&datasets)?;
        let (mut layouts, mut maskers) =
            (Vec::from_iter(datasets.iter().map(Dataset::layout)), Vec::new());
        if let Masking::Dynamic(rate) = settings.masking {
            for (dataset, layout) in datasets.iter().zip(&mut layouts) {
                let slots = Layout::slots_for(rate, layout.seq_length);
                layout.gathered = layout.gathered.map(|_| slots);
                let whole_word = dataset.params.as_ref().is_some_and(|params| params.whole_word);
                maskers.push(Masker::new(dataset.tokenizer()?, rate, slots, whole_word));
            }
        }
        let order = Arc::new(Order::new(datasets.iter().map(Dataset::rows).collect(), &settings));
        let state = State::start(&datasets, &settings);
        let reader = Reader::new(datasets.into(), settings.shuffle);
        Ok(Self { settings, order, reader, maskers, layouts, picker, state })
    }

    /// The same stream, but that it fails rather than give a row of a shard that was written to
    /// while it was open. That costs a `stat` for each shard in a batch.
    #[doc(hidden)]
    #[must_use]
    pub fn with_checked_reads(mut self) -> Self {
        self.reader.check_reads();
        self
    }

    /// The global batches in an epoch, if its last may be short.
    #[doc(hidden)]
    pub fn epoch_steps(&self) -> u64 {
        let rows = (self.settings.batch_size * self.settings.world_size) as u64;
        self.picker.as_ref().map_or(self.epoch_rows().div_ceil(rows), Picker::epoch_steps)
    }

    /// Whether a stream [by source](Loader::by_source) leaves `source` out of its first `steps`.
    #[doc(hidden)]
    pub fn misses(&self, source: usize, steps: u64) -> bool {
        let picks = self.picker.clone().map(|picker| picker.take(steps as usize));
        picks.is_some_and(|mut picks| picks.all(|pick| pick.source != source))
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
    /// data or a setting that decides the rows has changed. Other writers' shards are compared by
    /// their names, their sizes and 16 KiB from each end.
    pub fn restore(&self, state: &State) -> Result<Self, Error> {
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
        let Settings { num_workers, prefetch_factor, batch_size, .. } = self.settings;
        let at_once = self.reader.rows_at_once.div_ceil(batch_size);
        let mut spans = self.spans();
        let groups = from_fn(move || {
            Some(Vec::from_iter(spans.by_ref().take(at_once))).filter(|group| !group.is_empty())
        });
        let (mut loader, map, mut batches) = (self.clone(), Arc::new(map), Vec::new());
        let work = move |group: Vec<Span>| {
            let read = loader.read(&group, &mut batches);
            // A change is the better explanation of a failed read, too.
            if let Err(error) = loader.reader.require_unchanged().and(read) {
                return vec![Err(error)];
            }
            let results = group.iter().zip(&batches).map(|((span, pick), (rows, places))| {
                let only = (loader.layouts.len() == 1).then_some(0);
                let source = pick.map(|pick| pick.source).or(only);
                let (position, layout) =
                    (loader.own_part(span).start, loader.layouts[source.unwrap_or(0)]);
                Ok((span.end, map(Rows { position, layout, source, rows, places })))
            });
            results.collect()
        };
        let depth = prefetch_factor / at_once;
        Batches {
            results: Box::new(ordered_map(groups, num_workers, depth, work).flatten()),
            state: self.state.clone(),
        }
    }

    /// Each global batch from here on.
    fn spans(&self) -> Box<dyn Iterator<Item = Span> + Send> {
        let (Settings { batch_size, world_size, last_batch, .. }, here) =
            (&self.settings, self.state.position);
        if let Some(picker) = self.picker.clone() {
            // Picking again from the start reads nothing, and takes nanoseconds a step.
            let spans = picker.scan(0, |end, pick| {
                Some((std::mem::replace(end, *end + pick.rows)..*end, Some(pick)))
            });
            return Box::new(spans.skip_while(move |(span, _)| span.start < here));
        }
        let epoch = if *last_batch == LastBatch::Carry { u64::MAX } else { self.epoch_rows() };
        let rows = (batch_size * world_size) as u64;
        let global_batch =
            move |start: u64| Some(start..start.checked_add(rows.min(epoch - start % epoch))?);
        let spans = successors(global_batch(here), move |last| global_batch(last.end));
        Box::new(spans.map(|span| (span, None)))
    }

    /// This rank's positions in a global batch.
    fn own_part(&self, span: &Range<u64>) -> Range<u64> {
        let Settings { batch_size, rank, .. } = self.settings;
        let start = span.start.saturating_add((rank * batch_size) as u64).min(span.end);
        start..start.saturating_add(batch_size as u64).min(span.end)
    }

    /// Reads this rank's part of each of some global batches.
    fn read(&mut self, spans: &[Span], batches: &mut Vec<ReadRows>) -> Result<()> {
        let Settings { batch_size, seed, last_batch, shuffle, .. } = self.settings;
        batches.resize_with(spans.len(), ReadRows::default);
        let mut wanted = Vec::new();
        for ((span, pick), (rows, places)) in spans.iter().zip(&mut *batches) {
            let positions = self.own_part(span);
            places.clear();
            places.extend(positions.clone().map(|position| match *pick {
                Some(Pick { source, drawn, .. }) => {
                    (source, self.order.row(source, drawn + position - span.start))
                }
                None => self.order.at(position),
            }));
            rows.resize_with(places.len(), Row::default);
            let each = places.iter().zip(positions).zip(rows);
            wanted.extend(each.map(|((&place, position), row)| (place, position, row)));
        }
        if shuffle {
            wanted.sort_unstable_by_key(|&(place, ..)| place);
        }
        for ((source, index), position, row) in wanted {
            self.reader.read(source, index, row)?;
            if let Some(masker) = self.maskers.get_mut(source)
                && self.layouts[source].pair_task().is_none()
            {
                masker.mask(row, Random::new(&[seed, MASK_STREAM, position]));
            }
        }
        if last_batch == LastBatch::Pad {
            let tokenizer = self.reader.datasets[0].tokenizer.as_ref();
            let pad_id = tokenizer.map_or(0, |tokenizer| tokenizer.special().pad);
            for (rows, _) in batches {
                rows.resize(batch_size, Row { pad_id, ..Row::default() });
            }
        }
        Ok(())
    }
}

fn require_one_layout(datasets: &[Dataset]) -> Result<()> {
    let (name, layout) = (datasets[0].dir.display(), datasets[0].layout());
    match datasets.iter().find(|dataset| dataset.layout() != layout) {
        Some(odd) => {
            Err(Error::at(&odd.dir, format!("holds {}, but {name} holds {layout}", odd.layout()))
                .help("datasets that share a batch need one shape"))
        }
        None => Ok(()),
    }
}

fn require_one_tokenizer(datasets: &[Dataset]) -> Result<()> {
    let mut known = datasets.iter().filter_map(|data| Some((&data.dir, data.tokenizer.as_ref()?)));
    let Some((first, theirs)) = known.next() else { return Ok(()) };
    match known.find_map(|(dir, own)| Some((dir, own.difference(theirs)?))) {
        Some((dir, difference)) => {
            let cause = format!("has another tokenizer than {}: {difference}", first.display());
            Err(Error::at(dir, cause).help("write all shards with one tokenizer"))
        }
        None => Ok(()),
    }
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
