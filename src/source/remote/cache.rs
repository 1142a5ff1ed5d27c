//! A bounded cache of pages, shared by all remote files, that reads ahead of a scan.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use super::client::NO_REPLY;
use crate::control::{Control, POLL};
use crate::error::Result;

pub(super) const PAGE: u64 = 64 << 10;
const CAPACITY: usize = (64 << 20) / PAGE as usize;

/// Pages in one request. What every thread has fetched ahead must fit in the cache at once.
fn longest_fetch() -> u64 {
    const MOST_PAGES: usize = 64;
    (CAPACITY / (2 * rayon::current_num_threads())).clamp(1, MOST_PAGES) as u64
}

/// The number of a file, and of a page in it.
type PageId = (u64, u64);

enum Page {
    /// Another thread is fetching it.
    Coming,
    /// Its bytes, and how many pages came in the same request.
    Here(Arc<[u8]>, u64),
}

#[derive(Default)]
struct Cache {
    pages: HashMap<PageId, Page>,
    oldest_first: VecDeque<PageId>,
}

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
static ARRIVED: Condvar = Condvar::new();

fn cache() -> MutexGuard<'static, Cache> {
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The cache, once no other thread is fetching page `key`.
fn settled(key: PageId) -> Result<MutexGuard<'static, Cache>> {
    let is_coming = |cache: &mut Cache| matches!(cache.pages.get(&key), Some(Page::Coming));
    let mut held = cache();
    if !is_coming(&mut held) {
        return Ok(held);
    }
    drop(held);
    Control::current().wait_for(NO_REPLY, || {
        let waited = ARRIVED.wait_timeout_while(cache(), POLL, is_coming);
        let (held, outcome) = waited.unwrap_or_else(PoisonError::into_inner);
        (!outcome.timed_out()).then_some(held)
    })
}

impl Cache {
    fn store(&mut self, (file, first): PageId, bytes: &[u8]) {
        let count = (bytes.len() as u64).div_ceil(PAGE);
        for (page, bytes) in (first..).zip(bytes.chunks(PAGE as usize)) {
            self.pages.insert((file, page), Page::Here(bytes.into(), count));
            self.oldest_first.push_back((file, page));
        }
        let excess = self.oldest_first.len().saturating_sub(CAPACITY);
        for key in self.oldest_first.drain(..excess) {
            self.pages.remove(&key);
        }
    }
}

/// One file's share of the cache.
pub(super) struct Pages(u64);

impl Pages {
    pub fn starting_with(first_page: &[u8]) -> Self {
        static FILES: AtomicU64 = AtomicU64::new(0);
        let file = FILES.fetch_add(1, Ordering::Relaxed);
        cache().store((file, 0), first_page);
        Self(file)
    }

    pub fn read(
        &self,
        range: Range<u64>,
        horizon: u64,
        fetch: impl Fn(Range<u64>) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut at = range.start;
        while at < range.end {
            let page = self.page(at / PAGE, range.end.div_ceil(PAGE), horizon.div_ceil(PAGE), &fetch)?;
            let count = (PAGE - at % PAGE).min(range.end - at);
            bytes.extend_from_slice(&page[(at % PAGE) as usize..][..count as usize]);
            at += count;
        }
        Ok(bytes)
    }

    /// Unless the start of `range` is here, fetches as much of it as one request may.
    pub fn load(&self, range: Range<u64>, fetch: impl Fn(Range<u64>) -> Result<Vec<u8>>) -> Result<()> {
        self.page(range.start / PAGE, range.end.div_ceil(PAGE), 0, fetch).map(drop)
    }

    fn page(
        &self,
        first: u64,
        needed: u64,
        horizon: u64,
        fetch: impl Fn(Range<u64>) -> Result<Vec<u8>>,
    ) -> Result<Arc<[u8]>> {
        let file = self.0;
        let mut held = settled((file, first))?;
        if let Some(Page::Here(bytes, _)) = held.pages.get(&(file, first)) {
            return Ok(bytes.clone());
        }
        // A miss right after cached pages looks like a scan, so the request doubles.
        let ahead = match held.pages.get(&(file, first.wrapping_sub(1))) {
            Some(Page::Here(_, count)) => 2 * count,
            _ => 0,
        };
        let wanted = needed.max(horizon.min(first + ahead)).min(first + longest_fetch());
        let end = (first..wanted).find(|&page| held.pages.contains_key(&(file, page))).unwrap_or(wanted);
        held.pages.extend((first..end).map(|page| ((file, page), Page::Coming)));
        drop(held);

        let fetched = fetch(first * PAGE..end * PAGE);
        let mut held = cache();
        for page in first..end {
            held.pages.remove(&(file, page));
        }
        ARRIVED.notify_all();
        let bytes = fetched?;
        held.store((file, first), &bytes);
        Ok(bytes[..bytes.len().min(PAGE as usize)].into())
    }
}
