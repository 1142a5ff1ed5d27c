//! Byte ranges of a mapped file, of memory, or of a file on a server.

mod bus_guard;
mod fault_cost;
mod inflated;
mod listings;
mod mapped;
mod place;
mod remote;
mod sign_flip;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub use inflated::Deflated;
pub use listings::{Child, Listings};
pub use place::Locator;
pub use remote::{OPEN_ENDED, bytes_fetched, hub_cache, is_any_remote_open, remote_threads};
pub use sign_flip::SignFlip;

use crate::display::human;
use crate::error::{Error, Result, bail};
use crate::limits;

pub struct Source {
    name: String,
    backing: Backing,
}

enum Backing {
    Mapped(mapped::Mapped),
    Memory(Cow<'static, [u8]>),
    Remote(Box<remote::RemoteFile>),
    Inflated(Box<inflated::Inflated>),
    SignFlip(Box<SignFlip>),
    /// A range of another source.
    Part(Arc<Source>, Range<u64>),
}

impl Source {
    pub fn memory(name: impl Into<String>, bytes: impl Into<Cow<'static, [u8]>>) -> Self {
        Self { name: name.into(), backing: Backing::Memory(bytes.into()) }
    }

    pub fn inflated(member: Deflated) -> Self {
        let name = member.archive.name.clone();
        Self { name, backing: Backing::Inflated(inflated::Inflated::new(member).into()) }
    }

    pub fn with_signs_flipped(flip: SignFlip) -> Self {
        Self { name: flip.base.name.clone(), backing: Backing::SignFlip(flip.into()) }
    }

    /// Returns a source for `range` of `whole`. The range must lie within `whole`.
    pub fn part(whole: &Arc<Self>, range: Range<u64>) -> Self {
        Self { name: whole.name.clone(), backing: Backing::Part(whole.clone(), range) }
    }

    /// Returns the backing of the underlying file, looking through parts, inflated members and sign flips.
    fn origin(&self) -> &Backing {
        match &self.backing {
            Backing::Inflated(inflated) => inflated.member.archive.origin(),
            Backing::SignFlip(flip) => flip.base.origin(),
            Backing::Part(whole, _) => whole.origin(),
            own => own,
        }
    }

    pub fn size(&self) -> u64 {
        match &self.backing {
            Backing::Mapped(file) => file.bytes().len() as u64,
            Backing::Memory(bytes) => bytes.len() as u64,
            Backing::Remote(file) => file.size(),
            Backing::Inflated(inflated) => inflated.member.size,
            Backing::SignFlip(flip) => flip.base.size(),
            Backing::Part(_, range) => range.end - range.start,
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.origin(), Backing::Remote(_))
    }

    pub fn path(&self) -> Option<&Path> {
        match &self.backing {
            Backing::Mapped(file) => Some(file.path()),
            _ => None,
        }
    }

    /// Returns the bytes in `range`. A remote source may read ahead as far as the offset `horizon`.
    ///
    /// Trust a result computed from them only if [`Self::verify`] passes afterwards.
    #[inline(always)]
    pub fn bytes(&self, range: Range<u64>, horizon: u64) -> Result<Cow<'_, [u8]>> {
        let at_hand: &[u8] = match &self.backing {
            Backing::Mapped(file) if !file.has_faulted() => file.bytes(),
            Backing::Memory(bytes) => bytes,
            _ => return self.fetch(range, horizon),
        };
        at_hand
            .get(range.start as usize..range.end as usize)
            .map_or_else(|| self.fetch(range, horizon), |bytes| Ok(bytes.into()))
    }

    #[cold]
    fn fetch(&self, range: Range<u64>, horizon: u64) -> Result<Cow<'_, [u8]>> {
        match &self.backing {
            Backing::Mapped(file) if file.has_faulted() => Err(self.changed()),
            Backing::Remote(file) if range.end <= file.size() => file.read(range, horizon).map(Cow::Owned),
            Backing::Inflated(inflated) if range.end <= self.size() => {
                inflated.bytes(range).map(Cow::Borrowed)
            }
            Backing::SignFlip(flip) => flip.bytes(range, horizon).map(Cow::Owned),
            Backing::Part(whole, part) if range.end <= self.size() => {
                whole.bytes(part.start + range.start..part.start + range.end, 0)
            }
            _ => bail!("the file ends at byte {}, before byte {}", self.size(), range.end),
        }
    }

    /// Copies `range` for a scan with a positional read. Returns `None` where using the map is at least as fast.
    pub fn bulk_copy(&self, range: Range<u64>) -> Option<Vec<u8>> {
        match &self.backing {
            Backing::Mapped(file) if !file.is_cheap_to_fault() => file.copy(range),
            _ => None,
        }
    }

    /// Returns the bytes from `offset` on, if this source is a mapped file or a buffer in memory.
    pub fn in_memory(&self, offset: u64) -> Option<&[u8]> {
        match &self.backing {
            Backing::Mapped(file) => file.bytes().get(offset as usize..),
            Backing::Memory(bytes) => bytes.get(offset as usize..),
            _ => None,
        }
    }

    /// Returns a copy of a small range, avoiding the page fault that reading it through the map would cause.
    pub fn copied(&self, range: Range<u64>) -> Result<Vec<u8>> {
        if let Backing::Mapped(file) = &self.backing
            && let Some(bytes) = file.copy(range.clone())
        {
            return Ok(bytes);
        }
        Ok(self.bytes(range, 0)?.into_owned())
    }

    /// Hints that `range` is about to be read in order, so that a remote source can use fewer, larger requests.
    #[inline(always)]
    pub fn will_scan(&self, range: Range<u64>) -> Result<()> {
        match &self.backing {
            Backing::Remote(file) if range.start < range.end && range.end <= file.size() => file.load(range),
            _ => Ok(()),
        }
    }

    /// Returns up to `count` bytes from the start.
    pub fn head(&self, count: u64) -> Result<Cow<'_, [u8]>> {
        self.bytes(0..count.min(self.size()), 0)
    }

    /// Returns all bytes of a side file, such as an index or a configuration. Fails past [`limits::HEADER_BYTES`].
    pub fn whole(&self) -> Result<Cow<'_, [u8]>> {
        if self.size() > limits::HEADER_BYTES {
            bail!("it is larger than the limit of {}", human::bytes(limits::HEADER_BYTES));
        }
        self.head(u64::MAX)
    }

    /// Fails if the file is no longer the one that was opened.
    pub fn verify(&self) -> Result<()> {
        match self.origin() {
            Backing::Mapped(file) if !file.is_unchanged() => Err(self.changed()),
            _ => Ok(()),
        }
    }

    fn changed(&self) -> Error {
        Error::Changed(self.name.clone())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}
