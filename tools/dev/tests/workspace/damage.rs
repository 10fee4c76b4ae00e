//! A JSON file of a model with any one value changed gives a result or an error, and no crash.
//! `just fuzz` covers the files that can be read without burn.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use testkit::{Ran, Sandbox};
use toolkit::random::Random;

/// The JSON pointers of `value` and all that is in it; of a long list, of its first items.
fn pointers(value: &Value, own: String) -> Vec<String> {
    let inner: Vec<(String, &Value)> = match value {
        Value::Object(entries) => entries.iter().map(|(key, value)| (key.clone(), value)).collect(),
        Value::Array(items) => (0..6).map(|at| at.to_string()).zip(items).collect(),
        _ => Vec::new(),
    };
    let escape = |key: String| key.replace('/', "~1");
    let inner =
        inner.into_iter().map(|(key, value)| pointers(value, format!("{own}/{}", escape(key))));
    inner.flatten().chain([own.clone()]).collect()
}

fn run_with_change(file: &str, pointer: &str, value: &Value, command: &str) -> Ran {
    let sandbox = Sandbox::with_format(1);
    sandbox.edit_json(file, |json| *json.pointer_mut(pointer).unwrap() = value.clone());
    sandbox.limited("-t 20", &format!("burn-bert-mlm {command} --config recipe.toml --threads 2"))
}

const RESUME: &str = "train --output-dir model --max-steps 6";
const CONTINUE: &str = "train --model-name-or-path model --output-dir new --max-steps 1";

#[test]
fn no_one_value_crashes_the_trainer() {
    let values = json!([0, 1, -1, 1e308, -1e308, 4_294_967_296_u64, u64::MAX, "", null, [], {}]);
    let (stored, mut cases) = (Sandbox::with_format(1), Vec::new());
    for (file, command) in [
        ("model/checkpoint-4/trainer_state.json", RESUME),
        ("model/trainer_state.json", "train --output-dir model --max-steps 4"),
        ("model/config.json", CONTINUE),
        ("model/token_counts.json", "eval --model-name-or-path model"),
    ] {
        for pointer in pointers(&stored.json(file), String::new()) {
            let values = values.as_array().unwrap().iter();
            cases.extend(values.map(|value| (file, pointer.clone(), value, command)));
        }
    }
    if std::env::var_os("BERTSMITH_ALL_DAMAGE").is_none() {
        let mut random = Random::new(&[1]);
        cases.retain(|_| random.bits().is_multiple_of(50));
    }
    let (mut codes, mut crashes) = (BTreeSet::new(), String::new());
    for (file, pointer, value, command) in cases {
        let Ran { code, stderr, .. } = run_with_change(file, &pointer, value, command);
        codes.insert(code);
        if !matches!(code, Some(0 | 2)) {
            crashes += &format!("{file}{pointer} = {value}: {code:?} {stderr}\n");
        }
    }
    assert_eq!(codes, [Some(0), Some(2)].into(), "{crashes}");
}

#[test]
fn a_checkpoint_whose_counts_do_not_add_up_is_damaged() {
    for (pointer, value) in [("/counts/rows", 1_u64 << 32), ("/global_step", 0)] {
        let file = "model/checkpoint-4/trainer_state.json";
        run_with_change(file, pointer, &value.into(), RESUME).fails(&["checkpoint-4 is damaged"]);
    }
}
