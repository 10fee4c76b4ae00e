//! Hub ids, against a small server on the loopback address.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use testkit::faults::{Fault, NOT_PERMITTED};
use testkit::hub::{Answer, Request, Server};
use testkit::{Ran, SPECIALS, Sandbox};

const COMMIT: &str = "c0ffee";
const CHECK: &str = "vocab-check owner/model";
const CACHE: &str = "hf/hub/models--owner--model";
/// Of `SPECIALS`, from `sha256sum`.
const SHA256: &str = "cc75ba7f9a1247b5c7b9e37ba840347b96122bc1d7257b5dcd7320b36585445a";

/// A repository that holds only a `vocab.txt`.
fn hub(request: &Request) -> Answer {
    match request.file() {
        "vocab.txt" => Answer::file(request, COMMIT, SPECIALS.as_bytes()),
        _ => Answer::status(404),
    }
}

fn check(sandbox: &Sandbox, server: &Server, line: &str, variables: &[(&str, &str)]) -> Ran {
    let mut command = sandbox.command(line);
    Ran::from(server.serve(&mut command).envs(variables.iter().copied()).output().unwrap())
}

fn is_download(request: &Request) -> bool {
    request.method == "GET" && request.file() == "vocab.txt"
}

fn has_token(request: &Request) -> bool {
    request.header("authorization").is_some()
}

/// Checks the model on `server` with an empty cache, and asserts that the cache then has it.
#[track_caller]
fn assert_downloads(server: &Server, variables: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::default();
    check(&sandbox, server, CHECK, variables).ok();
    assert_cached(&sandbox);
    sandbox
}

#[track_caller]
fn assert_cached(sandbox: &Sandbox) {
    assert_eq!(sandbox.read(&format!("{CACHE}/snapshots/{COMMIT}/vocab.txt")), SPECIALS);
}

#[test]
fn a_hub_model_is_checked_without_its_weights_and_then_from_the_cache() {
    let header = br#"{"bert.embeddings.word_embeddings.weight": {"shape": [4, 8]}}"#;
    let weights = [&(header.len() as u64).to_le_bytes()[..], header, &[0; 4096]].concat();
    let server = Server::start(move |request, _| match request.path.strip_prefix("/old/") {
        _ if request.header("authorization") != Some("Bearer secret") => Answer::status(401),
        Some(rest) => Answer::status(307).with(&format!("location: /owner/model/{rest}")),
        None if request.file() == "model.safetensors" => Answer::file(request, COMMIT, &weights),
        None => hub(request).with(&format!("etag: \"{SHA256}\"")),
    });
    let sandbox = Sandbox::default();
    check(&sandbox, &server, CHECK, &[("HF_TOKEN", "wrong")]).fails(&["401", "HF_TOKEN"]);
    for id in ["owner/model", "old"] {
        check(&sandbox, &server, &format!("vocab-check {id}"), &[("HF_TOKEN", "secret")])
            .exits(1, &[&format!("{id}/model.safetensors"), "top id is 4"]);
    }
    let requests = server.requests();
    let for_weights = requests.iter().filter(|request| request.file() == "model.safetensors");
    let ends =
        for_weights.map(|request| request.header("range")?.strip_prefix("bytes=0-")?.parse().ok());
    assert_eq!(
        ends.collect::<Option<Vec<usize>>>().unwrap().into_iter().max(),
        Some(7 + header.len())
    );

    assert_eq!(sandbox.read(&format!("{CACHE}/refs/main")), COMMIT);
    assert_cached(&sandbox);
    assert_eq!(Vec::from_iter(sandbox.files(&format!("{CACHE}/blobs")).keys()), [SHA256]);
    sandbox.run(CHECK).exits(0, &["cached copy", "checked 5 tokens"]);
    assert_eq!(server.requests().len(), requests.len());
}

#[test]
fn a_cached_model_takes_one_request_unless_only_a_proxy_has_said_that_a_file_is_absent() {
    for names_commit in [true, false] {
        let server = Server::start(move |request, _| match request.file() {
            "config.json" => Answer::file(request, COMMIT, b"{}"),
            "vocab.txt" => hub(request),
            _ if names_commit => hub(request).with(&format!("x-repo-commit: {COMMIT}")),
            _ => hub(request),
        });
        let sandbox = assert_downloads(&server, &[]);
        let count = || server.requests().len();
        let before = count();
        check(&sandbox, &server, CHECK, &[]).ok();
        assert_eq!(count() - before == 1, names_commit);
        let requests = server.requests();
        let files =
            std::collections::BTreeSet::from_iter(requests[before + 1..].iter().map(Request::file));
        assert_eq!(files.len(), count() - before - 1, "a file was asked for twice");
    }
}

