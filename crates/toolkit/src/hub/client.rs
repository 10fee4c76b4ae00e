//! Requests to the Hub or a mirror, with their redirects, retries and timeouts.

use std::io::{self, Cursor, Read};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Once};
use std::time::Duration;

use ureq::http::{Method, Request, Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::environment::{self, Token};
use super::failure::{Failure, with_retries, with_retries_within};
use super::is_hash;
use crate::console;

const MAX_REDIRECTS: usize = 10;

/// What the Hub says of a file.
#[derive(Default)]
pub(super) struct Remote {
    pub(super) url: String,
    commit: Option<String>,
    pub(super) etag: Option<String>,
    /// For a large file, which the Hub stores by this hash.
    pub(super) sha256: Option<String>,
    pub(super) bytes: Option<u64>,
}

/// What the Hub answers about a file.
pub(super) enum Found<T> {
    Present(T),
    /// With the commit that the answer names. The Hub's own does, and a proxy's does not.
    Absent(Option<String>),
}

impl<T> Found<T> {
    fn absent(answer: &Response<ureq::Body>) -> Option<Self> {
        let commit = header(answer, "x-repo-commit").map(Into::into);
        (answer.status() == StatusCode::NOT_FOUND).then_some(Self::Absent(commit))
    }
}

#[derive(Clone)]
pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    id: String,
    token: Option<Token>,
    /// Whether the Hub has rejected the token, and serves this model without one.
    is_anonymous: Arc<AtomicBool>,
}

impl Client {
    pub(super) fn new(id: &str) -> Self {
        #[allow(deprecated, reason = "the other provider is a large C library to compile")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(environment::timeout()))
            .timeout_recv_response(Some(environment::timeout()))
            .user_agent(concat!("bertsmith/", env!("CARGO_PKG_VERSION")));
        Self {
            agent: config.build().into(),
            endpoint: environment::endpoint(),
            id: id.into(),
            token: environment::token(),
            is_anonymous: Arc::default(),
        }
    }

    pub(super) fn url(&self, revision: &str, file: &str) -> String {
        format!("{}/{}/resolve/{}/{file}", self.endpoint, self.id, revision.replace('/', "%2F"))
    }

    /// A repository may hold only a model, a tokenizer or an adapter, so several files are tried.
    /// `patience` is the longest wait for a busy Hub.
    pub(super) fn commit_of(&self, revision: &str, patience: Duration) -> Result<String, Failure> {
        for file in ["config.json", "tokenizer.json", "vocab.txt", "adapter_config.json"] {
            if let Found::Present(remote) =
                with_retries_within(patience, || self.describe_once(revision, file))?
            {
                let stranger =
                    || Failure::unreachable("what answers is not the Hub: it names no commit");
                return remote.commit.filter(|commit| is_hash(commit)).ok_or_else(stranger);
            }
        }
        Err(Failure::refused(format!(
            "the Hub has no model or tokenizer of that name at {revision}"
        )))
    }

    pub(super) fn describe(&self, revision: &str, file: &str) -> Result<Found<Remote>, Failure> {
        with_retries(|| self.describe_once(revision, file))
    }

    fn describe_once(&self, revision: &str, file: &str) -> Result<Found<Remote>, Failure> {
        let mut url = self.url(revision, file);
        let mut remote = Remote { url: url.clone(), ..Remote::default() };
        for _ in 0..MAX_REDIRECTS {
            let answer = self.send(Method::HEAD, &url, None)?;
            if let Some(absent) = Found::absent(&answer) {
                return Ok(absent);
            }
            let next = redirect(&url, &answer);
            let own = |name| header(&answer, name).filter(|_| next.is_none());
            let linked = header(&answer, "x-linked-etag").map(bare_etag);
            let size = header(&answer, "x-linked-size").or(own("content-length"));
            remote.commit = remote.commit.or(header(&answer, "x-repo-commit").map(Into::into));
            remote.sha256 = linked.clone().filter(|etag| etag.len() == 64).or(remote.sha256);
            remote.etag = remote.etag.or(linked).or(own("etag").map(bare_etag));
            remote.bytes = size.and_then(|size| size.parse().ok());
            // The store that holds a large file knows less of it than the Hub does.
            match next {
                Some(next) if remote.etag.is_none() || remote.bytes.is_none() => url = next,
                _ => return Ok(Found::Present(remote)),
            }
        }
        Err(Failure::unreachable("the Hub redirects in a loop"))
    }

    /// The content at `url`, or the `range` of it.
    pub(super) fn get(&self, url: &str, range: Option<&str>) -> Result<Found<Body>, Failure> {
        let mut url = url.to_owned();
        for _ in 0..MAX_REDIRECTS {
            let answer = self.send(Method::GET, &url, range)?;
            match redirect(&url, &answer) {
                Some(next) => url = next,
                None => {
                    return Ok(
                        Found::absent(&answer).unwrap_or_else(|| Found::Present(Body::new(answer)))
                    );
                }
            }
        }
        Err(Failure::unreachable("the Hub redirects in a loop"))
    }

