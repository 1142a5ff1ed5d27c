//! Questions that the screen asks on every frame. Each is worked on for as long as it is asked.

use std::any::{Any, TypeId};
use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use foldhash::HashMap;

use super::{contained, locked};
use crate::compute::control::{Control, Wait};
use crate::error::{Error, Result};

/// Answers that are kept, besides those on the screen.
const KEPT: usize = 512;
const WORKERS: usize = 5;
/// A view that asks many slow questions of one kind leaves workers free for the quick ones.
const MOST_OF_ONE_KIND: usize = 3;

/// What it hashes is its identity, so that must be everything that its answer depends on.
pub trait Query: Hash + Send + 'static {
    type Answer: Send + Sync + 'static;
    /// Whether the answer is worth keeping once it is off the screen.
    const IS_KEPT: bool = true;

    fn answer(&self, control: &Control) -> Result<Self::Answer>;
}

pub enum Answer<T> {
    /// With the share that is done, if that is known.
    Pending(Option<f64>),
    HeldUp(Wait),
    Ready(Arc<T>),
    Failed(Error),
}

/// The bytes that a query hashes, whole, so that two queries cannot collide.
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
        while self.oldest_first.len() > KEPT + wants.len()
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            if is_wanted(&oldest) {
                self.oldest_first.push_back(oldest);
            } else {
                self.slots.remove(&oldest);
            }
        }
    }

    /// The first task that may start. One waits until a superseded query of its kind has wound down, so that a
    /// held key costs the memory of one query and not of many.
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
    board: Mutex<PreviewQueue>,
    changed: Condvar,
    notify: Box<dyn Fn() + Send + Sync>,
}

impl SharedPreviews {
    /// Waits for a task. `None` once the previews are dropped.
    fn next_task(&self) -> Option<Task> {
        let mut board = locked(&self.board);
        while !board.is_closed {
            if let Some(task) = board.take_task() {
                return Some(task);
            }
            board = self.changed.wait(board).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    fn work(&self) {
        while let Some(Task { want, control }) = self.next_task() {
            let answer = contained(&control, want.work);
            let mut board = locked(&self.board);
            board.running.retain(|(_, other)| !Arc::ptr_eq(other, &control));
            if control.check().is_ok() {
                board.record(want.key, answer, want.is_kept);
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
            board: Mutex::default(),
            changed: Condvar::new(),
            notify: Box::new(notify),
        }));
        for _ in 0..WORKERS {
            let shared = previews.0.clone();
            std::thread::Builder::new().spawn(move || shared.work())?;
        }
        Ok(previews)
    }

    /// What is known now. Nothing starts until `wants` is handed to [`Self::pursue`].
    pub fn ask<Q: Query>(&self, query: Q, wants: &mut Vec<AskedQuery>) -> Answer<Q::Answer> {
        let mut key = QueryKey { kind: TypeId::of::<Q>(), bytes: Vec::new() };
        query.hash(&mut key);
        let answer = match locked(&self.0.board).slots.get(&key) {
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

    /// Queues the wants that are new, and cancels all other work. Failures are forgotten once they are off
    /// the screen.
    pub fn pursue(&self, wants: Vec<AskedQuery>) {
        let mut board = locked(&self.0.board);
        board.drop_unwanted(&wants);
        for want in wants {
            if !board.slots.contains_key(&want.key) {
                let control = Arc::<Control>::default();
                board.slots.insert(want.key.clone(), PreviewState::Asked(control.clone()));
                board.queue.push(Task { want, control });
                self.0.changed.notify_one();
            }
        }
    }
}

impl Drop for Previews {
    fn drop(&mut self) {
        let mut board = locked(&self.0.board);
        board.drop_unwanted(&[]);
        board.is_closed = true;
        self.0.changed.notify_all();
    }
}
