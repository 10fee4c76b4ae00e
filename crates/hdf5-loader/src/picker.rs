//! Which dataset each step draws from, when a step has only one. Checkpoints depend on this exact
//! sequence.
//!
//! The steps come in rounds of about an epoch. A round gives each dataset a number of rows, cuts
//! them into buckets of several steps, and plays the buckets in a random order or in turns.

use toolkit::random::Random;

use crate::Settings;

/// Keeps these random numbers apart from others with the same seed.
const PICK_STREAM: u64 = u64::from_le_bytes(*b"picking ");

/// One global batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pick {
    pub(crate) source: usize,
    /// How many rows that dataset has given before.
    pub(crate) drawn: u64,
    pub(crate) rows: u64,
}

#[derive(Clone)]
pub(crate) struct Picker {
    sizes: Vec<u64>,
    weights: Option<Vec<f64>>,
    step_rows: u64,
    bucket_rows: u64,
    /// `None` takes turns.
    random: Option<Random>,
    rounds: u64,
    /// For each dataset: its rows in this round, those still to come, and all it has given.
    quota: Vec<u64>,
    left: Vec<u64>,
    drawn: Vec<u64>,
    /// The current bucket's dataset, and the rows that remain in it.
    bucket: (usize, u64),
}

impl Picker {
    pub(crate) fn new(sizes: Vec<u64>, bucket_steps: u64, settings: &Settings) -> Self {
        let (step_rows, zeros) =
            ((settings.batch_size * settings.world_size) as u64, vec![0; sizes.len()]);
        Self {
            sizes,
            weights: settings.weights.clone(),
            step_rows,
            bucket_rows: step_rows * bucket_steps,
            random: settings.shuffle.then(|| Random::new(&[settings.seed, PICK_STREAM])),
            rounds: 0,
            quota: zeros.clone(),
            left: zeros.clone(),
            drawn: zeros,
            bucket: (0, 0),
        }
    }

    /// The steps that hold as many rows as the datasets do.
    pub(crate) fn epoch_steps(&self) -> u64 {
        match self.weights {
            None => self.sizes.iter().map(|size| size.div_ceil(self.step_rows)).sum(),
            Some(_) => self.sizes.iter().sum::<u64>().div_ceil(self.step_rows),
        }
    }

    /// By size, a round is every row once, so a dataset's last bucket may be short. By weight,
    /// buckets are whole, and rounding up the running total starves no dataset.
    fn start_round(&mut self) {
        self.quota = self.weights.as_ref().map_or(self.sizes.clone(), |weights| {
            let buckets =
                (self.sizes.iter().sum::<u64>() as f64 / self.bucket_rows as f64).max(1.0);
            let sum: f64 = weights.iter().sum();
            let after =
                |rounds: u64, weight: f64| (rounds as f64 * buckets * (weight / sum)).ceil();
            let due = |&weight: &f64| after(self.rounds + 1, weight) - after(self.rounds, weight);
            weights.iter().map(|weight| due(weight) as u64 * self.bucket_rows).collect()
        });
        self.left.clone_from(&self.quota);
        self.rounds += 1;
    }

    fn next_source(&mut self) -> usize {
        while self.left.iter().all(|&rows| rows == 0) {
            self.start_round();
        }
        let (sources, size) = (0..self.left.len(), self.bucket_rows);
        let buckets = |source: usize| self.left[source].div_ceil(size);
        let Some(random) = &mut self.random else {
            // The dataset whose next bucket is due earliest, with each spread over the round.
            let due = |&source: &usize| {
                (buckets(source) as f64 - 0.5) / self.quota[source].div_ceil(size).max(1) as f64
            };
            return sources.min_by(|a, b| due(b).total_cmp(&due(a))).expect("there is a dataset");
        };
        let lot = random.below(sources.clone().map(buckets).sum::<u64>() as usize) as u64;
        let ends = sources.scan(0, |end, source| {
            *end += buckets(source);
            Some(*end)
        });
        ends.take_while(|&end| end <= lot).count()
    }
}

