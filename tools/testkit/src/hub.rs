//! A small web server on the loopback address, which stands in for the Hub or a proxy.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// What a client asked for.
#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `HEAD`.
    pub method: String,
    /// The path, as it was sent.
    pub path: String,
    headers: Vec<String>,
}

impl Request {
    /// The value of the header with this name, in small letters.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// The last part of the path.
    pub fn file(&self) -> &str {
        self.path.rsplit('/').next().unwrap()
    }
}

/// What the server sends.
#[derive(Clone, Default)]
pub struct Answer {
    /// Such as 200.
    pub status: u16,
    /// Whole lines, such as `etag: "1"`.
    pub headers: Vec<String>,
    /// Left out for `HEAD`.
    pub body: Vec<u8>,
    /// The `content-length` to state, if not the body's.
    pub length: Option<usize>,
    /// Whether the connection stays open and silent after the body.
    pub stalls: bool,
}

impl Answer {
    /// An answer without a body.
    pub fn status(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    /// A file at `commit`, as the Hub gives it, or the range of it that was asked for.
    pub fn file(request: &Request, commit: &str, content: &[u8]) -> Self {
        let range =
            request.header("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
        let (start, end) = range.map_or((0, content.len()), |(start, last)| {
            (
                start.parse().unwrap(),
                last.parse().map_or(content.len(), |last: usize| content.len().min(last + 1)),
            )
        });
        let etag =
            content.iter().fold(1_u64, |hash, &byte| hash.wrapping_mul(31) ^ u64::from(byte));
        let answer = Self {
            body: content[start..end].into(),
            ..Self::status(if range.is_some() { 206 } else { 200 })
        };
        answer.with(&format!("x-repo-commit: {commit}")).with(&format!("etag: \"{etag:x}\""))
    }

    /// The same with another header, which replaces one of its name.
    #[must_use]
    pub fn with(mut self, header: &str) -> Self {
        self.headers.retain(|own| own.split(':').next() != header.split(':').next());
        self.headers.push(header.into());
        self
    }
}

/// A server that runs until the test's process ends.
pub struct Server {
    /// As in `http://127.0.0.1:1234`.
    pub address: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// `answer` gets each request, and those that came before it.
    pub fn start(answer: impl Fn(&Request, &[Request]) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            address: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(request) = read_request(&stream) else { continue };
                let mut earlier = requests.lock().unwrap();
                let answer = answer(&request, &earlier);
                earlier.push(request.clone());
                std::thread::spawn(move || send(stream, &request, answer));
            }
        });
        server
    }

    /// The requests so far.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// Points a sandbox's command here, and takes away the machine's own proxies and tokens.
    pub fn serve<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for name in [
            "http_proxy",
            "https_proxy",
            "all_proxy",
            "no_proxy",
            "hf_token",
            "hugging_face_hub_token",
        ] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        command.env("HF_HUB_OFFLINE", "0").env("HF_ENDPOINT", &self.address)
    }
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut lines =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let mut words = first.split(' ').map(String::from);
    Some(Request { method: words.next()?, path: words.next()?, headers: lines.collect() })
}

fn send(
    mut stream: TcpStream,
    request: &Request,
    Answer { status, headers, body, length, stalls }: Answer,
) {
    let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
    let length = length.unwrap_or(body.len());
    let head = format!(
        "HTTP/1.1 {status} \r\n{headers}content-length: {length}\r\nconnection: close\r\n\r\n"
    );
    let body = if request.method == "HEAD" { &[] } else { &body[..] };
    stream.write_all(&[head.as_bytes(), body].concat()).ok();
    if stalls {
        std::thread::sleep(Duration::from_secs(600));
    }
}
