//! Which parts of a document are its body, where a repeated line is content and not boilerplate.
//!
//! Source code, licences and chats also start and end with lines that many documents have. So all
//! of a document is body unless it looks like a web page: it has a menu near its top or bottom, or
//! it is an article with a notice at an edge.

use std::ops::Range;

use crate::shape::{self, Line, Speakers};

/// A page's menu is sought in this many bytes of running text from each edge.
const MENU_DEPTH: usize = 1500;
/// The links that show a document to be a page.
const FEWEST_LINKS: f32 = 3.0;
/// The same for code and dialogue, and for a menu between two paragraphs. A play has a few lines in
/// a row that look like links, and so has the head of a table.
const FEWEST_LINKS_IN_DOUBT: f32 = 4.0;
/// Beyond a menu, fewer bytes of text than this are taken for teasers or a site's small print.
const SHORTEST_SECTION: usize = 2000;
/// Without a menu, more repeated lines or sentences at an edge are taken for standard clauses.
const MOST_NOTICE_LINES: usize = 3;
const MOST_NOTICE_SENTENCES: usize = 2;
/// A line with more digits is a date or a row of a table.
const MOST_DIGITS_IN_LINK: usize = 3;

/// The body of `text`, as ranges of bytes in ascending order.
pub(super) fn find(text: &str, is_repeated: impl Fn(&str) -> bool) -> Vec<Range<usize>> {
    let document = Layout { text, is_repeated, speakers: Speakers::of(text) };
    if document.is_page() {
        return document.sections();
    }
    vec![document.between_notices().unwrap_or(0..text.len())]
}

struct Layout<'a, F> {
    text: &'a str,
    is_repeated: F,
    speakers: Speakers<'a>,
}

impl<'a, F: Fn(&str) -> bool> Layout<'a, F> {
    fn is_code_or_dialogue(&self) -> bool {
        !self.speakers.is_empty() || shape::is_code(self.text)
    }

    fn is_speech(&self, line: &Line) -> bool {
        let above = || shape::lines(&self.text[..line.start]).next_back().map_or("", |it| it.text);
        !self.speakers.is_empty() && self.speakers.have_turn(above(), line.text)
    }

    fn is_page(&self) -> bool {
        let top = self.largest_menu(shape::lines(self.text));
        let bottom = self.largest_menu(shape::lines(self.text).rev());
        // A header and a footer of two links each show a page too, but a lone `Exeunt` adds nothing.
        let add_up = top.links().min(bottom.links()) >= 2.0 && !top.shares_line_with(&bottom);
        let both = |links: fn(&Menu<'a>) -> f32| match add_up {
            true => links(&top) + links(&bottom),
            false => links(&top).max(links(&bottom)),
        };
        both(Menu::repeated_links) >= FEWEST_LINKS_IN_DOUBT
            || (both(Menu::links) >= FEWEST_LINKS && !self.is_code_or_dialogue())
    }

