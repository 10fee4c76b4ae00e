//! What a line or a document looks like: a link of a menu, running text, source code or dialogue.
//!
//! These tests go by length and punctuation, and know no natural language.

use hashbrown::HashMap;

/// A document is judged by this many of its first lines.
const SAMPLE_LINES: usize = 2000;
/// In columns, as are all widths here.
pub(crate) const WIDEST_LINK: usize = 45;
/// The name of a speaker, or a stock reply such as `Thank you very much`.
pub(crate) const WIDEST_NAME: usize = 24;
/// Hard-wrapped text has no wider lines.
const WIDEST_WRAPPED: usize = 120;
const SEPARATORS: [char; 6] = ['|', '»', '·', '•', '›', '｜'];
const CODE_STARTS: [&str; 16] = [
    "#", "//", "/*", "*/", "\"\"\"", "'''", "@", "<?", "import ", "from ", "def ", "class ",
    "return ", "package ", "using ", "use ",
];

/// A line that is not blank.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    /// The line without the white space at its ends.
    pub(crate) text: &'a str,
    /// Where the line starts and ends in its document, with that white space.
    pub(crate) start: usize,
    pub(crate) end: usize,
}

pub(crate) fn lines(text: &str) -> impl DoubleEndedIterator<Item = Line<'_>> {
    let line = |whole: &str| {
        let start = whole.as_ptr().addr() - text.as_ptr().addr();
        let end = start + whole.len();
        Line { text: text[start..end].trim(), start, end }
    };
    text.split('\n').map(line).filter(|line| !line.text.is_empty())
}

fn sample(text: &str) -> impl Iterator<Item = &str> {
    lines(text).take(SAMPLE_LINES).map(|line| line.text)
}

/// A Chinese character or a Hangul syllable takes two columns.
pub(crate) fn is_wider_than(line: &str, columns: usize) -> bool {
    let width = |c: char| if c >= '\u{2e80}' { 2 } else { 1 };
    line.len() > columns && line.chars().take(columns + 1).map(width).sum::<usize>() > columns
}

pub(crate) fn has_letter(line: &str) -> bool {
    line.contains(char::is_alphabetic)
}

pub(crate) fn ends_sentence(line: &str) -> bool {
    line.trim_end_matches(['"', '\'', ')', ']', '”', '“', '’', '»', '」', '』', '）', ' '])
        .ends_with(['.', '!', '?', '…', '。', '！', '？', '।', '؟', '۔', '።', '།', '։', '။', '។'])
}

/// Whether a line announces the next one, as `Customer:` and `try:` do.
fn leads_in(line: &str) -> bool {
    line.ends_with([':', '：']) && !line.ends_with("::")
}

/// Whether a line's last character shows that more must follow.
pub(crate) fn is_unfinished(line: &str) -> bool {
    leads_in(line) || line.ends_with([',', ';'])
}

/// Whether one sentence seems to go on from `line` to `next`. In hard-wrapped text a line such as
/// "he said." is repeated, and is no boilerplate.
pub(crate) fn runs_on(line: &Line, next: &Line) -> bool {
    next.start == line.end + 1
        && line.text.ends_with(|c: char| c.is_alphanumeric() || c == ',')
        && next.text.starts_with(char::is_lowercase)
}

/// Whether a line is a sentence, or long enough to be a part of one.
pub(crate) fn is_prose(line: &str) -> bool {
    ends_sentence(line) || (is_wider_than(line, WIDEST_LINK) && links(line) == 0)
}

/// How many links of a menu a line could be: 1 for `Contact`, 3 for `Home | News | Contact`, and 0
/// for a sentence or code.
pub(crate) fn links(line: &str) -> usize {
    if ends_sentence(line) || is_unfinished(line) {
        return 0;
    }
    if line.contains("](") {
        return line.matches("](").count();
    }
    let mut links = 0;
    for part in line.split(SEPARATORS).map(str::trim) {
        if is_wider_than(part, WIDEST_LINK) {
            return 0;
        }
        links += usize::from(has_letter(part));
    }
    if is_code_line(line) { 0 } else { links }
}

