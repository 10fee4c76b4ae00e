//! Finds letters that a vocabulary has in two spellings, such as Romanian's `ș` and `ş`.
//!
//! Letters that look alike are only candidates: Arabic needs both `ي` and `ى`, and Turkish both `i`
//! and `ı`. They are twins if the words with the rarer one mostly exist with the other one too.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use hashbrown::{HashMap, HashSet};
use toolkit::console::count;
use unicode_categories::UnicodeCategories;
use unicode_script::{Script, UnicodeScript};

use crate::{Form, PREFIX};

/// What lowercasing makes of Turkish `İ`.
const DOTTED_I: &str = "i\u{307}";
/// Groups of a stand-in and the letter that is meant. A keyboard or code page that lacks one letter
/// of a group lacks them all. Unicode's list of confusables has only some of these.
const STAND_INS: [&[(&str, &str)]; 7] = [
    &[("ş", "ș"), ("ţ", "ț")],
    &[("ي", "ی"), ("ك", "ک")],
    &[("õ", "ő"), ("û", "ű")],
    &[("ý", "ı"), ("þ", "ş"), ("ð", "ğ")],
    &[("ã", "ă")],
    &[("ð", "đ")],
    &[(DOTTED_I, "i")],
];
/// No language has both letters of these pairs, so a few words prove the fault.
const NEVER_BOTH: [&str; 3] = ["ş", "ţ", DOTTED_I];
const MIN_CERTAIN_PAIRS: usize = 2;
const MIN_PAIRS: usize = 5;
const COMMON_WORDS: usize = 20;
/// Among shorter words, any two letters make many pairs.
const MIN_LETTERS: usize = 4;

struct Twin {
    /// The spelling to replace, and the one to keep.
    from: String,
    to: String,
    pairs: usize,
    /// A token with `from`.
    example: String,
}

/// The letters that a vocabulary has in two spellings.
pub struct Twins {
    twins: Vec<Twin>,
    replacements: Vec<(String, String)>,
    tokens: usize,
}

fn skeleton(c: char) -> String {
    unicode_security::skeleton(c.encode_utf8(&mut [0; 4])).collect()
}

/// Whether one of two different letters may be typed for the other.
pub fn are_alike(a: char, b: char) -> bool {
    let is_listed = |a: char, b: char| {
        STAND_INS.concat().iter().any(|(from, to)| from.chars().eq([a]) && to.chars().eq([b]))
    };
    let [first, second] = [a, b].map(|c| Form::Nfc.apply(&c.to_string()).into_owned());
    let is_candidate = first != second && !(a.is_ascii() && b.is_ascii());
    is_candidate && (skeleton(a) == skeleton(b) || is_listed(a, b) || is_listed(b, a))
}

/// A vocabulary's tokens, by the characters that they hold.
struct Index<'a> {
    all: HashSet<&'a str>,
    by_character: HashMap<char, Vec<&'a str>>,
}

impl<'a> Index<'a> {
    fn new(tokens: impl Iterator<Item = &'a str>) -> Self {
        let mut index = Self { all: HashSet::new(), by_character: HashMap::new() };
        for token in tokens.filter(|token| !crate::stored::is_reserved(token)) {
            index.all.insert(token);
            for c in token.chars() {
                let holders = index.by_character.entry(c).or_default();
                if holders.last() != Some(&token) {
                    holders.push(token);
                }
            }
        }
        index
    }

