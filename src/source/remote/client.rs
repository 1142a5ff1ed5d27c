//! One GET, with redirects, retries and the rule for where a token may go.

use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use ureq::Agent;
use ureq::http::{HeaderMap, StatusCode, header};
use ureq::tls::{RootCerts, TlsConfig};
use url::{Origin, Url};

use crate::error::{Result, bail, failure};

const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const REDIRECTS: usize = 10;

static FETCHED: AtomicU64 = AtomicU64::new(0);

/// Bytes that this process has downloaded.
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
        .user_agent(concat!("tenzr-tui/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .max_idle_connections(64)
        .max_idle_connections_per_host(32)
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_recv_response(Some(Duration::from_secs(30)))
        .timeout_recv_body(Some(Duration::from_secs(180)));
    config.build().into()
});

/// A secret, and the one origin that may see it.
#[derive(Clone)]
pub struct Token {
    pub(super) origin: Origin,
    pub(super) secret: String,
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// At most the requested limit and one byte.
    pub body: Vec<u8>,
    /// Where the redirects ended.
    pub url: Url,
}

impl Reply {
    pub fn header(&self, name: impl header::AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn retry_after(&self) -> Option<Duration> {
        let text = self.header(header::RETRY_AFTER)?.trim();
        let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
        text.parse().ok().map(Duration::from_secs).or_else(until_date)
    }
}

pub(super) struct Request<'a> {
    pub url: &'a Url,
    pub token: Option<&'a Token>,
    /// The first byte wanted, for a range request.
    pub from: Option<u64>,
    pub limit: u64,
}

/// Why an attempt failed, and whether another might not.
enum Fault {
    Passing(String),
    Lasting(String),
}

impl Request<'_> {
    /// Retries passing faults. Any other status is the caller's to judge.
    pub fn send(&self) -> Result<Reply> {
        let mut attempt = 0;
        loop {
            let (cause, asked) = match self.follow_redirects() {
                Ok(reply) if matches!(reply.status.as_u16(), 408 | 429 | 500 | 502..=504) => {
                    (format!("the server answered {}", reply.status), reply.retry_after())
                }
                Ok(reply) => return Ok(reply),
                Err(Fault::Passing(cause)) => (cause, None),
                Err(Fault::Lasting(cause)) => return Err(failure!("{cause}")),
            };
            let pause = asked.unwrap_or(FIRST_PAUSE * (1 << attempt));
            attempt += 1;
            if pause > LONGEST_PAUSE {
                bail!("{cause}, and asks for a wait of {} s", pause.as_secs());
            } else if attempt == ATTEMPTS {
                bail!("{cause} (tried {ATTEMPTS} times)");
            }
            std::thread::sleep(pause);
        }
    }

    fn follow_redirects(&self) -> Result<Reply, Fault> {
        let (mut url, mut token) = (self.url.clone(), self.token);
        for _ in 0..=REDIRECTS {
            token = token.filter(|token| token.origin == url.origin());
            let reply = self.get(url, token)?;
            let Some(location) = reply.header(header::LOCATION).filter(|_| reply.status.is_redirection())
            else {
                return Ok(reply);
            };
            url = match reply.url.join(location) {
                Ok(next) if next.scheme() == "https" || next.scheme() == reply.url.scheme() => next,
                _ => {
                    return Err(Fault::Lasting(
                        "the server redirects to an invalid or insecure address".into(),
                    ));
                }
            };
        }
        Err(Fault::Lasting("the server redirects in a loop".into()))
    }

    fn get(&self, url: Url, token: Option<&Token>) -> Result<Reply, Fault> {
        let mut request = AGENT.get(url.as_str()).header(header::ACCEPT_ENCODING, "identity");
        if let Some(from) = self.from {
            request = request.header(header::RANGE, format!("bytes={from}-{}", from + self.limit - 1));
        }
        if let Some(token) = token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.secret));
        }
        let response = request.call().map_err(|error| match error {
            ureq::Error::Io(_)
            | ureq::Error::Timeout(_)
            | ureq::Error::ConnectionFailed
            | ureq::Error::Protocol(_) => Fault::Passing(format!("the connection failed: {error}")),
            // These quote the request, secrets included.
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                Fault::Lasting("the address or token is not valid".into())
            }
            _ => Fault::Lasting(format!("the connection failed: {error}")),
        })?;
        let (head, stream) = response.into_parts();
        let mut body = Vec::new();
        let outcome = stream.into_reader().take(self.limit + 1).read_to_end(&mut body);
        FETCHED.fetch_add(body.len() as u64, Ordering::Relaxed);
        outcome.map_err(|error| Fault::Passing(format!("the reply was cut short: {error}")))?;
        Ok(Reply { status: head.status, headers: head.headers, body, url })
    }
}
