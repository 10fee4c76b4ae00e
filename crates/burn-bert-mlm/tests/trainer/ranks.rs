//! Data-parallel runs: under `--ranks`, and under `mpirun` on shared memory and loopback only.

use std::process::{Child, Command};
use std::time::Duration;

use testkit::{Ran, Sandbox, assert_close};

const TRAIN: &str = "burn-bert-mlm train --train-data shards --hidden-size 32 --threads 1 \
                     --dropout 0.1 --learning-rate 1e-3 --logging-steps 1 --precision f32";

/// Returns once the job has saved a step in `out`, with the processes that it has started.
fn start(sandbox: &Sandbox, mut command: Command) -> (Child, Vec<String>) {
    let past = sandbox.checkpoints("out").pop();
    let mut job = command.spawn().unwrap();
    while sandbox.checkpoints("out").pop() <= past {
        assert!(job.try_wait().unwrap().is_none(), "{:?}", job.wait_with_output());
        std::thread::sleep(Duration::from_millis(1));
    }
    let tasks = std::fs::read_dir(format!("/proc/{}/task", job.id())).unwrap();
    let lists = tasks.map(|task| std::fs::read_to_string(task.unwrap().path().join("children")));
    let ranks = Vec::from_iter(lists.flatten()).join(" ");
    (job, ranks.split_whitespace().map(String::from).collect())
}

fn signal(name: &str, process: &str) {
    let sent = Command::new("bash").args(["-c", &format!("kill -{name} {process}")]).status();
    assert!(sent.unwrap().success());
}

#[test]
fn ranks_without_mpi_follow_one_rank() {
    // An epoch's last step leaves a rank idle.
    let sandbox = Sandbox::with_shards(43, "--max-seq-length 40 --packing pad");
    sandbox.add_pairs("relevance", "pairs", 19);
    for (name, flags) in [
        ("muon", "--optim muon --embeddings-only-steps 2"),
        ("modern", "--model-type modernbert --gradient-checkpointing --softmax-samples 100"),
        ("mixed", "--train-data pairs --eval-data pairs --optim muon"),
    ] {
        let figures = |ranks: usize, batch: usize, passes: usize| {
            let dir = format!("{name}-{ranks}");
            let line = format!(
                "{TRAIN} {flags} --eval-data shards --output-dir {dir} --max-steps 20 --ranks {ranks} \
                 --per-device-train-batch-size {batch} --gradient-accumulation-steps {passes} --json"
            );
            assert_eq!(sandbox.run(&line).ok().json()["global_step"], 20);
            ["loss", "grad_norm", "validation_loss"].map(|own| sandbox.column(&dir, own)).concat()
        };
        // Only the last has so few tokens in a pass that the embeddings are summed in two parts.
        let alone = figures(1, 18, 1);
        assert_close(&figures(2, 9, 1), &alone, 1e-5);
        assert_close(&figures(3, 2, 3), &alone, 1e-5);
    }
    sandbox.run(&format!("{TRAIN} --ranks auto --device cpu --output-dir auto --max-steps 1")).ok();
    let failed = sandbox.run(&format!("{TRAIN} --ranks 2 --output-dir text.txt/out"));
    failed.fails(&["rank 0: ", "text.txt"]);
    let line = format!("{TRAIN} --ranks 2 --device cpu --ddp-backend nccl --output-dir nccl");
    sandbox.run(&line).fails(&["NCCL cannot be used", "not a CUDA GPU"]);
}

#[test]
fn ranks_stay_equal_when_unused_positions_have_decayed_to_subnormal_numbers() {
    let line = "burn-bert-mlm train --train-data shards --output-dir out --ranks 2 --hidden-size 8 \
        --num-hidden-layers 1 --per-device-train-batch-size 2 --max-position-embeddings 32 --optim adamw \
        --learning-rate 0.1 --weight-decay 2 --lr-scheduler-type constant --max-steps 700 --save-steps 100";
    Sandbox::with_format(1).run(line).exits(0, &["700 steps"]);
}

