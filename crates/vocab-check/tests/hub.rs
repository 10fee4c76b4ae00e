//! Hub ids, against a small server on the loopback address.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use testkit::{Ran, SPECIALS, Sandbox};

const COMMIT: &str = "c0ffee";

/// Serves `owner/model` to the right token, and redirects `old` to it. Returns its address and
/// the requests that it got.
fn serve() -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, log) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (address, requests) = (format!("http://{}", listener.local_addr().unwrap()), log.clone());
    let header = br#"{"bert.embeddings.word_embeddings.weight": {"shape": [4, 8]}}"#;
    let weights = [&(header.len() as u64).to_le_bytes()[..], header, &[0; 4096]].concat();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            let request = lines.collect::<Vec<_>>().join("|");
            let path = request.split(' ').nth(1).unwrap_or_default();
            let (status, body): (String, &[u8]) = match path.rsplit('/').next() {
                _ if !request.contains("Bearer secret") => ("401 Unauthorized".into(), b""),
                _ if path.starts_with("/old/") => {
                    (format!("307 Moved\r\nlocation: /owner/model{}", &path[4..]), b"")
                }
                Some("vocab.txt") => (
                    format!("200 OK\r\nx-repo-commit: {COMMIT}\r\netag: \"abc1\""),
                    SPECIALS.as_bytes(),
                ),
                Some("model.safetensors") => ("200 OK".into(), &weights),
                _ => ("404 Not Found".into(), b""),
            };
            log.lock().unwrap().push(request.clone());
            let head = format!(
                "HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
                body.len()
            );
            stream
                .write_all(
                    &[head.as_bytes(), if request.starts_with("GET") { body } else { b"" }]
                        .concat(),
                )
                .ok();
        }
    });
    (address, requests)
}

#[test]
fn a_hub_model_is_checked_without_its_weights_and_then_from_the_cache() {
    let (sandbox, (address, requests)) = (Sandbox::default(), serve());
    let online = |id: &str, token: &str| {
        let mut command = sandbox.command(&format!("vocab-check {id}"));
        command
            .env("HF_HUB_OFFLINE", "0")
            .env("HF_ENDPOINT", &address)
            .env("HF_TOKEN", token)
            .env("NO_PROXY", "*");
        Ran::from(command.output().unwrap())
    };
    online("owner/model", "wrong").fails(&["401", "HF_TOKEN"]);
    for id in ["owner/model", "old"] {
        online(id, "secret").exits(1, &[&format!("{id}/model.safetensors"), "top id is 4"]);
    }
    let mut for_weights = requests.lock().unwrap().clone();
    for_weights.retain(|request| request.contains("model.safetensors"));
    assert!(
        !for_weights.is_empty()
            && for_weights.iter().all(|request| request.contains("range: bytes=0-"))
    );

    let cache = "hf/hub/models--owner--model";
    assert_eq!(sandbox.read(&format!("{cache}/refs/main")), COMMIT);
    assert_eq!(sandbox.read(&format!("{cache}/snapshots/{COMMIT}/vocab.txt")), SPECIALS);
    assert_eq!(Vec::from_iter(sandbox.files(&format!("{cache}/blobs")).keys()), ["abc1"]);
    let before = requests.lock().unwrap().len();
    sandbox.run("vocab-check owner/model").exits(0, &["cached copy", "checked 5 tokens"]);
    assert_eq!(requests.lock().unwrap().len(), before);
}
