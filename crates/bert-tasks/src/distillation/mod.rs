//! Learning from a teacher: beside MLM, a linear layer on the student's last states must give the teacher's.
//!
//! The teacher reads each row without its masks. So a masked token's label is the state of the word that is
//! hidden, and a row's labels are the same in every epoch and can be kept.

mod cache;
mod reading;
mod states;
mod teacher;

use bert_kernels::Loss;
use bert_model::{Classifier, Head, HeadOutput, Unit};
use bert_train::{Label, Objective, Prediction};
use rayon::prelude::*;

pub(crate) use self::cache::Cache;
pub(crate) use self::reading::Familiarity;
pub use self::reading::Reading;
pub(crate) use self::states::{Lesson, Teaching};
pub use self::teacher::Teacher;
pub(crate) use self::teacher::credit;

/// The objective: the mean squared error of each token's outputs, whose labels are [`Label::Values`].
pub(crate) struct TeachersStates {
    head: Head,
    /// The factor on its gradient, beside MLM's 1.
    weight: f32,
}

impl TeachersStates {
    /// For a teacher of this `width`.
    pub(crate) fn new(width: usize, weight: f64) -> Self {
        let classifier = Classifier {
            unit: Unit::Token,
            outputs: width,
            module: Some("teacher_projection"),
            has_dropout: false,
            is_bare: true,
            random_stream: Some(3),
            export: None,
        };
        Self { head: Head::classifying("teacher", classifier), weight: weight as f32 }
    }
}

/// Each row's mean squared error. `outputs` become its gradient, times `scale`.
fn squared_errors(outputs: &mut [f32], labels: &[Label], scale: f32) -> Vec<f32> {
    const LANES: usize = 16;
    let width = outputs.len() / labels.len();
    let factor = 2.0 * scale / width as f32;
    let rows = outputs.par_chunks_mut(width).zip(labels).with_min_len(64).map(|(row, label)| {
        let mut sums = [0.0; LANES];
        for (outputs, labels) in row.chunks_mut(LANES).zip(label.values().chunks(LANES)) {
            for ((output, label), sum) in outputs.iter_mut().zip(labels).zip(&mut sums) {
                let error = *output - label;
                *sum += error * error;
                *output = factor * error;
            }
        }
        sums.iter().sum::<f32>() / width as f32
    });
    rows.collect()
}

impl Objective for TeachersStates {
    fn head(&self) -> &Head {
        &self.head
    }

    fn loss(&self, output: HeadOutput, labels: &[Label], scale: f32) -> Loss {
        Loss::by_hand(output.logits(), |outputs| {
            squared_errors(outputs, labels, self.weight * scale)
        })
    }

    fn predict(&self, output: HeadOutput, labels: &[Label]) -> Vec<Prediction> {
        let losses = squared_errors(&mut bert_kernels::values(&output.logits()), labels, 0.0);
        losses.into_iter().map(|loss| Prediction { loss, is_right: false, output: 0.0 }).collect()
    }
}
