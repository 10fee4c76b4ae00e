//! What is printed at the end.

use std::path::Path;

use tokenizer::{Loss, Rules};
use toolkit::Outcome;
use toolkit::console::{self, count, percent};

use crate::lowercase::replacement_of;
use crate::{Manifest, SPLIT_INTO_WORDS, Trimming};

/// `rules` are those of a tokenizer with BERT's pipeline.
pub(crate) fn report(
    manifest: &Manifest,
    rules: Option<&Rules>,
    dir: &Path,
    state: &str,
) -> Outcome {
    let Manifest { counts, settings, .. } = manifest;
    let mut lines = vec![format!(
        "{}: {state}{} tokens from {} words, {} of them distinct",
        console::path(dir),
        count(counts.tokens),
        count(counts.words),
        count(counts.distinct_words),
    )];
    let new = counts.tokens - counts.inherited_tokens;
    if let Some(Trimming { dropped_tokens, used_tokens }) = counts.trimming {
        let effect = match used_tokens {
            _ if new > 0 => format!("{} new ones are for the corpus's own words", count(new)),
            0 => "the corpus is cut into the same pieces".into(),
            used => {
                format!("{} of them are in the corpus, which now gets smaller pieces", count(used))
            }
        };
        lines.push(format!("{} tokens are dropped; {effect}", count(dropped_tokens)));
    } else if counts.inherited_tokens > 0 {
        lines.push(format!("{} tokens are new, and every old id is kept", count(new)));
    }
    if let Some(size) = settings.tokens().filter(|&size| counts.tokens < size as u64) {
        lines.push(format!("the corpus has too few words to fill {}", count(size)));
    }
    if counts.uncovered_characters > 0 {
        let covered = 100.0 - percent(counts.uncovered_characters, counts.characters);
        let is_full = settings.vocab_size.is_some() && counts.trimming.is_none();
        let (cause, remedy) = if is_full {
            ("the rarest characters do not fit", "raise --vocab-size to cover all")
        } else {
            ("some characters have no token", "--extend with a --vocab-size adds them")
        };
        lines
            .push(format!("{cause}: {covered:.3}% of the text's characters are covered; {remedy}"));
    }
    if counts.pruned_words > 0 && counts.trimming.is_none() {
        let share = percent(counts.pruned_words, counts.words);
        lines.push(format!("rare words, {share:.2}% of the text, were pruned to fit --max-words"));
    }
    if counts.overlong_characters > 0 && rules.is_some() {
        let loss = Loss { overlong: counts.overlong_characters, unknown: 0 };
        let lost = loss.describe(counts.characters + counts.overlong_characters);
        lines.push(format!("{lost}; {SPLIT_INTO_WORDS}"));
    }
    if rules.is_some_and(|rules| replacement_of(rules, "I") == Some("ı")) {
        lines.push("I is lowercased to ı, as in Turkish".into());
    }
    if let Some(lost) = rules.and_then(Rules::beyond_bert) {
        lines.push(format!(
            "in Transformers, load it with AutoTokenizer: BertTokenizer ignores {lost}"
        ));
    }
    Outcome::new(manifest, lines.join("\n"))
}