    fn holding<'s>(&'s self, letter: &'s str) -> impl Iterator<Item = &'a str> + 's {
        let holders = letter.chars().last().and_then(|last| self.by_character.get(&last));
        holders.into_iter().flatten().copied().filter(move |token| token.contains(letter))
    }

    /// Pairs of spellings that may be one letter's. Capitals follow their small letters.
    fn candidates(&self) -> BTreeSet<(String, String)> {
        let listed = STAND_INS.concat().into_iter().map(|(from, to)| (from.into(), to.into()));
        let mut pairs = BTreeSet::from_iter(listed);
        let mut by_look: BTreeMap<String, BTreeSet<char>> = BTreeMap::new();
        for &c in self.by_character.keys().filter(|c| c.is_alphabetic() && !c.is_uppercase()) {
            by_look.entry(skeleton(c)).or_default().insert(c);
            // A ligature, a wide letter, or a form of an Arabic letter.
            let own = c.to_string();
            let plain = Form::Nfkc.apply(&own).into_owned();
            let is_letters = plain.chars().all(|c| c.is_alphabetic() || c.is_mark());
            if plain != Form::Nfc.apply(&own) && is_letters && !c.is_letter_modifier() {
                pairs.insert((own, plain));
            }
        }
        for alike in by_look.values() {
            for (&a, &b) in alike.iter().flat_map(|a| alike.range(..a).map(move |b| (a, b))) {
                if are_alike(a, b) && !pairs.contains(&(b.into(), a.into())) {
                    pairs.insert((a.into(), b.into()));
                }
            }
        }
        pairs
    }

    /// The twin, if `a` and `b` are one. A listed stand-in comes as `a`.
    fn twin(&self, a: &str, b: &str) -> Option<Twin> {
        let letters = |token: &str| token.trim_start_matches(PREFIX).chars().count();
        let is_word = |token: &&str| !token.starts_with(PREFIX) && letters(token) >= MIN_LETTERS;
        let is_paired = |token: &&str| {
            letters(token) > a.chars().count() && self.all.contains(&*token.replace(a, b))
        };
        let paired = Vec::from_iter(self.holding(a).filter(is_paired));
        let paired_words = paired.iter().copied().filter(is_word).count();
        let example = paired
            .iter()
            .copied()
            .find(|token| !token.starts_with(PREFIX))
            .or(paired.first().copied())?;
        let [with_a, with_b] = [a, b].map(|letter| self.holding(letter).filter(is_word).count());

        let is_certain = NEVER_BOTH.contains(&a) && paired.len() >= MIN_CERTAIN_PAIRS;
        // No word has letters of two scripts.
        let [a_is_foreign, b_is_foreign] = [example, &example.replace(a, b)].map(mixes_scripts);
        let is_foreign = a_is_foreign != b_is_foreign;
        let is_likely =
            paired_words >= MIN_PAIRS && (is_foreign || 2 * paired_words >= with_a.min(with_b));
        if !is_certain && !is_likely && !self.are_common_words_paired(a, b) {
            return None;
        }
        let is_stand_in = STAND_INS.concat().contains(&(a, b)) || Form::Nfkc.apply(a) == b;
        let keeps_a = match () {
            () if is_foreign => b_is_foreign,
            // In Turkish it is `ș` that strays in.
            () if is_stand_in => a != DOTTED_I && with_a > 10 * with_b.max(MIN_PAIRS),
            () => with_a > with_b,
        };
        let (from, to, example) =
            if keeps_a { (b, a, example.replace(a, b)) } else { (a, b, example.into()) };
        Some(Twin { from: from.into(), to: to.into(), pairs: paired.len(), example })
    }

    /// Whether the commonest words with the rarer of a listed stand-in and its letter exist with
    /// the other too. In a small corpus, the rare words have no room to.
    fn are_common_words_paired(&self, a: &str, b: &str) -> bool {
        let Some(group) = STAND_INS.into_iter().find(|group| group.contains(&(a, b))) else {
            return false;
        };
        let is_word = |token: &&str| !token.starts_with(PREFIX) && token.chars().count() >= 3;
        let is_a_rarer =
            self.holding(a).filter(is_word).count() <= self.holding(b).filter(is_word).count();
        let respelled = |word: &str| {
            let respell = |word: String, &(stand_in, meant): &(&str, &str)| {
                if is_a_rarer {
                    word.replace(stand_in, meant)
                } else {
                    word.replace(meant, stand_in)
                }
            };
            group.iter().fold(word.to_owned(), respell)
        };
        // A vocabulary lists its tokens about in the order of their frequency.
        let common = Vec::from_iter(
            self.holding(if is_a_rarer { a } else { b }).filter(is_word).take(COMMON_WORDS),
        );
        let paired = common.iter().filter(|word| self.all.contains(&*respelled(word))).count();
        paired >= MIN_PAIRS && 5 * paired >= 2 * common.len()
    }

    /// Lowercasing makes `σ` of a word's last `Σ`, where the same word in small letters has `ς`.
    /// Many stems also end with `σ`, so this needs whole words.
    fn final_sigma(&self) -> Option<Twin> {
        let is_paired = |word: &&str| {
            word.strip_suffix('ς').is_some_and(|stem| self.all.contains(&*format!("{stem}σ")))
        };
        let paired = Vec::from_iter(
            self.holding("ς").filter(|word| word.chars().count() > 2).filter(is_paired),
        );
        let example = paired.iter().min().filter(|_| paired.len() >= MIN_PAIRS)?;
        Some(Twin {
            from: "ς".into(),
            to: "σ".into(),
            pairs: paired.len(),
            example: (*example).into(),
        })
    }
}

