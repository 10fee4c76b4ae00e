//! A new model's defaults: what follows the epochs, and what a resumed run keeps in their place.

use testkit::{Ran, Sandbox};

fn train(sandbox: &Sandbox, dir: &str, flags: &str) -> Ran {
    sandbox.run(&format!(
        "burn-bert-mlm train --train-data shards --hidden-size 32 --lr-scheduler-type constant \
         --logging-steps 1 --output-dir {dir} {flags}"
    ))
}

fn weights(sandbox: &Sandbox, dir: &str) -> Vec<u8> {
    sandbox.files(dir).remove("model.safetensors").unwrap()
}

#[test]
fn dropout_sets_in_after_four_epochs_and_the_config_keeps_the_familys_own() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    for (family, key, rate) in
        [("bert", "hidden_dropout_prob", 0.1), ("modernbert", "mlp_dropout", 0.0)]
    {
        let losses = |name: &str, flags: &str| {
            let dir = format!("{family}-{name}");
            train(&sandbox, &dir, &format!("--model-type {family} {flags}")).ok();
            sandbox.column(&dir, "loss")
        };
        let without = losses("none", "--num-train-epochs 5 --dropout 0");
        let epochs_alike = |losses: &[f64]| {
            let steps = losses.iter().zip(&without).take_while(|(a, b)| a == b).count();
            5.0 * steps as f64 / without.len() as f64
        };
        let by_default = losses("default", "--num-train-epochs 5");
        assert_eq!(epochs_alike(&by_default), 4.0);
        assert_eq!(sandbox.json(&format!("{family}-default/config.json"))[key], rate);

        losses("lengthened", "--num-train-epochs 2");
        assert_eq!(losses("lengthened", "--num-train-epochs 5"), by_default);
        assert_eq!(epochs_alike(&losses("given", "--num-train-epochs 1 --dropout 0.1")), 0.0);
        let flags = "--num-train-epochs 2 --dropout 0.2 --dropout-after-epochs 1";
        assert_eq!(epochs_alike(&losses("both", flags)), 1.0);
    }
}

#[test]
fn a_resumed_run_takes_its_absent_flags_from_what_it_stored() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    let bare = |dir: &str, flags: &str| {
        sandbox.run(&format!("burn-bert-mlm train --train-data shards --output-dir {dir} {flags}"))
    };
    let unusual = "--model-type modernbert --num-hidden-layers 1 --intermediate-size 40 --init normal \
                   --dropout 0.1 --seed 7 --mlm-probability 0.2 --softmax-samples 50 --no-shuffle \
                   --per-device-train-batch-size 3 --gradient-accumulation-steps 2 --optim adamw \
                   --weight-decay 0.01 --adam-beta1 0.8 --max-grad-norm 0.5 --save-steps 4";
    train(&sandbox, "unbroken", &format!("{unusual} --max-steps 9")).ok();
    train(&sandbox, "resumed", &format!("{unusual} --max-steps 4")).ok();
    bare("resumed", "").exits(0, &["up to date: 4 steps"]);
    bare("resumed", "--max-steps 9 --weight-decay 0.3")
        .fails(&["holds another run: weight-decay was 0.01 and is 0.3\n"]);
    bare("resumed", "--gradient-accumulation-steps 4").fails(&["global-batch-size was 6 and is"]);
    bare("resumed", "--max-steps 9").exits(0, &["resuming"]);
    for name in
        ["model.safetensors", "config.json", "metrics.csv", "checkpoint-8/optimizer.safetensors"]
    {
        let [resumed, unbroken] =
            ["resumed", "unbroken"].map(|dir| std::fs::read(sandbox.path(dir).join(name)).unwrap());
        assert!(resumed == unbroken, "{name}");
    }

    train(&sandbox, "resumed", "--max-steps 3 --overwrite-output-dir").ok();
    train(&sandbox, "new", "--max-steps 3").ok();
    assert!(weights(&sandbox, "resumed") == weights(&sandbox, "new"));
}

#[test]
fn a_run_of_the_first_release_goes_on_with_that_releases_defaults() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    let first_recipe = "--init normal --weight-decay 0.01 --dropout 0";
    train(&sandbox, "old", &format!("{first_recipe} --max-steps 3")).ok();
    for state in ["old/trainer_state.json", "old/checkpoint-3/trainer_state.json"] {
        sandbox.edit_json(state, |state| {
            state.as_object_mut().unwrap().remove("given_dropout").unwrap();
            state["settings"].as_object_mut().unwrap().remove("execution").unwrap();
            state["settings"]["init"] = "fast".into();
        });
    }
    train(&sandbox, "old", "--max-steps 3").exits(0, &["up to date"]);
    train(&sandbox, "old", "--max-steps 9 --init normal").fails(&["init was \"fast\""]);
    for epochs in [2, 6] {
        train(&sandbox, "old", &format!("--num-train-epochs {epochs}")).exits(0, &["resuming"]);
    }
    train(&sandbox, "by-flags", &format!("{first_recipe} --num-train-epochs 6")).ok();
    assert!(weights(&sandbox, "old") == weights(&sandbox, "by-flags"));
    let execution = &sandbox.json("old/trainer_state.json")["settings"]["execution"];
    assert!(execution["save_steps"] == 500 && execution["eval_strategy"] == "no");
    train(&sandbox, "new", "--init fast").fails(&["transfer", "normal"]);
}
