//! Devices and precisions, through the real commands.

use testkit::Sandbox;

const TRAIN: &str = "burn-bert-mlm train --train-data shards --eval-data shards --hidden-size 32 \
                     --per-device-train-batch-size 8";

#[test]
fn without_a_card_auto_takes_the_cpu_and_cuda_is_refused() {
    let sandbox = Sandbox::with_shards(50, "--max-seq-length 24");
    let run = |flags: &str| {
        let mut command = sandbox.command(&format!("{TRAIN} --max-steps 1 {flags}"));
        command.env("CUDA_VISIBLE_DEVICES", "").env("VK_DRIVER_FILES", "none");
        testkit::Ran::from(command.output().unwrap())
    };
    run("--output-dir auto").exits(0, &["device: the CPU, since"]);
    run("--output-dir cuda --device cuda").fails(&["no CUDA", "--device cpu"]);
    assert!(!sandbox.path("cuda").exists());
}

#[cfg(not(feature = "cuda"))]
#[test]
fn a_build_without_cuda_warns_of_the_card_that_it_leaves_unused() {
    use std::os::unix::fs::PermissionsExt;

    let sandbox = Sandbox::with_shards(50, "--max-seq-length 24");
    sandbox.write("nvidia-smi", "#!/bin/sh\necho 'GPU 0: a card'\n");
    std::fs::set_permissions(sandbox.path("nvidia-smi"), PermissionsExt::from_mode(0o755)).unwrap();
    let run = |flags: &str| {
        let mut command = sandbox.command(&format!("{TRAIN} --max-steps 1 --quiet {flags}"));
        command.env("PATH", sandbox.path("")).env_remove("CUDA_VISIBLE_DEVICES");
        testkit::Ran::from(command.env("VK_DRIVER_FILES", "none").output().unwrap())
    };
    run("--output-dir auto")
        .exits(0, &["warning: THE GPU IS NOT USED", "tools/just gpu=cuda build"]);
    assert!(!run("--output-dir cpu --device cpu").ok().stderr.contains("GPU"));
}

#[test]
fn check_device_compares_each_operation_and_times_a_step() {
    let line = "burn-bert-mlm check-device --device cpu --precision bf16 --model-size tiny \
                --per-device-train-batch-size 1 --max-seq-length 8";
    Sandbox::default()
        .run(line)
        .exits(0, &["in bf16", "attention         ok", "a step of 8 tokens"]);
}

#[test]
fn two_hundred_steps_in_bf16_end_within_a_hundredth_of_f32() {
    let sandbox = Sandbox::with_shards(600, "--max-seq-length 24");
    let [full, mixed] = ["f32", "bf16"].map(|precision| {
        let flags = format!("--device cpu --precision {precision} --output-dir {precision}");
        let ran = sandbox.run(&format!("{TRAIN} --max-steps 200 --json {flags}"));
        let report = ran.exits(0, &[&format!("in {precision}")]).json();
        let [loss, baseline] =
            ["eval_loss", "unigram_loss"].map(|key| report[key].as_f64().unwrap());
        assert!(loss < 0.9 * baseline, "{report}");
        loss
    });
    assert!(mixed != full && (mixed / full - 1.0).abs() < 0.01, "{mixed} against {full}");
    let [full, mixed] = ["f32", "bf16"].map(|dir| sandbox.files(dir)["model.safetensors"].len());
    assert_eq!(mixed, full, "the weights stay f32");
}

#[test]
fn auto_trains_in_the_faster_precision_keeps_that_of_a_run_and_evaluates_in_f32() {
    assert_auto_follows_the_processor(true);
    assert_auto_follows_the_processor(false);
}

fn assert_auto_follows_the_processor(is_faster: bool) {
    let sandbox = Sandbox::with_shards(50, "--max-seq-length 24");
    let run = |line: &str| sandbox.run_with_fast_bf16(is_faster, line);
    let train = |flags: &str| run(&format!("{TRAIN} --device cpu {flags}"));
    let fastest = if is_faster { "in bf16" } else { "in f32" };
    train("--output-dir new --max-steps 1").exits(0, &[fastest]);

    train("--output-dir out --max-steps 1 --precision f32").ok();
    train("--output-dir out --max-steps 2").exits(0, &["resuming", "in f32"]);
    train("--output-dir out --max-steps 3 --precision bf16").exits(0, &["resuming", "in bf16"]);
    assert_eq!(sandbox.json("out/trainer_state.json")["precision"], "bf16");
    let kept = if is_faster { "in bf16" } else { "so it goes on in f32" };
    train("--output-dir out --max-steps 4").exits(0, &["resuming", kept]);

    let [auto, full, mixed] = ["auto", "f32", "bf16"].map(|precision| {
        let line = "burn-bert-mlm eval --model-name-or-path out --eval-data shards --device cpu";
        run(&format!("{line} --json --precision {precision}")).ok().json()["eval_loss"].take()
    });
    assert!(auto == full && auto != mixed, "{auto}, {full}, {mixed}");
}

#[test]
fn bf16_gives_the_same_weights_on_any_number_of_threads() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    let [one, three] = [1, 3].map(|threads| {
        let flags = format!("--precision bf16 --threads {threads} --output-dir on-{threads}");
        sandbox.run(&format!("{TRAIN} --device cpu --max-steps 3 {flags}")).ok();
        std::fs::read(sandbox.path(&format!("on-{threads}/model.safetensors"))).unwrap()
    });
    assert!(one == three);
}

