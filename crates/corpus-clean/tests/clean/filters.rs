//! The steps `normalize`, `quality` and `language`.

use super::*;

/// Sentences in twelve scripts.
const PROSE: [&str; 13] = [
    "« L'été », dit-elle, « n'a été qu'un très long dimanche à l'école ! »",
    "Úžasný kůň přešel řeku a ŠŤASTNĚ se napil vody.",
    "Вчера мы долго гуляли по берегу реки и говорили о книгах.",
    "Το πρωί ο ψαράς έδεσε τη βάρκα του στο λιμάνι.",
    "من هر روز صبح به کتابخانه می\u{200c}روم و کتاب\u{200c}ها را می\u{200c}خوانم.",
    "הילדים שיחקו בחצר עד שהשמש שקעה.",
    "बच्चे शाम तक नदी के किनारे खेलते रहे।",
    "ශ්\u{200d}රී ලංකාව ලස්සන දිවයිනකි.",
    "วันนี้อากาศดีมาก\u{200b}เราจึงไปเดินเล่นที่สวน",
    "今天早上，我们在河边看见了三只白鹭。",
    "오늘 아침에 우리는 강가를 따라 걸었다.",
    "ዛሬ፡ጠዋት፡ወደ፡ገበያ፡ሄድን።",
    "དེ་རིང་གནམ་གཤིས་ཡག་པོ་འདུག།",
];

#[test]
fn prose_in_any_script_is_left_as_it_is() {
    assert_eq!(Cleaned::of(&PROSE, "").texts(), PROSE);
}

#[test]
fn normalizing_gives_one_spelling_and_changes_nothing_the_second_time() {
    let (dirty, clean): (Vec<_>, Vec<_>) = [
        ("Vie\u{323}\u{302}t Nam", "Vi\u{1ec7}t Nam"),
        (
            "Fish &amp; chips &#8211; caf&eacute; it&#146;s &amp;quot;hot&amp;quot;",
            "Fish & chips – café it’s \"hot\"",
        ),
        ("see page?a=1&copy=2 at AT&T &unknown;", "see page?a=1&copy=2 at AT&T &unknown;"),
        ("bell\u{7} and\u{c}feed, hy\u{ad}phen\u{feff}s\tstay", "bell and feed, hyphens\tstay"),
        ("one&nbsp;\n&nbsp;\n\ntwo \u{3}\nthree", "one\n\ntwo\nthree"),
        ("e\u{1b}\u{301}cole", "école"),
        ("late\u{97}it hadn\u{92}t\u{81} come", "late—it hadn’t come"),
        ("\u{958}लम", "\u{915}\u{93c}लम"),
    ]
    .into_iter()
    .unzip();
    let cleaned = Cleaned::of(&[&dirty[..], &["&nbsp;\u{3}"]].concat(), "");
    assert_eq!(cleaned.texts(), clean);
    assert_eq!(cleaned.reasons(), "8 empty");
    assert_eq!(cleaned.counts["steps"]["normalize"]["changed"], 7);
    assert_eq!(Cleaned::of(&clean, "").counts["steps"]["normalize"]["changed"], 0);
    assert_eq!(Cleaned::of(&dirty, "--skip normalize,quality").texts(), dirty);
}

#[test]
fn what_is_not_prose_goes_with_its_reason() {
    let as_latin1 = |text: &str| String::from_iter(text.bytes().map(char::from));
    let as_windows = |text: &str| encoding_rs::WINDOWS_1252.decode(text.as_bytes()).0.into_owned();
    for (text, reason) in [
        ("<<< ==== ### |||| a ---- >>>".into(), "symbols"),
        ("12.5 13.7 99 1024 77.1 kg 18 19 2020".into(), "symbols"),
        ("Buy cheap watches now! ".repeat(20), "repetition"),
        ("立即购买便宜手表！".repeat(20), "repetition"),
        (sentence(1, 300).repeat(4), "repetition"),
        ("ha".repeat(40), "repetition"),
        (as_windows(PROSE[0]), "mojibake"),
        (as_windows(PROSE[9]), "mojibake"),
        (as_latin1(PROSE[2]), "mojibake"),
        (PROSE[1].replace(|c: char| !c.is_ascii(), "\u{fffd}"), "mojibake"),
    ] {
        let texts = [PROSE[3], text.trim()];
        assert_eq!(Cleaned::of(&texts, "").reasons(), format!("1 {reason}"), "{text}");
        assert_eq!(Cleaned::of(&texts, "--skip quality").reasons(), "");
    }
    let twice = sentence(1, 300).repeat(2);
    assert_eq!(
        Cleaned::of(&[&*twice, "No, no, no!", "In 1987 it rose by 4.5%."], "").reasons(),
        ""
    );
}

