//! The steps that look at one document alone, once its repeated lines are known.

use minhash::Words;

use crate::batch::{Batch, Document, Removal};
use crate::counts::Counts;
use crate::steps::duplicates::Fingerprint;
use crate::steps::exclude::TestSets;
use crate::steps::language::Language;
use crate::steps::lines::{self, Repeated};
use crate::steps::{Reason, quality};

pub(crate) struct Filters {
    pub(crate) cuts_anywhere: bool,
    pub(crate) checks_quality: bool,
    pub(crate) language: Option<Language>,
    pub(crate) min_likeness: f64,
    pub(crate) test_sets: Option<TestSets>,
    pub(crate) seeks_copies: bool,
}

impl Filters {
    /// Returns the fingerprint of each document that is to be compared with the others.
    pub(crate) fn apply(
        &self,
        batch: &mut Batch,
        repeated: &[Repeated],
        counts: &mut Counts,
    ) -> Vec<Option<Fingerprint>> {
        let mut words = Words::default();
        let mut fingerprints = Vec::new();
        let documents = batch.documents.iter_mut().zip(repeated).zip(batch.first..);
        for ((document, repeated), number) in documents {
            let is_compared =
                self.filter(document, repeated, &mut words, counts) && self.seeks_copies;
            let fingerprint = || Fingerprint::new(document, &words, &batch.source, number);
            fingerprints.push(is_compared.then(fingerprint));
        }
        fingerprints
    }

    /// Runs the steps. Returns whether the document may yet turn out to be a copy, as one of nothing
    /// but repeated lines may too. If so, `words` has its words.
    fn filter(
        &self,
        document: &mut Document,
        repeated: &Repeated,
        words: &mut Words,
        counts: &mut Counts,
    ) -> bool {
        if document.removal.is_some() {
            return false;
        }
        lines::apply(document, repeated, self.cuts_anywhere, counts);
        words.read(&document.text);
        if document.removal.is_none()
            && let Some(removal) = self.objection(&document.text, words)
        {
            document.remove(removal);
            return false;
        }
        true
    }

    fn objection(&self, text: &str, words: &Words) -> Option<Removal> {
        if self.checks_quality
            && let Some(reason) = quality::fault(text, words)
        {
            return Some(reason.into());
        }
        let likeness = self.language.as_ref().map(|language| language.likeness(text));
        if likeness.is_some_and(|likeness| likeness < self.min_likeness) {
            return Some(Removal { score: likeness, ..Reason::Language.into() });
        }
        self.test_sets.as_ref()?.overlap(words)
    }
}