    /// Any answer but an error, which "not found" is not.
    fn send(
        &self,
        method: Method,
        url: &str,
        range: Option<&str>,
    ) -> Result<Response<ureq::Body>, Failure> {
        let sends_token = origin(url) == origin(&self.endpoint) && !self.is_anonymous.load(Relaxed);
        let token = self.token.as_ref().filter(|_| sends_token);
        let mut answer = self.send_with_token(&method, url, range, token)?;
        // The Hub rejects an expired or revoked token even where it needs none.
        if let Some(token) = token.filter(|_| answer.status() == StatusCode::UNAUTHORIZED) {
            let mut rejection = Failure::from_answer(answer.status(), answer.headers());
            rejection.cause += &format!(" to the token in {}", token.source);
            answer = self.send_with_token(&method, url, range, None)?;
            if matches!(answer.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                return Err(rejection);
            }
            self.is_anonymous.store(true, Relaxed);
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                console::warn(format_args!(
                    "{}, so it is left out; private and gated models need a new one",
                    rejection.cause
                ));
            });
        }
        match answer.status().as_u16() {
            ..400 | 404 => Ok(answer),
            _ => Err(Failure::from_answer(answer.status(), answer.headers())),
        }
    }

    /// One request, and its answer of any status.
    fn send_with_token(
        &self,
        method: &Method,
        url: &str,
        range: Option<&str>,
        token: Option<&Token>,
    ) -> Result<Response<ureq::Body>, Failure> {
        let address: Uri = url
            .parse()
            .map_err(|_| Failure::unreachable(format!("{url} is not a valid address")))?;
        let proxy =
            environment::proxy_for(&address).map(|proxy| parse_proxy(&proxy)).transpose()?;
        // A proxy's whole address may hold a password.
        let route = proxy.as_ref().map_or(String::new(), |proxy| {
            format!(" through the proxy {}:{}", proxy.host(), proxy.port())
        });
        let mut request = Request::builder().method(method).uri(address);
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {}", token.secret));
        }
        if let Some(range) = range {
            request = request.header("range", range);
        }
        // The size and the hash are those of the file as it is stored.
        let request = request.header("accept-encoding", "identity").body(());
        let request =
            request.map_err(|error| Failure::refused(format!("the request is bad: {error}")))?;
        let answer = self.agent.run(self.agent.configure_request(request).proxy(proxy).build());
        answer.map_err(|error| match error {
            ureq::Error::Timeout(ureq::Timeout::RecvResponse) => Failure::interrupted(error),
            ureq::Error::Io(cause) if is_dropped(&cause) => Failure::interrupted(cause),
            _ => Failure::unreachable(format!("the Hub cannot be reached{route}: {error}")),
        })
    }
}

/// As in Python, a SOCKS5 proxy looks up the Hub's name itself: behind one, our own lookup often
/// fails. `ureq` does that only for the scheme `socks5h`.
fn parse_proxy(address: &str) -> Result<Proxy, Failure> {
    let address = match address.trim().split_once("://") {
        Some((scheme, rest)) if ["socks", "socks5"].contains(&&*scheme.to_lowercase()) => {
            format!("socks5h://{rest}")
        }
        _ => address.trim().into(),
    };
    Proxy::new(&address).map_err(|_| {
        Failure::unreachable("the proxy is not a valid http://, https:// or socks5:// address")
    })
}

fn is_dropped(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
}

fn header<'a>(answer: &'a Response<ureq::Body>, name: &str) -> Option<&'a str> {
    answer.headers().get(name)?.to_str().ok()
}

fn bare_etag(etag: &str) -> String {
    etag.trim_start_matches("W/").trim_matches('"').into()
}

/// The scheme, host and port.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(path, _)| &url[..path])
}

/// Where the answer to a request for `url` points, if it is a redirect.
fn redirect(url: &str, answer: &Response<ureq::Body>) -> Option<String> {
    let location = header(answer, "location").filter(|_| answer.status().is_redirection())?;
    let base = match location {
        _ if location.starts_with("http://") || location.starts_with("https://") => "",
        _ if location.starts_with("//") => &url[..=url.find(':')?],
        _ if location.starts_with('/') => origin(url),
        _ => &url[..=url.rfind('/')?],
    };
    Some(format!("{base}{location}"))
}

/// An answer's content, which fails when the line stalls. `ureq` limits only the time for the
/// whole, so another thread does the reading.
pub(super) struct Body {
    /// Whether the server kept to the range that was asked for.
    pub(super) is_partial: bool,
    pub(super) is_web_page: bool,
    pieces: Receiver<io::Result<Vec<u8>>>,
    piece: Cursor<Vec<u8>>,
}

impl Body {
    fn new(answer: Response<ureq::Body>) -> Self {
        let is_partial = answer.status() == 206;
        let is_web_page = answer.body().mime_type() == Some("text/html");
        let (sender, pieces) = sync_channel(16);
        std::thread::spawn(move || {
            let (mut reader, mut buffer) = (answer.into_body().into_reader(), vec![0; 1 << 17]);
            loop {
                let piece = reader.read(&mut buffer).map(|length| buffer[..length].to_vec());
                let is_last = !piece.as_ref().is_ok_and(|piece| !piece.is_empty());
                if sender.send(piece).is_err() || is_last {
                    return;
                }
            }
        });
        Self { is_partial, is_web_page, pieces, piece: Cursor::default() }
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            let timeout = environment::timeout();
            self.piece = Cursor::new(match self.pieces.recv_timeout(timeout) {
                Ok(piece) => piece?,
                Err(RecvTimeoutError::Disconnected) => Vec::new(),
                Err(RecvTimeoutError::Timeout) => {
                    return Err(io::Error::other(format!(
                        "nothing came for {} s",
                        timeout.as_secs()
                    )));
                }
            });
        }
        self.piece.read(buffer)
    }
}
