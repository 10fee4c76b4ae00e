//! A new model's defaults: what follows the epochs, and what a run keeps when they change.

use testkit::{Ran, Sandbox};

const FIRST_RECIPE: &str = "--init fast --weight-decay 0.01 --dropout 0";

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
fn a_run_goes_on_with_the_defaults_that_it_started_with() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    train(&sandbox, "old", &format!("{FIRST_RECIPE} --max-steps 3")).ok();
    // The first release's states name no defaults.
    for state in ["old/trainer_state.json", "old/checkpoint-3/trainer_state.json"] {
        sandbox.edit_json(state, |state| {
            state.as_object_mut().unwrap().remove("defaults").unwrap();
        });
    }
    train(&sandbox, "old", "--max-steps 3").exits(0, &["up to date"]);
    train(&sandbox, "old", "--max-steps 9 --weight-decay 0.3")
        .fails(&["holds another run: weight-decay was 0.01 and is 0.3"]);
    for epochs in [2, 6] {
        train(&sandbox, "old", &format!("--num-train-epochs {epochs}")).exits(0, &["resuming"]);
    }
    train(&sandbox, "by-flags", &format!("{FIRST_RECIPE} --num-train-epochs 6")).ok();
    assert!(weights(&sandbox, "old") == weights(&sandbox, "by-flags"));

    train(&sandbox, "by-flags", "--num-train-epochs 7").fails(&["init was \"fast\""]);
    train(&sandbox, "old", "--max-steps 3 --overwrite-output-dir").ok();
    train(&sandbox, "new", "--max-steps 3").ok();
    assert!(weights(&sandbox, "old") == weights(&sandbox, "new"));
}