#[test]
fn what_is_not_the_file_never_enters_the_cache() {
    let other = |body: &str| Answer { body: body.into(), ..Answer::status(200) };
    for (wrong, cause) in [
        (other(&SPECIALS[..12]), "12 of 31 bytes"),
        (other("<p>Blocked</p>").with("content-type: text/html"), "web page"),
        (other(&SPECIALS.repeat(2)), "size or hash"),
        (other(&SPECIALS.to_lowercase()), "size or hash"),
    ] {
        let with_hash =
            |request: &Request| hub(request).with(&format!("x-linked-etag: \"{SHA256}\""));
        let server =
            Server::start(
                move |request, _| {
                    if is_download(request) { wrong.clone() } else { with_hash(request) }
                },
            );
        let sandbox = Sandbox::default();
        check(&sandbox, &server, CHECK, &[]).fails(&["owner/model/vocab.txt", cause]);
        assert!(!sandbox.path(&format!("{CACHE}/blobs/{SHA256}")).exists());
        check(&sandbox, &Server::start(move |request, _| with_hash(request)), CHECK, &[]).ok();
        assert_cached(&sandbox);
    }
}

#[test]
fn a_busy_hub_is_asked_again_and_is_not_blamed_on_the_name() {
    let busy = |status| Answer::status(status).with("retry-after: 0");
    let server = Server::start(move |request, earlier| match earlier.len() % 3 {
        0 => busy(429),
        1 => busy(503),
        _ => hub(request),
    });
    assert_downloads(&server, &[]);
    let ran = check(&Sandbox::default(), &Server::start(move |_, _| busy(503)), CHECK, &[]);
    assert!(!ran.fails(&["503", "again later"]).stderr.contains("check the name"));
}

#[test]
fn a_download_that_is_cut_or_stalls_goes_on_where_it_stopped() {
    for stalls in [false, true] {
        let server = Server::start(move |request, earlier| {
            let whole = hub(request);
            if !is_download(request) || earlier.iter().any(is_download) {
                return whole;
            }
            Answer { body: whole.body[..10].into(), length: Some(SPECIALS.len()), stalls, ..whole }
        });
        assert_downloads(&server, &[("HF_HUB_DOWNLOAD_TIMEOUT", "1")]);
        let second = server.requests().into_iter().filter(is_download).nth(1).unwrap();
        assert_eq!(second.header("range"), Some("bytes=10-"));
    }
}

#[test]
fn a_mirror_may_redirect_have_a_path_and_give_any_etag() {
    let origin = Server::start(|request, _| hub(request).with("etag: W/\"../5f-1a\""));
    let address = origin.address.clone();
    let mirror = Server::start(move |request, _| match request.path.strip_prefix("/api/hub") {
        Some(rest) => Answer::status(307).with(&format!("location: /moved{rest}")),
        None if request.path.starts_with("/moved/") => {
            Answer::status(308).with(&format!("location: {address}{}", &request.path[6..]))
        }
        None => Answer::status(400),
    });
    let endpoint = format!("{}/api/hub/", mirror.address);
    let sandbox = assert_downloads(&mirror, &[("HF_ENDPOINT", &endpoint), ("HF_TOKEN", "secret")]);
    assert_eq!(sandbox.files(&format!("{CACHE}/blobs")).len(), 1);
    assert!(mirror.requests().iter().any(has_token) && !origin.requests().iter().any(has_token));
}

