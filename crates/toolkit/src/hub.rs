//! Downloads from the Hugging Face Hub into the cache that `huggingface_hub` keeps, honouring its
//! environment variables.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ureq::config::RedirectAuthHeaders;
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::{At, Error, Progress, Result, console, files};

/// Enough for BERT-large on a slow line. It ends a download that has stalled.
const MAX_DOWNLOAD_TIME: Duration = Duration::from_secs(4 * 3600);

/// One model repository, pinned to the commit that its main branch had when it was opened.
pub(crate) struct Model {
    id: String,
    /// `models--owner--name` in the cache.
    cache: PathBuf,
    commit: String,
    /// `None` offline, when only the cache is used.
    client: Option<Client>,
}

impl Model {
    pub(crate) fn open(id: &str) -> Result<Self> {
        let cache = cache_dir().join(format!("models--{}", id.replace('/', "--")));
        let main = cache.join("refs/main");
        let cached = fs::read_to_string(&main).ok().filter(|commit| is_hash(commit));
        let model = |commit, client| Self { id: id.into(), cache: cache.clone(), commit, client };
        let online = match ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(is_on) {
            Some(switch) => Err(format!("{switch} is set")),
            None => {
                let client = Client::new(id);
                client.main_commit().map(|commit| (client, commit))
            }
        };
        match (online, cached) {
            (Ok((client, commit)), cached) => {
                // A cache that is up to date may be read-only.
                if cached.as_ref() != Some(&commit) {
                    store(&main, |file| file.write_all(commit.as_bytes()))?;
                }
                Ok(model(commit, Some(client)))
            }
            (Err(cause), Some(commit)) => {
                console::note(format_args!("{id}: using the cached copy, as {cause}"));
                Ok(model(commit, None))
            }
            (Err(cause), None) => {
                Err(Error::at(id, format!("no such file, folder or cached model, and {cause}"))
                    .help("check the name; a private or gated model needs HF_TOKEN"))
            }
        }
    }

    fn snapshot(&self, file: &str) -> PathBuf {
        self.cache.join("snapshots").join(&self.commit).join(file)
    }

    /// Whether [`Model::get`] answers without the network.
    pub(crate) fn is_local(&self, file: &str) -> bool {
        self.client.is_none() || self.snapshot(file).exists()
    }

    pub(crate) fn get(&self, file: &str) -> Result<Option<PathBuf>> {
        let snapshot = self.snapshot(file);
        let Some(client) = self.client.as_ref().filter(|_| !snapshot.exists()) else {
            return Ok(snapshot.exists().then_some(snapshot));
        };
        let label = Path::new(&self.id).join(file);
        let Some(found) = client.metadata(&self.commit, file).at(&label)? else { return Ok(None) };
        let etag = header(&found, "x-linked-etag").or(header(&found, "etag")).unwrap_or_default();
        let etag = etag.trim_start_matches("W/").trim_matches('"');
        if !is_hash(etag) {
            return Err(Error::at(label, "the Hub gave no content hash").help("check HF_ENDPOINT"));
        }
        let blob = self.cache.join("blobs").join(etag);
        if !blob.exists() {
            let Some(body) = client.download(&self.commit, file, None).at(&label)? else {
                return Ok(None);
            };
            store(&blob, |blob| copy_with_progress(body, blob))?;
        }
        fs::create_dir_all(self.snapshot("")).at(&self.cache)?;
        match std::os::unix::fs::symlink(Path::new("../../blobs").join(etag), &snapshot) {
            // Another process may have linked it first.
            Err(error) if !snapshot.exists() => Err(files::write_error(&snapshot, error)),
            _ => Ok(Some(snapshot)),
        }
    }

    pub(crate) fn head(&self, file: &str, length: u64) -> Result<Option<Vec<u8>>> {
        let label = Path::new(&self.id).join(file);
        let Some(client) = &self.client else { return Ok(None) };
        let Some(body) = client.download(&self.commit, file, Some(length)).at(&label)? else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        body.into_reader().take(length).read_to_end(&mut bytes).at(&label)?;
        Ok(Some(bytes))
    }
}

struct Client {
    agent: Agent,
    endpoint: String,
    id: String,
    token: Option<String>,
}

