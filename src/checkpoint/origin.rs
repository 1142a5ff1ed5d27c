//! Where a checkpoint came from, which is also how to get it again.

use std::any::Any;
use std::ffi::{OsStr, OsString};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::{Checkpoint, Options};
use crate::error::Result;
use crate::format::Entry;

#[derive(Clone)]
pub enum Origin {
    Opened {
        address: OsString,
        options: Options,
    },
    /// A view of another checkpoint: with an adapter, with edits, or under other names.
    Derived {
        base: Arc<Checkpoint>,
        derivation: Arc<dyn Derivation>,
    },
}

/// A function from a checkpoint to a checkpoint, which reads no values.
pub trait Derivation: Any + Send + Sync {
    /// Applies this derivation again, to a `base` that has been reopened.
    fn again(&self, base: Arc<Checkpoint>) -> Result<Checkpoint>;
}

pub(super) fn next_id() -> u64 {
    static MADE: AtomicU64 = AtomicU64::new(0);
    MADE.fetch_add(1, Ordering::Relaxed)
}

impl Checkpoint {
    /// Returns a copy of `base` with a new id, for `derivation` to change.
    ///
    /// The order of names and the description are cached on first use, so the entries must be final by then.
    pub fn derived(base: &Arc<Self>, derivation: impl Derivation) -> Self {
        Self {
            id: next_id(),
            origin: Origin::Derived { base: base.clone(), derivation: Arc::new(derivation) },
            by_name: OnceLock::new(),
            description: OnceLock::new(),
            ..Self::clone(base)
        }
    }

    /// Replaces the entries. Call it before anything has used the checkpoint, since the id stays the same.
    pub fn with_entries(self, entries: Vec<Entry>) -> Self {
        Self { entries, by_name: OnceLock::new(), description: OnceLock::new(), ..self }
    }

    /// Returns its description, which `describe` works out on the first call. The type is that of a later module.
    pub fn described_by<T: Any + Send + Sync>(&self, describe: fn(&Self) -> T) -> &T {
        // Worked out outside the cell: a worker that waits in there could steal a task that needs it too.
        let description = self.description.get().unwrap_or_else(|| {
            let description = Arc::new(describe(self));
            self.description.get_or_init(|| description)
        });
        description.downcast_ref().expect("only `Description::of` calls this")
    }

    /// Returns the path or URL of the files under all views.
    pub fn address(&self) -> &OsStr {
        match &self.origin {
            Origin::Opened { address, .. } => address,
            Origin::Derived { base, .. } => base.address(),
        }
    }

    pub fn options(&self) -> &Options {
        match &self.origin {
            Origin::Opened { options, .. } => options,
            Origin::Derived { base, .. } => base.options(),
        }
    }

    /// Returns the outermost derivation of type `D` that led to this checkpoint, and what it was applied to.
    pub fn derivation<D: Derivation>(&self) -> Option<(&D, &Arc<Self>)> {
        let Origin::Derived { base, derivation } = &self.origin else { return None };
        match (&**derivation as &dyn Any).downcast_ref() {
            Some(wanted) => Some((wanted, base)),
            None => base.derivation(),
        }
    }

    /// Opens its files again with `options`, and applies the same views.
    pub fn reopen(&self, options: &Options) -> Result<Self> {
        match &self.origin {
            Origin::Opened { address, .. } => Self::open(address, options),
            Origin::Derived { base, derivation } => derivation.again(Arc::new(base.reopen(options)?)),
        }
    }
}