#[test]
fn without_mpi_a_rank_that_dies_or_hangs_ends_the_job_which_resumes() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    let line = |dir: &str| {
        format!(
            "{TRAIN} --output-dir {dir} --max-steps 300 --save-steps 5 --save-total-limit 2 \
             --per-device-train-batch-size 2 --optim muon --ranks 3"
        )
    };
    sandbox.run(&line("unbroken")).exits(0, &["3 ranks of"]);
    for (victim, name, flags, words) in [
        (2, "KILL", "", "another rank has ended"),
        (1, "STOP", "--ddp-timeout 3", "nothing has come from the other ranks for 3s"),
        (0, "KILL", "", ""),
        (1, "TERM", "", "which is saved"),
    ] {
        let (job, mut ranks) =
            start(&sandbox, sandbox.command(&format!("{} {flags}", line("out"))));
        ranks.insert(0, job.id().to_string());
        signal(name, &ranks[victim]);
        // All ranks share these pipes, so this also waits for the last of them.
        let ended = Ran::from(job.wait_with_output().unwrap());
        assert!(ended.code != Some(0) && ended.stderr.contains(words), "{ended:?}");
    }
    sandbox.run(&line("out")).exits(0, &["resuming"]);
    assert!(sandbox.files("out") == sandbox.files("unbroken"));
}

#[test]
fn the_slurm_script_asks_for_cores_and_hands_them_to_each_rank() {
    let script = testkit::repository("tools/train.sbatch");
    // sbatch reads options only up to the script's first command.
    let text = std::fs::read_to_string(&script).unwrap();
    let mut header = text.lines().take_while(|line| line.starts_with('#'));
    let cores = header.find_map(|line| line.strip_prefix("#SBATCH --cpus-per-task="));
    assert!(cores.unwrap().parse::<usize>().unwrap() > 1);

    let with_mock_srun = r#"srun() { printf '%s|' "$@"; }; source "$0" --output-dir 'my model'"#;
    let mut job = Command::new("bash");
    job.args(["-c", with_mock_srun]).arg(script).env("SLURM_CPUS_PER_TASK", "12");
    let arguments = Ran::from(job.output().unwrap()).ok().stdout;
    let (for_srun, for_trainer) = arguments.split_once("burn-bert-mlm|").unwrap();
    assert!(for_srun.contains("|--cpus-per-task=12|"), "{for_srun}");
    assert_eq!(for_trainer, "train|--output-dir|my model|");
}

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_refuses_several_ranks() {
    let sandbox = testkit::Sandbox::default();
    let mut command = sandbox.command("burn-bert-mlm train --train-data shards --output-dir out");
    let output = command.env("OMPI_COMM_WORLD_SIZE", "2").output().unwrap();
    testkit::Ran::from(output).fails(&["2 processes", "no MPI"]);
}

#[cfg(feature = "mpi")]
mod with_mpi {
    use super::*;

    fn run(sandbox: &Sandbox, ranks: usize, line: &str) -> Ran {
        Ran::from(sandbox.on_ranks(ranks, line).output().unwrap())
    }

    #[test]
    fn any_split_of_a_batch_over_ranks_gives_the_same_run() {
        // One sentence a row, so the targets differ; an epoch's last step leaves a rank idle.
        let sandbox = Sandbox::with_shards(43, "--max-seq-length 40 --packing pad");
        sandbox.add_pairs("relevance", "pairs", 19);
        assert_eq!(sandbox.json("shards/data_params.json")["counts"]["rows"], 43);
        for (name, data) in [("text", ""), ("mixed", "--train-data pairs --eval-data pairs")] {
            let losses = |ranks: usize, batch: usize, passes: usize| {
                let dir = format!("{name}-{ranks}-{batch}");
                let flags = format!(
                    "--eval-data shards {data} --output-dir {dir} --max-steps 20 \
                     --per-device-train-batch-size {batch} --gradient-accumulation-steps {passes}"
                );
                run(&sandbox, ranks, &format!("{TRAIN} {flags}")).ok();
                let figures = ["loss", "grad_norm", "validation_loss"];
                figures.map(|figure| sandbox.column(&dir, figure)).concat()
            };
            let alone = losses(1, 8, 1);
            assert!(alone.len() > 30);
            assert_close(&losses(2, 4, 1), &alone, 1e-5);
            assert_close(&losses(4, 1, 2), &alone, 1e-5);
        }
    }

