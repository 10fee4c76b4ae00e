//! The teacher at work: its state for each of the student's tokens, as labels.

use std::io;
use std::sync::Arc;

use bert_infer::{MicroBatch, not_finite, run_in_batches};
use bert_model::{Model, Tokens};
use bert_train::Label;
use rayon::prelude::*;
use shard_format::Row;
use tokenizer::{Aligned, Aligner, Tokenizer};
use toolkit::Result;

use super::Reading;
use super::cache::Cache;

/// A label is a whole number of steps, in a byte, which reaches six deviations to either side. It is rounded so
/// whether or not it is cached.
const STEPS_PER_DEVIATION: f32 = 127.0 / 6.0;

/// A row as the teacher reads it: without its masks.
pub(crate) struct Lesson {
    pub(crate) row: Row,
    /// Its dataset, and its number there.
    pub(crate) place: (usize, u64),
}

impl Lesson {
    pub(crate) fn new(row: &Row, place: (usize, u64)) -> Self {
        let mut row = row.clone();
        row.restore();
        Self { row, place }
    }
}

pub(crate) struct Teaching {
    pub(crate) model: Model,
    aligner: Aligner,
    /// Of each dimension, over a sample. A few dimensions are far larger than the others, and would be all that
    /// is learnt.
    means: Vec<f32>,
    deviations: Vec<f32>,
    /// Why the teacher may not be able to read the data.
    pub(crate) doubt: Option<String>,
    pub(crate) cache: Option<Cache>,
}

impl Teaching {
    /// `model` ends with the layer that is taught. `sample` has some rows of the data, the same in every process.
    pub(crate) fn new(
        model: Model,
        [student, teacher]: [&Arc<Tokenizer>; 2],
        sample: &[Lesson],
    ) -> Result<Self> {
        let aligner = Aligner::new(student.clone(), teacher.clone());
        let (means, deviations) = Default::default();
        let mut teaching = Self { model, aligner, means, deviations, doubt: None, cache: None };
        let sample = Vec::from_iter(sample.iter().map(|lesson| &lesson.row));
        let aligned = teaching.align(&sample)?;
        teaching.doubt = Reading::of(aligned.iter().map(|(aligned, _)| aligned), teacher).doubt();
        let states = teaching.states(&aligned)?;
        let width = teaching.width();
        let mean = |of: &dyn Fn(usize) -> f64| {
            (0..states.len() / width).map(of).sum::<f64>() / (states.len() / width) as f64
        };
        for column in 0..width {
            let value = |token: usize| f64::from(states[token * width + column]);
            let centre = mean(&value);
            teaching.means.push(centre as f32);
            let deviation = mean(&|token| (value(token) - centre).powi(2)).sqrt();
            teaching.deviations.push((deviation as f32).max(f32::EPSILON));
        }
        Ok(teaching)
    }

    fn width(&self) -> usize {
        self.model.config.hidden_size
    }

