//! Files on a server, read through HTTP range requests.

mod cache;
mod client;
mod environment;
mod file;
mod hub;
mod proxy;
mod throttle;
mod token;

pub use cache::OPEN_ENDED;
pub use client::bytes_fetched;
pub use environment::hub_cache;
pub(super) use file::RemoteFile;
pub use file::is_any_remote_open;
pub(super) use hub::{Located, Repo, extended, locate_on_hub};

/// Returns the number of threads for work on a remote model. They mostly wait for requests, so the number suits the
/// network rather than the cores.
pub fn remote_threads() -> usize {
    const LEAST: usize = 48;
    std::thread::available_parallelism().map_or(LEAST, |cores| LEAST.max(cores.into()))
}
