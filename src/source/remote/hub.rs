//! The Hugging Face hub: its addresses, its lists of files and its local cache.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, fs};

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use ureq::http::StatusCode;
use url::Url;

use super::client::{AttemptError, Reply, Request};
use super::environment::{self, hub_cache, token};
use super::file::{RemoteFile, refusal};
use crate::error::{About, Result, bail, failure};
use crate::limits;

/// Returns `url` with `segments` escaped and appended to its path.
pub fn extended(url: &Url, segments: &[impl AsRef<str>]) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

#[derive(Debug, PartialEq)]
struct Address {
    /// `models`, `datasets` or `spaces`.
    kind: String,
    id: String,
    revision: String,
    path: Vec<String>,
}

impl Address {
    /// Parses `hf://…` or a link to the hub. Returns `None` for a URL that is not on the hub.
    fn parse(text: &str, endpoint: &Url) -> Result<Option<Self>> {
        let Ok(url) = Url::parse(text) else { return Ok(None) };
        let is_link = url.scheme() != "hf";
        let rest = if is_link { path_on_hub(&url, endpoint) } else { text.get("hf://".len()..) };
        let Some(rest) = rest else { return Ok(None) };
        let parts = rest.split('/').filter(|part| !part.is_empty());
        let mut parts: Vec<String> =
            parts.map(|part| percent_decode_str(part).decode_utf8_lossy().into()).collect();
        let has_kind =
            parts.first().is_some_and(|first| ["models", "datasets", "spaces"].contains(&&**first));
        let kind = if has_kind { parts.remove(0) } else { "models".into() };
        if parts.len() < 2 || parts.iter().any(|part| part.split(['/', '\\', '@']).any(|step| step == "..")) {
            bail!("a hub address is hf://OWNER/REPO[@REVISION][/FILE]");
        }
        let mut path = parts.split_off(2);
        let (id, mut revision) = match parts.join("/").split_once('@') {
            Some((id, revision)) => (id.to_owned(), revision.to_owned()),
            None => (parts.join("/"), "main".to_owned()),
        };
        if is_link && !path.is_empty() {
            if path.len() < 2 || !["tree", "blob", "resolve", "raw"].contains(&&*path[0]) {
                return Ok(None);
            }
            revision = path.drain(..2).next_back().unwrap_or(revision);
        }
        if revision == "refs" && path.len() >= 2 {
            revision = format!("refs/{}", path.drain(..2).collect::<Vec<_>>().join("/"));
        }
        Ok(Some(Self { kind, id, revision, path }))
    }

    /// Returns the URL at which the hub lists the files of this revision.
    fn listing(&self, endpoint: &Url) -> Url {
        let id: Vec<&str> = self.id.split('/').collect();
        extended(endpoint, &[&["api", &self.kind], &id[..], &["revision", &self.revision]].concat())
    }

    fn cache(&self) -> PathBuf {
        hub_cache().join(format!("{}--{}", self.kind, self.id.replace('/', "--")))
    }

    /// Returns the path of this address in the hub's local cache, if it has been downloaded.
    fn cached(&self) -> Option<PathBuf> {
        let commit = fs::read_to_string(self.cache().join("refs").join(&self.revision))
            .unwrap_or(self.revision.clone());
        let mut path = self.cache().join("snapshots").join(commit.trim());
        path.extend(&self.path);
        path.exists().then_some(path)
    }
}

/// Returns the path of a link to the hub, or to the mirror at `endpoint`.
fn path_on_hub<'a>(url: &'a Url, endpoint: &Url) -> Option<&'a str> {
    if url.origin() == endpoint.origin()
        && let Some(rest) = url.path().strip_prefix(endpoint.path().trim_end_matches('/'))
        && rest.starts_with('/')
    {
        return Some(rest);
    }
    matches!(url.host_str(), Some("huggingface.co" | "www.huggingface.co" | "hf.co")).then(|| url.path())
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.kind == "models" { String::new() } else { format!("{}/", self.kind) };
        let revision = if self.revision == "main" { String::new() } else { format!("@{}", self.revision) };
        write!(f, "hf://{kind}{}{revision}", self.id)
    }
}

/// A repository pinned to one commit, so that all of its files belong together.
pub struct Repo {
    address: Address,
    endpoint: Url,
    commit: String,
    files: Vec<Vec<String>>,
}

pub enum Located {
    Online(Arc<Repo>, Vec<String>),
    /// A path in the local cache, and why the hub was not used. There is no reason if the user asked to stay offline.
    Cached(PathBuf, Option<String>),
}

/// Resolves a hub address to a repository or a cached copy. Returns `None` for a URL that is not on the hub.
pub fn locate_on_hub(text: &str) -> Result<Option<Located>> {
    let endpoint = environment::endpoint()?;
    let Some(address) = Address::parse(text, &endpoint)? else { return Ok(None) };
    let name = address.to_string();
    locate(address, endpoint).map(Some).about(name)
}

