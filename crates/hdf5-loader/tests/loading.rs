//! The stream's promises, through the library, and the command's answers to damage.

use hdf5_loader::{Batch, Dataset, LastBatch, Loader, Masking, Settings, State};
use testkit::{SPECIALS, Sandbox};
use toolkit::random::Random;

const FIRST_ID: usize = 5;

/// Folders in which each row repeats a token of its own: the row's number, counted over all.
fn numbered(sizes: &[usize]) -> (Sandbox, Vec<Dataset>) {
    let words = String::from_iter((0..1000).map(|n| format!("w{n}\n")));
    let sandbox = Sandbox::with_file("vocab.txt", format!("{SPECIALS}{words}"));
    let mut rows = (0..).map(|n| format!("w{n} ").repeat(20) + "\n");
    // Rows this wide make several shards.
    let write = "shard-writer text.txt --tokenizer vocab.txt --packing pad --max-seq-length 2048 \
                 --max-shard-size 1 --no-gather";
    let datasets = sizes.iter().enumerate().map(|(index, &size)| {
        sandbox.write("text.txt", String::from_iter(rows.by_ref().take(size)));
        sandbox.run(&format!("{write} --output-dir {index}")).ok();
        Dataset::open(sandbox.path(&index.to_string())).unwrap()
    });
    let datasets = datasets.collect();
    (sandbox, datasets)
}

fn numbers(batch: Batch) -> Vec<usize> {
    let labels = batch
        .labels
        .rows()
        .into_iter()
        .filter_map(|row| row.iter().copied().find(|&label| label >= 0));
    labels.map(|label| label as usize - FIRST_ID).collect()
}

fn loader(datasets: &[Dataset], batch_size: usize, change: impl FnOnce(&mut Settings)) -> Loader {
    let mut settings = Settings::new(batch_size);
    change(&mut settings);
    Loader::new(datasets.into(), settings).unwrap()
}

fn stream(loader: &Loader, rows: usize) -> Vec<usize> {
    loader.map_batches(numbers).flat_map(Result::unwrap).take(rows).collect()
}

fn sorted(rows: &[usize]) -> Vec<usize> {
    let mut rows = rows.to_vec();
    rows.sort_unstable();
    rows
}

#[test]
fn each_row_comes_once_an_epoch_across_any_ranks_and_workers() {
    let (_sandbox, datasets) = numbered(&[101]);
    let reference = stream(&loader(&datasets, 1, |_| {}), 303);
    assert!(reference.chunks(101).all(|epoch| sorted(epoch) == Vec::from_iter(0..101)));
    assert!(reference[..101] != reference[101..202] && !reference[..101].is_sorted());
    assert_ne!(stream(&loader(&datasets, 1, |settings| settings.seed = 1), 303), reference);

    for seed in 0..24 {
        let mut random = Random::new(&[seed]);
        let (size, ranks) = (1 + random.below(20), 1 + random.below(4));
        let last = [LastBatch::Carry, LastBatch::Short, LastBatch::Pad][seed as usize % 3];
        let mut streams = Vec::from_iter((0..ranks).map(|rank| {
            let change = |settings: &mut Settings| {
                (settings.rank, settings.world_size, settings.last_batch) = (rank, ranks, last);
                (settings.num_workers, settings.prefetch_factor) =
                    (random.below(4), random.below(3));
            };
            loader(&datasets, size, change).batches()
        }));
        let mut seen = Vec::new();
        while seen.len() < 303 {
            let epoch = seen.len() / 101;
            for batch in streams.iter_mut().map(|stream| stream.next().unwrap().unwrap()) {
                assert!(last == LastBatch::Short || batch.input_ids.nrows() == size);
                seen.extend(numbers(batch));
            }
            assert!(
                last == LastBatch::Carry || seen.len() <= 101 * (epoch + 1),
                "a step stays in its epoch"
            );
        }
        assert_eq!(seen[..303], reference, "seed {seed}");
    }
}

#[test]
fn a_state_saved_anywhere_continues_with_the_same_batches() {
    let (_sandbox, datasets) = numbered(&[23, 9]);
    for last in [LastBatch::Carry, LastBatch::Short, LastBatch::Pad] {
        let change = |settings: &mut Settings| {
            (settings.last_batch, settings.masking, settings.num_workers) =
                (last, Masking::Dynamic(0.4), 2);
            (settings.weights, settings.num_samples) = (Some(vec![0.3, 0.7]), Some(19));
        };
        let mut batches = loader(&datasets, 5, change).batches();
        let run = (0..16).map(|_| {
            (serde_json::to_string(&batches.state()).unwrap(), batches.next().unwrap().unwrap())
        });
        let (states, expected): (Vec<String>, Vec<Batch>) = run.unzip();
        assert!(expected[0].labels.row(0).iter().filter(|&&label| label >= 0).count() == 8);
        for (at, state) in states.iter().enumerate() {
            let state: State = serde_json::from_str(state).unwrap();
            let resumed = loader(&datasets, 5, change).restore(&state).unwrap().batches();
            assert!(
                resumed
                    .map(Result::unwrap)
                    .zip(&expected[at..])
                    .all(|(found, expected)| found == *expected)
            );
            let rest: Vec<usize> = expected[at..].iter().cloned().flat_map(numbers).collect();
            assert_eq!(
                stream(&loader(&datasets, 3, change).restore(&state).unwrap(), rest.len()),
                rest
            );
        }
    }
}

