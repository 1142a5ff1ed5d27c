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

/// Threads for work on a remote model. They mostly wait, each for a request of its own, so their number is set by the
/// link and not by the cores.
pub fn remote_threads() -> usize {
    const LEAST: usize = 48;
    std::thread::available_parallelism().map_or(LEAST, |cores| LEAST.max(cores.into()))
}
