//! The list of tensors: a tree or a flat table, filtered, sorted and marked.

pub mod columns;
mod tree;
mod view;

use std::sync::Arc;

use columns::{Field, Widths};
use foldhash::HashMap;
use tree::{Folding, Row, Tree};

use crate::analysis::survey::Survey;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::select::Filter;
use crate::tui::action::{Action, Motion, cycled};
use crate::tui::canvas::Extent;
use crate::tui::widgets::cursor::Cursor;

pub struct TensorList {
    checkpoint: Arc<Checkpoint>,
    survey: Option<Arc<Survey>>,
    pub filter: Filter,
    is_flat: bool,
    /// Whether the columns of a scan win the room over those of the header.
    pub statistics_first: bool,
    sort: Field,
    is_reversed: bool,
    folding: Folding,
    /// The entries that pass the filter.
    order: Vec<usize>,
    rows: Vec<Row>,
    cursor: Cursor,
    /// By entry.
    marks: Vec<bool>,
    widths: Widths,
    /// The entries with a problem in the headers, and whether it is an error.
    troubles: HashMap<usize, bool>,
}

impl TensorList {
    pub fn new(checkpoint: Arc<Checkpoint>) -> Self {
        let named = checkpoint
            .problems
            .iter()
            .filter_map(|problem| Some((checkpoint.named(problem.tensor.as_ref()?), problem.is_error())));
        let named =
            named.flat_map(|(entries, is_error)| entries.iter().take(8).map(move |&entry| (entry, is_error)));
        let unreadable = checkpoint.entries.iter().enumerate().filter(|(_, entry)| entry.fault.is_some());
        let mut list = Self {
            // Errors come first among problems, and must win.
            troubles: named.rev().chain(unreadable.map(|(entry, _)| (entry, true))).collect(),
            marks: vec![false; checkpoint.entries.len()],
            widths: Widths::of(&checkpoint),
            checkpoint,
            survey: None,
            filter: Filter::default(),
            is_flat: false,
            statistics_first: false,
            sort: Field::Name,
            is_reversed: false,
            folding: Folding::default(),
            order: Vec::new(),
            rows: Vec::new(),
            cursor: Cursor::default(),
        };
        list.reorder();
        list.select(None);
        list
    }

    /// The tensor under the cursor, unless that is on a group.
    pub fn current(&self) -> Option<usize> {
        self.rows
            .get(self.cursor.at)
            .filter(|row| row.is_open.is_none())
            .map(|row| self.order[row.places.start])
    }

    /// The tensor or the group under the cursor.
    pub fn under_cursor(&self) -> &[usize] {
        self.rows.get(self.cursor.at).map_or(&[], |row| &self.order[row.places.clone()])
    }

    /// The whole name of a tensor, or the prefix of a group.
    pub fn current_name(&self) -> Option<&str> {
        self.rows.get(self.cursor.at).map(|row| self.prefix(row))
    }

    fn prefix(&self, row: &Row) -> &str {
        &self.checkpoint.entries[self.order[row.places.start]].name[..row.label.end]
    }

    pub fn marked(&self) -> Vec<usize> {
        self.checkpoint.by_name().iter().copied().filter(|&entry| self.marks[entry]).collect()
    }

    pub fn set_filter(&mut self, filter: Filter) {
        self.folding = Folding { all_open: (!filter.is_empty()).then_some(true), ..Folding::default() };
        self.filter = filter;
        self.keeping_cursor(Self::reorder);
    }

    /// Call it again whenever the survey has more.
    pub fn set_survey(&mut self, survey: Option<Arc<Survey>>) {
        self.survey = survey;
        if self.sort.is_measured() {
            self.reorder();
        }
    }

    /// Clears the filter, or else the marks.
    pub fn clear(&mut self) {
        if self.filter.text.is_empty() { self.marks.fill(false) } else { self.set_filter(Filter::default()) }
    }

    pub fn reveal(&mut self, entry: usize) {
        if !self.filter.passes(&self.checkpoint.entries[entry]) {
            self.set_filter(Filter::default());
        }
        self.select(Some(entry));
    }

