//! A document's body stays whole, and a page's menus and footers go.

use super::*;

const HEADER: &str = "Skip to content\nHome\nNews\nAbout us\nSign in";
const FOOTER: &str = "Share this page\nImprint | Privacy\nWe use cookies.\n© Example Ltd";

fn phrase(seed: u64, count: usize) -> String {
    words(seed, LATIN, count).join(" ")
}

fn code(seed: u64) -> String {
    let [a, b, c] = [0, 100, 200].map(|offset| phrase(seed + offset, 1));
    format!(
        "import os\nimport sys\n\n\ndef {a}({b}):\n    # {}\n    try:\n        {c} = open({b})\n    \
         except OSError:\n        return None\n\treturn {c}.replace('&', '&amp;')  \n\n\n\
         if __name__ == '__main__':\n    main()\n",
        phrase(seed + 300, 12)
    )
}

fn licence(seed: u64) -> String {
    format!(
        "      THE SMALL LICENCE\n      Version 2\n\n  {} SHALL\nNOT BE LIABLE\nFOR DAMAGE to {}.\n\n \
         You may pass this work on to anyone, as long as this whole notice\n goes with it.\n",
        phrase(seed, 12),
        phrase(seed + 100, 12)
    )
}

fn contract(seed: u64) -> String {
    let clauses = (0..3).map(|clause| sentence(900 + clause, 15) + "\n");
    format!("{}\n{}", sentence(seed, 90), String::from_iter(clauses))
}

fn chat(seed: u64) -> String {
    let [question, reason] = [seed, seed + 100].map(|seed| sentence(seed, 30));
    format!("Customer:\n{question}\nAgent:\nNo.\nCustomer:\n{reason}\nAgent:\nGoodbye")
}

fn chat_with_prefixes(seed: u64) -> String {
    format!("Ann: hi\nBo: hello\nAnn: {}\nBo: ok\nAnn: thanks\nBo: bye", sentence(seed, 40))
}

fn chat_without_speakers(seed: u64) -> String {
    format!("Hello!\nHow are you?\n{}\nThank you.\nBye!", sentence(seed, 40))
}

fn play(seed: u64) -> String {
    let [one, two, three] = [0, 100, 200].map(|offset| sentence(seed + offset, 30));
    format!("ACT I\nSCENE II\n\nKING\n  {one}\n\nFOOL\n  {two}\n\nKING\n  {three}\n\nExeunt")
}

fn scene_with_one_speech_each(seed: u64) -> String {
    let [one, two] = [0, 100].map(|offset| sentence(seed + offset, 30));
    format!("ACT I\nSCENE II\nKING\n{one}\nFOOL\n{two}\nExit")
}

fn paper(seed: u64) -> String {
    format!("Abstract\n{}\nMethods\n{}\nThe End", sentence(seed, 40), sentence(seed + 100, 40))
}

const KINDS: [fn(u64) -> String; 9] = [
    code,
    licence,
    contract,
    chat,
    chat_with_prefixes,
    chat_without_speakers,
    play,
    scene_with_one_speech_each,
    paper,
];

#[test]
fn code_licences_chats_and_plays_keep_every_byte() {
    for kind in KINDS {
        let texts = Vec::from_iter((0..12).map(kind));
        assert_eq!(Cleaned::of(&texts, "").texts(), texts);
    }
}

#[test]
fn a_page_loses_its_menu_and_footer_and_nothing_between_its_own_lines() {
    let body = |seed| {
        let [start, end] = [300, 400].map(|offset| sentence(seed + offset, 40));
        let middle = KINDS[seed as usize % 2](seed).replace("&amp;", "and");
        format!("{start}\nName\nType\nUnit\n{}\n{middle}\n{end}", sentence(seed + 600, 9))
    };
    let title = |seed| format!("On {}", phrase(seed + 500, 3));
    let page = |seed| format!("{}\n{HEADER}\n{}\n{FOOTER}\n", title(seed), body(seed));
    let pages = Vec::from_iter((0..24).map(page));
    let expected = Vec::from_iter((0..24).map(|seed| format!("{}\n{}", title(seed), body(seed))));
    assert_eq!(Cleaned::of(&pages, "").texts(), expected);

    let anywhere = Cleaned::of(&pages, "--repeated-lines-anywhere");
    assert!(anywhere.texts().iter().all(|text| !text.contains("\nUnit\n")));
}

