//! Cutting documents into passages, and taking a query out of a passage.

use tokenizer::split_words;
use toolkit::random::Random;
use unicode_segmentation::UnicodeSegmentation;

/// A longer text is cut. Bytes follow the number of tokens in every script better than letters do.
const MAX_BYTES: usize = 1200;
/// A passage ends with the first sentence that takes it past this.
const USUAL_BYTES: usize = 600;
/// The fewest and the most words of a crop.
const CROP_WORDS: [usize; 2] = [2, 8];
/// A shorter sentence makes no held-out query.
const MIN_QUERY_WORDS: usize = 5;

/// The passages of `document`, with single spaces. One that is short enough stays as it is.
pub(super) fn cut(document: String) -> Vec<String> {
    if document.len() <= MAX_BYTES {
        return Vec::from_iter((!document.trim().is_empty()).then_some(document));
    }
    let document = Vec::from_iter(document.split_whitespace()).join(" ");
    let mut passages = vec![String::new()];
    let pieces = document.split_sentence_bounds().flat_map(|sentence| match sentence.len() {
        ..=USUAL_BYTES => vec![sentence],
        _ => sentence.split_word_bounds().collect(),
    });
    for piece in pieces {
        if passages[passages.len() - 1].len() >= USUAL_BYTES {
            passages.push(String::new());
        }
        *passages.last_mut().expect("there is one") += piece;
    }
    passages
        .iter()
        .map(|passage| passage.trim().to_owned())
        .filter(|passage| !passage.is_empty())
        .collect()
}

/// The places of a run of words among so many, as many as a query's keywords.
pub(super) fn crop(words: usize, random: &mut Random) -> std::ops::Range<usize> {
    let [fewest, most] = CROP_WORDS;
    let length = (fewest + random.below(most - fewest + 1)).min(words.div_ceil(2));
    let start = random.below(words - length + 1);
    start..start + length
}

/// A [`crop`] of a text, unless it has no word.
pub(super) fn crop_text<'a>(text: &'a str, random: &mut Random) -> Option<&'a str> {
    let words = split_words(text);
    let kept = &words[crop(words.len(), random)];
    Some(&text[kept.first()?.start..kept.last()?.end])
}

/// One of a passage's sentences and the rest of it or, if it has only one, its two halves. The rest keeps a third of
/// the sentence, since a real query shares some of its words with its passage.
pub(super) fn query_and_rest(passage: &str, random: &mut Random) -> Option<[String; 2]> {
    let passage = Vec::from_iter(passage.split_whitespace()).join(" ");
    let mut sentences = Vec::from_iter(passage.split_sentence_bounds());
    let is_long = |at: &usize| split_words(sentences[*at]).len() >= MIN_QUERY_WORDS;
    let long = Vec::from_iter((0..sentences.len()).filter(is_long));
    if long.len() > 1 {
        let place = *random.pick(&long);
        let (query, words) = (sentences[place], split_words(sentences[place]));
        let kept = format!("{} ", &query[..words[words.len() / 3 - 1].end]);
        sentences[place] = &kept;
        return Some([query, &sentences.concat()].map(|text| text.trim().into()));
    }
    let words = split_words(&passage);
    let (first, second) =
        passage.split_at(words.get(words.len() / 2).filter(|_| words.len() >= 4)?.start);
    Some([first, second].map(|text| text.trim().into()))
}
