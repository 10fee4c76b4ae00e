//! What is wrong with how a corpus is spelled, and the flags that mend it.

use tokenizer::spelling::{Twins, is_common};
use tokenizer::{Rules, is_ideograph};
use toolkit::console::{percent, warn};

use crate::cli::Settings;
use crate::lowercase::replacement_of;
use crate::words::Words;

pub(crate) fn warn_of_spelling(
    words: &Words,
    tokens: &[String],
    rules: &Rules,
    settings: &Settings,
    is_extended: bool,
) {
    let Words { written, total, .. } = *words;
    let distinct = || words.counts.keys().map(|word| &**word);
    let twins = Twins::find(tokens.iter().map(String::as_str), distinct(), rules.lowercase);
    let twins = twins.filter(|twins| twins.are_many() || !is_extended);
    if let Some(twins) = &twins {
        warn(format_args!("{twins}. To keep one, add {}", twins.remedy()));
    }
    let remedy = twins.map(|twins| twins.remedy()).unwrap_or_default();
    let is_unmended = |letter: &str| {
        rules.lowercase && replacement_of(rules, letter).is_none() && !remedy.contains(letter)
    };
    if is_unmended("I") && is_common(written.with_dotless_i, total) {
        let casing = if is_extended { "extend a cased tokenizer" } else { "add --cased" };
        warn(format_args!(
            "{:.1}% of the words have a dotless ı, whose capital I is lowercased to i. If the text \
             is all in a language like Turkish, add --replace I=ı; for a mix of languages, {casing}",
            percent(written.with_dotless_i, total)
        ));
    }
    if is_unmended("ς") && is_common(written.with_final_capital_sigma, total) {
        warn(format_args!(
            "{:.1}% of the words end with a capital Σ, which is lowercased to σ, where Greek writes \
             ς. To spell both alike, add --replace ς=σ",
            percent(written.with_final_capital_sigma, total)
        ));
    }
    if rules.form.is_none() && !rules.strip_accents && is_common(written.not_composed, total) {
        warn(format_args!(
            "{:.1}% of the words are not composed (NFC), so the same word in composed text gets \
             other tokens. Add --normalize nfc",
            percent(written.not_composed, total)
        ));
    }
    if rules.clean_text && is_common(written.with_joiners, total) {
        warn(format_args!(
            "{:.1}% of the words are spelled with a joiner, such as U+200C, which is deleted. \
             Add --keep-joiners",
            percent(written.with_joiners, total)
        ));
    }
    // In Khmer, Burmese and Thai it marks the ends of words. Elsewhere it is rare litter.
    if written.with_zero_width_spaces * 20 > total {
        warn(
            "zero-width spaces are deleted, which joins the words between them. Add --word-delimiter U+200B",
        );
    }
    if settings.word_delimiter.is_some() && rules.split_ideographs {
        let ideographs = words.counts.iter().filter(|(word, _)| word.starts_with(is_ideograph));
        if ideographs.map(|(_, count)| count).sum::<u64>() * 20 > total {
            warn(
                "each ideograph becomes a word, though the text is split into words. To keep those whole, add --keep-ideographs",
            );
        }
    }
}
