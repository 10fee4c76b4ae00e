//! Requests to the Hub or a mirror, with their redirects, retries and timeouts.

use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::{environment, is_hash};
use crate::{Error, console};

const MAX_REDIRECTS: usize = 10;
const RETRIES: u32 = 4;
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// The Hub counts requests over five minutes.
const MAX_WAIT: Duration = Duration::from_secs(300);

/// Why a request failed.
pub(super) struct Failure {
    pub(super) cause: String,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    /// The Hub does not give us what we asked for.
    Refused,
    /// There is no connection, or what answers is not the Hub.
    Unreachable,
    /// The same request may succeed later: after this time, if the Hub names one.
    Passing(Option<Duration>),
}

impl Failure {
    pub(super) fn refused(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), kind: Kind::Refused }
    }

    pub(super) fn unreachable(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), kind: Kind::Unreachable }
    }

    pub(super) fn interrupted(cause: impl std::fmt::Display) -> Self {
        Self { cause: format!("the transfer broke off: {cause}"), kind: Kind::Passing(None) }
    }

    pub(super) fn is_passing(&self) -> bool {
        matches!(self.kind, Kind::Passing(_))
    }

    pub(super) fn help(&self) -> &'static str {
        match self.kind {
            Kind::Refused => {
                "check the name and the revision; a private or gated model needs HF_TOKEN"
            }
            Kind::Unreachable => {
                "check the path, or else the connection, the proxy and HF_ENDPOINT"
            }
            Kind::Passing(_) => {
                "run the same command again later; a download goes on where it stopped"
            }
        }
    }

    pub(super) fn at(self, label: &Path) -> Error {
        Error::at(label, &self.cause).help(self.help())
    }
}

/// Repeats `request` while its failure may pass, and waits twice as long each time.
pub(super) fn with_retries<T>(
    mut request: impl FnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    for retry in 0..RETRIES {
        let Failure { cause, kind } = match request() {
            Err(failure) => failure,
            done => return done,
        };
        let Kind::Passing(asked) = kind else { return Err(Failure { cause, kind }) };
        let wait = asked.unwrap_or(FIRST_WAIT * 2_u32.pow(retry)).min(MAX_WAIT);
        console::note(format_args!("{cause}; trying again in {:.1} s", wait.as_secs_f64()));
        std::thread::sleep(wait);
    }
    request()
}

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

#[derive(Clone)]
pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    id: String,
    token: Option<String>,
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
        }
    }

    pub(super) fn url(&self, revision: &str, file: &str) -> String {
        format!("{}/{}/resolve/{}/{file}", self.endpoint, self.id, revision.replace('/', "%2F"))
    }

    /// A repository may hold only a model, a tokenizer or an adapter, so several files are tried.
    pub(super) fn commit_of(&self, revision: &str) -> Result<String, Failure> {
        for file in ["config.json", "tokenizer.json", "vocab.txt", "adapter_config.json"] {
            if let Some(remote) = self.describe(revision, file)? {
                let stranger =
                    || Failure::unreachable("what answers is not the Hub: it names no commit");
                return remote.commit.filter(|commit| is_hash(commit)).ok_or_else(stranger);
            }
        }
        Err(Failure::refused(format!(
            "the Hub has no model or tokenizer of that name at {revision}"
        )))
    }

    /// `None` if there is no such file.
    pub(super) fn describe(&self, revision: &str, file: &str) -> Result<Option<Remote>, Failure> {
        with_retries(|| {
            let mut url = self.url(revision, file);
            let mut remote = Remote { url: url.clone(), ..Remote::default() };
            for _ in 0..MAX_REDIRECTS {
                let Some(answer) = self.send(Method::HEAD, &url, None)? else { return Ok(None) };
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
                    _ => return Ok(Some(remote)),
                }
            }
            Err(Failure::unreachable("the Hub redirects in a loop"))
        })
    }

    /// The content at `url`, or the `range` of it. `None` if there is no such file.
    pub(super) fn get(&self, url: &str, range: Option<&str>) -> Result<Option<Body>, Failure> {
        let mut url = url.to_owned();
        for _ in 0..MAX_REDIRECTS {
            let Some(answer) = self.send(Method::GET, &url, range)? else { return Ok(None) };
            match redirect(&url, &answer) {
                Some(next) => url = next,
                None => return Ok(Some(Body::new(answer))),
            }
        }
        Err(Failure::unreachable("the Hub redirects in a loop"))
    }

    fn send(
        &self,
        method: Method,
        url: &str,
        range: Option<&str>,
    ) -> Result<Option<Response<ureq::Body>>, Failure> {
        let unusable = |what: &str| Failure::unreachable(format!("{what} is not a valid address"));
        let address: Uri = url.parse().map_err(|_| unusable(url))?;
        let proxy = environment::proxy_for(&address).map(|proxy| Proxy::new(&proxy));
        let proxy = proxy.transpose().map_err(|_| unusable("the proxy"))?;
        let mut request = Request::builder().method(method).uri(address);
        if let Some(token) = self.token.as_ref().filter(|_| origin(url) == origin(&self.endpoint)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if let Some(range) = range {
            request = request.header("range", range);
        }
        // The size and the hash are those of the file as it is stored.
        let request = request.header("accept-encoding", "identity").body(());
        let request =
            request.map_err(|error| Failure::refused(format!("the request is bad: {error}")))?;
        let answer = self.agent.run(self.agent.configure_request(request).proxy(proxy).build());
        let answer = answer.map_err(|error| match error {
            ureq::Error::Timeout(ureq::Timeout::RecvResponse) => Failure::interrupted(error),
            ureq::Error::Io(cause) if is_dropped(&cause) => Failure::interrupted(cause),
            _ => Failure::unreachable(format!("the Hub cannot be reached: {error}")),
        })?;
        let cause = format!("the Hub answers {}", answer.status());
        match answer.status().as_u16() {
            404 => Ok(None),
            408 | 429 | 500.. => {
                let seconds = header(&answer, "retry-after").and_then(|text| text.parse().ok());
                Err(Failure { cause, kind: Kind::Passing(seconds.map(Duration::from_secs)) })
            }
            400.. => Err(Failure::refused(cause)),
            _ => Ok(Some(answer)),
        }
    }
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