    #[test]
    fn validation_counts_every_row_once_on_any_number_of_ranks() {
        let sandbox = Sandbox::with_shards(43, "--max-seq-length 40 --packing pad");
        sandbox.add_pairs("ranking", "pairs", 2);
        sandbox.run(&format!("{TRAIN} --train-data pairs --output-dir model --max-steps 4")).ok();
        let results = [1, 2, 3].map(|ranks| {
            let line = "burn-bert-mlm eval --model-name-or-path model --eval-data shards pairs \
                        --per-device-eval-batch-size 4 --threads 1 --json";
            let report = run(&sandbox, ranks, line).ok().json();
            let targets = &sandbox.json("shards/data_params.json")["counts"]["targets"];
            assert!(report["tasks"][0]["count"] == *targets && report["tasks"][1]["count"] == 2);
            ["eval_loss", "eval_accuracy", "validation_loss"]
                .map(|key| report[key].as_f64().unwrap())
        });
        results.iter().for_each(|result| assert_close(result, &results[0], 1e-6));
    }

    #[test]
    fn a_killed_rank_ends_the_job_which_resumes_on_any_number_of_ranks() {
        let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
        let line = |dir: &str, batch: usize| {
            format!(
                "{TRAIN} --eval-data shards --output-dir {dir} --max-steps 300 --save-steps 5 \
                 --save-total-limit 2 --per-device-train-batch-size {batch}"
            )
        };
        run(&sandbox, 2, &line("unbroken", 3)).ok();
        for victim in [0, 1] {
            let (job, ranks) = start(&sandbox, sandbox.on_ranks(2, &line("out", 3)));
            signal("KILL", &ranks[victim]);
            let ended = Ran::from(job.wait_with_output().unwrap());
            assert!(
                ended.code != Some(0) && !format!("{ended:?}").contains("time limit"),
                "{ended:?}"
            );
            assert!(!sandbox.path("out/trainer_state.json").exists());
        }
        let (job, ranks) = start(&sandbox, sandbox.on_ranks(2, &line("out", 3)));
        signal("USR1", &ranks[1]);
        let stopped = Ran::from(job.wait_with_output().unwrap()).fails(&["which is saved"]);
        assert!(!stopped.stderr.contains("damaged"), "{}", stopped.stderr);

        let newest = format!("checkpoint-{}", sandbox.checkpoints("out").pop().unwrap());
        for (ranks, batch) in [(1, 6), (3, 2)] {
            let dir = format!("on-{ranks}");
            sandbox.copy(&format!("out/{newest}"), &format!("{dir}/{newest}"));
            run(&sandbox, ranks, &line(&dir, batch)).exits(0, &["resuming", &newest]);
            assert_close(&sandbox.column(&dir, "loss"), &sandbox.column("unbroken", "loss"), 1e-3);
        }
        run(&sandbox, 3, &line("out", 3)).fails(&["global-batch-size was 6 and is 9"]);
        run(&sandbox, 2, &line("out", 3)).exits(0, &["resuming"]);
        assert!(sandbox.files("out") == sandbox.files("unbroken"));
    }

    #[test]
    fn ranks_that_are_given_different_precisions_end_the_job() {
        let sandbox = Sandbox::with_shards(50, "");
        let line = format!("{TRAIN} --output-dir out");
        let mut job = sandbox.on_ranks(1, &line);
        job.args([":", "-n", "1"]).arg(testkit::tool("burn-bert-mlm"));
        job.args(line.replace("f32", "bf16").split_whitespace().skip(1));
        Ran::from(job.output().unwrap()).fails(&["the ranks differ in their precision"]);
    }

    #[test]
    fn ranks_that_disagree_or_fail_alone_end_the_job() {
        let sandbox = Sandbox::with_shards(50, "");
        let (line, tool) = (format!("{TRAIN} --output-dir out"), testkit::tool("burn-bert-mlm"));
        for (odd, cause) in [
            ("--seed 1", "the ranks differ in their data or settings"),
            ("--save-steps 2", "the ranks differ in their data or settings"),
            ("--eval-data nowhere", "rank 1: nowhere"),
        ] {
            let mut job = sandbox.on_ranks(1, &line);
            job.args([":", "-n", "1"]).arg(&tool).args(line.split_whitespace().skip(1));
            Ran::from(job.args(odd.split(' ')).output().unwrap()).fails(&[cause]);
        }
    }
}
