//! A checkpoint with other names and metadata, as a view: no value is read, and none changes.

mod files;
pub mod interrupted;
pub mod json_text;
mod keys;
mod rename;
mod tensors;
mod values;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub use keys::is_sound_alignment;
pub use rename::Rename;

use super::{Checkpoint, Derivation, Origin};
use crate::display::human;
use crate::error::{About, Result};

/// One step of an edit. Each sees the names and keys that the steps before it left.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Change {
    /// `key` is as it is listed, and may end in a type such as `:f32`. `value` is text, a number or JSON.
    Set {
        key: String,
        value: String,
    },
    /// The same, with the value in a text file.
    SetFile {
        key: String,
        path: PathBuf,
    },
    Unset {
        key: String,
    },
    Rename(Rename),
    /// Patterns, as for any selection. Drops that follow each other are one selection.
    Drop(Vec<String>),
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Set { key, value } => write!(f, "set {key} = {}", human::truncate(value, 60)),
            Self::SetFile { key, path } => write!(f, "set {key} from {}", path.display()),
            Self::Unset { key } => write!(f, "unset {key}"),
            Self::Rename(rule) => write!(f, "rename {rule}"),
            Self::Drop(patterns) => write!(f, "drop {}", human::some_of(patterns.iter(), 3)),
        }
    }
}

/// A record of changes and their effects. It is the [`Derivation`] of an edited checkpoint.
#[derive(Clone, Default)]
pub struct Edit {
    pub changes: Vec<Change>,
    /// For each entry of the view, the index of the base's entry that it came from.
    pub origins: Vec<usize>,
    /// Each key that was set or unset, in order.
    pub keys: Vec<KeyChange>,
    /// New texts of side files, by their names in the model's folder; `None` for one that is deleted.
    files: BTreeMap<String, Option<String>>,
}

/// A key, with the start of its value before and after. `None` where it does not exist.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub struct KeyChange {
    pub key: String,
    pub old: Option<String>,
    pub new: Option<String>,
    /// The side file that holds it, unless the header does.
    pub file: Option<String>,
}

impl Derivation for Edit {
    fn again(&self, base: Arc<Checkpoint>) -> Result<Checkpoint> {
        apply(&base, &self.changes)
    }
}

impl Edit {
    /// Returns the indices of the entries of `base` that this edit dropped.
    pub fn dropped(&self, base: &Checkpoint) -> impl Iterator<Item = usize> {
        (0..base.entries.len()).filter(|entry| self.origins.binary_search(entry).is_err())
    }

    /// Returns the old and the new name of each tensor that has another in `view` than in `base`.
    pub fn renamed<'a>(
        &self,
        base: &'a Checkpoint,
        view: &'a Checkpoint,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        let pairs = self.origins.iter().zip(&view.entries);
        pairs
            .map(|(&origin, entry)| (&*base.entries[origin].name, &*entry.name))
            .filter(|(old, new)| old != new)
    }
}

/// Returns a view of `base` with `changes` applied, after any that it has already.
///
/// It fails if a change matches nothing, a value does not fit its key, or two tensors would have one name.
pub fn apply(base: &Arc<Checkpoint>, changes: &[Change]) -> Result<Checkpoint> {
    if let Some((earlier, original)) = base.edit() {
        return apply(original, &[&earlier.changes, changes].concat());
    }
    let edit =
        Edit { changes: changes.into(), origins: (0..base.entries.len()).collect(), ..Edit::default() };
    let mut editor = EditInProgress { view: Checkpoint::derived(base, Edit::default()), edit };
    let are_drops = |a: &Change, b: &Change| matches!((a, b), (Change::Drop(_), Change::Drop(_)));
    for step in changes.chunk_by(are_drops) {
        editor.take(step)?;
    }
    let EditInProgress { mut view, edit } = editor;
    if !edit.files.is_empty() {
        view.replace_companions(&edit.files);
    }
    view.origin = Origin::Derived { base: base.clone(), derivation: Arc::new(edit) };
    Ok(view)
}

/// A view while its changes are being made.
struct EditInProgress {
    view: Checkpoint,
    edit: Edit,
}

impl EditInProgress {
    /// Applies `step`, which is one change or several consecutive drops.
    fn take(&mut self, step: &[Change]) -> Result<()> {
        let address = self.view.address().display().to_string();
        match &step[0] {
            Change::Set { key, value } => self.set(key, value).about(address),
            Change::SetFile { key, path } => {
                let value = self.read_value(path)?;
                self.set(key, &value).about(address)
            }
            Change::Unset { key } => self.unset(key).about(address),
            Change::Rename(rule) => self.rename(rule).about(address),
            Change::Drop(_) => {
                let mut all = Vec::new();
                for change in step {
                    if let Change::Drop(patterns) = change {
                        all.extend_from_slice(patterns);
                    }
                }
                self.drop_tensors(&all)
            }
        }
    }
}

impl Checkpoint {
    /// Returns the edit and the checkpoint that it was applied to, if this is an edited view.
    pub fn edit(&self) -> Option<(&Edit, &Arc<Self>)> {
        let Origin::Derived { base, derivation } = &self.origin else { return None };
        Some(((&**derivation as &dyn std::any::Any).downcast_ref()?, base))
    }
}