#[test]
fn a_stream_by_source_resumes_at_every_step() {
    let (_sandbox, datasets) = numbered(&[23, 2, 9]);
    for seed in 0..24 {
        let mut random = Random::new(&[seed]);
        let mut settings = Settings::new(1 + random.below(6));
        (settings.seed, settings.shuffle) = (seed, seed % 3 > 0);
        let weights = Vec::from_iter((0..3).map(|_| 1.0 + random.below(5) as f64));
        settings.weights = Some(weights).filter(|_| seed % 2 > 0);
        let bucket = 1 + random.below(4) as u64;
        let loader = Loader::by_source(datasets.clone(), settings, bucket).unwrap();
        let steps = |loader: &Loader, count| {
            Vec::from_iter(loader.map_batches(numbers).map(Result::unwrap).take(count))
        };
        let (expected, mut position) = (steps(&loader, 40), 0);
        for following in expected.windows(5) {
            assert_eq!(steps(&loader.seek(position), 5), following, "seed {seed}, row {position}");
            position += following[0].len() as u64;
        }
    }
}

#[test]
fn a_far_position_is_a_seek_and_changes_are_refused_by_name() {
    let (_sandbox, datasets) = numbered(&[50, 50]);
    let far = loader(&datasets[..1], 4, |_| {}).seek(1_000_000_000_000);
    assert_eq!(sorted(&stream(&far, 50)), Vec::from_iter(0..50));
    let state = far.batches().state();
    let refusal = |dataset: &Dataset, change: fn(&mut Settings)| {
        let changed = loader(std::slice::from_ref(dataset), 4, change);
        changed.restore(&state).err().unwrap().to_string()
    };
    let (same, other) = (&datasets[0], &datasets[1]);
    assert!(refusal(other, |_| {}).contains("with data"));
    assert!(refusal(&same.clone().with_subset("0-0.5").unwrap(), |_| {}).contains("data_subset"));
    assert!(refusal(same, |settings| settings.seed = 7).contains("seed 42"));
    assert!(refusal(same, |settings| settings.shuffle = false).contains("shuffle"));
    assert!(refusal(same, |settings| settings.num_samples = Some(9)).contains("num_samples"));
    assert!(refusal(same, |settings| settings.masking = Masking::Dynamic(0.1)).contains("masking"));
}

#[test]
fn shares_follow_the_weights_and_subsets_keep_their_rows() {
    let (_sandbox, datasets) = numbered(&[60, 7, 33]);
    assert_eq!(sorted(&stream(&loader(&datasets, 8, |_| {}), 100)), Vec::from_iter(0..100));
    for seed in 0..12 {
        let mut random = Random::new(&[seed]);
        let weights = [random.below(3) as f64, 0.01 + random.unit(), random.unit()];
        let rows =
            stream(&loader(&datasets, 8, |settings| settings.weights = Some(weights.into())), 400);
        for (range, weight) in [0..60, 60..67, 67..100].into_iter().zip(weights) {
            let own: Vec<usize> = rows.iter().copied().filter(|row| range.contains(row)).collect();
            assert!(
                (own.len() as f64 - 400.0 * weight / weights.iter().sum::<f64>()).abs() <= 2.0,
                "seed {seed}"
            );
            assert!(
                own.chunks_exact(range.len())
                    .all(|pass| sorted(pass) == Vec::from_iter(range.clone()))
            );
        }
    }
    let subset = datasets[0].clone().with_subset("0.1-0.15, 0.96-1.0").unwrap();
    assert_eq!(
        stream(&loader(&[subset], 4, |settings| settings.shuffle = false), 7),
        [6, 7, 8, 57, 58, 59, 6]
    );
    for bad in ["0.5-0.6,0.1-0.2", "0.2-1.5", "half", "0.501-0.502", "nan-1"] {
        assert!(datasets[0].clone().with_subset(bad).is_err(), "{bad}");
    }
}

