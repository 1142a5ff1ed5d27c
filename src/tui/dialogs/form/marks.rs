//! The tensors that a dialog was opened for, as its Tensors field.
//!
//! Marks that no glob describes are a list of names, which may be megabytes long. Copying and drawing that on
//! every frame would stall the screen, so one word stands in for it until the work is planned.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{Field, FieldKind};
use crate::checkpoint::Checkpoint;
use crate::display::human;
use crate::tui::dialogs::command;

/// The most patterns that the field lists. Nobody edits a longer list by hand.
const MOST_LISTED: usize = 100;
const FLAG: &str = "-t";

#[derive(Clone)]
pub struct Marks {
    patterns: Arc<[String]>,
    /// The placeholder, such as `<500 tensors>`, that is shown when the list is too long.
    placeholder: Option<String>,
}

impl Marks {
    pub fn of(checkpoint: &Checkpoint, entries: &[usize]) -> Self {
        let patterns = command::pattern_list(checkpoint, entries);
        let placeholder =
            (patterns.len() > MOST_LISTED).then(|| format!("<{}>", human::counted(entries.len(), "tensor")));
        Self { patterns: patterns.into(), placeholder }
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn field(&self, hint: &'static str) -> Field {
        let words = self.placeholder.as_ref().map_or(&*self.patterns, std::slice::from_ref);
        let text =
            shlex::Quoter::new().allow_nul(true).join(words.iter().map(String::as_str)).unwrap_or_default();
        let mut field = Field::new("Tensors", FLAG, FieldKind::Words, &text, hint);
        field.marks = Some(self.clone());
        field
    }

    /// Returns `arguments` with the placeholder replaced by one `--tensor=NAME` for each name.
    pub fn spelled_out(&self, arguments: &[String]) -> Vec<String> {
        let is_placeholder = |pair: &[String]| pair[0] == FLAG && Some(&pair[1]) == self.placeholder.as_ref();
        let Some(at) = arguments.windows(2).position(is_placeholder) else { return arguments.into() };
        let names = self.patterns.iter().map(|name| format!("--tensor={name}"));
        arguments[..at].iter().cloned().chain(names).chain(arguments[at + 2..].iter().cloned()).collect()
    }
}

/// Hashes the address of the list, since the names are too many to hash on every frame.
impl Hash for Marks {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.patterns.as_ptr().hash(state);
    }
}