#[test]
fn good_sentences_are_neither_mojibake_nor_symbols() {
    let good = [
        "„Gruß“, „Fuß“ und „Maß“ reimen sich nicht.",
        "Il a dit «\u{a0}été\u{a0}», puis «\u{a0}blé\u{a0}», puis «\u{a0}clé\u{a0}».",
        "VYŠŠÍ MÝŠ SI PÍŠE S NIŽŠÍ A NEJBLÍŽ JE KŘÍŽ",
        "Úžas: „máš“, „dáš“ a „znáš“.",
        "«È» e «SÌ» e «PIÙ» e «PERÒ» sono parole.",
        "“É…” disse, “É…” e “É…”",
        "「いいえ。」",
        "「え？」",
        "“Oh!”",
        "— Да!..",
        "1987年。",
    ];
    assert_eq!(Cleaned::of(&good, "").texts(), good);
    let garbled = [
        "Zażółć gęślą jaźń",
        "It’s Bob’s and Ann’s.",
        "Größe, Äpfel, Öl",
        "ПРИВЕТ",
        "Là, où, déjà",
    ];
    for text in garbled.map(|text| encoding_rs::WINDOWS_1252.decode(text.as_bytes()).0) {
        assert_eq!(Cleaned::of(&[good[0], &text], "").reasons(), "1 mojibake", "{text}");
    }
}

/// Sentences of a made-up language, whose words are frequent and rare as in a real one.
fn speech(language: u64, seeds: std::ops::Range<u64>) -> Vec<String> {
    let syllables = words(language, LATIN, 40);
    let mut random = Random::new(&[language]);
    let mut word =
        || String::from_iter((0..1 + random.below(3)).map(|_| &random.pick(&syllables)[..3]));
    let lexicon = Vec::from_iter((0..1000).map(|_| word()));
    let sentence = |seed| {
        let mut random = Random::new(&[language, seed]);
        Vec::from_iter((0..25).map(|_| &*lexicon[1000_f64.powf(random.unit()) as usize - 1]))
            .join(" ")
    };
    seeds.map(sentence).collect()
}

#[test]
fn a_sample_keeps_its_language_among_others_with_the_same_letters() {
    let sandbox = Sandbox::default();
    sandbox.write("one.txt", speech(1, 0..30).join("\n"));
    sandbox.write("two.jsonl", jsonl(&speech(2, 0..30)));
    let long = speech(1, 200..400).join("\n");
    let texts = [
        speech(1, 30..79),
        vec![long],
        speech(2, 30..80),
        speech(3, 0..50),
        PROSE.map(String::from).into(),
    ];
    sandbox.write("a.jsonl", jsonl(&texts.concat()));

    let cleaned = Cleaned::by(&sandbox, "a.jsonl --like one.txt");
    assert_eq!(cleaned.texts(), texts[..2].concat());
    let is_unlike =
        |own: &Value| own["reason"] == "language" && own["likeness"].as_f64() < Some(0.4);
    assert!(cleaned.removed.iter().all(is_unlike) && cleaned.stderr.contains("--min-likeness"));
    assert_eq!(
        Cleaned::by(&sandbox, "a.jsonl --like one.txt two.jsonl").texts(),
        texts[..3].concat()
    );

    sandbox.write("one.txt", "Too short.");
    sandbox.run("corpus-clean a.jsonl --like one.txt --output-dir out").fails(&["only 10 letters"]);
    let skipped = Cleaned::by(&sandbox, "a.jsonl --like one.txt --skip language");
    assert!(skipped.removed.is_empty() && skipped.stderr.contains("--like has no effect"));
}