#[test]
fn menus_go_also_from_between_an_article_and_its_teasers() {
    let own =
        |seed: u64| [(0, 80), (100, 8), (200, 8)].map(|(at, words)| sentence(seed + at, words));
    let page = |seed| {
        let [article, one, two] = own(seed);
        format!("{article}\n{HEADER}\n{one}\nRead more\n{two}\n{FOOTER}")
    };
    let pages = Vec::from_iter((0..12).map(page));
    let expected = Vec::from_iter((0..12).map(|seed| own(seed).join("\n")));
    assert_eq!(Cleaned::of(&pages, "").texts(), expected);
}

#[test]
fn an_article_without_a_menu_loses_a_notice_at_its_edge() {
    let articles = Vec::from_iter((0..12).map(|seed| sentence(seed, 60)));
    for notice in
        ["© Example Ltd", "This site stores cookies, and by reading on you agree to that."]
    {
        let pages = Vec::from_iter(articles.iter().map(|article| format!("{article}\n{notice}")));
        assert_eq!(Cleaned::of(&pages, "").texts(), articles);
    }
}

#[test]
fn a_chat_on_a_page_keeps_its_first_speaker_and_its_last_reply() {
    let pages = Vec::from_iter((0..12).map(|seed| format!("{HEADER}\n{}\n{FOOTER}", chat(seed))));
    assert_eq!(Cleaned::of(&pages, "").texts(), Vec::from_iter((0..12).map(chat)));
}

#[test]
fn dated_copies_of_an_article_go_whole() {
    let article = Vec::from_iter((0..4).map(|seed| sentence(seed, 40))).join("\n");
    let dated = |day| format!("Printed on {day} May 2020.\n{article}");
    let copies = Vec::from_iter((1..=12).map(dated));
    let cleaned = Cleaned::of(&copies, "");
    assert_eq!(cleaned.texts(), copies[..1]);
    assert!(cleaned.removed.iter().all(|removed| removed["twin"]["id"] == 0));

    let pages = Vec::from_iter(copies.iter().map(|copy| format!("{HEADER}\n{copy}\n{FOOTER}")));
    let cleaned = Cleaned::of(&pages, "");
    assert!(cleaned.kept.len() == 1 && cleaned.texts()[0].contains(&copies[0]));
}

#[test]
fn white_space_is_kept_or_counted() {
    let text = "  first \r\n\r\n\r\n\tsecond\r\n";
    let all = "--skip normalize,lines,quality,duplicates";
    assert_eq!(Cleaned::of(&[text], all).texts(), [text]);
    let cleaned = Cleaned::of(&[text], "");
    assert_eq!(cleaned.texts(), ["  first \n\n\n\tsecond\n"]);
    assert_eq!(cleaned.counts["steps"]["normalize"]["bytes"], 4);
    let copies = [text, "first\nsecond", "second\nfirst"];
    assert_eq!(Cleaned::of(&copies, "--near-duplicates 1").reasons(), "1 duplicate");

    let sandbox = Sandbox::with_file("a.txt", format!("\n{}", code(1)));
    assert_eq!(Cleaned::by(&sandbox, "a.txt --document file").texts(), [code(1).trim_end()]);
    sandbox.write("a.txt", "  one\n    two\n \n  three\n");
    assert_eq!(
        Cleaned::by(&sandbox, "a.txt --document paragraph").texts(),
        ["  one\n    two", "  three"]
    );
}