    /// The best run of links near the edge at which `lines` start.
    fn largest_menu(&self, lines: impl Iterator<Item = Line<'a>>) -> Menu<'a> {
        let (mut largest, mut run) = (Menu::default(), Menu::default());
        let mut depth = 0;
        for line in lines.filter(|line| shape::has_letter(line.text)) {
            let links = shape::links(line.text);
            if links > 0 && !self.is_speech(&line) {
                run.add(line.text, links, (self.is_repeated)(line.text));
            } else {
                largest = largest.or_larger(std::mem::take(&mut run));
                depth += line.text.len();
            }
            if depth > MENU_DEPTH || run.is_certain() {
                break;
            }
        }
        largest.or_larger(run)
    }

    /// Menus cut a page into sections, each from its first line of content to its last. The body is
    /// the section with the most text of its own, and any other long one.
    fn sections(&self) -> Vec<Range<usize>> {
        let mut sections = Vec::<Section>::new();
        let mut gap = Menu::default();
        for line in shape::lines(self.text) {
            let (links, is_repeated) = (shape::links(line.text), (self.is_repeated)(line.text));
            let is_own_text = !is_repeated && shape::has_letter(line.text);
            let is_content = links == 0 && (is_own_text || shape::is_code_line(line.text));
            if !is_content && !self.is_speech(&line) {
                gap.add(line.text, links, is_repeated);
                continue;
            }
            let own_bytes = if is_repeated { 0 } else { line.text.len() };
            let follows_menu = std::mem::take(&mut gap).links() >= FEWEST_LINKS_IN_DOUBT;
            match sections.last_mut().filter(|_| !follows_menu) {
                Some(section) => {
                    section.range.end = line.end;
                    section.own_bytes += own_bytes;
                }
                None => sections.push(Section { range: line.start..line.end, own_bytes }),
            }
        }
        let longest = sections.iter().map(|section| section.own_bytes).max().unwrap_or(0);
        sections.retain(|section| section.own_bytes >= longest.clamp(1, SHORTEST_SECTION));
        sections.into_iter().map(|section| section.range).collect()
    }

    /// What lies between the notices of an article, if it has any.
    fn between_notices(&self) -> Option<Range<usize>> {
        let top = self.notice(shape::lines(self.text));
        let bottom = self.notice(shape::lines(self.text).rev());
        let is_article = top.iter().chain(&bottom).any(|line| is_more_than_reply(line.text))
            && shape::has_paragraph_lines(self.text)
            && !self.is_code_or_dialogue();
        let start = top.last().map_or(0, |line| line.end);
        let end = bottom.last().map_or(self.text.len(), |line| line.start);
        is_article.then_some(start..end)
    }

    /// The repeated lines at the edge at which `lines` start, if they are few and each stands alone.
    fn notice(&self, lines: impl Iterator<Item = Line<'a>>) -> Vec<Line<'a>> {
        let repeated = lines.take_while(|line| (self.is_repeated)(line.text));
        let run = Vec::from_iter(repeated.take(MOST_NOTICE_LINES + 1));
        let sentences = run.iter().filter(|line| shape::links(line.text) == 0).count();
        let is_notice = run.len() <= MOST_NOTICE_LINES
            && sentences <= MOST_NOTICE_SENTENCES
            && run.iter().all(|line| stands_alone(line.text));
        if is_notice { run } else { Vec::new() }
    }
}

fn stands_alone(line: &str) -> bool {
    (!line.starts_with(char::is_lowercase) || shape::links(line) > 1)
        && !shape::is_unfinished(line)
        && !shape::is_code_line(line)
        && shape::prefix(line).is_none()
}

/// Whether a line could not be a heading or a stock reply, such as `Abstract` or `How are you?`.
fn is_more_than_reply(line: &str) -> bool {
    let links = shape::links(line);
    let widest = if links > 0 { shape::WIDEST_NAME } else { shape::WIDEST_LINK };
    links > 1
        || line.contains('©')
        || (line.starts_with(char::is_alphanumeric) && shape::is_wider_than(line, widest))
}

struct Section {
    range: Range<usize>,
    /// The size of its lines that are not repeated.
    own_bytes: usize,
}

/// A run of lines that may be a menu.
#[derive(Default)]
struct Menu<'a> {
    /// The repeated lines that were counted. A line counts once, however often a table has it.
    counted: Vec<&'a str>,
    clear_links: usize,
    /// Repeated lines in lower case or with a number, which may well be a reply or a cell.
    doubtful_links: usize,
    /// Lines that look like links but are not repeated, as those of a site with few pages here.
    own_links: usize,
}

impl<'a> Menu<'a> {
    fn add(&mut self, line: &'a str, links: usize, is_repeated: bool) {
        if links == 0 || self.is_certain() || shape::prefix(line).is_some() {
            return;
        }
        let digits = line.matches(char::is_numeric).count();
        if (links == 1 && digits > MOST_DIGITS_IN_LINK) || self.counted.contains(&line) {
            return;
        }
        if !is_repeated {
            self.own_links += 1;
            return;
        }
        self.counted.push(line);
        if links == 1 && (digits > 0 || line.starts_with(char::is_lowercase)) {
            self.doubtful_links += 1;
        } else {
            self.clear_links += links;
        }
    }

    fn repeated_links(&self) -> f32 {
        self.clear_links as f32 + self.doubtful_links as f32 / 2.0
    }

    /// Lines that are not repeated count half, and only beside two clear links.
    fn links(&self) -> f32 {
        let own_links = if self.clear_links >= 2 { self.own_links } else { 0 };
        self.repeated_links() + own_links as f32 / 2.0
    }

    /// Whether more links would change no decision.
    fn is_certain(&self) -> bool {
        self.repeated_links() >= FEWEST_LINKS_IN_DOUBT
    }

    fn or_larger(self, other: Self) -> Self {
        if other.is_certain() || other.links() > self.links() { other } else { self }
    }

    fn shares_line_with(&self, other: &Self) -> bool {
        self.counted.iter().any(|line| other.counted.contains(line))
    }
}