    /// Each sequence of `rows` in the teacher's tokens, with its type ids if those are the student's.
    fn align<'a>(&mut self, rows: &[&'a Row]) -> Result<Vec<(Aligned, &'a [u32])>> {
        let mut all = Vec::new();
        for row in rows {
            let mut start = 0;
            for length in &row.sequences {
                let tokens = start..start + length;
                start = tokens.end;
                let types = row.segments.get(tokens.clone()).filter(|_| self.aligner.is_same());
                all.push((self.aligner.align(&row.ids[tokens])?, types.unwrap_or_default()));
            }
        }
        Ok(all)
    }

    /// A state for each of the student's tokens: the mean of those of the teacher's tokens that share its text.
    fn states(&self, sequences: &[(Aligned, &[u32])]) -> Result<Vec<f32>> {
        let (model, width) = (&self.model, self.width());
        // A sequence that is longer than the teacher's positions is read in parts.
        let most = model.config.max_length();
        let parts = sequences.iter().flat_map(|(aligned, types)| {
            let types = types.chunks(most).chain(std::iter::repeat(&[][..]));
            aligned.ids.chunks(most).zip(types)
        });
        let push = |pending: &mut MicroBatch<()>, (ids, type_ids)| {
            pending.batch.push(&Tokens { type_ids, ..Tokens::of(ids) });
        };
        let mut theirs = Vec::new();
        run_in_batches(
            model,
            parts,
            push,
            |batch| batch.states(model),
            |states| {
                theirs.extend(states);
                Ok(())
            },
        )?;
        if self.aligner.is_same() {
            return Ok(theirs);
        }
        let (mut rest, mut states) = (&theirs[..], Vec::new());
        for (Aligned { ids, places, .. }, _) in sequences {
            let own = rest.split_off(..ids.len() * width).expect("each token has a state");
            for place in places {
                let start = states.len();
                states.resize(start + width, 0.0);
                for state in own[place.start * width..place.end * width].chunks(width) {
                    for (mean, value) in states[start..].iter_mut().zip(state) {
                        *mean += value / place.len() as f32;
                    }
                }
            }
        }
        Ok(states)
    }

    /// The states of each of `rows`, standardized and rounded.
    fn rounded_states(&mut self, rows: &[&Row]) -> Result<Vec<Vec<i8>>> {
        let aligned = self.align(rows)?;
        let (states, width) = (self.states(&aligned)?, self.width());
        let mut rest = &states[..];
        let by_row = rows.iter().filter_map(|row| rest.split_off(..row.ids.len() * width));
        let factors = Vec::from_iter(self.deviations.iter().map(|own| STEPS_PER_DEVIATION / own));
        let means = &self.means;
        let round = |states: &[f32]| {
            if !states.iter().fold(true, |all, value| all & value.is_finite()) {
                return Err(not_finite());
            }
            let mut steps = vec![0; states.len()];
            for (steps, state) in steps.chunks_mut(width).zip(states.chunks(width)) {
                for (step, (value, (mean, factor))) in
                    steps.iter_mut().zip(state.iter().zip(means.iter().zip(&factors)))
                {
                    let exact = ((value - mean) * factor).clamp(-127.0, 127.0);
                    *step = (exact + 0.5_f32.copysign(exact)) as i8;
                }
            }
            Ok(steps)
        };
        Vec::from_iter(by_row).into_par_iter().map(round).collect()
    }

    fn with_cache(&mut self, action: impl FnOnce(&mut Cache) -> io::Result<()>) {
        if let Some(Err(cause)) = self.cache.as_mut().map(action) {
            self.cache.take().expect("it has just failed").give_up(cause);
        }
    }

    /// A label for each token of `lessons`, in order.
    pub(crate) fn labels(&mut self, lessons: &[Lesson]) -> Result<Vec<Label>> {
        self.with_cache(Cache::open);
        let (cache, width) = (self.cache.as_ref(), self.width());
        let read =
            |Lesson { row, place }: &Lesson| cache?.read(*place, &row.ids, row.ids.len() * width);
        let mut known: Vec<_> = lessons.par_iter().map(read).collect();
        let missing =
            Vec::from_iter(lessons.iter().zip(&mut known).filter(|(_, known)| known.is_none()));
        let rows = Vec::from_iter(missing.iter().map(|(lesson, _)| &lesson.row));
        for ((Lesson { row, place }, known), states) in
            missing.into_iter().zip(self.rounded_states(&rows)?)
        {
            self.with_cache(|cache| cache.write(*place, &row.ids, &states));
            *known = Some(states);
        }
        let label = |steps: &[i8]| {
            Label::Values(
                steps.iter().map(|&steps| f32::from(steps) / STEPS_PER_DEVIATION).collect(),
            )
        };
        Ok(known.par_iter().flatten().flat_map_iter(|row| row.chunks(width).map(label)).collect())
    }
}
