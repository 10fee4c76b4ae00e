//! An interrupted run goes on from its bookmark, and ends with the bytes of an unbroken one.

use testkit::faults::Fault;
use testkit::{SPECIALS, Sandbox};
use toolkit::random::Random;

/// Short documents around one that spans several shards and blocks, and a table of pairs.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::default();
    let words = String::from_iter((0..200).map(|id| format!("word{id}\n")));
    sandbox.write("vocab.txt", format!("{SPECIALS}unused\n{words}"));
    let mut random = Random::new(&[1]);
    let mut text = |most: usize| {
        let length = most / 2 + random.below(most / 2);
        String::from_iter((0..length).map(|_| format!("word{} ", random.below(200))))
    };
    let lengths = (0..12_000).map(|number| if number == 3000 { 700_000 } else { 60 });
    sandbox.write("text.txt", String::from_iter(lengths.map(|most| text(most) + "\n")));
    let pairs = (0..7000).map(|number| format!("{}\t{}\t{}\n", text(6), text(40), number % 2));
    sandbox.write("pairs.tsv", String::from_iter(pairs));
    sandbox
}

fn line(job: &str, dir: &str) -> String {
    format!("shard-writer {job} --tokenizer vocab.txt --max-shard-size 1 --output-dir {dir}")
}

fn interrupt(sandbox: &Sandbox, job: &str, dir: &str) {
    let fault = Fault {
        operation: "rename",
        path: "shard-00006.h5",
        script: "kill -KILL $PPID",
        ..Fault::default()
    };
    assert_eq!(sandbox.faulty(fault, &line(job, dir)).unwrap().code, None);
}

const GOES_ON: &str = "going on after the interrupted run's first 4 shards";

#[test]
fn every_packing_goes_on_to_the_same_bytes() {
    let sandbox = sandbox();
    let jobs = [
        "text.txt",
        "text.txt --packing concat",
        "text.txt --packing pad --stride 100",
        "pairs.tsv --task relevance",
    ];
    for (number, job) in jobs.into_iter().enumerate() {
        let [whole, killed] = ["whole", "killed"].map(|name| format!("{name}-{number}"));
        sandbox.run(&line(job, &whole)).ok();
        interrupt(&sandbox, job, &killed);
        sandbox.run(&line(job, &killed)).exits(0, &[GOES_ON, "kept 6 shard(s)"]);
        assert!(sandbox.tree(&killed) == sandbox.tree(&whole), "{job}");
    }
}

#[test]
fn a_bookmark_spares_the_encoding_unless_the_job_or_a_shard_before_it_has_changed() {
    let sandbox = sandbox();
    // No text has the token "unused", so its count can only come from the bookmark.
    let takes_the_bookmark = |dir: &str, job: &str, spoil: &dyn Fn()| {
        interrupt(&sandbox, "text.txt", dir);
        sandbox
            .edit_json(&format!("{dir}/unfinished.json"), |own| own["occurrences"][5] = 7.into());
        spoil();
        sandbox.run(&line(job, dir)).ok();
        sandbox.run(&format!("hdf5-loader inspect {dir}")).ok();
        sandbox.json(&format!("{dir}/token_counts.json"))["counts"][5] == 7
    };
    assert!(takes_the_bookmark("same", "text.txt", &|| ()));
    assert!(!takes_the_bookmark("seeded", "text.txt --seed 9", &|| ()));
    assert!(!takes_the_bookmark("torn", "text.txt", &|| sandbox.write("torn/unfinished.json", "{")));
    assert!(!takes_the_bookmark("cut", "text.txt", &|| sandbox.write("cut/shard-00002.h5", "")));
    assert!(sandbox.tree("cut") == sandbox.tree("torn"));
}
