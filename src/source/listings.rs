//! Remembers what local folders hold, for work that opens many files of one folder.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;

/// Smaller folders are quick to list again, and there may be very many of them.
const LEAST_KEPT: usize = 32;

thread_local! {
    static CURRENT: RefCell<Option<Listings>> = const { RefCell::new(None) };
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Child {
    pub name: String,
    pub is_folder: bool,
}

/// A cache of folder listings. Opening a file lists its folder to find an index or other shards, so without it a
/// folder of a thousand models would be listed a thousand times.
#[derive(Clone, Default)]
pub struct Listings(Arc<Mutex<HashMap<PathBuf, Arc<[Child]>>>>);

impl Listings {
    /// Runs `work` with this cache active on the current thread.
    pub fn attend<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Listings>);

        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }

        let _outer = Restore(CURRENT.replace(Some(self.clone())));
        work()
    }

    /// Returns the cached listing of `folder`, or else calls `list`.
    pub(super) fn of(folder: &Path, list: impl FnOnce() -> Option<Vec<Child>>) -> Option<Vec<Child>> {
        let Some(Self(kept)) = CURRENT.with_borrow(Clone::clone) else { return list() };
        let locked = || kept.lock().unwrap_or_else(PoisonError::into_inner);
        let known = locked().get(folder).cloned();
        if let Some(children) = known {
            return Some(children.to_vec());
        }
        let children = list()?;
        if children.len() >= LEAST_KEPT {
            locked().insert(folder.into(), children.as_slice().into());
        }
        Some(children)
    }
}
