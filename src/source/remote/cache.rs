//! A bounded cache of pages, shared by all remote files, that reads ahead of a scan or of a header.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;

use foldhash::HashMap;

use super::throttle::NO_REPLY;
use crate::compute::control::{Control, POLL};
use crate::error::Result;

pub(super) const PAGE: u64 = 64 << 10;
const CAPACITY: usize = (64 << 20) / PAGE as usize;

/// The read-ahead `horizon` to pass for a header whose length is not known until it has been read.
pub const OPEN_ENDED: u64 = u64::MAX;
/// The most pages that one reader fetches at a time, in concurrent requests.
const LONGEST_RUN: u64 = (8 << 20) / PAGE;
/// Pages in each request for a header. More would take longer to arrive than the reply takes to start.
const HEADER_REQUEST: u64 = (512 << 10) / PAGE;

/// Fetches a range of bytes of one file.
pub(super) type Fetch<'a> = &'a (dyn Fn(Range<u64>) -> Result<Vec<u8>> + Sync);

/// Returns the most pages to fetch in one request. The read-ahead of all threads must fit in the cache at once.
fn longest_fetch() -> u64 {
    const MOST_PAGES: usize = 64;
    (CAPACITY / (2 * rayon::current_num_threads())).clamp(1, MOST_PAGES) as u64
}

/// The number of a file, and of a page in it.
type PageId = (u64, u64);

enum Page {
    /// Another thread is fetching it.
    Pending,
    /// The page's bytes, and how many pages were fetched together with it.
    Ready(Arc<[u8]>, u64),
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

/// Waits until no other thread is fetching page `key`, and returns the locked cache.
fn lock_when_fetched(key: PageId) -> Result<MutexGuard<'static, Cache>> {
    let is_pending = |cache: &mut Cache| matches!(cache.pages.get(&key), Some(Page::Pending));
    let mut held = cache();
    if !is_pending(&mut held) {
        return Ok(held);
    }
    drop(held);
    Control::current().wait_for(NO_REPLY, || {
        let waited = ARRIVED.wait_timeout_while(cache(), POLL, is_pending);
        let (held, outcome) = waited.unwrap_or_else(PoisonError::into_inner);
        (!outcome.timed_out()).then_some(held)
    })
}

impl Cache {
    /// Caches `bytes` as consecutive pages and evicts the oldest. `count` is how many pages were fetched in the same
    /// run.
    fn store(&mut self, (file, first): PageId, bytes: &[u8], count: u64) {
        for (page, bytes) in (first..).zip(bytes.chunks(PAGE as usize)) {
            self.pages.insert((file, page), Page::Ready(bytes.into(), count));
            self.oldest_first.push_back((file, page));
        }
        let excess = self.oldest_first.len().saturating_sub(CAPACITY);
        for key in self.oldest_first.drain(..excess) {
            self.pages.remove(&key);
        }
    }
}

/// One file's share of the cache.
pub(super) struct Pages {
    file: u64,
    count: u64,
}

impl Pages {
    pub fn starting_with(first_page: &[u8], size: u64) -> Self {
        static FILES: AtomicU64 = AtomicU64::new(0);
        let file = FILES.fetch_add(1, Ordering::Relaxed);
        cache().store((file, 0), first_page, 1);
        Self { file, count: size.div_ceil(PAGE) }
    }

    pub fn read(&self, range: Range<u64>, horizon: u64, fetch: Fetch) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut at = range.start;
        while at < range.end {
            let page = self.page(at / PAGE..range.end.div_ceil(PAGE), horizon, fetch)?;
            let count = (PAGE - at % PAGE).min(range.end - at);
            bytes.extend_from_slice(&page[(at % PAGE) as usize..][..count as usize]);
            at += count;
        }
        Ok(bytes)
    }

    /// Fetches as much of `range` as one request allows, unless its first page is cached already.
    pub fn load(&self, range: Range<u64>, fetch: Fetch) -> Result<()> {
        let first = range.start / PAGE;
        self.page(first..range.end.div_ceil(PAGE).min(first + longest_fetch()), 0, fetch).map(drop)
    }

    /// Returns the first of the `needed` pages. On a miss it fetches the others too, and may read ahead up to
    /// `horizon`.
    fn page(&self, needed: Range<u64>, horizon: u64, fetch: Fetch) -> Result<Arc<[u8]>> {
        let (file, first) = (self.file, needed.start);
        let mut held = lock_when_fetched((file, first))?;
        if let Some(Page::Ready(bytes, _)) = held.pages.get(&(file, first)) {
            return Ok(bytes.clone());
        }
        // A miss right after cached pages looks like reading in order, so each run is longer than the last.
        let last_run = match held.pages.get(&(file, first.wrapping_sub(1))) {
            Some(Page::Ready(_, count)) => *count,
            _ => 0,
        };
        let (ahead, request) = match horizon {
            OPEN_ENDED => (4 * last_run, HEADER_REQUEST),
            _ => ((2 * last_run).min(longest_fetch()), longest_fetch()),
        };
        let reach = horizon.div_ceil(PAGE).min(self.count).min(first + ahead);
        let wanted = needed.end.max(reach).min(first + LONGEST_RUN);
        let end = (first..wanted).find(|&page| held.pages.contains_key(&(file, page))).unwrap_or(wanted);
        held.pages.extend((first..end).map(|page| ((file, page), Page::Pending)));
        drop(held);

        let fetched = fetch_concurrently(first..end, request, fetch);
        let mut held = cache();
        for page in first..end {
            held.pages.remove(&(file, page));
        }
        ARRIVED.notify_all();
        let replies = fetched?;
        for (page, bytes) in (first..).step_by(request as usize).zip(&replies) {
            held.store((file, page), bytes, end - first);
        }
        Ok(replies[0][..replies[0].len().min(PAGE as usize)].into())
    }
}

/// Fetches `pages` in concurrent requests of `each` pages.
fn fetch_concurrently(pages: Range<u64>, each: u64, fetch: Fetch) -> Result<Vec<Vec<u8>>> {
    let control = Control::current();
    let request = |first: u64| control.attend(|| fetch(first * PAGE..pages.end.min(first + each) * PAGE));
    thread::scope(|scope| {
        let later = pages.clone().step_by(each as usize).skip(1);
        let spawn = |first| thread::Builder::new().spawn_scoped(scope, move || request(first));
        let others = later.map(spawn).collect::<Result<Vec<_>, _>>()?;
        let mut replies = vec![request(pages.start)?];
        for other in others {
            replies.push(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(replies)
    })
}