/// The speaker or the field that a line starts with, as in `Agent: Hello` and `License: MIT`.
pub(crate) fn prefix(line: &str) -> Option<&str> {
    let start = &line[..line.floor_char_boundary(WIDEST_NAME)];
    let (name, rest) = start.split_once([':', '：'])?;
    (rest.starts_with(' ') || rest.starts_with(|c: char| !c.is_ascii())).then_some(name)
}

pub(crate) fn is_code_line(line: &str) -> bool {
    let is_name = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    let has_call = || line.as_bytes().windows(2).any(|pair| pair[1] == b'(' && is_name(pair[0]));
    let is_keyword = || line.starts_with(char::is_lowercase) && !line.contains(' ');
    CODE_STARTS.iter().any(|start| line.starts_with(start))
        || line.ends_with(['{', '}', '(', '[', '\\'])
        || ((leads_in(line) || line.ends_with(';')) && is_keyword())
        || (line.ends_with(',') && line.starts_with(['\'', '"', '(', '0']))
        || line.contains(" = ")
        || line.contains(" #")
        || has_call()
}

/// Whether a text is source code. One line, such as a minified script, is not.
pub(crate) fn is_code(text: &str) -> bool {
    let (mut all, mut code) = (0, 0);
    for line in sample(text) {
        all += 1;
        code += usize::from(line.contains(char::is_alphanumeric) && is_code_line(line));
    }
    code >= 2 && 3 * code >= all
}

/// Whether much of a text has a paragraph on each line, as text from HTML has and verse and
/// hard-wrapped text have not.
pub(crate) fn has_paragraph_lines(text: &str) -> bool {
    let (mut all, mut paragraphs) = (0, 0);
    for line in sample(text) {
        all += line.len();
        if ends_sentence(line) || is_wider_than(line, WIDEST_WRAPPED) {
            paragraphs += line.len();
        }
    }
    3 * paragraphs >= all
}

/// Those who speak in a chat or a play. Other texts have none.
pub(crate) struct Speakers<'a>(HashMap<&'a str, Turns<'a>>);

struct Turns<'a> {
    count: usize,
    first_speech: &'a str,
    /// A menu that a page shows twice has the same line after each link; a speaker says new things.
    is_speaker: bool,
}

impl<'a> Speakers<'a> {
    /// A text is dialogue if a tenth of its lines name a speaker, alone or before a colon.
    pub(crate) fn of(text: &'a str) -> Self {
        let mut names = HashMap::<&str, Turns>::new();
        let mut all = 0;
        let mut lines = sample(text).peekable();
        while let Some(line) = lines.next() {
            all += 1;
            let (name, speech, is_marked) = match (prefix(line), lines.peek()) {
                (Some(name), _) => (name, line, false),
                (None, Some(&next)) if may_introduce(line, next) => {
                    (line, next, leads_in(line) || is_uppercase(line))
                }
                _ => continue,
            };
            let first = Turns { count: 0, first_speech: speech, is_speaker: is_marked };
            let turns = names.entry(name).or_insert(first);
            turns.count += 1;
            turns.is_speaker |= speech != turns.first_speech;
        }
        names.retain(|_, turns| turns.is_speaker);
        let turns: usize = names.values().map(|turns| turns.count).sum();
        if turns < 2 || 10 * turns < all {
            names.clear();
        }
        Self(names)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `line`, which follows `above`, names a speaker or is the start of a speech.
    pub(crate) fn have_turn(&self, above: &str, line: &str) -> bool {
        !self.is_empty()
            && [above, prefix(line).unwrap_or(line)].iter().any(|name| self.0.contains_key(name))
    }
}

fn may_introduce(name: &str, speech: &str) -> bool {
    !is_wider_than(name, WIDEST_NAME)
        && has_letter(name)
        && (leads_in(name) || (links(speech) == 0 && (is_uppercase(name) || !ends_sentence(name))))
}

fn is_uppercase(line: &str) -> bool {
    line.contains(char::is_uppercase) && !line.contains(char::is_lowercase)
}
