//! Where a file or folder is: on this machine, in a hub repository, or at a URL.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, slice};

use percent_encoding::percent_decode_str;
use url::Url;

use super::listings::{Child, Listings};
use super::mapped::Mapped;
use super::remote::{self, Located, RemoteFile, Repo};
use super::{Backing, Source};
use crate::display::human;
use crate::error::{About, Error, Result, bail, failure};
use crate::limits;

#[derive(Clone)]
pub enum Locator {
    Local(PathBuf),
    /// A repository, and the path within it.
    Hub(Arc<Repo>, Vec<String>),
    Web(Url),
}

impl Locator {
    /// Parses a path, `hf://…` or a URL. A hub address costs one request.
    ///
    /// It also returns a warning if a cached copy is used because the hub gave no list of files.
    pub fn resolve(text: &OsStr) -> Result<(Self, Option<String>)> {
        let Some(address) = text.to_str().map(str::trim).filter(|text| has_scheme(text)) else {
            return Ok((Self::Local(text.into()), None));
        };
        match remote::locate_on_hub(address)? {
            Some(Located::Online(repo, path)) => Ok((Self::Hub(repo, path), None)),
            Some(Located::Cached(path, reason)) => {
                let warning = |reason| {
                    format!(
                        "this is the cached copy, which may be old; the hub gave no list of files ({reason})"
                    )
                };
                Ok((Self::Local(path), reason.map(warning)))
            }
            None => {
                let url = Url::parse(address).map_err(|cause| failure!("the URL is not valid: {cause}"))?;
                Ok((Self::Web(url), None))
            }
        }
    }

    /// Returns the last part of the path.
    pub fn name(&self) -> String {
        match self {
            Self::Local(path) => {
                // `.` and `..` go by the name of the folder that they are.
                let resolved = if path.file_name().is_none() { path.canonicalize().ok() } else { None };
                let name = resolved.as_ref().unwrap_or(path).file_name();
                name.unwrap_or(path.as_os_str()).to_string_lossy().into()
            }
            Self::Hub(repo, path) => path.last().cloned().unwrap_or_else(|| repo.id().into()),
            Self::Web(url) => {
                percent_decode_str(url.path().rsplit('/').next().unwrap_or("")).decode_utf8_lossy().into()
            }
        }
    }

