//! The steps `duplicates`, `lines` and `exclude`.

use std::collections::BTreeSet;

use super::*;

fn jaccard(one: &str, other: &str) -> f64 {
    let [one, other] = [one, other].map(|text| Vec::from_iter(text.split(' ')));
    let [one, other] = [&one, &other].map(|words| BTreeSet::from_iter(words.windows(5)));
    one.intersection(&other).count() as f64 / one.union(&other).count() as f64
}

#[test]
fn the_first_copy_stays_and_the_others_name_it() {
    let text = sentence(1, 200);
    let near = format!("{} And one more thing.", text.to_uppercase());
    let texts = [sentence(0, 200), text.clone(), near, sentence(2, 200), text];
    let cleaned = Cleaned::of(&texts, "");
    assert_eq!(cleaned.reasons(), "2 near-duplicate, 4 duplicate");
    for (removed, place) in cleaned.removed.iter().zip([3, 5]) {
        assert!(removed["source"] == "a.jsonl" && removed["place"] == place);
        assert_eq!(removed["twin"], json!({ "source": "a.jsonl", "place": 2, "id": 1 }));
    }
    assert!(cleaned.stderr.contains("the step duplicates took 40%"));
    assert_eq!(Cleaned::of(&texts, "--near-duplicates 1").reasons(), "4 duplicate");
    assert_eq!(Cleaned::of(&texts, "--skip duplicates,lines").reasons(), "");
}

#[test]
fn removal_follows_the_exact_similarity_at_each_threshold() {
    let mut texts = Vec::new();
    for seed in 0..600 {
        let original = words(seed, LATIN, 20 + seed as usize % 7 * 40);
        let mut edited = original.clone();
        let edits = original.len() * (seed as usize % 50) / 100;
        edited.splice(..edits, words(seed + 1000, LATIN, edits));
        texts.extend([original.join(" "), edited.join(" ")]);
    }
    for threshold in [0.5, 0.8] {
        let cleaned = Cleaned::of(&texts, &format!("--near-duplicates {threshold}"));
        let removed =
            BTreeSet::from_iter(cleaned.removed.iter().map(|own| own["id"].as_u64().unwrap()));
        let mut sides = [0, 0];
        for (pair, id) in texts.chunks(2).zip((1..).step_by(2)) {
            let margin = jaccard(&pair[0], &pair[1]) - threshold;
            if margin.abs() > 0.14 {
                assert_eq!(removed.contains(&id), margin > 0.0, "{id} at {margin}");
                sides[usize::from(margin > 0.0)] += 1;
            }
        }
        assert!(
            sides[0] > 20 && sides[1] > 20 && removed.iter().all(|id| id % 2 == 1),
            "{sides:?}"
        );
    }
}

#[test]
fn a_chain_of_small_changes_removes_nothing_that_is_unlike_its_twin() {
    let all = words(1, LATIN, 700);
    let texts = Vec::from_iter(all.windows(200).step_by(5).map(|window| window.join(" ")));
    let cleaned = Cleaned::of(&texts, "");
    assert!((12..40).contains(&cleaned.kept.len()), "{}", cleaned.kept.len());
    for removed in &cleaned.removed {
        let text = |id: &Value| &texts[id.as_u64().unwrap() as usize];
        assert!(cleaned.kept.iter().any(|kept| kept["id"] == removed["twin"]["id"]));
        assert!(jaccard(text(&removed["id"]), text(&removed["twin"]["id"])) > 0.65);
    }
}

#[test]
fn copies_are_found_with_and_without_spaces_and_marks_tell_texts_apart() {
    let chinese = String::from_iter(('\u{4e00}'..).take(300));
    let thai = "กขคงจชดตทนบปมยรลวสหอาเแโัิีุู่้";
    for (alphabet, space) in [(&*chinese, ""), (thai, ""), ("कखगचजतदनपबमयरलवसािीुेो्ं", " ")]
    {
        let text = |seed, count| words(seed, alphabet, count).join(space);
        let texts = [text(1, 200), text(2, 200), [text(1, 197), text(3, 2)].join(space)];
        assert_eq!(Cleaned::of(&texts, "").reasons(), "2 near-duplicate");
    }
    assert_eq!(Cleaned::of(&["मैं कल आया था", "मैं कुल आया था", "ข้าวขาว", "ข่าวขาว"], "").reasons(), "");
}

#[test]
fn signs_tell_short_texts_apart_and_mere_punctuation_does_not() {
    let distinct = [
        ["We write C daily", "We write C++ daily", "We write C# daily"],
        ["It fell to 7 today", "It fell to -7 today", "It fell to 7% today"],
        ["She got a B", "She got a B+", "She got a B-"],
        ["It costs $20", "It costs €20", "It costs £20"],
        ["Then x < y holds", "Then x > y holds", "Then x = y holds"],
        ["The result was 2.1", "The result was 2:1", "The result was 2/1"],
        ["See you :)", "See you :(", "See you 😢"],
        ["You came.", "You came?", "You came 🎉"],
    ];
    assert_eq!(Cleaned::of(distinct.as_flattened(), "").reasons(), "");
    let long = words(1, LATIN, 80);
    let copies = [
        "“A well-known fact,” he said.",
        "A well known fact - he said",
        &long.join(" "),
        &long.join(" * "),
    ];
    assert_eq!(Cleaned::of(&copies, "").reasons(), "1 near-duplicate, 3 near-duplicate");
}

#[test]
fn many_short_texts_are_not_equal_by_chance() {
    let texts = Vec::from_iter((0..150_000).map(|number| format!("number {number}")));
    assert_eq!(Cleaned::of(&texts, "--skip quality").reasons(), "");
}