    pub fn apply(&mut self, action: Action, extent: Extent) {
        let row = self.rows.get(self.cursor.at).cloned();
        let is_open = row.as_ref().and_then(|row| row.is_open);
        match (action, is_open) {
            (Action::Enter, Some(is_open)) => self.fold(!is_open),
            (Action::Move(Motion::Left), Some(true)) => self.fold(false),
            (Action::Move(Motion::Right), Some(false)) => self.fold(true),
            (Action::Move(Motion::Right), Some(true)) => self.cursor.at += 1,
            (Action::Move(Motion::Left), _) => {
                let is_parent = |above: &Row| row.as_ref().is_some_and(|row| above.depth < row.depth);
                self.cursor.at =
                    self.rows.iter().take(self.cursor.at).rposition(is_parent).unwrap_or(self.cursor.at);
            }
            (Action::Mark, _) => {
                self.toggle_marks(row.map_or(0..0, |row| row.places));
                self.cursor.apply(Action::Move(Motion::Down), extent.rows, self.rows.len());
            }
            (Action::MarkAll, _) => self.toggle_marks(0..self.order.len()),
            (Action::FoldAll, _) => {
                let all_open = Some(self.rows.iter().any(|row| row.is_open == Some(false)));
                let entry = self.current().filter(|_| all_open == Some(true));
                self.folding = Folding { all_open, ..Folding::default() };
                self.rebuild();
                self.select(entry);
            }
            (Action::Flatten, _) => {
                (self.is_flat, self.sort, self.is_reversed) = (self.is_tree(), Field::Name, false);
                self.keeping_cursor(Self::reorder);
            }
            (Action::Sort, _) => {
                let columns = self.widths.columns(1, self.survey.is_some(), false);
                let shown: Vec<Field> =
                    Field::ALL.into_iter().filter(|&field| columns[field as usize].width > 0).collect();
                self.sort_by(cycled(&shown, self.sort, 1));
            }
            (Action::SortBy(column), _) => self.sort_by(Field::ALL[column]),
            (Action::Reverse, _) => self.sort_by(self.sort),
            _ => self.cursor.apply(action, extent.rows, self.rows.len()),
        }
    }

    fn is_tree(&self) -> bool {
        !self.is_flat && self.sort == Field::Name && !self.is_reversed
    }

    fn sort_by(&mut self, field: Field) {
        self.is_reversed = if field == self.sort { !self.is_reversed } else { field.leads_with_largest() };
        self.sort = field;
        self.reorder();
        self.select(None);
    }

    fn toggle_marks(&mut self, places: std::ops::Range<usize>) {
        let mark = self.order[places.clone()].iter().any(|&entry| !self.marks[entry]);
        self.order[places].iter().for_each(|&entry| self.marks[entry] = mark);
    }

    fn fold(&mut self, is_open: bool) {
        self.folding.chosen.insert(self.prefix(&self.rows[self.cursor.at]).into(), is_open);
        self.rebuild();
    }

    fn keeping_cursor(&mut self, change: fn(&mut Self)) {
        let entry = self.under_cursor().first().copied();
        change(self);
        self.select(entry);
    }

    fn reorder(&mut self) {
        let (checkpoint, survey) = (&*self.checkpoint, self.survey.as_deref());
        // In the order of the file, which is the order of memory.
        let passes: Vec<bool> = checkpoint.entries.iter().map(|entry| self.filter.passes(entry)).collect();
        self.order = checkpoint.by_name().iter().copied().filter(|&entry| passes[entry]).collect();
        match (self.sort, self.is_reversed) {
            (Field::Name, false) => {}
            (Field::Name, true) => self.order.reverse(),
            (field, is_reversed) => self
                .order
                .sort_by(|&a, &b| field.order(checkpoint, survey, if is_reversed { [b, a] } else { [a, b] })),
        }
        self.rebuild();
    }

    fn rebuild(&mut self) {
        let tree = Tree { entries: &self.checkpoint.entries, order: &self.order, folding: &self.folding };
        self.rows = if self.is_tree() {
            tree.rows()
        } else {
            (0..self.order.len()).map(|place| tree.leaf(place, 0, 0)).collect()
        };
    }

    /// Puts the cursor on `entry`, unfolding what hides it, or else on the first tensor.
    fn select(&mut self, entry: Option<usize>) {
        let place = entry.and_then(|entry| self.order.iter().position(|&other| other == entry));
        loop {
            let found = match place {
                Some(place) => self.rows.iter().rposition(|row| row.places.contains(&place)),
                None => self.rows.iter().position(|row| row.is_open.is_none()),
            };
            self.cursor.at = found.unwrap_or(0);
            if found.is_none() || self.rows[self.cursor.at].is_open != Some(false) {
                return;
            }
            self.fold(true);
        }
    }
}