/// Finds `address` on the hub or in the local cache.
///
/// As in the hub's own client, a cached copy stands in when the hub is out of reach, busy or refuses access.
/// It never stands in for a revision that the hub says is gone.
fn locate(address: Address, endpoint: Url) -> Result<Located> {
    let cached = address.cached();
    if let Some(switch) = environment::offline_switch() {
        let Some(path) = cached else { bail!("{switch} is set, and the local cache does not have it") };
        return Ok(Located::Cached(path, None));
    }
    let url = address.listing(&endpoint);
    let token = token(&endpoint);
    let request = Request { url: &url, token: token.as_ref(), from: None, limit: limits::HEADER_BYTES };
    let reply = match cached {
        None => request.send()?,
        // With a copy at hand, retries are not worth the wait.
        Some(path) => match request.attempt() {
            Ok(reply) if reply.status.is_success() || is_revision_gone(&reply) => reply,
            Ok(reply) => return Ok(Located::Cached(path, Some(format!("it answered {}", reply.status)))),
            Err(AttemptError::Transient { cause, .. }) => return Ok(Located::Cached(path, Some(cause))),
            Err(AttemptError::Permanent(error)) => return Err(error),
        },
    };
    if matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::GONE) {
        bail!("no such repository or revision");
    }
    if !reply.status.is_success() {
        return Err(refusal(&reply, &address.id));
    }
    let path = address.path.clone();
    Ok(Located::Online(Repo::listed(address, endpoint, &reply)?.into(), path))
}

/// Returns whether the revision no longer exists. `RepoNotFound` does not count: the hub also says that of a private
/// repository to someone without access.
fn is_revision_gone(reply: &Reply) -> bool {
    reply.status == StatusCode::NOT_FOUND && reply.header("x-error-code") != Some("RepoNotFound")
}

impl Repo {
    fn listed(address: Address, endpoint: Url, reply: &Reply) -> Result<Self> {
        #[derive(Deserialize)]
        struct Listing {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let listing: Listing = serde_json::from_slice(&reply.body)
            .map_err(|cause| failure!("the hub's list of files is not understood: {cause}"))?;
        if !listing.sha.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            bail!("the hub's list of files names no commit");
        }
        let files =
            listing.siblings.iter().map(|file| file.rfilename.split('/').map(Into::into).collect()).collect();
        Ok(Self { address, endpoint, commit: listing.sha, files })
    }

    pub fn id(&self) -> &str {
        &self.address.id
    }

    /// Returns the path of each file below `folder`, relative to it.
    pub fn below<'a>(&'a self, folder: &'a [String]) -> impl Iterator<Item = &'a [String]> {
        self.files.iter().filter_map(move |file| file.strip_prefix(folder)).filter(|rest| !rest.is_empty())
    }

    /// Returns the path that this file, at this commit, would have in the local cache.
    pub fn cached(&self, path: &[String]) -> PathBuf {
        self.address.cache().join("snapshots").join(&self.commit).join(path.iter().collect::<PathBuf>())
    }

    pub fn open(&self, path: &[String], name: &str) -> Result<RemoteFile> {
        let kind = Some(&*self.address.kind).filter(|&kind| kind != "models");
        let route = kind.into_iter().chain(self.id().split('/')).chain(["resolve", &self.commit]);
        let url = extended(&extended(&self.endpoint, &route.collect::<Vec<_>>()), path);
        RemoteFile::open(url, token(&self.endpoint), name)
    }
}

impl fmt::Display for Repo {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_browser_links_name_the_same_things() {
        let parse = |text| {
            let address =
                Address::parse(text, &Url::parse(environment::DEFAULT_ENDPOINT).unwrap()).unwrap()?;
            Some(format!("{} {} {}", address.id, address.revision, address.path.join("/")))
        };
        assert_eq!(parse("hf://Org/Repo").unwrap(), "Org/Repo main ");
        assert_eq!(parse("hf://o/r@v2/unet/m.gguf").unwrap(), "o/r v2 unet/m.gguf");
        assert_eq!(parse("hf://o/r@refs/pr/7/m.gguf").unwrap(), "o/r refs/pr/7 m.gguf");
        assert_eq!(parse("https://huggingface.co/o/r/tree/main").unwrap(), "o/r main ");
        assert_eq!(
            parse("https://hf.co/o/r/blob/refs%2Fpr%2F7/a%20b.gguf").unwrap(),
            "o/r refs/pr/7 a b.gguf"
        );
        assert_eq!(
            parse("https://huggingface.co/o/r/resolve/main/m.gguf?download=true").unwrap(),
            "o/r main m.gguf"
        );
        assert_eq!(parse("https://huggingface.co.example.org/o/r"), None);
    }
}
