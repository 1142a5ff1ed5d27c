//! What a PyTorch file has that other formats cannot: tensors that share values, and Python's objects.

use foldhash::{HashMap, HashMapExt};

use super::Checkpoint;
use crate::display::human::counted;
use crate::format::{Code, Storage, listed_under, pytorch, quotable};

impl Checkpoint {
    /// Returns, for each entry, the earlier entry that is the same view of the same stored values, as tied weights
    /// are.
    pub fn twins(&self) -> Vec<Option<usize>> {
        let mut twins = vec![None; self.entries.len()];
        if !self.format.can_share_values() {
            return twins;
        }
        let mut first_with = HashMap::with_capacity(self.entries.len());
        for (index, entry) in self.entries.iter().enumerate() {
            if entry.fault.is_some() || entry.bytes == 0 {
                continue;
            }
            let strides: &[u64] = match &entry.storage {
                Storage::RowMajor(_) | Storage::Boxes(_) => &[],
                Storage::Strided(_, strides) => strides,
                _ => continue,
            };
            let within = entry.within.as_ref().map(std::sync::Arc::as_ptr);
            let view = (entry.file, within, entry.offset, entry.dtype(), &entry.shape, strides);
            let first = *first_with.entry(view).or_insert(index);
            let boxes = entry.boxes().zip(self.entries[first].boxes());
            let is_twin = first != index && boxes.is_none_or(|(own, other)| own.are_shared_with(other));
            twins[index] = is_twin.then_some(first);
        }
        twins
    }

    /// Returns notes on what a file written from this checkpoint will lack, apart from metadata that its format
    /// cannot hold.
    pub fn left_behind(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.format.can_share_values() {
            return notes;
        }
        let mut state = self.training_state.iter().map(|entry| &*entry.name);
        if let Some(first) = state.next() {
            let count = counted(self.training_state.len(), "tensor");
            notes.push(format!("the training state is left behind: {count}, such as {}", quotable(first)));
        }
        if self.ranks() > 0 && self.config().is_null() && !self.is_optimizer_state() {
            notes.push(
                "no config.json was found with the ranks' files; transformers needs the model's own".into(),
            );
        }
        notes.extend(self.unknown_extent().map(Into::into));
        let keys = || self.metadata.0.iter().map(|(key, _)| &**key);
        let objects = keys().filter(|key| key.ends_with(pytorch::CLASS_KEY)).count();
        if objects > 0 {
            notes.push(format!(
                "{} left behind: only tensors and plain values are kept",
                counted(objects, "Python object")
            ));
        }
        if self.problems.iter().any(|problem| problem.code == Code::PickleCode) {
            notes.push("the code that the pickle would call is left behind".into());
        }
        let strided = self.entries.iter().filter(|entry| matches!(entry.storage, Storage::Strided(..)));
        notes.extend(listed_under("views become tensors of their own", strided.map(|entry| &*entry.name)));
        notes
    }
}