impl Client {
    fn new(id: &str) -> Self {
        #[allow(deprecated, reason = "the other provider is a large C library to compile")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider);
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse::<u16>().ok());
        let timeout = Some(Duration::from_secs(seconds.unwrap_or(30).into()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(timeout)
            .timeout_recv_response(timeout)
            .timeout_recv_body(Some(MAX_DOWNLOAD_TIME))
            .user_agent(concat!("bertsmith/", env!("CARGO_PKG_VERSION")));
        let token_file = variable("HF_TOKEN_PATH").map_or(home().join("token"), PathBuf::from);
        let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(token_file).ok());
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        Self {
            agent: config.build().into(),
            endpoint: endpoint.trim_end_matches('/').into(),
            id: id.into(),
            token: token.map(|token| token.trim().into()),
        }
    }

    fn url(&self, revision: &str, file: &str) -> String {
        format!("{}/{}/resolve/{revision}/{file}", self.endpoint, self.id)
    }

    /// A repository may hold only a model or only a tokenizer, so several files are tried.
    fn main_commit(&self) -> Result<String, String> {
        for file in ["config.json", "tokenizer.json", "vocab.txt"] {
            let found = self.metadata("main", file)?;
            let commit = found.as_ref().and_then(|found| header(found, "x-repo-commit"));
            if let Some(commit) = commit.filter(|commit| is_hash(commit)) {
                return Ok(commit.into());
            }
        }
        Err("the Hub has no model or tokenizer of that name".into())
    }

    /// The Hub's own answer holds the commit and the hash, so only its own redirects are followed.
    fn metadata(&self, revision: &str, file: &str) -> Result<Option<Response<Body>>, String> {
        let mut url = self.url(revision, file);
        for _ in 0..5 {
            let Some(found) = self.send(Method::HEAD, &url, None)? else { return Ok(None) };
            match header(&found, "location") {
                Some(path) if path.starts_with('/') => url = format!("{}{path}", self.endpoint),
                _ => return Ok(Some(found)),
            }
        }
        Err("the Hub redirects in a loop".into())
    }

    fn download(
        &self,
        commit: &str,
        file: &str,
        head: Option<u64>,
    ) -> Result<Option<Body>, String> {
        Ok(self.send(Method::GET, &self.url(commit, file), head)?.map(Response::into_body))
    }

    fn send(
        &self,
        method: Method,
        url: &str,
        head: Option<u64>,
    ) -> Result<Option<Response<Body>>, String> {
        let redirects = if method == Method::HEAD { 0 } else { 10 };
        let mut request = Request::builder().method(method).uri(url);
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if let Some(length) = head {
            request = request.header("range", format!("bytes=0-{}", length.saturating_sub(1)));
        }
        let request = request.body(()).map_err(|error| format!("the request is bad: {error}"))?;
        let request = self.agent.configure_request(request).max_redirects(redirects).build();
        let response = self.agent.run(request);
        let response = response.map_err(|error| format!("the Hub cannot be reached: {error}"))?;
        match response.status().as_u16() {
            404 => Ok(None),
            400.. => Err(format!("the Hub answers {}", response.status())),
            _ => Ok(Some(response)),
        }
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Commits and hashes become file names, so nothing else may pass.
fn is_hash(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn copy_with_progress(body: Body, file: &mut fs::File) -> std::io::Result<()> {
    let mut progress = Progress::new("download", 0, body.content_length().unwrap_or(0));
    let (mut body, mut done) = (body.into_reader(), 0);
    loop {
        match std::io::copy(&mut body.by_ref().take(1 << 20), file)? {
            0 => return Ok(()),
            copied => done += copied,
        }
        progress.bytes(done);
    }
}

/// Other processes share the cache, so each writes under a name of its own and then renames.
fn store(path: &Path, fill: impl FnOnce(&mut fs::File) -> std::io::Result<()>) -> Result<()> {
    let dir = path.parent().unwrap_or(path);
    let attempt = || {
        fs::create_dir_all(dir)?;
        let mut file = tempfile::Builder::new().make_in(dir, |path| fs::File::create_new(path))?;
        fill(file.as_file_mut())?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    attempt().map_err(|error: std::io::Error| {
        Error::at(path, format!("the download failed: {error}"))
            .help("check the connection and the free space; HF_HOME moves the cache")
    })
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &&str) -> bool {
    variable(name).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}

fn home() -> PathBuf {
    let user_cache = || std::env::home_dir().unwrap_or_default().join(".cache");
    let default = || variable("XDG_CACHE_HOME").map_or_else(user_cache, PathBuf::from);
    variable("HF_HOME").map_or_else(|| default().join("huggingface"), PathBuf::from)
}

fn cache_dir() -> PathBuf {
    let named = variable("HF_HUB_CACHE").or_else(|| variable("HUGGINGFACE_HUB_CACHE"));
    named.map_or_else(|| home().join("hub"), PathBuf::from)
}
