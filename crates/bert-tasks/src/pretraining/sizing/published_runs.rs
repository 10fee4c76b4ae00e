//! The rules beside published runs, on assumed devices.

use bert_model::Config;
use bert_train::OptimizerKind;

use super::rules::{RunSize, for_new_model, weights};
use super::{Budget, MOST_EPOCHS, Plan, Planner, StepPlan};
use crate::pretraining::{ModelType, Size};

/// The FLOP/s that training reaches. Those of the cards are about 40% of their peaks in half precision.
const TWO_CORES: f64 = 3e11;
const T4: f64 = 2.5e13;
const RTX_4090: f64 = 1e14;
const H100: f64 = 3.3e14;
const BYTES_PER_TOKEN: f64 = 4.3;
const ROW_LENGTH: usize = 512;

struct Planned {
    plan: Plan,
    model: Config,
    run: RunSize,
    share_of_time: f64,
}

fn planned(megabytes: f64, hours: f64, flops: f64) -> Planned {
    let config_of = |size: Size| size.config(ModelType::Modernbert);
    let speed = |config: &Config| flops / (6.0 * weights(config));
    let text_tokens = megabytes * 1e6 / BYTES_PER_TOKEN;
    let plan = Planner {
        step_of: &|_, pass_rows| StepPlan { pass_rows, passes: 1, uses_muon: true },
        speed_of: &|config, _| Some(speed(config)),
        text_tokens: text_tokens as u64,
        row_length: ROW_LENGTH,
        budget: Budget::Seconds(3600.0 * hours),
        fewest_rows: 8,
        teacher_weights: 0,
        most_epochs: MOST_EPOCHS[0],
        batches_in_step: Some(1),
    }
    .with_best_size(&config_of);
    let model = config_of(plan.choice.size.unwrap());
    let step_tokens = (plan.choice.batch_size * ROW_LENGTH) as f64;
    let run = RunSize { step_tokens, tokens: plan.tokens, epochs: plan.tokens / text_tokens };
    Planned { plan, run, share_of_time: plan.tokens / speed(&model) / (3600.0 * hours), model }
}

#[track_caller]
fn assert_near(ours: f64, published: f64) {
    assert!((ours / published).ln().abs() <= 3.000_001_f64.ln(), "{ours} against {published}");
}

/// Their weights are those outside the embeddings, and their rates are AdamW's.
#[test]
fn runs_on_much_text_are_within_a_factor_of_three_of_published_ones() {
    // MosaicBERT, and Cramming with the mean of its growing batch: the budget, and then what they chose.
    for (hours, flops, [weights_, step_tokens, rate, decay]) in
        [(9.0, H100, [113e6, 524e3, 5e-4, 0.02]), (24.0, RTX_4090, [85e6, 524e3, 1e-3, 0.01])]
    {
        let Planned { model, run, .. } = planned(20_000.0, hours, flops);
        let optimizer = for_new_model(Some(OptimizerKind::Adamw), &model, run);
        assert_near(weights(&model), weights_);
        assert_near(run.step_tokens, step_tokens);
        assert_near(optimizer.learning_rate, rate);
        assert_near(optimizer.weight_decay, decay);
    }
    // ModernBERT's and Ettin's step, for their 1.7 trillion tokens.
    assert_near(super::rules::step_tokens(1.7e12), 4.7e6);
}

/// GPT-BERT trains with LAMB, whose batch and rate say nothing of ours.
#[test]
fn runs_on_little_text_are_within_a_factor_of_three_of_gpt_bert() {
    for flops in [T4, RTX_4090, H100] {
        // Its small model, on 10 million words.
        let Planned { model, run, .. } = planned(100.0, 8.0, flops);
        assert_near(weights(&model), 21e6);
        assert_near(for_new_model(None, &model, run).weight_decay, 0.1);
        // The same weights for each token, on a tenth of that text.
        let Planned { model, run, .. } = planned(10.0, 8.0, flops);
        assert_near(weights(&model), 21e6 * 10.0 / 55.0);
        assert_near(run.epochs, 1000.0);
    }
    // Its base model, on 100 million words. A T4 has too little time for that.
    for flops in [RTX_4090, H100] {
        assert_near(weights(&planned(1000.0, 8.0, flops).model), 85e6);
    }
}

#[test]
fn a_run_ends_early_only_after_hundreds_of_epochs() {
    assert!(planned(5.0, 8.0, TWO_CORES).share_of_time >= 0.5);
    for megabytes in [10.0, 100.0, 1000.0, 20_000.0] {
        for flops in [T4, RTX_4090, H100] {
            let Planned { run, share_of_time, .. } = planned(megabytes, 8.0, flops);
            assert!(share_of_time > 0.999 || run.epochs > 499.0, "{megabytes} MB at {flops}");
        }
    }
}

/// These are the rows of the table in docs/planning.md.
#[test]
fn the_size_and_the_batch_grow_with_the_text_and_the_time() {
    let row = |megabytes| {
        [TWO_CORES, T4, RTX_4090, H100].map(|flops| {
            let Planned { plan, run, .. } = planned(megabytes, 8.0, flops);
            format!("{} {}k {:.1}", plan.choice.size.unwrap(), run.step_tokens / 1024.0, run.epochs)
        })
    };
    let table = [10.0, 100.0, 1000.0, 20_000.0].map(|megabytes| row(megabytes).join(", "));
    assert_eq!(
        table,
        [
            "deep-mini 16k 156.0, deep-mini 32k 500.0, deep-mini 32k 500.0, deep-mini 32k 500.0",
            "deep-mini 16k 15.6, deep-medium 64k 121.1, deep-medium 256k 484.3, deep-medium 256k 500.0",
            "deep-mini 16k 1.6, deep-medium 64k 12.1, deep-medium 256k 48.4, base 256k 61.4",
            "deep-mini 16k 0.1, deep-medium 64k 0.6, deep-medium 256k 2.4, base 256k 3.1"
        ]
    );
}
