//! Questions that the screen asks on every frame. Each is worked on for as long as it is asked.

use std::any::{Any, TypeId};
use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::{contained, locked};
use crate::control::Control;
use crate::error::{Error, Result};

/// Answers that are kept, besides those on the screen.
const KEPT: usize = 512;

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
    Ready(Arc<T>),
    Failed(Error),
}

/// The bytes that a query hashes, whole, so that two queries cannot collide.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key(TypeId, Vec<u8>);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.1.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        0
    }
}

type Erased = Result<Arc<dyn Any + Send + Sync>>;

/// A query that was asked while a frame was drawn.
pub struct Want {
    key: Key,
    is_kept: bool,
    work: Box<dyn FnOnce(&Control) -> Erased + Send>,
}

enum Slot {
    Running(Arc<Control>),
    Answered { answer: Erased, is_kept: bool },
}

#[derive(Default)]
struct Slots {
    by_key: HashMap<Key, Slot>,
    oldest_first: VecDeque<Key>,
}

pub struct Previews {
    slots: Arc<Mutex<Slots>>,
    notify: Arc<dyn Fn() + Send + Sync>,
}

impl Previews {
    pub(super) fn new(notify: impl Fn() + Send + Sync + 'static) -> Self {
        Self { slots: Arc::default(), notify: Arc::new(notify) }
    }

    /// What is known now. Nothing starts until `wants` is handed to [`Self::pursue`].
    pub fn ask<Q: Query>(&self, query: Q, wants: &mut Vec<Want>) -> Answer<Q::Answer> {
        let mut key = Key(TypeId::of::<Q>(), Vec::new());
        query.hash(&mut key);
        let answer = match locked(&self.slots).by_key.get(&key) {
            None => Answer::Pending(None),
            Some(Slot::Running(control)) => Answer::Pending(control.share()),
            Some(Slot::Answered { answer: Err(cause), .. }) => Answer::Failed(cause.clone()),
            Some(Slot::Answered { answer: Ok(answer), .. }) => {
                answer.clone().downcast().map_or(Answer::Pending(None), Answer::Ready)
            }
        };
        let work = Box::new(move |control: &Control| Ok(Arc::new(query.answer(control)?) as _));
        wants.push(Want { key, is_kept: Q::IS_KEPT, work });
        answer
    }

    /// Starts the wants that are new, and cancels all other work. Failures are forgotten once they are off
    /// the screen.
    pub fn pursue(&self, wants: Vec<Want>) {
        let mut slots = locked(&self.slots);
        let is_wanted = |key: &Key| wants.iter().any(|want| want.key == *key);
        slots.by_key.retain(|key, slot| match slot {
            Slot::Answered { is_kept: true, .. } => true,
            _ if is_wanted(key) => true,
            Slot::Answered { .. } => false,
            Slot::Running(control) => {
                control.cancel();
                false
            }
        });
        while slots.oldest_first.len() > KEPT + wants.len()
            && let Some(oldest) = slots.oldest_first.pop_front()
        {
            if is_wanted(&oldest) {
                slots.oldest_first.push_back(oldest);
            } else {
                slots.by_key.remove(&oldest);
            }
        }
        for want in wants {
            if !slots.by_key.contains_key(&want.key) {
                slots.by_key.insert(want.key.clone(), self.start(want));
            }
        }
    }

    /// On a thread of its own, so that a quick question never waits behind a scan.
    fn start(&self, Want { key, is_kept, work }: Want) -> Slot {
        let (slots, notify, control) = (self.slots.clone(), self.notify.clone(), Arc::<Control>::default());
        let running = Slot::Running(control.clone());
        let started = std::thread::Builder::new().spawn(move || {
            let answer = contained(|| work(&control));
            let mut slots = locked(&slots);
            if control.check().is_ok() {
                let is_kept = is_kept && answer.is_ok();
                slots.oldest_first.extend(is_kept.then(|| key.clone()));
                slots.by_key.insert(key, Slot::Answered { answer, is_kept });
                notify();
            }
        });
        started.map_or_else(|cause| Slot::Answered { answer: Err(cause.into()), is_kept: false }, |_| running)
    }
}
