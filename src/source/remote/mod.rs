//! Files on a server, read through HTTP range requests.

mod cache;
mod client;
mod file;
mod hub;

pub use client::bytes_fetched;
pub(super) use file::RemoteFile;
pub use hub::hub_cache;
pub(super) use hub::{Located, Repo, extended, locate_on_hub};