impl Iterator for Picker {
    type Item = Pick;

    fn next(&mut self) -> Option<Pick> {
        if self.bucket.1 == 0 {
            let source = self.next_source();
            self.bucket = (source, self.left[source].min(self.bucket_rows));
        }
        let (source, rows) = (self.bucket.0, self.bucket.1.min(self.step_rows));
        let pick = Pick { source, drawn: self.drawn[source], rows };
        self.bucket.1 -= rows;
        self.left[source] -= rows;
        self.drawn[source] += rows;
        Some(pick)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn case(seed: u64, is_weighted: bool) -> (Vec<u64>, u64, Settings) {
        let mut random = Random::new(&[seed]);
        let size = |_| 1 + [3, 40, 900].map(|most| random.below(most))[random.below(3)] as u64;
        let sizes: Vec<u64> = (0..1 + seed % 5).map(size).collect();
        let mut settings = Settings::new(1 + random.below(8));
        (settings.seed, settings.shuffle) = (seed, !seed.is_multiple_of(3));
        let weight = |source| (random.below(4) + usize::from(source == 0)).pow(3) as f64;
        settings.weights = Some((0..sizes.len()).map(weight).collect()).filter(|_| is_weighted);
        (sizes, 1 + random.below(5) as u64, settings)
    }

    #[test]
    fn by_size_every_epoch_has_every_row_once_in_buckets() {
        for (sizes, bucket, settings) in (0..300).map(|seed| case(seed, false)) {
            let mut picker = Picker::new(sizes.clone(), bucket, &settings);
            let (steps, batch) = (picker.epoch_steps() as usize, settings.batch_size as u64);
            for epoch in 0..3 {
                let picks: Vec<Pick> = picker.by_ref().take(steps).collect();
                let mut given = vec![0; sizes.len()];
                for run in picks.chunk_by(|a, b| a.source == b.source) {
                    let source = run[0].source;
                    for pick in run {
                        assert_eq!(pick.drawn, epoch * sizes[source] + given[source]);
                        given[source] += pick.rows;
                        assert!(pick.rows == batch || given[source] == sizes[source]);
                    }
                    let is_whole = (run.len() as u64).is_multiple_of(bucket);
                    assert!(is_whole || given[source] == sizes[source]);
                }
                assert_eq!(given, sizes);
            }
        }
    }

    #[test]
    fn by_weight_the_shares_hold_and_buckets_are_whole() {
        for (sizes, bucket, settings) in (0..100).map(|seed| case(seed, true)) {
            let picks = Picker::new(sizes, bucket, &settings).take(30_000 * bucket as usize);
            let (picks, weights) = (Vec::from_iter(picks), settings.weights.unwrap());
            assert!(picks.iter().all(|pick| pick.rows == settings.batch_size as u64));
            for run in picks.chunks(bucket as usize) {
                assert!(run.iter().all(|pick| pick.source == run[0].source));
            }
            for (source, weight) in weights.iter().enumerate() {
                let steps = picks.iter().filter(|pick| pick.source == source).count();
                let share = weight / weights.iter().sum::<f64>();
                assert!((steps as f64 / picks.len() as f64 - share).abs() < 0.003);
                assert_eq!(steps == 0, *weight == 0.0);
            }
        }
    }

    #[test]
    fn the_order_is_new_each_round_or_goes_in_turns() {
        let sources = |settings: &Settings| {
            Vec::from_iter(Picker::new(vec![40, 20], 1, settings).take(120).map(|pick| pick.source))
        };
        let mut settings = Settings::new(1);
        assert_ne!(sources(&settings)[..60], sources(&settings)[60..]);
        settings.shuffle = false;
        assert_eq!(sources(&settings), [0, 1, 0].repeat(40));
    }
}
