//! A JSON file of a model with any one value changed gives a result or an error, and no crash.
//! `just fuzz` covers the files that can be read without burn.

use serde_json::{Value, json};
use testkit::Sandbox;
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

/// Returns whether the command succeeded.
fn survives(file: &str, pointer: &str, value: &Value, command: &str) -> bool {
    let sandbox = Sandbox::with_format(1);
    sandbox.edit_json(file, |json| *json.pointer_mut(pointer).unwrap() = value.clone());
    let ran = sandbox.limited("-t 20", &format!("burn-bert-mlm {command} --config recipe.toml"));
    assert!(matches!(ran.code, Some(0 | 2)), "{file}{pointer} = {value}: {ran:?}");
    ran.code == Some(0)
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
    let passed =
        cases.iter().filter(|(file, at, value, command)| survives(file, at, value, command));
    assert!((1..cases.len()).contains(&passed.count()), "some changes are harmless, and not all");
}
