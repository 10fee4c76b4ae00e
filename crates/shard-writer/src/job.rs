//! One run: from the corpus to a finished folder of shards.

use corpus_reader::Corpus;
use shard_format::{Cerebras, Folder, Layout, Masker, TokenCounts, Totals};
use tokenizer::{Boundary, Kind, Loss, PairTemplate, Tokenizer};
use toolkit::console::{self, count, percent};
use toolkit::{Digest, Error, Input, Manifest, OutputDir, Progress, Result};

use crate::bookmark::{Bookmark, Stored};
use crate::cli::{Compression, Settings, Task};
use crate::journal::{self, Journal};
use crate::packing::Packer;
use crate::rows::Consumed;
use crate::shards::{Writer, Written};
use crate::windows::{Remainder, Windows};
use crate::{Counts, DataParams, FORMAT, pairs};

pub(crate) struct Job<'a> {
    pub(crate) corpus: Corpus,
    pub(crate) tokenizer: Tokenizer,
    /// Under what name Transformers finds the tokenizer.
    pub(crate) hub_id: &'a str,
    pub(crate) settings: Settings,
    pub(crate) layout: Layout,
    pub(crate) inputs: Vec<Input>,
    pub(crate) threads: usize,
}

/// Everything but the settings that decides the bytes of the shards.
pub(crate) fn inputs(corpus: &[Input], tokenizer: &Tokenizer, settings: &Settings) -> Vec<Input> {
    let mut inputs = corpus.to_vec();
    inputs.push(Input { name: "tokenizer".into(), digest: tokenizer.digest() });
    // These traits of a tokenizer shape the shards, and its digest does not cover them.
    let placeholders = Vec::from_iter(tokenizer.placeholders().map(|id| tokenizer.token(id)));
    let has_other_words = settings.whole_word && tokenizer.kind() != Kind::WordPiece;
    let has_other_pairs =
        settings.task != Task::Mlm && tokenizer.pair_template() != PairTemplate::BERT;
    if !placeholders.is_empty() || has_other_words || has_other_pairs {
        let digest = Digest::of(placeholders.join("\n").as_bytes());
        inputs.push(Input { name: "tokenizer-traits".into(), digest });
    }
    inputs
}

impl Job<'_> {
    /// Overlapping windows can take many times the text's size.
    fn announce_size(&self) -> Result<()> {
        let overlaps = self.settings.stride.is_some_and(|stride| stride < self.settings.window());
        if overlaps && self.layout.pair_task().is_none() {
            let rows = Windows::new(self, Remainder::default(), Consumed::default()).count()?;
            let size = console::size(rows * self.layout.row_bytes() as u64);
            console::note(format_args!(
                "overlapping windows make {} rows, {size} before compression",
                count(rows)
            ));
        }
        Ok(())
    }

    /// Writes the shards into `output`, keeping those that an interrupted run of this job finished.
    pub(crate) fn write(&self, output: &mut OutputDir) -> Result<DataParams> {
        let &Self { ref corpus, ref tokenizer, ref settings, layout, threads, .. } = self;
        let job = serde_json::to_string(&(FORMAT.version, settings, &self.inputs)).expect("JSON");
        let finished = journal::finished(output, &job)?;
        let (bookmark, occurrences) = match Stored::find(output, &job, &finished)? {
            Some(stored) => (stored.bookmark, stored.occurrences),
            None => {
                self.announce_size()?;
                (Bookmark::default(), vec![0; tokenizer.tokens().len()])
            }
        };
        let before = Written::before(&bookmark, &finished, occurrences);
        let progress = Progress::new("writing", bookmark.tally.position, corpus.bytes());
        let mut packer: Box<dyn Iterator<Item = _> + Send> = match layout.pair_task() {
            Some(task) => Box::new(pairs::shards(self, task, bookmark)?),
            None => Box::new(Packer::new(self, bookmark).into_shards()),
        };
        // A mistyped flag or a wrong file shows here, before anything is written.
        let first = packer.next().expect("the last shard may be empty, but it is there")?;
        if first.0.len() == 0 && before.shards.is_empty() {
            return Err(self.no_rows());
        }
        output.invalidate()?;
        let mut journal = Journal::create(output, job, &finished)?;
        output
            .remove_where(|name| Folder::is_shard(name.as_ref()) && !finished.contains_key(name))?;
        let writer = Writer {
            dir: output.path().into(),
            layout,
            masker: Masker::new(
                tokenizer,
                settings.mlm_probability,
                settings.max_targets(),
                settings.whole_word,
            ),
            pad_id: tokenizer.special().pad,
            vocab_size: tokenizer.tokens().len(),
            gzip: settings.compression == Compression::Gzip,
            seed: settings.seed,
            finished: finished.into(),
        };
        let rows = [Ok(first)].into_iter().chain(packer);
        let written = writer.write_all(rows, before, threads, output, &mut journal, progress)?;
        self.finish(written, output)
    }

    fn finish(
        &self,
        Written { shards, tally, occurrences }: Written,
        output: &mut OutputDir,
    ) -> Result<DataParams> {
        let Self { tokenizer, settings, layout, .. } = self;
        let mut small_files = tokenizer.files(None);
        small_files
            .push((TokenCounts::FILE, TokenCounts::new(FORMAT, occurrences, tokenizer).to_json()));
        let mut outputs = shards;
        for (name, content) in small_files {
            outputs.insert(name.into(), output.write(name, content.as_bytes())?);
        }
        let params = DataParams {
            cerebras: Cerebras::new(
                layout,
                settings.mlm_probability,
                tokenizer,
                self.hub_id,
                &tally.totals,
            ),
            manifest: Manifest {
                format_version: FORMAT.version,
                settings: settings.clone(),
                counts: Counts { read: tally.read, totals: tally.totals },
                inputs: self.inputs.clone(),
                outputs,
            },
        };
        output.finish(&params.manifest.outputs, &params)?;
        Ok(params)
    }

    fn no_rows(&self) -> Error {
        match self.layout.pair_task() {
            Some(_) => Error::new("no row has a query, a passage and a label")
                .help("check the table and --columns"),
            None => Error::new("the corpus is empty once it is normalized: it gives no token")
                .help("check the text and the tokenizer"),
        }
    }

    pub(crate) fn warn_of_poor_fit(&self, totals: &Totals) -> Result<()> {
        let unknown = percent(totals.unknown_tokens, totals.tokens);
        let loss =
            Loss { unknown: totals.unknown_characters, overlong: totals.overlong_characters };
        if unknown >= 1.0 || percent(loss.total(), totals.characters) >= 1.0 {
            console::warn(format_args!(
                "{unknown:.1}% of the tokens are unknown: {}; `vocab-check --corpus` says more",
                loss.describe(totals.characters)
            ));
        }
        if totals.truncated_tokens > 0 {
            console::warn(format_args!(
                "{} of {} tokens are cut off, since some pairs are longer than --max-seq-length",
                count(totals.truncated_tokens),
                count(totals.tokens + totals.truncated_tokens),
            ));
        }
        if self.settings.whole_word
            && self.settings.task == Task::Mlm
            && let Some(sample) = self.corpus.blocks().next()
        {
            let ids = self.tokenizer.encoder().encode(&sample?.text)?.ids;
            let pieces = ids
                .iter()
                .filter(|&&id| self.tokenizer.boundary(id) == Boundary::Continues)
                .count();
            if pieces * 50 < ids.len() {
                console::warn(
                    "--whole-word changes next to nothing here: under 2% of the tokens continue a \
                     word, as in Chinese, where each character is a word",
                );
            }
        }
        Ok(())
    }
}
