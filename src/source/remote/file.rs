//! A file on a server. Every reply is checked against the first, so bytes of two versions never mix.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use ureq::http::{StatusCode, header};
use url::Url;

use super::cache::{PAGE, Pages};
use super::client::{Reply, Request};
use super::environment;
use super::token::AccessToken;
use crate::error::{Error, Result, bail, failure};

static OPEN: AtomicUsize = AtomicUsize::new(0);

/// Returns whether any remote file is open, in which case work may have to wait for a server.
pub fn is_any_remote_open() -> bool {
    OPEN.load(Ordering::Relaxed) > 0
}

pub struct RemoteFile {
    name: String,
    url: Url,
    token: Option<AccessToken>,
    /// Where `url` last led, which saves a redirect on each request.
    shortcut: Mutex<Url>,
    size: u64,
    version: Option<String>,
    pages: Pages,
}

impl RemoteFile {
    pub fn open(url: Url, token: Option<AccessToken>, name: &str) -> Result<Self> {
        let reply = Request { url: &url, token: token.as_ref(), from: Some(0), limit: PAGE }.send()?;
        let size = match reply.status {
            StatusCode::RANGE_NOT_SATISFIABLE => 0,
            _ => checked_size(&reply, &(0..PAGE), name)?,
        };
        let pages = Pages::starting_with(&reply.body, size);
        let version = version(&reply);
        OPEN.fetch_add(1, Ordering::Relaxed);
        Ok(Self { name: name.into(), url, token, shortcut: reply.url.into(), size, version, pages })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn read(&self, range: Range<u64>, horizon: u64) -> Result<Vec<u8>> {
        self.pages.read(range, horizon, &|range| self.fetch(range))
    }

    pub fn load(&self, range: Range<u64>) -> Result<()> {
        self.pages.load(range, &|range| self.fetch(range))
    }

    fn fetch(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let range = range.start..range.end.min(self.size);
        let shortcut = || self.shortcut.lock().unwrap_or_else(PoisonError::into_inner);
        let get = |url| {
            Request {
                url,
                token: self.token.as_ref(),
                from: Some(range.start),
                limit: range.end - range.start,
            }
            .send()
        };
        let direct = shortcut().clone();
        let mut reply = get(&direct)?;
        // Signed links expire.
        if reply.status.is_client_error() && direct != self.url {
            reply = get(&self.url)?;
            *shortcut() = reply.url.clone();
        }
        let shrank = reply.status == StatusCode::RANGE_NOT_SATISFIABLE;
        if shrank || checked_size(&reply, &range, &self.name)? != self.size || version(&reply) != self.version
        {
            return Err(Error::Changed(self.name.clone()));
        }
        Ok(reply.body)
    }
}

impl Drop for RemoteFile {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Ordering::Relaxed);
    }
}

fn version(reply: &Reply) -> Option<String> {
    reply.header(header::ETAG).or(reply.header(header::LAST_MODIFIED)).map(Into::into)
}

/// Checks that `reply` holds exactly the part of `asked` that the file has, and returns the size of the whole file.
fn checked_size(reply: &Reply, asked: &Range<u64>, name: &str) -> Result<u64> {
    let received = reply.body.len() as u64;
    if reply.status.is_success()
        && reply.header(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity")
    {
        bail!("the server compresses the file, so parts of it cannot be read; download it instead");
    }
    match reply.status {
        StatusCode::OK if asked.start == 0 && received <= asked.end => Ok(received),
        StatusCode::OK => bail!("the server ignores range requests; download the file instead"),
        StatusCode::PARTIAL_CONTENT => {
            let Some((start, size)) = start_and_size(reply) else {
                bail!("the server does not say which bytes it sent");
            };
            let wanted = asked.end.min(size).saturating_sub(asked.start);
            if start != asked.start || received != wanted {
                bail!(
                    "short or wrong reply: {received} bytes from {start}, not {wanted} from {}",
                    asked.start
                );
            }
            Ok(size)
        }
        _ => Err(refusal(reply, name)),
    }
}

/// Returns the first offset and the file size from `Content-Range`: `(0, 1234)` for `bytes 0-99/1234`.
fn start_and_size(reply: &Reply) -> Option<(u64, u64)> {
    let (span, size) = reply.header(header::CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    let (start, _) = span.split_once('-')?;
    Some((start.parse().ok()?, size.parse().ok()?))
}

/// Returns the error for a reply that is not a success.
pub(super) fn refusal(reply: &Reply, name: &str) -> Error {
    match reply.status {
        StatusCode::NOT_FOUND | StatusCode::GONE => Error::NotFound(name.into()),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            let mut advice = "On the hub, accept the model's terms and set HF_TOKEN".to_owned();
            if environment::withholds_token() {
                advice += &format!(". No token is sent while {} is set", environment::NO_TOKEN);
            }
            failure!("access denied ({status}): it is gated, private or misspelled. {advice}")
        }
        status => failure!("the server answered {status}"),
    }
}
