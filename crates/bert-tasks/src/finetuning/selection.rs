//! What a run chooses by the validation file: its best epoch, and the offsets of its outputs.
//!
//! A score on the rows that made a choice is too good. So the run's score is cross-validated: each fifth of
//! the rows is scored under the choice that the other four fifths make.

use crate::labelled::{Answer, Answered, LabelledTask, RecordFile};

const FOLDS: usize = 5;

pub(super) struct Selection {
    /// The index of the best candidate on all rows.
    pub(super) best: usize,
    /// What to add to that candidate's outputs.
    pub(super) offsets: Option<Vec<f32>>,
    pub(super) score: f64,
}

impl Selection {
    /// Each candidate has a model's answers for the `file`. Of equally good ones, the last is chosen.
    pub(super) fn among(
        candidates: &[&[Answer]],
        file: &RecordFile,
        task: &dyn LabelledTask,
    ) -> Self {
        let candidates = Vec::from_iter(candidates.iter().map(|answers| file.answered(answers)));
        let on_all_rows = choose(&candidates, |_| true, task);
        if candidates.len() == 1 && on_all_rows.offsets.is_none() {
            return on_all_rows;
        }
        let by_fold = Vec::from_iter(
            (0..FOLDS).map(|fold| choose(&candidates, |row| row % FOLDS != fold, task)),
        );
        let answers = (0..file.records.len()).flat_map(|row| {
            let choice = &by_fold[row % FOLDS];
            choice.shift(candidates[choice.best][row].answers)
        });
        Self { score: task.scores(&file.answered(&Vec::from_iter(answers))).score, ..on_all_rows }
    }

    /// Only the index of the best candidate.
    pub(super) fn best_of(
        candidates: &[&[Answer]],
        file: &RecordFile,
        task: &dyn LabelledTask,
    ) -> usize {
        choose(
            &Vec::from_iter(candidates.iter().map(|answers| file.answered(answers))),
            |_| true,
            task,
        )
        .best
    }

    /// `answers` with the offsets added.
    pub(super) fn shift(&self, answers: &[Answer]) -> Vec<Answer> {
        shifted(answers, self.offsets.as_deref())
    }
}

fn shifted(answers: &[Answer], offsets: Option<&[f32]>) -> Vec<Answer> {
    answers.iter().map(|answer| answer.shifted(offsets)).collect()
}

/// The best candidate on the rows whose indices `counts`, with its score there.
fn choose(
    candidates: &[Vec<Answered>],
    counts: impl Fn(usize) -> bool,
    task: &dyn LabelledTask,
) -> Selection {
    let tuned = candidates.iter().enumerate().map(|(best, rows)| {
        let rows = Vec::from_iter((0..rows.len()).filter(|&row| counts(row)).map(|row| rows[row]));
        let offsets = task.tune_offsets(&rows);
        let answers =
            Vec::from_iter(rows.iter().map(|row| shifted(row.answers, offsets.as_deref())));
        let rows = rows.iter().zip(&answers).map(|(row, answers)| Answered { answers, ..*row });
        Selection { best, score: task.scores(&Vec::from_iter(rows)).score, offsets }
    });
    tuned.max_by(|a, b| a.score.total_cmp(&b.score)).expect("there is a candidate")
}
