//! Random commands and settings on one folder, some beside a live run. `BERTSMITH_SEQUENCES` runs more of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};
use testkit::{Ran, Sandbox};
use toolkit::random::Random;

use crate::live::during;
use crate::{sandbox, split_source, state, status};

const CALLS: usize = 12;
const COMMANDS: [&str; 10] = [
    "prep",
    "train",
    "train",
    "prep train",
    "prep train",
    "compare",
    "compare",
    "train compare",
    "status",
    "",
];
/// Each key with its values. The empty value clears it.
const SETTINGS: [(&str, &[&str]); 7] = [
    ("corpus", &["a.txt", "b.txt", "b.txt"]),
    ("clean", &["true", ""]),
    ("corpus-split.seed", &["1", "2", ""]),
    ("vocab-train.vocab-size", &["130", "140", ""]),
    ("learning-rate", &["0.001", "0.002"]),
    ("max-steps", &["3", "4", "5"]),
    ("seed", &["1", "2"]),
];

type Settings = BTreeMap<String, String>;

struct Call {
    changes: Settings,
    overwrites: bool,
    commands: &'static str,
}

impl Call {
    fn random(random: &mut Random) -> Self {
        let count = random.below(3);
        let changes = (0..count).map(|_| {
            let (key, values) = *random.pick(&SETTINGS);
            (key.to_owned(), (*random.pick(values)).to_owned())
        });
        let changes = Settings::from_iter(changes);
        Self {
            changes,
            overwrites: random.below(4) == 0,
            commands: COMMANDS[random.below(COMMANDS.len())],
        }
    }

    fn line(&self) -> String {
        let settings = self.changes.iter().map(|(key, value)| format!("{key}={value} "));
        let overwrite = if self.overwrites { "overwrite=1 " } else { "" };
        format!("bertsmith {}{overwrite}{}", String::from_iter(settings), self.commands)
    }

    fn applied_to(&self, settings: &Settings) -> Settings {
        let all = Settings::from_iter(settings.clone().into_iter().chain(self.changes.clone()));
        all.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }
}

/// What the test knows of the folder.
struct Folder {
    sandbox: Sandbox,
    settings: Settings,
    /// The documents that the model was trained on.
    seen: BTreeSet<String>,
    /// How often each property was put to the test.
    cases: BTreeMap<&'static str, usize>,
}

