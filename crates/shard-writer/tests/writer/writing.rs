//! Every token arrives, masks follow the rule, and the bytes do not depend on threads or kills.

use std::path::Path;

use shard_format::{Folder, Row, Scratch, Shard};
use testkit::faults::{Fault, NO_SPACE};
use testkit::{SPECIALS, Sandbox};
use toolkit::random::Random;

// The special tokens are not in their usual places, so that no id can be assumed.
const WORDS: u32 = 200;
const CONTINUATION: u32 = WORDS;
const MASK: u32 = WORDS + 1;
const SEP: u32 = WORDS + 2;
const CLS: u32 = WORDS + 3;

fn sandbox_with(documents: &[Vec<u32>]) -> Sandbox {
    let (sandbox, words) = (Sandbox::default(), (0..WORDS).map(|id| format!("w{id}\n")));
    let specials = SPECIALS.lines().rev().map(|token| format!("{token}\n"));
    sandbox.write("vocab.txt", words.chain(["##s\n".into()]).chain(specials).collect::<String>());
    let spell = |&id: &u32| if id == CONTINUATION { "s".into() } else { format!(" w{id}") };
    sandbox.write(
        "text.txt",
        documents
            .iter()
            .map(|ids| ids.iter().map(spell).collect::<String>() + "\n")
            .collect::<String>(),
    );
    sandbox
}

fn documents(random: &mut Random, count: usize, longest: usize) -> Vec<Vec<u32>> {
    let document = |_| {
        let length = 1 + random.below(longest);
        (0..length)
            .map(|at| {
                if at > 0 && random.below(5) == 0 {
                    CONTINUATION
                } else {
                    random.below(WORDS as usize) as u32
                }
            })
            .collect()
    };
    (0..count).map(document).collect()
}

fn command(flags: &str) -> String {
    format!("shard-writer text.txt --tokenizer vocab.txt --output-dir {flags}")
}

fn rows(dir: &Path) -> Vec<Row> {
    let (folder, mut scratch, mut rows) =
        (Folder::list(dir).unwrap(), Scratch::default(), Vec::new());
    for path in &folder.shards {
        let shard = Shard::describe(path, folder.params.as_ref()).unwrap();
        let file = shard.open(std::num::NonZeroUsize::MIN).unwrap();
        for index in 0..shard.rows() {
            shard.read(&file, index, 206, &mut scratch, rows.push_mut(Row::default())).unwrap();
        }
    }
    rows
}

fn restored_units(dir: &Path) -> Vec<Vec<u32>> {
    let units = rows(dir).into_iter().flat_map(|mut row| {
        row.restore();
        row.sequences.into_iter().map(move |length| row.ids.drain(..length).collect())
    });
    units.collect()
}

fn framed(ids: &[u32]) -> Vec<u32> {
    [&[CLS], ids, &[SEP]].concat()
}

#[test]
fn every_packing_keeps_every_token() {
    for seed in 0..8 {
        let mut random = Random::new(&[seed]);
        let (length, mut documents) = (3 + random.below(40), documents(&mut random, 300, 60));
        let (window, stride) = (length - 2, 1 + random.below(length - 2));
        if seed == 0 {
            documents.insert(7, (0..400_000).map(|at| at % WORDS).collect()); // Several blocks.
        }
        let sandbox = sandbox_with(&documents);
        let write = |flags: &str| {
            let storage = ["", "--no-gather", "--compression gzip"][seed as usize % 3];
            let line = command(&format!(
                "out --json --max-shard-size 1 --max-seq-length {length} {storage} {flags}"
            ));
            let counts = sandbox.run(&line).ok().json()["counts"].clone();
            let parts = ["tokens", "special_tokens", "repeated_tokens", "padding"]
                .map(|key| counts[key].as_u64().unwrap());
            assert_eq!(counts["slots"], parts.iter().sum::<u64>());
            assert_eq!(counts["tokens"], documents.iter().map(Vec::len).sum::<usize>());
            restored_units(&sandbox.path("out"))
        };

        let mut pieces: Vec<_> =
            documents.iter().flat_map(|ids| ids.chunks(window).map(framed)).collect();
        assert!(write("--packing pad") == pieces, "seed {seed}");
        let mut packed = write("--packing documents");
        packed.sort();
        pieces.sort();
        assert!(packed == pieces, "seed {seed}");

        let joined: Vec<u32> = documents.iter().flat_map(|ids| framed(ids)).collect();
        assert!(write("--packing concat").iter().eq(joined.chunks(length)), "seed {seed}");

        let windows = documents.iter().flat_map(|ids| {
            let starts = (0..=ids.len().saturating_sub(window).div_ceil(stride))
                .map(move |index| index * stride);
            starts.map(move |start| framed(&ids[start..ids.len().min(start + window)]))
        });
        assert!(
            write(&format!("--packing pad --stride {stride}")).into_iter().eq(windows),
            "seed {seed}"
        );
    }
}

