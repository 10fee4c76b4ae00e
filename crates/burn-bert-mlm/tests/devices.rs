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
    assert_eq!(run("--output-dir cpu --device cpu").ok().stderr, "");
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

#[cfg(feature = "wgpu")]
mod on_a_gpu {
    use testkit::assert_close;

    use super::*;

    #[test]
    fn training_follows_the_cpu_and_checkpoints_move_both_ways() {
        let sandbox = Sandbox::with_shards(150, "--max-seq-length 40");
        let train = |dir: &str, device: &str, steps: usize| {
            let flags = "--dropout 0.1 --logging-steps 1 --lr-scheduler-type constant";
            let own = format!("--output-dir {dir} --device {device} --max-steps {steps}");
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
            let using = format!("--model-name-or-path gpu --device {device} --json");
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
            sandbox.run(&format!("{TRAIN} {flags} --device {device} --output-dir {device}")).ok();
            ["loss", "grad_norm", "validation_loss"]
                .map(|name| sandbox.column(device, name))
                .concat()
        });
        assert_close(&on_gpu, &on_cpu, 1e-3);
    }

    #[test]
    fn a_batch_that_does_not_fit_names_the_flags_that_help() {
        let sandbox = Sandbox::with_shards(5000, "--max-seq-length 8192 --packing concat");
        let flags = "--num-attention-heads 2 --max-steps 1 --output-dir out --device wgpu";
        let words = ["out of memory", "--per-device-train-batch-size", "--gradient-checkpointing"];
        sandbox.run(&format!("{TRAIN} {flags}")).fails(&words);
    }
}