fn mixes_scripts(token: &str) -> bool {
    let scripts = token.chars().map(|c| c.script());
    let mut scripts =
        scripts.filter(|script| matches!(script, Script::Latin | Script::Cyrillic | Script::Greek));
    scripts.next().is_some_and(|first| scripts.any(|script| script != first))
}

impl Twins {
    /// Looks among WordPiece `tokens` and, where they are known, the corpus's distinct `words`.
    pub fn find<'a>(
        tokens: impl Iterator<Item = &'a str>,
        words: impl Iterator<Item = &'a str>,
        lowercase: bool,
    ) -> Option<Self> {
        let index = Index::new(tokens);
        let mut twins =
            Vec::from_iter(index.candidates().iter().filter_map(|(a, b)| index.twin(a, b)));
        if lowercase {
            twins.extend(Index::new(words.filter(|word| word.ends_with(['σ', 'ς']))).final_sigma());
        }
        twins.sort_by_key(|twin| std::cmp::Reverse(twin.pairs));
        let replacements = replacements(&twins, &index, lowercase);
        (!twins.is_empty()).then_some(Self { twins, replacements, tokens: index.all.len() })
    }

    /// Whether the pairs take a real share of the vocabulary. One for many languages has a few by
    /// chance, where two of them spell a word alike but for such a letter.
    pub fn are_many(&self) -> bool {
        self.twins[0].pairs * 400 >= self.tokens
    }

    /// The flags of `vocab-train` that leave one spelling of each letter. They hold only letters, so
    /// they are safe in a shell.
    pub fn remedy(&self) -> String {
        let flags = self.replacements.iter().map(|(from, to)| format!("--replace {from}={to}"));
        Vec::from_iter(flags).join(" ")
    }
}

/// The replacements for `twins`, for the rest of their groups, and for the capitals of them all.
fn replacements(twins: &[Twin], index: &Index, lowercase: bool) -> Vec<(String, String)> {
    let mut all: Vec<(String, String)> = Vec::new();
    let mut add = |from: &str, to: &str| {
        // A letter that one replacement makes must not be the next one's to take away.
        if from != to
            && !all.iter().any(|(taken, made)| taken == from || made == from || taken == to)
        {
            all.push((from.into(), to.into()));
        }
    };
    for Twin { from, to, .. } in twins {
        let own = [(from.as_str(), to.as_str())];
        for &(from, to) in
            STAND_INS.into_iter().find(|group| group.contains(&own[0])).unwrap_or(&own)
        {
            add(from, to);
            let capital = from.to_uppercase();
            if from == DOTTED_I && lowercase {
                add("İ", "i");
                // A few Turkish names in English text must not change every `I`.
                if 10 * index.holding("ı").count() >= index.holding("i").count() {
                    add("I", "ı");
                }
            } else if capital.chars().count() == 1 && capital.to_lowercase() == from {
                add(&capital, &to.to_uppercase());
            }
        }
    }
    all
}

impl fmt::Display for Twins {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let points = |letter: &str| {
            Vec::from_iter(letter.chars().map(|c| format!("U+{:04X}", c as u32))).join(" ")
        };
        let described = self.twins.iter().take(8).map(|Twin { from, to, pairs, example }| {
            let (twin, from, to) = (example.replace(from, to), points(from), points(to));
            format!(
                "{from} and {to} in {} pairs, such as \"{example}\" and \"{twin}\"",
                count(*pairs)
            )
        });
        write!(f, "one letter has two spellings: {}", Vec::from_iter(described).join("; "))
    }
}