    pub fn parent(&self) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.parent().unwrap_or(path).into()),
            Self::Hub(repo, path) => Self::Hub(repo.clone(), path[..path.len().saturating_sub(1)].into()),
            Self::Web(url) => Self::Web(url.join("./").unwrap_or_else(|_| url.clone())),
        }
    }

    /// Returns the location of `name` inside this folder. `name` may be untrusted, so a path that leaves the folder
    /// is an error.
    pub fn join(&self, name: &str) -> Result<Self> {
        let parts: Vec<String> = name.split('/').filter(|&part| part != ".").map(Into::into).collect();
        let is_plain = |part: &String| {
            let path = Path::new(part);
            path.file_name() == Some(path.as_os_str()) && !part.contains('\\')
        };
        if parts.is_empty() || !parts.iter().all(is_plain) {
            bail!("`{name}` is not inside the model's folder");
        }
        Ok(match self {
            Self::Local(path) => Self::Local(path.join(parts.iter().collect::<PathBuf>())),
            Self::Hub(repo, path) => Self::Hub(repo.clone(), [&path[..], &parts].concat()),
            Self::Web(url) => Self::Web(remote::extended(url, &parts)),
        })
    }

    pub fn is_folder(&self) -> bool {
        match self {
            Self::Local(path) => path.is_dir(),
            Self::Hub(repo, path) => path.is_empty() || repo.below(path).next().is_some(),
            Self::Web(url) => url.path().ends_with('/'),
        }
    }

    /// Lists this folder in natural order. Returns `None` if it cannot be listed.
    pub fn children(&self) -> Option<Vec<Child>> {
        match self {
            Self::Local(path) => Listings::of(path, || self.list()),
            Self::Hub(..) | Self::Web(_) => self.list(),
        }
    }

    fn list(&self) -> Option<Vec<Child>> {
        let mut children: Vec<Child> = match self {
            Self::Local(path) => fs::read_dir(Path::new(".").join(path))
                .ok()?
                .flatten()
                .filter_map(|item| {
                    let kind = item.file_type().ok()?;
                    let is_folder = kind.is_dir() || kind.is_symlink() && item.path().is_dir();
                    Some(Child { name: item.file_name().into_string().ok()?, is_folder })
                })
                .collect(),
            Self::Hub(repo, path) => repo
                .below(path)
                .map(|rest| Child { name: rest[0].clone(), is_folder: rest.len() > 1 })
                .collect(),
            Self::Web(_) => return None,
        };
        children.sort_by(|a, b| human::natural_order(&a.name, &b.name));
        children.dedup();
        Some(children)
    }

    /// Opens a file whose name comes from a model and whose bytes are used as raw data. It refuses even a symbolic
    /// link that leaves this folder, since that could expose a private file.
    pub fn open_inside(&self, name: &str) -> Result<Source> {
        let place = self.join(name)?;
        if let (Self::Local(folder), Self::Local(path)) = (self, &place)
            && path.exists()
            && !stays_inside(folder, path)?
        {
            bail!("`{name}` is not a file inside the model's folder");
        }
        place.open()
    }

    pub fn open(&self) -> Result<Source> {
        let name = self.to_string();
        let backing = match self {
            Self::Local(path) => open_local(path),
            Self::Hub(repo, path) if repo.cached(path).is_file() => open_local(&repo.cached(path)),
            Self::Hub(repo, path) => repo.open(path, &name).map(|file| Backing::Remote(file.into())),
            Self::Web(url) => {
                RemoteFile::open(url.clone(), None, &name).map(|file| Backing::Remote(file.into()))
            }
        };
        Ok(Source { backing: backing.about(&name)?, name })
    }
}

/// Returns whether the file at `path` is in `folder` once links are followed. The hub's cache keeps a folder's files
/// in a store beside it, which counts too.
fn stays_inside(folder: &Path, path: &Path) -> io::Result<bool> {
    let folder = Path::new(".").join(folder).canonicalize()?;
    let real = path.canonicalize()?;
    let is_store =
        |above: &Path| folder.starts_with(above.join("snapshots")) && real.starts_with(above.join("blobs"));
    Ok(real.is_file() && (real.starts_with(&folder) || folder.ancestors().any(is_store)))
}

fn has_scheme(text: &str) -> bool {
    let Some((scheme, _)) = text.split_once("://") else { return false };
    ["hf", "http", "https"].contains(&&*scheme.to_lowercase())
}

fn open_local(path: &Path) -> Result<Backing> {
    let file = File::open(path).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Error::NotFound(path.display().to_string()),
        _ => cause.into(),
    })?;
    if file.metadata()?.is_file() {
        return Ok(Backing::Mapped(Mapped::new(file, path)?));
    }
    // A pipe cannot be mapped.
    let mut bytes = Vec::new();
    file.take(limits::HEADER_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limits::HEADER_BYTES {
        bail!("a pipe may hold at most {}; save it to a file", human::bytes(limits::HEADER_BYTES));
    }
    Ok(Backing::Memory(bytes.into()))
}

impl fmt::Display for Locator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(path) if path.as_os_str().is_empty() => f.write_str("."),
            Self::Local(path) => path.display().fmt(f),
            Self::Hub(repo, path) => {
                f.write_str(&[slice::from_ref(&repo.to_string()), path].concat().join("/"))
            }
            // A password or a signed query is a secret, and this text goes into messages.
            Self::Web(url) => write!(f, "{}{}", url.origin().ascii_serialization(), url.path()),
        }
    }
}
