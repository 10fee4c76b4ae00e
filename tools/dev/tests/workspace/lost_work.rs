//! The text tools and the loader under failing reads, edited outputs and inputs that change.

use testkit::Sandbox;
use testkit::faults::{Fault, NO_SPACE};

const TOOLS: [(&str, &str, &str); 3] = [
    ("corpus-split text.txt --validation-fraction 0.25", "split", "train.txt"),
    ("vocab-train text.txt --vocab-size 150", "vocab", "vocab.txt"),
    ("shard-writer text.txt --tokenizer model", "shards", "tokenizer_config.json"),
];

#[test]
fn a_corpus_that_changes_after_it_is_hashed_stops_the_tool() {
    for (command, ..) in TOOLS {
        let (sandbox, line) = (Sandbox::with_format(1), format!("{command} --output-dir new"));
        let script = "head -20 text.txt > start && cat start > text.txt";
        let second_open =
            Fault { operation: "open", path: "text.txt", nth: 2, script, ..Fault::default() };
        sandbox
            .faulty(second_open, &line)
            .unwrap()
            .fails(&["text.txt: has changed while it was being read"]);
        assert!(!sandbox.run(&line).ok().stdout.contains("up to date"));
    }
}

#[test]
fn an_output_that_someone_edited_is_kept() {
    for (command, dir, file) in TOOLS {
        let (sandbox, path) = (Sandbox::with_format(1), format!("{dir}/{file}"));
        for (edit, kept) in [("mine", "changed"), ("mine again", "changed-2")] {
            sandbox.write(&path, edit);
            sandbox
                .run(&format!("{command} --output-dir {dir}"))
                .exits(0, &[&format!("kept as {path}.{kept}")]);
            assert_eq!(sandbox.read(&format!("{path}.{kept}")), edit);
        }
    }
}

#[test]
fn an_edited_shard_is_kept() {
    let sandbox = Sandbox::with_shards(12, "");
    sandbox.write("shards/shard-00000.h5", "mine");
    sandbox.run("shard-writer text.txt --tokenizer vocab --output-dir shards").ok();
    assert_eq!(sandbox.read("shards/shard-00000.h5.changed"), "mine");
    sandbox.run("hdf5-loader verify shards").ok();
}

#[test]
fn a_result_that_replaces_another_keeps_its_permissions() {
    let commands = TOOLS.map(|(command, ..)| command);
    for command in commands.into_iter().chain(["corpus-clean text.txt"]) {
        let (sandbox, line) = (Sandbox::with_format(1), format!("{command} --output-dir new"));
        sandbox.run(&line).ok();
        let before = sandbox.files("new");
        let names = Vec::from_iter(before.keys().map(|name| format!("new/{name}")));
        names.iter().for_each(|name| sandbox.set_mode(name, 0o600));
        sandbox.edit("text.txt", |text| text.extend(b"\nOne more line about an owl.\n"));
        sandbox.run(&line).ok();
        assert!(sandbox.files("new") != before);
        for name in &names {
            assert_eq!(sandbox.mode(name), 0o600, "{name}, after {line}");
        }
    }
}

#[test]
fn a_full_disk_leaves_the_last_vocabulary_whole() {
    let sandbox = Sandbox::with_format(1);
    let line = |size: u32| format!("vocab-train text.txt --output-dir new --vocab-size {size}");
    sandbox.run(&line(150)).ok();
    let before = sandbox.files("new");
    let full = Fault { operation: "write", path: "vocab.txt", errno: NO_SPACE, ..Fault::default() };
    sandbox.faulty(full, &line(140)).unwrap().fails(&["No space left"]);
    assert!(sandbox.files("new") == before);
}

#[test]
fn an_input_in_the_output_folder_is_refused_also_through_a_link() {
    for (command, dir, file) in TOOLS {
        let sandbox = Sandbox::with_format(1);
        sandbox.write("corpus/a.txt", "text");
        std::os::unix::fs::symlink(
            sandbox.path(&format!("{dir}/{file}")),
            sandbox.path("corpus/b.txt"),
        )
        .unwrap();
        let line = format!("{} --output-dir {dir}", command.replace("text.txt", "corpus"));
        sandbox.run(&line).fails(&["b.txt: is an input"]);
    }
}

#[test]
fn a_failed_read_is_named_and_changes_nothing() {
    let lines = TOOLS.map(|(command, dir, _)| format!("{command} --output-dir {dir}"));
    for line in
        lines.iter().map(String::as_str).chain(["hdf5-loader dump shards", "vocab-check model"])
    {
        let sandbox = Sandbox::with_format(1);
        sandbox.run(line).ok();
        let (expected, before) = (sandbox.run(line).ok().stdout, sandbox.tree(""));
        let faulty = (1..).map_while(|nth| sandbox.faulty(Fault { nth, ..Fault::default() }, line));
        let mut failures = 0;
        for ran in faulty {
            assert!(sandbox.tree("") == before, "{ran:?}");
            if ran.code != Some(0) || ran.stdout != expected {
                assert!(
                    !ran.stderr.contains("damaged") && !ran.stderr.contains("has changed"),
                    "{ran:?}"
                );
                ran.fails(&["Input/output error"]);
                failures += 1;
            }
        }
        assert!(failures > 10, "{line}");
    }
}

#[test]
fn a_shard_that_cannot_be_locked_is_not_called_damaged() {
    let sandbox = Sandbox::with_format(1);
    let writer = std::fs::File::open(sandbox.path("shards/shard-00000.h5")).unwrap();
    writer.lock().unwrap();
    sandbox.run("hdf5-loader dump shards").ok();
    let locking =
        sandbox.command("hdf5-loader dump shards").env("HDF5_USE_FILE_LOCKING", "TRUE").output();
    testkit::Ran::from(locking.unwrap()).fails(&["cannot be locked", "HDF5_USE_FILE_LOCKING"]);
}
