//! Opens the files in which an ONNX model keeps the values of its initializers.

use std::collections::BTreeMap;

use super::{Checkpoint, File};
use crate::display::human;
use crate::error::{Error, Result};
use crate::format::onnx::ExternalData;
use crate::format::{Code, Problem, listed_under, quotable};
use crate::source::Locator;

impl Checkpoint {
    /// Opens the external files of an ONNX model and points its entries at them. `model` is the name of the model's
    /// file in `folder`, and `first_entry` is the index of its first entry.
    pub(super) fn add_external_data(
        &mut self,
        folder: &Locator,
        model: &str,
        first_entry: usize,
        external: Vec<ExternalData>,
    ) -> Result<()> {
        let mut by_location: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for ExternalData { entry, location } in external {
            by_location.entry(location).or_default().push(first_entry + entry);
        }
        let stage = model.rsplit_once('/').map_or(String::new(), |(stage, _)| format!("{stage}/"));
        for (location, entries) in by_location {
            let shown = format!("its external data, {},", quotable(&location));
            match folder.open_inside(&location) {
                Ok(source) => {
                    let size = source.size();
                    for &entry in &entries {
                        self.entries[entry].file = self.files.len() as u32;
                    }
                    self.files.push(File::new(format!("{stage}{location}"), source.into()));
                    let cut: Vec<usize> =
                        entries.into_iter().filter(|&it| self.entries[it].end() > size).collect();
                    let cause = format!("{shown} is cut short after {}", human::counted(size, "byte"));
                    self.mark_unreadable(&cut, Code::Truncated, &cause);
                }
                Err(Error::Cancelled) => return Err(Error::Cancelled),
                Err(Error::NotFound(_)) => {
                    self.mark_unreadable(&entries, Code::MissingShard, &format!("{shown} is missing"))
                }
                Err(cause) => self.mark_unreadable(
                    &entries,
                    Code::MissingShard,
                    &format!("{shown} is not read ({cause})"),
                ),
            }
        }
        Ok(())
    }

    /// Marks `entries` as unreadable, and reports one problem for all of them.
    fn mark_unreadable(&mut self, entries: &[usize], code: Code, cause: &str) {
        for &entry in entries {
            self.entries[entry].spoil(code, cause.into());
        }
        let heading = format!("{cause}, which spoils {}", human::counted(entries.len(), "tensor"));
        let message = listed_under(&heading, entries.iter().map(|&entry| &*self.entries[entry].name));
        self.problems.extend(message.map(|message| Problem::error(code, message)));
    }
}
