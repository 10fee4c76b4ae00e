//! Why a request to the Hub failed, and whether and when to try it again.

use std::path::Path;
use std::time::Duration;

use ureq::http::{HeaderMap, StatusCode};

use crate::{Error, console};

const RETRIES: u32 = 4;
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// The Hub counts requests over five minutes, and rounds the time that is left down.
const MAX_WAIT: Duration = Duration::from_secs(5 * 60 + 1);
const MAX_MESSAGE_CHARS: usize = 400;

const CHECK_NAME: &str = "check the name and the revision; a private or gated model needs HF_TOKEN";
const REQUEST_ACCESS: &str =
    "ask for access on the model's page, and set HF_TOKEN to a token of that account";
const CHECK_PERMISSIONS: &str = "check that the token in HF_TOKEN may read this model";

pub(super) struct Failure {
    pub(super) cause: String,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    /// The Hub does not give us what we asked for.
    Refused { help: &'static str },
    /// There is no connection, or what answers is not the Hub.
    Unreachable,
    /// The same request may succeed later: after this time, if the Hub names one.
    Passing(Option<Duration>),
}

impl Failure {
    pub(super) fn refused(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), kind: Kind::Refused { help: CHECK_NAME } }
    }

    pub(super) fn unreachable(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), kind: Kind::Unreachable }
    }

    pub(super) fn interrupted(cause: impl std::fmt::Display) -> Self {
        Self { cause: format!("the transfer broke off: {cause}"), kind: Kind::Passing(None) }
    }

    /// The failure that an answer with a status of 400 or more stands for.
    pub(super) fn from_answer(status: StatusCode, headers: &HeaderMap) -> Self {
        let header = |name| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()));
        let mut cause = format!("the Hub answers {status}");
        if let Some(message) = header("x-error-message") {
            let message = String::from_iter(message.chars().take(MAX_MESSAGE_CHARS));
            cause += &format!(" (\"{message}\")");
        }
        let retry_after =
            header("retry-after").and_then(|text| text.parse().ok()).map(Duration::from_secs);
        let kind = match status.as_u16() {
            429 => {
                let reset = header("ratelimit").and_then(|limits| time_to_reset(&limits));
                Kind::Passing(reset.or(retry_after))
            }
            408 | 500.. => Kind::Passing(retry_after),
            _ if header("x-error-code").is_some_and(|code| code == "GatedRepo") => {
                Kind::Refused { help: REQUEST_ACCESS }
            }
            403 => Kind::Refused { help: CHECK_PERMISSIONS },
            _ => Kind::Refused { help: CHECK_NAME },
        };
        Self { cause, kind }
    }

    pub(super) fn is_passing(&self) -> bool {
        matches!(self.kind, Kind::Passing(_))
    }

    pub(super) fn help(&self) -> &'static str {
        match self.kind {
            Kind::Refused { help } => help,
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

/// The time until every quota that is used up is renewed. A `RateLimit` header lists quotas such as
/// `"resolvers";r=0;t=55`, with the requests that remain and the seconds until the next window.
fn time_to_reset(limits: &str) -> Option<Duration> {
    let seconds_if_used_up = |quota: &str| {
        let parameter = |name: &str| {
            let mut pairs = quota.split(';').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| key.trim() == name)?.1.trim().parse::<u64>().ok()
        };
        parameter("t").filter(|_| parameter("r") == Some(0))
    };
    let seconds = limits.split(',').filter_map(seconds_if_used_up).max()?;
    Some(Duration::from_secs(seconds.saturating_add(1)))
}

/// Repeats `request` while its failure may pass. It waits as long as the Hub asks, or else twice as
/// long each time.
pub(super) fn with_retries<T>(request: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    with_retries_within(MAX_WAIT, request)
}

/// Like [`with_retries`], but gives up where one wait would be longer than `patience`.
pub(super) fn with_retries_within<T>(
    patience: Duration,
    mut request: impl FnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    for retry in 0..RETRIES {
        let failure = match request() {
            Err(failure) => failure,
            done => return done,
        };
        let Kind::Passing(asked) = failure.kind else { return Err(failure) };
        let wait = asked.unwrap_or(FIRST_WAIT * 2_u32.pow(retry)).min(MAX_WAIT);
        if wait > patience {
            return Err(failure);
        }
        let seconds = wait.as_secs_f64();
        console::note(format_args!("{}; trying again in {seconds:.1} s", failure.cause));
        std::thread::sleep(wait);
    }
    request()
}
