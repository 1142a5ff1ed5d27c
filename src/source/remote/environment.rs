//! The environment variables of the hub's own client, read as it reads them.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use regex::{Captures, Regex};
use url::Url;

use super::token::AccessToken;
use crate::error::{Result, failure};

pub(super) const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
pub(super) const NO_TOKEN: &str = "HF_HUB_DISABLE_IMPLICIT_TOKEN";

/// Returns the name and value of the first of `names` that is set and not blank. Later names are older spellings.
pub(super) fn first_set<'a>(names: &[&'a str]) -> Option<(&'a str, String)> {
    let value = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
    names.iter().find_map(|&name| Some((name, value(name)?)))
}

/// Returns the name of the first of `names` that is set, if its value means true.
fn switch<'a>(names: &[&'a str]) -> Option<&'a str> {
    let (name, value) = first_set(names)?;
    ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()).then_some(name)
}

/// Reads a path from the first of `names` that is set. It expands a leading `~` and any `$NAME`, since no shell has
/// done so for a value from a `.env` file.
fn path(names: &[&str]) -> Option<PathBuf> {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$([A-Za-z0-9_]+)|\$\{([^}]*)\}").expect("the pattern is valid"));
    let (_, text) = first_set(names)?;
    let expanded = REFERENCE.replace_all(&text, |found: &Captures| {
        let (whole, [name]) = found.extract();
        env::var(name).unwrap_or_else(|_| whole.into())
    });
    let path = PathBuf::from(&*expanded);
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => Some(home.join(rest)),
        _ => Some(path),
    }
}

fn home() -> PathBuf {
    path(&["HF_HOME"]).unwrap_or_else(|| {
        let caches = path(&["XDG_CACHE_HOME"]);
        caches.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache")).join("huggingface")
    })
}

/// Returns the folder where the hub's own tools keep their downloads.
pub fn hub_cache() -> PathBuf {
    path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or_else(|| home().join("hub"))
}

pub(super) fn endpoint() -> Result<Url> {
    let text = first_set(&["HF_ENDPOINT"]).map_or(DEFAULT_ENDPOINT.into(), |(_, text)| text);
    Url::parse(&text).map_err(|cause| failure!("HF_ENDPOINT is not a URL: {cause}"))
}

/// Returns the variable that forbids requests to the hub, if one does.
pub(super) fn offline_switch() -> Option<&'static str> {
    switch(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

pub(super) fn withholds_token() -> bool {
    switch(&[NO_TOKEN]).is_some()
}

pub(super) fn token(endpoint: &Url) -> Option<AccessToken> {
    if withholds_token() {
        return None;
    }
    let text = match first_set(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]) {
        Some((_, text)) => text,
        None => fs::read_to_string(path(&["HF_TOKEN_PATH"]).unwrap_or_else(|| home().join("token"))).ok()?,
    };
    let secret = text.trim().replace(['\r', '\n'], "");
    (!secret.is_empty()).then(|| AccessToken { origin: endpoint.origin(), secret })
}
