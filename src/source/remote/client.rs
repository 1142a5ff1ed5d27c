//! One GET, with redirects, retries and the rule for where a token may go. A cancel ends any of its waits.

use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, SystemTime};

use ureq::http::{HeaderMap, StatusCode, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, RequestBuilder};
use url::Url;

use super::proxy::proxy_for;
use super::throttle::{NO_REPLY, Throttle};
use super::token::AccessToken;
use crate::compute::control::{Control, POLL};
use crate::error::{Error, Result, bail, failure};

const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(301);
const REDIRECTS: usize = 10;

/// The statuses that are worth a retry: the server is busy or failing, perhaps only briefly.
const TRANSIENT_STATUSES: [StatusCode; 6] = [
    StatusCode::REQUEST_TIMEOUT,
    StatusCode::TOO_MANY_REQUESTS,
    StatusCode::INTERNAL_SERVER_ERROR,
    StatusCode::BAD_GATEWAY,
    StatusCode::SERVICE_UNAVAILABLE,
    StatusCode::GATEWAY_TIMEOUT,
];

static FETCHED: AtomicU64 = AtomicU64::new(0);

/// Returns the number of bytes that this process has downloaded.
pub fn bytes_fetched() -> u64 {
    FETCHED.load(Ordering::Relaxed)
}

static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    // The successor of ring needs a heavier C toolchain than `cargo install` should ask for.
    #[allow(deprecated)]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(None)
        .user_agent(concat!("tenzr-tui/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .max_idle_connections(128)
        .max_idle_connections_per_host(64)
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_recv_response(Some(Duration::from_secs(30)))
        .timeout_recv_body(Some(Duration::from_secs(180)));
    config.build().into()
});

pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The body, cut off one byte past the request's limit.
    pub body: Vec<u8>,
    /// Where the redirects ended.
    pub url: Url,
}

impl Reply {
    pub fn header(&self, name: impl header::AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns how long the server asks us to wait, from its `RateLimit` or `Retry-After` header.
    fn asked_pause(&self) -> Option<Duration> {
        if self.status == StatusCode::TOO_MANY_REQUESTS
            && let Some(seconds) = self.header("ratelimit").and_then(seconds_until_quota)
        {
            // The server has rounded down.
            return Some(Duration::from_secs(seconds.saturating_add(1)));
        }
        let text = self.header(header::RETRY_AFTER)?.trim();
        match text.parse() {
            Ok(seconds) => Some(Duration::from_secs(seconds)),
            Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
        }
    }
}

/// Returns the seconds until an exhausted quota resets: 55 for the `RateLimit` header `"api";r=0;t=55`.
fn seconds_until_quota(header: &str) -> Option<u64> {
    let seconds = |quota: &str| {
        let parameter = |name: &str| {
            let mut pairs = quota.split(';').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| key.trim() == name)?.1.trim().parse::<u64>().ok()
        };
        if parameter("r")? == 0 { parameter("t") } else { None }
    };
    header.split(',').filter_map(seconds).max()
}

pub(super) struct Request<'a> {
    pub url: &'a Url,
    pub token: Option<&'a AccessToken>,
    /// The first byte wanted, for a range request.
    pub from: Option<u64>,
    pub limit: u64,
}

/// Why an attempt failed.
pub(super) enum AttemptError {
    /// The server is out of reach or busy, and another attempt might succeed.
    Transient {
        cause: String,
        asked_pause: Option<Duration>,
    },
    Permanent(Error),
}

impl AttemptError {
    fn transient(cause: String) -> Self {
        Self::Transient { cause, asked_pause: None }
    }
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

impl Request<'_> {
    /// Sends the request, and retries transient failures. The caller must check the status of the reply.
    pub fn send(&self) -> Result<Reply> {
        let mut attempts = 0;
        loop {
            let (cause, asked_pause) = match self.attempt() {
                Ok(reply) => return Ok(reply),
                Err(AttemptError::Permanent(error)) => return Err(error),
                Err(AttemptError::Transient { cause, asked_pause }) => (cause, asked_pause),
            };
            let pause = asked_pause.unwrap_or(FIRST_PAUSE * (1 << attempts));
            attempts += 1;
            if pause > LONGEST_PAUSE {
                bail!("{cause}, and asks for a wait of {} s", pause.as_secs());
            }
            if attempts == ATTEMPTS {
                bail!("{cause} (tried {ATTEMPTS} times)");
            }
            Control::current().pause(&cause, pause)?;
        }
    }