impl Folder {
    fn remembered(&self) -> Settings {
        let status = status(&self.sandbox);
        let words =
            status["settings"].as_str().unwrap().split(' ').filter_map(|word| word.split_once('='));
        words.map(|(key, value)| (key.into(), value.into())).collect()
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.sandbox.path("work").join(name)).ok()
    }

    fn count(&mut self, case: &'static str) {
        *self.cases.entry(case).or_default() += 1;
    }

    fn call(&mut self, call: &Call, beside: Option<Call>) {
        let kept = [
            "model/model.safetensors",
            "model/metrics.csv",
            "split/train.txt",
            "shards/train/shard-00000.h5",
        ];
        let [weights, log, text, shards] = kept.map(|name| self.read(name));
        let ran = self.run(call, beside);
        assert!(
            ran.code == Some(0) || (ran.code == Some(2) && ran.stderr.contains("error: ")),
            "{ran:?}"
        );
        let succeeded = ran.code == Some(0);

        if weights.is_some() && !call.overwrites {
            // The run may have grown longer, but it has not started again.
            let grown = self.read(kept[1]).unwrap();
            let steps =
                |log: &[u8]| String::from_utf8_lossy(log).lines().take(3).collect::<String>();
            assert_eq!(steps(&grown), steps(log.as_ref().unwrap()));
            assert!(self.read(kept[0]) == weights || grown.len() > log.unwrap().len());
            assert!(self.read(kept[2]) == text && self.read(kept[3]) == shards, "{ran:?}");
            self.count(if succeeded { "model kept" } else { "refused" });
        }

        let (wanted, remembered) = (call.applied_to(&self.settings), self.remembered());
        if call.commands == "status" {
            assert_eq!(remembered, self.settings);
            assert!(wanted == remembered || ran.stderr.contains("not remembered"), "{ran:?}");
        } else {
            assert!(remembered == wanted || (!succeeded && remembered == self.settings), "{ran:?}");
        }
        self.settings = remembered;
        if self.read(kept[2]) != text {
            // A prepared corpus gives way only to the one that the settings name.
            self.check_text();
        }
        if self.read(kept[0]) != weights {
            self.seen =
                self.sandbox.read("work/split/train.txt").lines().map(String::from).collect();
        }
        if succeeded && (call.commands.contains("prep") || call.commands.contains("train")) {
            self.check_text();
            self.check_vocabulary();
        }
        if succeeded && call.commands.contains("train") {
            self.check_model();
        }
        if succeeded && call.commands.contains("compare") {
            self.check_comparison();
        }
    }

    /// A call beside a live run is refused unless it changes nothing of the pretraining.
    fn run(&mut self, call: &Call, beside: Option<Call>) -> Ran {
        let line = call.line();
        println!("{line}");
        let Some(other) = beside else { return self.sandbox.run(&line) };
        println!("  and beside it: {}", other.line());
        let script = format!("{} > beside.txt 2>&1; echo status $? >> beside.txt", other.line());
        let Some(ran) = during(&self.sandbox, &line, &script) else {
            // No step was trained, so the call is as good as new.
            return self.sandbox.run(&line);
        };
        let (printed, settings) =
            (self.sandbox.read("beside.txt"), call.applied_to(&self.settings));
        let changes = other.applied_to(&settings) != settings && other.commands != "status";
        let is_refused =
            changes || other.commands.contains("prep") || other.commands.contains("train");
        assert_eq!(printed.contains("a run is live"), is_refused, "{printed}");
        assert!(!is_refused || printed.ends_with("status 2\n"), "{printed}");
        self.count("beside a live run");
        ran.ok()
    }

    /// Asserts that `found` is the number that `key` is set to, or else `default`.
    #[track_caller]
    fn assert_in_effect(&self, key: &str, found: &Value, default: Option<u64>) {
        let set = self.settings.get(key).map(|value| serde_json::from_str(value).unwrap());
        if let Some(expected) = set.or(default.map(|default| json!(default))) {
            assert_eq!(*found, expected, "{key}");
        }
    }

    fn check_text(&self) {
        let mut source = split_source(&self.sandbox);
        assert_eq!(source == "clean", self.settings.contains_key("clean"));
        if source == "clean" {
            source = self.sandbox.json("work/clean/clean.json")["inputs"][0]["name"].clone();
        }
        assert_eq!(source, self.settings["corpus"]);
        let split = self.sandbox.json("work/split/split.json");
        self.assert_in_effect("corpus-split.seed", &split["settings"]["seed"], Some(42));
    }

    fn check_vocabulary(&self) {
        let vocabulary = self.sandbox.json("work/vocab/vocab_manifest.json");
        self.assert_in_effect(
            "vocab-train.vocab-size",
            &vocabulary["settings"]["vocab_size"],
            Some(150),
        );
    }

    fn check_model(&mut self) {
        let state = state(&self.sandbox, "work");
        self.assert_in_effect("learning-rate", &state["settings"]["learning_rate"], None);
        self.assert_in_effect("seed", &state["settings"]["seed"], None);
        self.assert_in_effect("max-steps", &state["global_step"], Some(2));
        assert!(
            self.sandbox.read("work/split/train.txt").lines().all(|line| self.seen.contains(line))
        );
        self.count("trained");
    }

    fn check_comparison(&mut self) {
        let held_out = self.sandbox.read("work/split/validation.txt");
        let unseen = held_out.lines().filter(|line| !self.seen.contains(*line));
        let unseen_bytes: usize = unseen.map(|line| line.len() + 1).sum();
        let scored = self.sandbox.json("work/compare/compare.json")["text_bytes"].as_u64();
        assert!(scored.unwrap_or(0) <= unseen_bytes as u64);
        self.count("compared");
    }
}

#[test]
fn no_sequence_of_calls_loses_work_ignores_a_setting_or_scores_seen_text() {
    let sequences = std::env::var("BERTSMITH_SEQUENCES").map_or(6, |count| count.parse().unwrap());
    let mut cases = BTreeMap::new();
    for seed in 0..sequences {
        println!("seed {seed}");
        let mut random = Random::new(&[seed]);
        let mut folder =
            Folder { sandbox: sandbox(), settings: Settings::new(), seen: BTreeSet::new(), cases };
        folder.sandbox.run("bertsmith corpus=a.txt recipe=small.toml prep").ok();
        folder.settings = folder.remembered();
        for _ in 0..CALLS {
            let call = Call::random(&mut random);
            let is_live = call.commands.contains("train") && random.below(2) == 0;
            folder.call(&call, is_live.then(|| Call::random(&mut random)));
        }
        cases = folder.cases;
    }
    println!("{cases:?}");
    assert_eq!(cases.len(), 5, "{cases:?}");
}
