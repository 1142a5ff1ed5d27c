//! Files on a server, read through HTTP range requests.

mod cache;
mod client;
mod environment;
mod file;
mod hub;
mod proxy;
mod token;

pub use client::bytes_fetched;
pub use environment::hub_cache;
pub(super) use file::RemoteFile;
pub(super) use hub::{Located, Repo, extended, locate_on_hub};