#[cfg(feature = "wgpu")]
mod on_a_gpu {
    use testkit::assert_close;

    use super::*;

    #[test]
    fn training_follows_the_cpu_and_checkpoints_move_both_ways() {
        let sandbox = Sandbox::with_shards(150, "--max-seq-length 40");
        let train = |dir: &str, device: &str, steps: usize| {
            let flags = "--dropout 0.1 --logging-steps 1 --lr-scheduler-type constant";
            let own =
                format!("--output-dir {dir} --device {device} --precision f32 --max-steps {steps}");
            let was_saved = !sandbox.checkpoints(dir).is_empty();
            let ran = sandbox.run(&format!("{TRAIN} {flags} {own}")).ok();
            assert_eq!(ran.stderr.contains("resuming from"), was_saved);
            [sandbox.column(dir, "loss"), sandbox.column(dir, "grad_norm")].concat()
        };
        let expected = train("cpu", "cpu", 10);
        assert_close(&train("gpu", "wgpu", 10), &expected, 1e-3);
        let moved = [("wgpu", 3), ("cpu", 6), ("wgpu", 10)].map(|(on, n)| train("moved", on, n));
        assert_close(&moved[2], &expected, 1e-3);

        let [on_cpu, on_gpu] = ["cpu", "wgpu"].map(|device| {
            let using =
                format!("--model-name-or-path gpu --device {device} --precision f32 --json");
            let json =
                |line: &str| sandbox.run(&format!("burn-bert-mlm {line} {using}")).ok().json();
            let (evaluation, filled) = (json("eval --eval-data shards"), json("fill-mask [MASK]"));
            let figures =
                ["eval_loss", "eval_accuracy", "eval_targets"].map(|key| &evaluation[key]);
            let figures =
                figures.into_iter().chain(["score", "token"].map(|key| &filled[0][0][key]));
            Vec::from_iter(figures.map(|figure| figure.as_f64().unwrap()))
        });
        assert_close(&on_gpu, &on_cpu, 1e-4);
    }

    #[test]
    fn pairs_muon_and_checkpointing_follow_the_cpu_between_logs() {
        let sandbox = Sandbox::with_shards(50, "--max-seq-length 24");
        sandbox.add_pairs("relevance", "pairs", 19);
        let [on_cpu, on_gpu] = ["cpu", "wgpu"].map(|device| {
            let flags = "--train-data pairs --eval-data pairs --optim muon --dropout 0.1 \
                         --gradient-checkpointing --max-steps 12 --logging-steps 4";
            sandbox
                .run(&format!(
                    "{TRAIN} {flags} --device {device} --precision f32 --output-dir {device}"
                ))
                .ok();
            ["loss", "grad_norm", "validation_loss"]
                .map(|name| sandbox.column(device, name))
                .concat()
        });
        assert_close(&on_gpu, &on_cpu, 1e-3);
    }

    #[test]
    fn modernbert_follows_the_cpu() {
        let sandbox = Sandbox::with_shards(50, "--max-seq-length 80 --packing concat");
        sandbox.add_pairs("relevance", "pairs", 19);
        let [on_cpu, on_gpu] = ["cpu", "wgpu"].map(|device| {
            let flags = "--model-type modernbert --train-data pairs --eval-data pairs --dropout 0.1 \
                         --max-steps 6 --logging-steps 1";
            sandbox.run(&format!("{TRAIN} {flags} --device {device} --precision f32 --output-dir {device}")).ok();
            ["grad_norm", "validation_loss"].map(|name| sandbox.column(device, name)).concat()
        });
        assert_close(&on_gpu, &on_cpu, 1e-3);
    }

    #[test]
    fn finetuning_and_predicting_follow_the_cpu() {
        let sandbox = Sandbox::with_tasks();
        for task in ["animals", "sizes", "entities"] {
            let [on_cpu, on_gpu] = ["cpu", "wgpu"].map(|device| {
                let dir = format!("{task}-{device}");
                let flags = "--learning-rate 1e-3 --seeds 1 --max-steps 6 --logging-steps 1";
                let line = testkit::tasks::finetune(task);
                sandbox
                    .run(&format!(
                        "{line} {flags} --device {device} --precision f32 --output-dir {dir}"
                    ))
                    .ok();
                let predict = format!(
                    "--model-name-or-path {dir} --device {device} --precision f32 --json owl"
                );
                let answer =
                    &sandbox.run(&format!("burn-bert-mlm predict {predict}")).ok().json()[0];
                let score = answer["score"].as_f64().or(answer["words"][0]["score"].as_f64());
                let log = format!("{dir}/trials/rate-1e-3-seed-42");
                let logged = ["loss", "grad_norm"].map(|name| sandbox.column(&log, name));
                [logged.concat(), vec![score.unwrap().ln()]].concat()
            });
            assert_close(&on_gpu, &on_cpu, 1e-3);
        }
    }

    #[test]
    fn a_batch_that_does_not_fit_names_the_flags_that_help() {
        let sandbox = Sandbox::with_shards(5000, "--max-seq-length 8192 --packing concat");
        let flags = "--num-attention-heads 2 --max-steps 1 --output-dir out --device wgpu";
        let words = ["out of memory", "--per-device-train-batch-size", "--gradient-checkpointing"];
        sandbox.run(&format!("{TRAIN} {flags}")).fails(&words);
    }
}
