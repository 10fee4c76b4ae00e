//! The texts that documents are held against: the samples of `--like` and the test sets of `--exclude`.

use std::path::Path;
use std::slice;

use corpus_reader::Corpus;
use corpus_reader::rows::Texts;
use toolkit::{Input, Result};

use crate::cli::Cli;
use crate::filters::Filters;
use crate::steps::Step;
use crate::steps::exclude::TestSets;
use crate::steps::language::Language;

/// Those of a step that is skipped are left out.
pub(crate) struct References {
    samples: Vec<Corpus>,
    test_sets: Option<Texts>,
}

impl References {
    pub(crate) fn open(cli: &Cli) -> Result<Self> {
        let reading = &cli.settings.reading;
        let samples = cli.like.iter().filter(|_| cli.runs(Step::Language)).map(|path| {
            Corpus::open(slice::from_ref(path), &reading.for_other_files(), Some(&cli.output_dir))
        });
        let test_sets = || Texts::open(&cli.exclude, reading, &cli.output_dir);
        Ok(Self {
            samples: samples.collect::<Result<_>>()?,
            test_sets: cli.runs(Step::Exclude).then(test_sets).transpose()?,
        })
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        self.samples
            .iter()
            .flat_map(Corpus::files)
            .chain(self.test_sets.iter().flat_map(Texts::files))
    }

    /// Each is named after its flag.
    pub(crate) fn inputs(&self, threads: usize) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        let mut add = |flag: &str, own: Vec<Input>| {
            inputs.extend(own.into_iter().map(|input| Input { name: flag.into(), ..input }));
        };
        for sample in &self.samples {
            add("like", sample.inputs(threads)?);
        }
        if let Some(test_sets) = &self.test_sets {
            add("exclude", test_sets.inputs(threads)?);
        }
        Ok(inputs)
    }

    pub(crate) fn filters(&self, cli: &Cli) -> Result<Filters> {
        let normalizes = cli.runs(Step::Normalize);
        let language = || Language::learn(&self.samples, normalizes);
        let test_sets = |texts| TestSets::read(texts, normalizes, cli.max_memory);
        Ok(Filters {
            cuts_anywhere: cli.settings.repeated_lines_anywhere,
            checks_quality: cli.runs(Step::Quality),
            language: cli.runs(Step::Language).then(language).transpose()?,
            min_likeness: cli.settings.min_likeness,
            test_sets: self.test_sets.as_ref().map(test_sets).transpose()?,
            seeks_copies: cli.runs(Step::Duplicates),
        })
    }
}