#[test]
fn lines_that_many_documents_repeat_go_and_the_others_keep_their_layout() {
    let body = |seed| {
        format!(
            "{}\n\n{}\n{}",
            sentence(seed, 30),
            sentence(seed + 100, 9),
            sentence(seed + 200, 9)
        )
    };
    let page = |seed| format!("Home | Contact\n\n{}\nWe use cookies.", body(seed));
    let mut texts = Vec::from_iter((0..10).map(page));
    assert_eq!(Cleaned::of(&texts[..9], "").texts(), texts[..9]);
    assert_eq!(Cleaned::of(&texts[..3], "--repeated-lines 3").texts(), [0, 1, 2].map(body));

    texts.extend(["Home | Contact\nWe use cookies.".into(), "We use cookies.".into()]);
    let cleaned = Cleaned::of(&texts[..11], "");
    assert_eq!(cleaned.texts(), Vec::from_iter((0..10).map(body)));
    assert_eq!(cleaned.reasons(), "10 boilerplate");
    assert_eq!(cleaned.counts["steps"]["lines"]["examples"][0], "We use cookies.");
    assert_eq!(Cleaned::of(&texts, "").texts().last(), Some(&"We use cookies."));
}

#[test]
fn repeated_content_is_not_boilerplate() {
    let sentences = Vec::from_iter((0..100).map(|at| sentence(at % 4, 8)));
    assert_eq!(Cleaned::of(&sentences, "").texts(), sentences[..4]);

    let poem = Vec::from_iter((0..6).map(|seed| sentence(seed, 8))).join("\n");
    let cleaned = Cleaned::of(&vec![poem.clone(); 30], "");
    assert_eq!(cleaned.texts(), [poem]);
    assert!(
        cleaned.removed.iter().all(|own| own["reason"] == "duplicate" && own["twin"]["id"] == 0)
    );

    let wrapped = Vec::from_iter((0..20).map(|seed| {
        format!(
            "The Department of Trade\n{}, the\nminister said.",
            words(seed, LATIN, 12).join(" ")
        )
    }));
    assert_eq!(Cleaned::of(&wrapped, "").texts(), wrapped);

    let refrain =
        Vec::from_iter((0..12).map(|seed| format!("{}\nSing it again!\n", sentence(seed, 12))))
            .concat();
    assert_eq!(Cleaned::of(&[refrain.trim_end()], "").texts(), [refrain.trim_end()]);
}

#[test]
fn test_sets_in_any_format_exclude_what_overlaps_them() {
    let item = |seed, count| words(seed, LATIN, count);
    let [long, phrase, short] = [item(1, 30), item(2, 9), item(3, 5)].map(|words| words.join(" "));
    let within =
        |text: String| format!("{} {text} {}", sentence(10, 20), sentence(text.len() as u64, 60));
    let texts = [
        within(item(1, 30)[4..17].join(", ").to_uppercase()),
        within(item(1, 30)[4..16].join(" ")),
        within(phrase.clone()),
        within(item(2, 8).join(" ")),
        format!("{short}?"),
        within(short.clone()),
        "Positive".into(),
    ];
    let all = [&long, &phrase, &short];
    let rows = |row: &dyn Fn(&str) -> String| all.map(|text| row(text) + "\n").concat();
    let conll = |text: &str| text.split(' ').map(|word| format!("{word} O\n")).collect::<String>();
    for (name, content, first_row) in [
        ("test.txt", rows(&|text| text.into()), 1),
        ("test.tsv", rows(&|text| format!("positive\t{text}")), 1),
        (
            "test.csv",
            format!(
                "\u{feff}My set\r\nLabel;Sentence\r\n{}",
                rows(&|text| format!("positive;\"{text}\"\r"))
            ),
            3,
        ),
        (
            "test.jsonl",
            rows(&|text| json!({ "label": "positive", "answers": [{ "a": text }] }).to_string()),
            1,
        ),
        (
            "words.jsonl",
            rows(&|text| json!({ "tokens": Vec::from_iter(text.split(' ')) }).to_string()),
            1,
        ),
        ("test.conll", rows(&conll), 1),
    ] {
        let sandbox = Sandbox::default();
        sandbox.write("a.jsonl", jsonl(&texts));
        sandbox.write(&format!("tasks/{name}"), content);
        let cleaned = Cleaned::by(&sandbox, "a.jsonl --exclude tasks");
        assert_eq!(cleaned.reasons(), "0 excluded, 2 excluded, 4 excluded", "{name}");
        let row = json!({ "source": format!("tasks/{name}"), "place": first_row });
        assert_eq!(cleaned.removed[0]["overlaps"], row);
    }
}

#[test]
fn without_spaces_an_overlap_needs_about_as_many_words() {
    let chinese = Vec::from_iter(('\u{4e00}'..).take(200));
    let text = |range: std::ops::Range<usize>| String::from_iter(&chinese[range]);
    let sandbox = Sandbox::default();
    sandbox.write("test.txt", text(0..60));
    sandbox
        .write("a.jsonl", jsonl(&[text(10..29) + &text(100..150), text(10..30) + &text(150..200)]));
    assert_eq!(Cleaned::by(&sandbox, "a.jsonl --exclude test.txt").reasons(), "1 excluded");
}

#[test]
fn an_article_that_many_pages_copy_survives_once_beside_a_long_menu() {
    let (menu, article) = (sentence(1, 30), sentence(2, 80));
    let mut pages = vec![format!("{menu}\n{}", sentence(3, 80))];
    pages.extend(vec![format!("{menu}\n{article}"); 12]);
    assert_eq!(Cleaned::of(&pages, "").texts(), [sentence(3, 80), article]);
}
