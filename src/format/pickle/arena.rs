//! The items of all of a pickle's containers, in one allocation. A large pickle has millions of tiny ones.

/// Where the items of one container lie in an [`Arena`].
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct List {
    start: u32,
    len: u32,
    /// The capacity: how many items fit before the list has to move.
    capacity: u32,
}

impl List {
    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

/// Storage for many lists. It uses at most four slots for each item, so the limit on items keeps indices within 32
/// bits.
pub(super) struct Arena<T>(Vec<T>);

impl<T: Copy> Arena<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    #[inline]
    pub fn get(&self, list: List) -> &[T] {
        &self.0[list.start as usize..][..list.len as usize]
    }

    #[inline]
    pub fn add(&mut self, items: impl Iterator<Item = T>) -> List {
        let start = self.0.len() as u32;
        self.0.extend(items);
        let len = self.0.len() as u32 - start;
        List { start, len, capacity: len }
    }

    pub fn append(&mut self, list: &mut List, items: impl ExactSizeIterator<Item = T>) {
        if list.capacity == 0 {
            *list = self.add(items);
            return;
        }
        let len = list.len + items.len() as u32;
        if len > list.capacity {
            let (old, start) = (list.start as usize, self.0.len());
            self.0.extend_from_within(old..old + list.len as usize);
            list.start = start as u32;
            list.capacity = len.max(2 * list.capacity);
            self.0.resize(start + list.capacity as usize, self.0[start]);
        }
        for (slot, item) in self.0[(list.start + list.len) as usize..].iter_mut().zip(items) {
            *slot = item;
        }
        list.len = len;
    }
}
