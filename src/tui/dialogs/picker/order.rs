//! The columns of the library, and how models sort by them.

use std::cmp::Ordering;
use std::sync::Arc;

use foldhash::HashMap;

use crate::display::human;
use crate::library::{Copies, LibraryEntry};

#[derive(Clone, Copy, PartialEq)]
pub enum SortField {
    Name,
    Family,
    Parameters,
    Type,
    Size,
    /// The size again, as a bar.
    Bar,
    Format,
    Store,
}

use SortField::*;

impl SortField {
    pub const ALL: [Self; 8] = [Name, Family, Parameters, Type, Size, Bar, Format, Store];
    /// The fields that the sort key cycles through, the most useful first.
    pub const SORTED: [Self; 5] = [Name, Size, Parameters, Family, Type];

    pub fn leads_with_largest(self) -> bool {
        matches!(self, Parameters | Size | Bar)
    }

    /// Returns the text of this column for `model`.
    pub fn text(self, model: &LibraryEntry) -> String {
        match (self, model.headers()) {
            (Name, _) => model.name.clone(),
            (Store, _) => model.store.map_or("", |store| store.label()).into(),
            (Bar, _) | (_, None) => String::new(),
            (Family, Some(headers)) => headers.family(),
            (Parameters, Some(headers)) => headers.parameters.map(human::magnitude).unwrap_or_default(),
            (Type, Some(headers)) => headers.dtype.clone().unwrap_or_default(),
            (Size, Some(headers)) => human::bytes(headers.bytes),
            (Format, Some(headers)) => headers.format.map_or("", |format| format.label()).into(),
        }
    }

    fn key(self, model: &LibraryEntry) -> (u64, String) {
        match self {
            Parameters => {
                (model.headers().and_then(|headers| headers.parameters).unwrap_or(0), String::new())
            }
            Size | Bar => (model.headers().map_or(0, |headers| headers.bytes), String::new()),
            // The folder's own models come before those of the stores.
            Name => (model.store.map_or(0, |store| store as u64 + 1), model.name.to_lowercase()),
            Family | Type | Format | Store => {
                let text = self.text(model).to_lowercase();
                (text.is_empty().into(), text)
            }
        }
    }
}

pub fn sort(models: &mut Vec<Arc<LibraryEntry>>, (field, is_descending): (SortField, bool)) {
    // Compute the keys before sorting, since headers keep arriving and would change them.
    let mut keyed: Vec<_> = models.drain(..).map(|model| (field.key(&model), model)).collect();
    keyed.sort_by(|(a, first), (b, second)| {
        let order: Ordering = a.0.cmp(&b.0).then_with(|| human::natural_order(&a.1, &b.1));
        let order = if is_descending { order.reverse() } else { order };
        order.then_with(|| human::natural_order(&first.name, &second.name))
    });
    models.extend(keyed.into_iter().map(|(_, model)| model));
}

/// Returns only the models that have copies, with each set of copies together at the position of its first.
pub fn grouped_with_copies(mut models: Vec<Arc<LibraryEntry>>, copies: &Copies) -> Vec<Arc<LibraryEntry>> {
    models.retain(|model| !copies.of(model).is_empty());
    let places: HashMap<_, usize> = models.iter().map(|model| model.path.clone()).zip(0..).collect();
    models.sort_by_cached_key(|model| {
        copies.of(model).iter().chain([&model.path]).filter_map(|path| places.get(path)).min().copied()
    });
    models
}
