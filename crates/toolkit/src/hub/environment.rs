//! The environment variables of `huggingface_hub`, read as it reads them.

use std::path::PathBuf;
use std::time::Duration;

use ureq::http::Uri;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}

/// A Dockerfile or an `.env` file leaves `~` and `$NAME` in a path as they are.
fn path_in(name: &str) -> Option<PathBuf> {
    let (text, home) = (variable(name)?, || std::env::home_dir()?.to_str().map(String::from));
    Some(shellexpand::full_with_context_no_errors(&text, home, variable).as_ref().into())
}

fn home() -> PathBuf {
    let user_cache = || std::env::home_dir().unwrap_or_default().join(".cache");
    let default = || path_in("XDG_CACHE_HOME").unwrap_or_else(user_cache).join("huggingface");
    path_in("HF_HOME").unwrap_or_else(default)
}

pub(super) fn cache_dir() -> PathBuf {
    let named = path_in("HF_HUB_CACHE").or_else(|| path_in("HUGGINGFACE_HUB_CACHE"));
    named.unwrap_or_else(|| home().join("hub"))
}

/// The variable that forbids the network, if one does.
pub(super) fn offline_switch() -> Option<&'static str> {
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| is_on(name))
}

pub(super) fn endpoint() -> String {
    let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    endpoint.trim().trim_end_matches('/').into()
}

#[derive(Clone)]
pub(super) struct Token {
    pub(super) secret: String,
    /// The variable or file that holds the token.
    pub(super) source: String,
}

pub(super) fn token() -> Option<Token> {
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let in_variable = |name: &str| Some((variable(name)?, name.to_owned()));
    let in_file = || {
        let file = path_in("HF_TOKEN_PATH").unwrap_or_else(|| home().join("token"));
        Some((std::fs::read_to_string(&file).ok()?, file.display().to_string()))
    };
    let (secret, source) = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]
        .into_iter()
        .find_map(in_variable)
        .or_else(in_file)?;
    Some(Token { secret: secret.trim().into(), source }).filter(|token| !token.secret.is_empty())
}

/// How long the Hub may stay silent.
pub(super) fn timeout() -> Duration {
    let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.trim().parse().ok());
    seconds.map_or(DEFAULT_TIMEOUT, Duration::from_secs).min(MAX_TIMEOUT)
}

/// The proxy for this address. `ureq` alone would take one of any scheme.
pub(super) fn proxy_for(address: &Uri) -> Option<String> {
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
    let host = address.host()?.to_lowercase();
    let with_port = format!("{host}:{}", address.port_u16().unwrap_or_default());
    let is_exempt = |entry: &str| {
        let domain = entry.trim().trim_start_matches(['*', '.']).to_lowercase();
        let matches = |name: &String| *name == domain || name.ends_with(&format!(".{domain}"));
        entry.trim() == "*" || (!domain.is_empty() && [&host, &with_port].into_iter().any(matches))
    };
    if either_case("no_proxy").is_some_and(|list| list.split([',', ' ']).any(is_exempt)) {
        return None;
    }
    either_case(&format!("{}_proxy", address.scheme_str()?)).or_else(|| either_case("all_proxy"))
}