    /// Sends the request once, following any redirects.
    pub fn attempt(&self) -> Result<Reply, AttemptError> {
        let mut url = self.url.clone();
        let mut token = self.token;
        for _ in 0..=REDIRECTS {
            token = token.filter(|token| token.origin == url.origin());
            let reply = self.get(url, token)?;
            if TRANSIENT_STATUSES.contains(&reply.status) {
                let cause = format!("the server answered {}", reply.status);
                return Err(AttemptError::Transient { cause, asked_pause: reply.asked_pause() });
            }
            let Some(location) = reply.header(header::LOCATION).filter(|_| reply.status.is_redirection())
            else {
                return Ok(reply);
            };
            url = match reply.url.join(location) {
                Ok(next) if next.scheme() == "https" || next.scheme() == reply.url.scheme() => next,
                _ => return Err(failure!("the server redirects to an invalid or insecure address").into()),
            };
        }
        Err(failure!("the server redirects in a loop").into())
    }

    fn get(&self, url: Url, token: Option<&AccessToken>) -> Result<Reply, AttemptError> {
        let proxy = proxy_for(&url)?;
        let route = match &proxy {
            Some(proxy) => format!(" through the proxy {}:{}", proxy.host(), proxy.port()),
            None => String::new(),
        };
        let mut request = AGENT.get(url.as_str()).config().proxy(proxy).build();
        request = request.header(header::ACCEPT_ENCODING, "identity");
        if let Some(from) = self.from {
            request = request.header(header::RANGE, format!("bytes={from}-{}", from + self.limit - 1));
        }
        if let Some(token) = token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.secret));
        }
        let limit = self.limit;
        let throttle = Throttle::of(&url);
        let permit = throttle.admit()?;
        let reply = until_cancelled(move || {
            let _held = permit;
            exchange(request, url, limit, &route)
        })??;
        if reply.status != StatusCode::TOO_MANY_REQUESTS {
            throttle.accepted();
        } else if self.from.is_some() {
            // The hub's API has a quota of its own, which must not hold up the files.
            throttle.refused(reply.asked_pause().filter(|&pause| pause <= LONGEST_PAUSE).unwrap_or_default());
        }
        Ok(reply)
    }
}

/// Runs `blocking` on its own thread and waits for it. A cancel ends the wait, and leaves the thread to time out.
fn until_cancelled<T: Send + 'static>(blocking: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let control = Control::current();
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || _ = sender.send(blocking()))?;
    control.wait_for(NO_REPLY, || match receiver.recv_timeout(POLL) {
        Ok(outcome) => Some(Ok(outcome)),
        Err(RecvTimeoutError::Timeout) => None,
        Err(RecvTimeoutError::Disconnected) => Some(Err(failure!("the request ended without a reply"))),
    })?
}

fn exchange(
    request: RequestBuilder<WithoutBody>,
    url: Url,
    limit: u64,
    route: &str,
) -> Result<Reply, AttemptError> {
    use ureq::Error::{BadUri, ConnectionFailed, HostNotFound, Http, Io, Protocol, Timeout};

    let response = request.call().map_err(|error| match error {
        Io(_) | Timeout(_) | ConnectionFailed | HostNotFound | Protocol(_) => {
            AttemptError::transient(format!("the connection{route} failed: {error}"))
        }
        // These quote the request, secrets included.
        BadUri(_) | Http(_) => failure!("the address or token is not valid").into(),
        _ => failure!("the connection{route} failed: {error}").into(),
    })?;
    let (head, stream) = response.into_parts();
    let mut body = Vec::with_capacity(stream.content_length().unwrap_or(0).min(limit) as usize);
    let outcome = stream.into_reader().take(limit + 1).read_to_end(&mut body);
    FETCHED.fetch_add(body.len() as u64, Ordering::Relaxed);
    outcome.map_err(|error| AttemptError::transient(format!("the reply was cut short: {error}")))?;
    Ok(Reply { status: head.status, headers: head.headers, body, url })
}