#[test]
fn masks_have_the_right_rates_and_spare_special_tokens() {
    let sandbox = sandbox_with(&documents(&mut Random::new(&[1]), 20_000, 30));
    for flags in ["out", "out --whole-word"] {
        sandbox.run(&command(&format!("{flags} --max-seq-length 48"))).ok();
        let (mut candidates, mut fates) = (0.0, [0.0; 3]);
        for mut row in rows(&sandbox.path("out")) {
            let (seen, targets) = (row.ids.clone(), row.targets.clone());
            row.restore();
            candidates += row.ids.iter().filter(|&&id| id < MASK).count() as f64;
            assert!((1..=8).contains(&targets.len()));
            for target in &targets {
                let id = seen[target.position];
                assert!(target.label < MASK && id <= MASK);
                fates[if id == MASK { 0 } else { 1 + usize::from(id == target.label) }] += 1.0;
            }
            let is_target = |at: usize| targets.iter().any(|target| target.position == at);
            let mut continuations = (1..seen.len()).filter(|&at| row.ids[at] == CONTINUATION);
            assert!(flags == "out" || continuations.all(|at| is_target(at) == is_target(at - 1)));
        }
        let targets: f64 = fates.iter().sum();
        assert!((targets / candidates - 0.15).abs() < 0.001, "{}", targets / candidates);
        for (count, share) in fates.into_iter().zip([0.8, 0.1, 0.1]) {
            assert!((count / targets - share).abs() < 0.006, "{fates:?}");
        }
    }
}

#[test]
fn short_rows_get_a_target_and_spellings_stay_text() {
    let sandbox = sandbox_with(&[]);
    sandbox.write("text.txt", "w1\n[MASK]\n\u{200b}\n");
    let counts = &sandbox
        .run(&command("out --packing pad --json"))
        .exits(0, &["% of the tokens are unknown"])
        .json()["counts"];
    assert!(
        counts["documents"] == 2 && counts["empty_documents"] == 1 && counts["unknown_tokens"] == 3
    );
    let rows = rows(&sandbox.path("out"));
    assert!(
        rows[0].targets.len() == 1 && rows[1].targets.is_empty() && !rows[1].ids.contains(&MASK)
    );
}

#[test]
fn the_bytes_are_the_same_with_any_threads_and_after_a_kill_or_a_full_disk() {
    let sandbox = sandbox_with(&documents(&mut Random::new(&[2]), 30_000, 50));
    let line = |rest: &str| command(&format!("{rest} --max-shard-size 1"));
    sandbox.run(&line("one --threads 1")).ok();
    sandbox.run(&line("four --threads 4")).ok();
    assert!(sandbox.files("one").len() > 12 && sandbox.files("one") == sandbox.files("four"));
    sandbox.run(&line("four")).exits(0, &["up to date"]);

    // Compressing is slow enough for the kill to land in the middle.
    sandbox.run(&line("whole --compression gzip")).ok();
    let mut child =
        sandbox.command(&line("killed --compression gzip --threads 1")).spawn().unwrap();
    while !sandbox.path("killed/shard-00001.h5").exists() && child.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(
        Folder::list(&sandbox.path("killed")).err().unwrap().to_string().contains("unfinished")
    );
    sandbox.run(&line("killed --compression gzip")).exits(0, &["of the interrupted run"]);
    assert!(sandbox.files("killed") == sandbox.files("whole"));

    sandbox.limited("-f 500", &line("killed")).fails(&["cannot write", "free space"]);
    assert!(sandbox.tree("killed") == sandbox.tree("whole"));
    sandbox.run(&line("killed")).ok();
    assert!(sandbox.files("killed") == sandbox.files("one"));

    sandbox.run(&command("killed")).ok();
    assert_eq!(Folder::list(&sandbox.path("killed")).unwrap().shards.len(), 1, "no stale shard");
}