#[test]
fn the_command_inspects_dumps_and_refuses() {
    let (sandbox, _) = numbered(&[50, 3]);
    let report = sandbox.run("hdf5-loader inspect 0 1 --json").ok().json();
    assert!(report["n_examples"] == 53 && report["max_seq_length"] == 2048);
    assert!(
        report["folders"][0]["tokens"] == 1100
            && report["folders"][0]["unit_lengths"][0]["units"] == 50
    );
    let dumped = sandbox
        .run("hdf5-loader dump 0 --no-shuffle --start 41 --num-samples 2")
        .exits(0, &["41: [CLS]", "→w42}"]);
    assert_eq!(dumped.stdout.lines().count(), 2);
    assert_eq!(sandbox.run("hdf5-loader bench 0 --batch-size 10 --json").ok().json()["rows"], 50);
    sandbox.run("hdf5-loader bench 0 1 --weights 0,0").fails(&["sum to zero"]);
    sandbox.run("hdf5-loader bench 0 1 --weights 1").fails(&["1 weights for 2"]);
    sandbox.run("hdf5-loader inspect nowhere").fails(&["nowhere", "No such file"]);
    sandbox.write("other.txt", format!("{SPECIALS}x\n"));
    sandbox.run("hdf5-loader dump 0 --tokenizer other.txt").fails(&["another tokenizer", "id 5"]);

    std::fs::copy(sandbox.path("1/shard-00000.h5"), sandbox.path("0/stale.h5")).unwrap();
    sandbox.run("hdf5-loader inspect 0").fails(&["stale.h5", "not listed"]);
    sandbox.edit("1/shard-00000.h5", |bytes| bytes.truncate(9000));
    sandbox.run("hdf5-loader inspect 1").fails(&["shard-00000.h5", "truncated"]);
    sandbox.run("hdf5-loader verify 1").exits(1, &["shard-00000.h5", "truncated"]);
    sandbox.edit_json("1/data_params.json", |params| {
        drop(params.as_object_mut().unwrap().remove("format_version"))
    });
    sandbox.run("hdf5-loader inspect 1").fails(&["shard-00000.h5", "truncated"]);
    for marker in ["0/data_params.json", "0/.bertsmith"] {
        std::fs::remove_file(sandbox.path(marker)).unwrap();
        sandbox.run("hdf5-loader inspect 0").fails(&["unfinished", "data_params.json"]);
    }
}

#[test]
fn verify_finds_any_flipped_byte() {
    let (sandbox, mut random) = (Sandbox::with_shards(50, ""), Random::new(&[0]));
    sandbox.run("hdf5-loader verify shards").exits(0, &["0 fault(s); 6 file(s) hashed"]);
    for round in 0..40 {
        let name = ["shards/shard-00000.h5", "shards/vocab.txt"][usize::from(round == 0)];
        let at = random.bits() as usize;
        // Half of the flips land in HDF5's own structures.
        let flip = |bytes: &mut Vec<u8>| {
            let at = at % if round % 2 == 0 { bytes.len() } else { 2048 };
            bytes[at] ^= 1 << (round % 8);
        };
        sandbox.edit(name, flip);
        let found = sandbox.run("hdf5-loader verify shards --json").exits(1, &["checksum"]).json();
        assert!(found["faults"][0]["message"].as_str().unwrap().starts_with(name));
        sandbox.edit(name, flip);
    }
}

/// A folder of `shards` links to one shard of three rows.
fn many_shards(shards: usize, compression: &str) -> Sandbox {
    let sandbox = Sandbox::with_shards(3, &format!("--packing pad --compression {compression}"));
    for shard in 1..shards {
        std::fs::hard_link(
            sandbox.path("shards/shard-00000.h5"),
            sandbox.path(&format!("shards/{shard}.h5")),
        )
        .unwrap();
    }
    sandbox.edit_json("shards/data_params.json", |params| {
        drop(params.as_object_mut().unwrap().remove("format_version"))
    });
    sandbox
}

#[test]
fn ten_thousand_shards_need_few_descriptors() {
    for (compression, shards) in [("none", 10_000), ("gzip", 600)] {
        let sandbox = many_shards(shards, compression);
        for limit in ["-n 32", "-n 256"] {
            let line = "hdf5-loader bench shards --batch-size 30 --threads 2 --json";
            let run = sandbox.limited(limit, line);
            assert_eq!(run.ok().json()["rows"], 3 * shards);
        }
    }
}

#[test]
fn shards_that_must_be_reopened_give_the_same_batches() {
    let sandbox = many_shards(60, "gzip");
    let line = "hdf5-loader dump shards --batch-size 7 --num-samples 1000 --threads 2 --json";
    assert_eq!(sandbox.limited("-n 48", line).ok().stdout, sandbox.run(line).ok().stdout);
}

#[test]
fn a_shuffled_loader_keeps_hundreds_of_shards_open() {
    assert!(rlimit::increase_nofile_limit(1024).unwrap() >= 1024);
    let sandbox = many_shards(300, "gzip");
    let dataset = Dataset::open(sandbox.path("shards")).unwrap();
    let mut batches = loader(&[dataset], 900, |settings| settings.num_workers = 1).batches();
    batches.next().unwrap().unwrap();
    // From here on a shard that had been closed could not be opened again.
    std::fs::remove_dir_all(sandbox.path("shards")).unwrap();
    assert_eq!(batches.take(20).filter(Result::is_ok).count(), 20);
}