#[test]
fn the_variables_mean_what_they_mean_in_python() {
    let token_sent = |variables: &[(&str, &str)]| {
        let server = Server::start(|request, _| hub(request));
        check(&Sandbox::default(), &server, CHECK, variables).ok();
        server.requests()[0].header("authorization").map(String::from)
    };
    assert_eq!(token_sent(&[("HUGGING_FACE_HUB_TOKEN", "old")]).unwrap(), "Bearer old");
    assert_eq!(token_sent(&[("HF_TOKEN", "new"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]), None);

    let (server, proxy) =
        (Server::start(|request, _| hub(request)), Server::start(|_, _| Answer::status(403)));
    for home in ["~/hf", "$HOME/hf"] {
        let sandbox = Sandbox::default();
        let root = sandbox.path("").display().to_string();
        check(&sandbox, &server, CHECK, &[("HOME", &root), ("HF_HOME", home)]).ok();
        assert_cached(&sandbox);
    }
    let through =
        |variables: &[(&str, &str)]| check(&Sandbox::default(), &server, CHECK, variables);
    through(&[("HTTPS_PROXY", &proxy.address)]).ok();
    through(&[("HTTP_PROXY", &proxy.address), ("NO_PROXY", "example.org, 127.0.0.1")]).ok();
    assert!(proxy.requests().is_empty());
    through(&[("HTTP_PROXY", &proxy.address)]).fails(&["403"]);
}

#[test]
fn a_disk_without_links_gets_the_file_itself() {
    let (sandbox, server) = (Sandbox::default(), Server::start(|request, _| hub(request)));
    let fault = Fault { operation: "symlink", errno: NOT_PERMITTED, ..Fault::default() };
    Ran::from(server.serve(&mut sandbox.faulty_command(fault, CHECK)).output().unwrap()).ok();
    assert_cached(&sandbox);
    assert!(!sandbox.path(&format!("{CACHE}/snapshots/{COMMIT}/vocab.txt")).is_symlink());
}

#[test]
fn a_revision_can_be_named_and_serves_offline_too() {
    let server = Server::start(|request, _| match request.path.split('/').nth(4).unwrap() {
        "refs%2Fpr%2F1" | "beef" if request.file() == "vocab.txt" => {
            Answer::file(request, "beef", format!("{SPECIALS}a\n").as_bytes())
        }
        "main" | COMMIT => hub(request),
        _ => Answer::status(404),
    });
    let sandbox = Sandbox::default();
    for (revision, tokens) in
        [("@refs/pr/1", "checked 6"), ("", "checked 5"), ("@beef", "checked 6")]
    {
        check(&sandbox, &server, &format!("{CHECK}{revision}"), &[]).exits(0, &[tokens]);
        sandbox.run(&format!("{CHECK}{revision}")).exits(0, &[tokens]);
    }
    check(&sandbox, &server, &format!("{CHECK}@v2"), &[]).fails(&["at v2", "revision"]);
}

#[test]
fn a_file_whose_download_failed_is_not_absent_offline() {
    let server = Server::start(|request, _| match request.file() {
        "tokenizer_config.json" => Answer::status(503).with("retry-after: 0"),
        _ => hub(request),
    });
    let sandbox = Sandbox::default();
    check(&sandbox, &server, CHECK, &[]).fails(&["503"]);
    sandbox.run(CHECK).fails(&["tokenizer_config.json", "its download failed"]);
    check(&sandbox, &Server::start(|request, _| hub(request)), CHECK, &[]).ok();
    sandbox.run(CHECK).ok();
}

#[test]
fn a_rate_limit_is_waited_out_unless_the_model_is_cached() {
    let limited = |quotas: &str| Answer::status(429).with(&format!("ratelimit: {quotas}"));
    let server = Server::start(move |request, earlier| match earlier.len() {
        0 => limited(r#""api";r=7;t=200, "resolvers"; r=0; t=1"#).with("retry-after: 0"),
        // Every answer has this header, so it is the reason only if no request remains.
        1 => limited(r#""resolvers";r=7;t=200"#).with("retry-after: 0"),
        _ => hub(request),
    });
    let (sandbox, started) = (Sandbox::default(), Instant::now());
    check(&sandbox, &server, CHECK, &[]).exits(0, &["again in 2.0 s", "again in 0.0 s"]);
    assert!(started.elapsed() >= Duration::from_secs(2));

    let server = Server::start(move |_, _| limited(r#""resolvers";r=0;t=9"#));
    check(&sandbox, &server, CHECK, &[]).exits(0, &["cached copy", "429"]);
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_refusal_quotes_the_hubs_reason() {
    for (status, code, message, words) in [
        (401, "GatedRepo", "Restricted: café", ["Restricted: café", "ask for access"]),
        (403, "GatedRepo", "Awaiting review", ["Awaiting review", "ask for access"]),
        (403, "Other", "Wrong scope\u{202e}", ["Wrong scope<U+202E>", "may read this model"]),
        (503, "Other", "Back at noon", ["Back at noon", "again later"]),
    ] {
        let server = Server::start(move |_, _| {
            let answer = Answer::status(status).with(&format!("x-error-code: {code}"));
            answer.with(&format!("x-error-message: {message}")).with("retry-after: 0")
        });
        check(&Sandbox::default(), &server, CHECK, &[("HF_TOKEN", "secret")]).fails(&words);
    }
}

#[test]
fn a_stale_token_stops_only_a_model_that_needs_one() {
    let server = Server::start(move |request, _| match request.path.starts_with("/owner/model/") {
        _ if has_token(request) => Answer::status(401).with("x-error-message: It has expired"),
        true => hub(request),
        false => Answer::status(401).with("x-error-message: Log in"),
    });
    let sandbox = Sandbox::with_file("hf/token", "hf_stale\n");
    let public = check(&sandbox, &server, CHECK, &[]).exits(0, &["It has expired", "hf/token"]);
    assert_cached(&sandbox);
    assert_eq!(server.requests().into_iter().filter(has_token).count(), 1);

    let private =
        check(&sandbox, &server, "vocab-check owner/private", &[("HF_TOKEN", "hf_stale")])
            .fails(&["It has expired", "the token in HF_TOKEN"]);
    assert!(!public.stderr.contains("hf_stale") && !private.stderr.contains("hf_stale"));
}

/// Starts a SOCKS5 proxy that takes the password `p@ss`, and leads every connection to `server`.
/// Returns its host and port, and the host names that it is asked for.
fn socks_proxy(server: &Server) -> (String, Receiver<Vec<u8>>) {
    fn take(client: &mut TcpStream, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        client.read_exact(&mut bytes).unwrap();
        bytes
    }
    fn take_counted(client: &mut TcpStream) -> Vec<u8> {
        let count = take(client, 1)[0];
        take(client, count.into())
    }
    fn relay(mut from: TcpStream, mut to: TcpStream) {
        thread::spawn(move || {
            io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write))
        });
    }
    const WITH_PASSWORD: u8 = 2;
    const CONNECT_BY_NAME: [u8; 4] = [5, 1, 0, 3];

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, target) = (listener.local_addr().unwrap(), server.address.replace("http://", ""));
    let (sender, names) = mpsc::channel();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            assert_eq!(take(&mut client, 1), [5]);
            assert!(take_counted(&mut client).contains(&WITH_PASSWORD));
            client.write_all(&[5, WITH_PASSWORD]).unwrap();
            assert_eq!(take(&mut client, 1), [1]);
            let is_known =
                [take_counted(&mut client), take_counted(&mut client)] == [b"user", b"p@ss"];
            client.write_all(&[1, u8::from(!is_known)]).unwrap();
            if is_known {
                assert_eq!(take(&mut client, 4), CONNECT_BY_NAME);
                sender.send(take_counted(&mut client)).unwrap();
                let _port = take(&mut client, 2);
                client.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).unwrap();
                let hub = TcpStream::connect(&target).unwrap();
                relay(client.try_clone().unwrap(), hub.try_clone().unwrap());
                relay(hub, client);
            }
        }
    });
    (address.to_string(), names)
}

#[test]
fn a_socks_proxy_carries_the_download_and_looks_up_the_name() {
    let server = Server::start(|request, _| hub(request));
    let (proxy, names) = socks_proxy(&server);
    let endpoint = server.address.replace("127.0.0.1", "localhost");
    let through = |sandbox: &Sandbox, variable: &str, start: &str| {
        let variables = [("HF_ENDPOINT", &*endpoint), (variable, &format!("{start}@{proxy}"))];
        check(sandbox, &server, CHECK, &variables)
    };
    for (variable, scheme) in [("ALL_PROXY", "socks5"), ("http_proxy", "socks5h")] {
        let sandbox = Sandbox::default();
        through(&sandbox, variable, &format!("{scheme}://user:p%40ss")).ok();
        assert_cached(&sandbox);
    }
    assert_eq!(Vec::from_iter(names.try_iter()), vec![b"localhost"; server.requests().len()]);

    for (start, words) in [("socks5://user:guess", &*proxy), ("ftp://user:guess", "not a valid")] {
        let failed = through(&Sandbox::default(), "ALL_PROXY", start).fails(&["proxy", words]);
        assert!(!failed.stderr.contains("guess"));
    }
}
