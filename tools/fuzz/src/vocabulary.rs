//! A tokenizer's folder with one file replaced.

use testkit::Sandbox;
use tokenizer::Tokenizer;
use vocab_check::Severity;

use crate::{seed, stored};

const FILES: [&str; 7] = [
    "vocab.txt",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "config.json",
    "model.safetensors",
];

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let content = |name| match name {
        "special_tokens_map.json" => br#"{"mask_token": {"content": "[MASK]"}}"#.into(),
        "added_tokens.json" => br#"{"zebra": 150}"#.into(),
        // Under BERT's class, with no settings beside it, Transformers would strip the accents.
        "config.json" => {
            [br#"{"tokenizer_class": "TokenizersBackend","#, &stored("model/config.json")[1..]]
                .concat()
        }
        _ => stored(&format!("model/{name}")),
    };
    (0..2 * FILES.len()).map(|choice| seed(choice, &content(FILES[choice / 2]))).collect()
}

pub(crate) fn run(choice: usize, bytes: &[u8]) -> bool {
    let (sandbox, base) = (Sandbox::default(), FILES[choice % 2]);
    sandbox.write(base, stored(&format!("vocab/{base}")));
    sandbox.write(FILES[choice / 2 % FILES.len()], bytes);
    let passes = vocab_check::check(sandbox.path(""))
        .is_ok_and(|report| report.findings.iter().all(|found| found.severity != Severity::Error));
    let tokenizer = match Tokenizer::load(&sandbox.path("")) {
        Ok(tokenizer) => tokenizer,
        Err(error) if passes => panic!("vocab-check passes what does not load: {error}"),
        Err(_) => return false,
    };
    if let Ok(tokenizer::Encoded { ids, .. }) =
        tokenizer.encode_prompt(&mut tokenizer.encoder(), "The öwl [MASK] 字 zebra.")
    {
        assert!(ids.iter().all(|&id| (id as usize) < tokenizer.tokens().len()), "{ids:?}");
        tokenizer.decode(&ids);
    }
    tokenizer
        .files(None)
        .iter()
        .for_each(|(name, text)| sandbox.write(&format!("saved/{name}"), text));
    let saved = Tokenizer::load(&sandbox.path("saved")).expect("what we save loads");
    assert_eq!(saved.tokens(), tokenizer.tokens());
    true
}
