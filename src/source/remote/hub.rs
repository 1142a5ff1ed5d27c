//! The Hugging Face hub: its addresses, environment variables and local cache.

use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fmt, fs};

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

use super::client::{Request, Token};
use super::file::{RemoteFile, refusal};
use crate::error::{About, Error, Result, bail, failure};
use crate::limits;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn home() -> PathBuf {
    let caches = || {
        variable("XDG_CACHE_HOME")
            .map_or_else(|| env::home_dir().unwrap_or_default().join(".cache"), Into::into)
    };
    variable("HF_HOME").map_or_else(|| caches().join("huggingface"), Into::into)
}

/// The folder where the hub's own tools keep their downloads.
pub fn hub_cache() -> PathBuf {
    variable("HF_HUB_CACHE").map_or_else(|| home().join("hub"), Into::into)
}

fn token(endpoint: &Url) -> Option<Token> {
    let file = variable("HF_TOKEN_PATH").map_or_else(|| home().join("token"), Into::into);
    let secret = variable("HF_TOKEN").or_else(|| fs::read_to_string(file).ok())?.trim().to_owned();
    (!secret.is_empty()).then(|| Token { origin: endpoint.origin(), secret })
}

/// `url` with more path segments, each escaped.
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
    /// `None` for a URL that is not on the hub.
    fn parse(text: &str, endpoint: &Url) -> Result<Option<Self>> {
        let Ok(url) = Url::parse(text) else { return Ok(None) };
        let on_hub = matches!(url.host_str(), Some("huggingface.co" | "www.huggingface.co" | "hf.co"));
        let (is_link, rest) = match url.as_str().strip_prefix(endpoint.as_str().trim_end_matches('/')) {
            _ if url.scheme() == "hf" => (false, &text["hf://".len()..]),
            Some(rest) if rest.starts_with('/') => (true, rest.split(['?', '#']).next().unwrap_or("")),
            _ if on_hub => (true, url.path()),
            _ => return Ok(None),
        };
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

    fn cache(&self) -> PathBuf {
        hub_cache().join(format!("{}--{}", self.kind, self.id.replace('/', "--")))
    }

    /// The copy that an earlier download left.
    fn cached(&self) -> Option<PathBuf> {
        let commit = fs::read_to_string(self.cache().join("refs").join(&self.revision))
            .unwrap_or(self.revision.clone());
        let mut path = self.cache().join("snapshots").join(commit.trim());
        path.extend(&self.path);
        path.exists().then_some(path)
    }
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
    Cached(PathBuf),
}

/// `None` for a URL that is not on the hub.
pub fn locate_on_hub(text: &str) -> Result<Option<Located>> {
    let endpoint = Url::parse(&variable("HF_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT.into()))
        .map_err(|cause| failure!("HF_ENDPOINT is not a URL: {cause}"))?;
    let Some(address) = Address::parse(text, &endpoint)? else { return Ok(None) };
    let (name, path, cached) = (address.to_string(), address.path.clone(), address.cached());
    let offline = variable("HF_HUB_OFFLINE")
        .is_some_and(|flag| ["1", "true", "yes", "on"].contains(&&*flag.to_lowercase()));
    let online = match offline {
        true => Err(failure!("HF_HUB_OFFLINE is set, and the local cache does not have it")),
        false => Repo::fetch(address, endpoint),
    };
    match (online, cached) {
        (Ok(repo), _) => Ok(Some(Located::Online(repo.into(), path))),
        (Err(_), Some(path)) => Ok(Some(Located::Cached(path))),
        (Err(Error::NotFound(_)), None) => bail!("{name}: no such repository or revision"),
        (Err(error), None) => Err(error).about(name),
    }
}

impl Repo {
    fn fetch(address: Address, endpoint: Url) -> Result<Self> {
        #[derive(Deserialize)]
        struct Listing {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let id: Vec<&str> = address.id.split('/').collect();
        let url = extended(
            &endpoint,
            &[&["api", &address.kind], &id[..], &["revision", &address.revision]].concat(),
        );
        let reply =
            Request { url: &url, token: token(&endpoint).as_ref(), from: None, limit: limits::HEADER_BYTES }
                .send()?;
        if !reply.status.is_success() {
            return Err(refusal(&reply, &address.id));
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

    /// The rest of the path of each file below `folder`.
    pub fn below<'a>(&'a self, folder: &'a [String]) -> impl Iterator<Item = &'a [String]> {
        self.files.iter().filter_map(move |file| file.strip_prefix(folder)).filter(|rest| !rest.is_empty())
    }

    /// Where a download of this file, at this commit, would be.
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
            let address = Address::parse(text, &Url::parse(DEFAULT_ENDPOINT).unwrap()).unwrap()?;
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
