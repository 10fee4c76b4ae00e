//! The pseudo-log-likelihood (PLL): each token's loss while it is masked.

use std::collections::HashMap;

use bert_infer::{Loaded, MicroBatch, require_finite, run_in_batches};
use bert_model::{Head, HeadOutput, Tokens};
use clap::ValueEnum;
use tokenizer::{Boundary, Tokenizer};
use toolkit::console::count;
use toolkit::{Progress, Result};

/// The names are those of Kauf and Ivanova (2023).
#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Pll {
    /// Only the token
    Original,
    /// Also the later pieces of its word, which would give it away
    WordL2r,
}

impl Pll {
    /// Where the masks end that hide the token at `at`.
    fn end_of_masks(self, ids: &[u32], at: usize, tokenizer: &Tokenizer) -> usize {
        if self == Self::Original || tokenizer.boundary(ids[at]) == Boundary::Alone {
            return at + 1;
        }
        let later = ids[at + 1..ids.len() - 1].iter();
        at + 1 + later.take_while(|&&id| tokenizer.boundary(id) == Boundary::Continues).count()
    }

    /// For each sequence, the loss of each token between its first and its last. Equal sequences
    /// are computed once, so that rounding cannot break their tie.
    pub fn losses<'a>(
        self,
        sequences: impl Iterator<Item = &'a [u32]>,
        loaded: &Loaded,
    ) -> Result<Vec<Vec<f32>>> {
        let mut distinct = Vec::new();
        let mut starts = HashMap::new();
        let mut total = 0;
        let spans = Vec::from_iter(sequences.map(|ids| {
            let start = *starts.entry(ids).or_insert_with(|| {
                distinct.push(ids);
                total += ids.len() - 2;
                total - (ids.len() - 2)
            });
            start..start + ids.len() - 2
        }));
        let losses = self.all_losses(&distinct, total, loaded)?;
        require_finite(losses.iter().copied())?;
        Ok(spans.into_iter().map(|span| losses[span].into()).collect())
    }

    /// Each sequence's log-likelihood.
    pub fn sums<'a>(
        self,
        sequences: impl Iterator<Item = &'a [u32]>,
        loaded: &Loaded,
    ) -> Result<Vec<f64>> {
        let sum = |losses: Vec<f32>| -losses.into_iter().map(f64::from).sum::<f64>();
        Ok(self.losses(sequences, loaded)?.into_iter().map(sum).collect())
    }

    /// The `total` losses, in order. Sequences share batches.
    fn all_losses(self, sequences: &[&[u32]], total: usize, loaded: &Loaded) -> Result<Vec<f32>> {
        let Loaded { model, tokenizer, .. } = loaded;
        let targets = sequences.iter().flat_map(|&ids| (1..ids.len() - 1).map(move |at| (ids, at)));
        let push = |pending: &mut MicroBatch<u32>, (ids, at): (&[u32], usize)| {
            let mut masked = ids.to_vec();
            masked[at..self.end_of_masks(ids, at, tokenizer)].fill(tokenizer.special().mask);
            let start = pending.batch.push(&Tokens::of(&masked));
            pending.targets[0].push(start + at as u32, ids[at]);
        };
        let run = |batch: MicroBatch<u32>| {
            let read = |_, output: HeadOutput, hidden: &[u32]| output.scores(hidden.into());
            batch.forward(model, &[&Head::LANGUAGE_MODEL], read).swap_remove(0)
        };
        let mut progress = Progress::new("scoring", 0, total as u64);
        let mut losses = Vec::new();
        run_in_batches(model, targets, push, run, |scores| {
            losses.extend(scores.iter().map(|score| score.loss));
            progress.update(losses.len() as u64, || format!("{} tokens", count(losses.len())));
            Ok(())
        })?;
        Ok(losses)
    }
}