#[test]
fn it_says_what_it_will_do_and_what_it_cannot() {
    let sandbox = sandbox_with(&[vec![1; 200]]);
    sandbox
        .run(&command("out --packing pad --stride 1 --whole-word"))
        .exits(0, &["75 rows, 94.80 kB", "--whole-word changes"]);
    sandbox.run(&command("out --stride 4")).fails(&["--packing pad"]);
    sandbox.run(&command("out --packing pad --stride 127")).fails(&["would be skipped"]);
    sandbox.run(&command("out --max-predictions-per-seq 128")).fails(&["--no-gather"]);
    sandbox.write("theirs/other.h5", "precious");
    sandbox.run(&command("theirs")).fails(&["other.h5", "did not write"]);
    for (vocabulary, cause) in [
        (format!("{SPECIALS}a\nb\na\n"), "\"a\" is listed twice"),
        (format!("{SPECIALS}a\n\nb\n"), "is empty"),
        (format!("{SPECIALS}a\rb\n"), "line break"),
        (SPECIALS.replace("[MASK]", "a"), "\"[MASK]\" is missing"),
        ("{\"[PAD]\": 0}".into(), "is JSON"),
    ] {
        sandbox.write("vocab.txt", vocabulary);
        sandbox.run(&command("new")).fails(&["vocab.txt", cause, "vocab-check"]);
    }
}

#[test]
fn a_wrong_input_leaves_the_last_shards_in_place() {
    let sandbox = Sandbox::with_shards(20, "");
    let before = sandbox.tree("shards");
    sandbox.write("latin.txt", b"caf\xe9\n");
    sandbox.write("table.csv", "id,body\n1,a\n");
    sandbox.write("nothing.txt", "\u{200b}\n");
    sandbox.write("late.txt", [testkit::corpus(6000).repeat(8).as_bytes(), b"caf\xe9\n"].concat());
    for (input, cause) in [
        ("latin.txt", "latin.txt:1: the byte 0xE9"),
        ("table.csv", "no column is named \"text\""),
        ("nothing.txt", "empty once it is normalized"),
        ("late.txt --max-shard-size 1", "late.txt:48001: the byte 0xE9"),
    ] {
        sandbox
            .run(&format!("shard-writer {input} --tokenizer vocab --output-dir shards"))
            .fails(&[cause]);
        assert!(sandbox.tree("shards") == before, "{input}");
    }
}

#[test]
fn the_old_shards_go_first_only_on_a_disk_that_cannot_hold_both() {
    let sandbox = Sandbox::with_shards(20, "");
    let line =
        |dir: &str| format!("shard-writer text.txt --tokenizer vocab --seed 1 --output-dir {dir}");
    let full = Fault { operation: "write", path: ".h5", errno: NO_SPACE, ..Fault::default() };
    let message = sandbox
        .faulty(full, &line("new"))
        .unwrap()
        .fails(&["cannot write: No space left on device"])
        .stderr;
    assert!(!message.contains("errno"), "{message}");
    sandbox.run(&line("new")).ok();
    sandbox.faulty(full, &line("shards")).unwrap().exits(0, &["cannot hold both"]);
    assert!(sandbox.tree("shards") == sandbox.tree("new"));
}

#[test]
fn lost_text_is_measured_in_characters() {
    let sandbox = sandbox_with(&[]);
    sandbox.write("text.txt", format!("{}\n{}\nxyz\n", ["w1"; 299].join(" "), "w".repeat(101)));
    let warning =
        "10.10% of the characters become the unknown token in words over the limit of 100";
    let counts = &sandbox.run(&command("out --json")).exits(0, &[warning]).json()["counts"];
    assert!(counts["overlong_characters"] == 101 && counts["unknown_characters"] == 3);
}

#[test]
fn a_tokenizer_in_the_output_folder_is_used_again_but_not_replaced() {
    let sandbox = Sandbox::with_file("text.txt", "a cat\n".repeat(9));
    sandbox.run("vocab-train text.txt --output-dir vocab --vocab-size 100 --replace c=k").ok();
    let write = "shard-writer text.txt --output-dir out --tokenizer";
    sandbox.run(&format!("{write} vocab")).ok();
    sandbox.run(&format!("{write} out --max-seq-length 16")).ok();
    sandbox.run(&format!("{write} out/vocab.txt --max-seq-length 16")).exits(0, &["up to date"]);
    sandbox.edit("out/vocab.txt", |list| list.extend(b"dog\n"));
    let before = sandbox.files("out");
    sandbox.run(&format!("{write} out/vocab.txt")).fails(&["is an input"]);
    assert!(sandbox.files("out") == before);
}
