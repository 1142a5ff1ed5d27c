//! Previews: queries that the screen asks on every frame. Each is worked on for as long as it is still being asked.

use std::any::{Any, TypeId};
use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use foldhash::HashMap;

use super::{catch_panic, locked};
use crate::compute::control::{Control, Wait};
use crate::error::{Error, Result};

/// How many answers are cached, besides those on the screen.
const CACHED_ANSWERS: usize = 512;
const WORKERS: usize = 5;
/// The most workers on one type of query, so that many slow queries leave workers free for the quick ones.
const MOST_OF_ONE_KIND: usize = 3;

/// A question with a cached answer. Its hash is its cache key, so it must cover everything that the answer depends
/// on.
pub trait Query: Hash + Send + 'static {
    type Answer: Send + Sync + 'static;
    /// Whether the answer is worth keeping once it is off the screen.
    const IS_KEPT: bool = true;

    fn answer(&self, control: &Control) -> Result<Self::Answer>;
}

pub enum Answer<T> {
    /// The answer is not ready. This holds the fraction that is done, if known.
    Pending(Option<f64>),
    HeldUp(Wait),
    Ready(Arc<T>),
    Failed(Error),
}

/// A query's type and all the bytes that it hashes. The bytes are kept whole, so two queries cannot collide.
#[derive(Clone, PartialEq, Eq, Hash)]
struct QueryKey {
    kind: TypeId,
    bytes: Vec<u8>,
}

impl Hasher for QueryKey {
    fn write(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        0
    }
}

type Erased = Result<Arc<dyn Any + Send + Sync>>;

/// A query that was asked while a frame was drawn.
pub struct AskedQuery {
    key: QueryKey,
    is_kept: bool,
    work: Box<dyn FnOnce(&Control) -> Erased + Send>,
}

enum PreviewState {
    /// Queued or running.
    Asked(Arc<Control>),
    Answered {
        answer: Erased,
        is_kept: bool,
    },
}

struct Task {
    want: AskedQuery,
    control: Arc<Control>,
}

#[derive(Default)]
struct PreviewQueue {
    slots: HashMap<QueryKey, PreviewState>,
    oldest_first: VecDeque<QueryKey>,
    queue: Vec<Task>,
    /// The kind of each query that a worker is on.
    running: Vec<(TypeId, Arc<Control>)>,
    is_closed: bool,
}

impl PreviewQueue {
    /// Cancels the work that is not among `wants`, and forgets the answers that are not worth keeping.
    fn drop_unwanted(&mut self, wants: &[AskedQuery]) {
        let is_wanted = |key: &QueryKey| wants.iter().any(|want| want.key == *key);
        for (key, slot) in &self.slots {
            if let PreviewState::Asked(control) = slot
                && !is_wanted(key)
            {
                control.cancel();
            }
        }
        self.slots.retain(|key, slot| {
            matches!(slot, PreviewState::Answered { is_kept: true, .. }) || is_wanted(key)
        });
        self.queue.retain(|task| is_wanted(&task.want.key));
        while self.oldest_first.len() > CACHED_ANSWERS + wants.len()
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            if is_wanted(&oldest) {
                self.oldest_first.push_back(oldest);
            } else {
                self.slots.remove(&oldest);
            }
        }
    }

    /// Removes and returns the first task that may start. A task waits for any cancelled query of its type to stop,
    /// so holding a key down costs the memory of only one query.
    fn take_task(&mut self) -> Option<Task> {
        let may_start = |task: &Task| {
            let alike = || self.running.iter().filter(|(kind, _)| *kind == task.want.key.kind);
            alike().count() < MOST_OF_ONE_KIND && alike().all(|(_, control)| control.check().is_ok())
        };
        let task = self.queue.remove(self.queue.iter().position(may_start)?);
        self.running.push((task.want.key.kind, task.control.clone()));
        Some(task)
    }

    fn record(&mut self, key: QueryKey, answer: Erased, is_kept: bool) {
        let is_kept = is_kept && answer.is_ok();
        if is_kept {
            self.oldest_first.push_back(key.clone());
        }
        self.slots.insert(key, PreviewState::Answered { answer, is_kept });
    }
}

struct SharedPreviews {
    state: Mutex<PreviewQueue>,
    changed: Condvar,
    notify: Box<dyn Fn() + Send + Sync>,
}

impl SharedPreviews {
    /// Waits for the next task. Returns `None` once [`Previews`] is dropped.
    fn next_task(&self) -> Option<Task> {
        let mut state = locked(&self.state);
        while !state.is_closed {
            if let Some(task) = state.take_task() {
                return Some(task);
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    fn work(&self) {
        while let Some(Task { want, control }) = self.next_task() {
            let answer = catch_panic(&control, want.work);
            let mut state = locked(&self.state);
            state.running.retain(|(_, other)| !Arc::ptr_eq(other, &control));
            if control.check().is_ok() {
                state.record(want.key, answer, want.is_kept);
                (self.notify)();
            }
            self.changed.notify_all();
        }
    }
}

pub struct Previews(Arc<SharedPreviews>);

impl Previews {
    pub(super) fn new(notify: impl Fn() + Send + Sync + 'static) -> Result<Self> {
        let previews = Self(Arc::new(SharedPreviews {
            state: Mutex::default(),
            changed: Condvar::new(),
            notify: Box::new(notify),
        }));
        for _ in 0..WORKERS {
            let shared = previews.0.clone();
            std::thread::Builder::new().spawn(move || shared.work())?;
        }
        Ok(previews)
    }

    /// Returns the current state of `query`, and adds it to `wants`. No work starts until `wants` is passed to
    /// [`Self::pursue`].
    pub fn ask<Q: Query>(&self, query: Q, wants: &mut Vec<AskedQuery>) -> Answer<Q::Answer> {
        let mut key = QueryKey { kind: TypeId::of::<Q>(), bytes: Vec::new() };
        query.hash(&mut key);
        let answer = match locked(&self.0.state).slots.get(&key) {
            None => Answer::Pending(None),
            Some(PreviewState::Asked(control)) => match control.wait() {
                Some(wait) => Answer::HeldUp(wait),
                None => Answer::Pending(control.share()),
            },
            Some(PreviewState::Answered { answer: Err(cause), .. }) => Answer::Failed(cause.clone()),
            Some(PreviewState::Answered { answer: Ok(answer), .. }) => {
                answer.clone().downcast().map_or(Answer::Pending(None), Answer::Ready)
            }
        };
        let work = Box::new(move |control: &Control| Ok(Arc::new(query.answer(control)?) as _));
        wants.push(AskedQuery { key, is_kept: Q::IS_KEPT, work });
        answer
    }

    /// Queues the queries in `wants` that are new, and cancels all other work. Failures are forgotten once they are
    /// off the screen.
    pub fn pursue(&self, wants: Vec<AskedQuery>) {
        let mut state = locked(&self.0.state);
        state.drop_unwanted(&wants);
        for want in wants {
            if !state.slots.contains_key(&want.key) {
                let control = Arc::<Control>::default();
                state.slots.insert(want.key.clone(), PreviewState::Asked(control.clone()));
                state.queue.push(Task { want, control });
                self.0.changed.notify_one();
            }
        }
    }
}

impl Drop for Previews {
    fn drop(&mut self) {
        let mut state = locked(&self.0.state);
        state.drop_unwanted(&[]);
        state.is_closed = true;
        self.0.changed.notify_all();
    }
}
