//! The list of tensors: a tree or a flat table, filtered and sorted.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::columns::{TensorField, Widths};
use super::tree::{Folding, Tree, TreeRow};
use crate::analysis::survey::Survey;
use crate::anatomy;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::select::Filter;
use crate::format::Severity;
use crate::tui::drawing::canvas::PaneSize;
use crate::tui::events::action::{Action, Motion, cycled};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::workspace::model::ChosenPart;

/// A label that is this much wider than the average is an outlier, and does not widen the name column.
const OUTLIER_EXCESS_WIDTH: usize = 48;

/// How the list is laid out. It stays when the model changes.
#[derive(Clone, Default)]
pub struct ListOptions {
    pub filter: Filter,
    is_flat: bool,
    /// Whether the columns of statistics take priority over those from the header when space is short.
    pub statistics_first: bool,
    pub sort: TensorField,
    pub is_reversed: bool,
    folding: Folding,
}

impl ListOptions {
    pub fn wants_statistics(&self) -> bool {
        self.statistics_first || self.sort.is_measured()
    }
}

pub struct TensorList {
    pub checkpoint: Arc<Checkpoint>,
    pub survey: Option<Arc<Survey>>,
    pub options: ListOptions,
    pub part: Option<Arc<ChosenPart>>,
    /// The entries that pass the filter.
    pub order: Vec<usize>,
    pub rows: Vec<TreeRow>,
    pub cursor: Cursor,
    pub widths: Widths,
    /// The width of the widest label with its indent, ignoring outliers.
    pub widest_label: usize,
    /// The place of each entry in the order of execution.
    ranks: Vec<usize>,
    /// The worst problem in the headers of each entry that has one.
    header_problems: HashMap<usize, Severity>,
}

impl TensorList {
    pub fn new(checkpoint: Arc<Checkpoint>, options: ListOptions) -> Self {
        let mut list = Self {
            ranks: anatomy::ranks(&checkpoint),
            header_problems: header_problems(&checkpoint),
            widths: Widths::of(&checkpoint),
            checkpoint,
            survey: None,
            options,
            part: None,
            order: Vec::new(),
            rows: Vec::new(),
            widest_label: 0,
            cursor: Cursor::default(),
        };
        list.reorder();
        list.select(None);
        list
    }

    /// Returns the tensor under the cursor, unless that is on a group.
    pub fn current(&self) -> Option<usize> {
        let row = self.rows.get(self.cursor.at)?;
        row.is_open.is_none().then(|| self.order[row.places.start])
    }

    /// Returns the tensor or the group under the cursor.
    pub fn under_cursor(&self) -> &[usize] {
        self.rows.get(self.cursor.at).map_or(&[], |row| &self.order[row.places.clone()])
    }

    /// Returns the whole name of a tensor, or the prefix of a group.
    pub fn current_name(&self) -> Option<&str> {
        self.rows.get(self.cursor.at).map(|row| self.prefix(row))
    }

    pub fn prefix(&self, row: &TreeRow) -> &str {
        &self.checkpoint.entries[self.order[row.places.start]].name[..row.label.end]
    }

    /// Returns the tensors that have one of these rows to themselves.
    pub fn tensors_in(&self, rows: Range<usize>) -> Vec<usize> {
        let tensors = self.rows[rows].iter().filter(|row| row.is_open.is_none());
        tensors.map(|row| self.order[row.places.start]).collect()
    }

    /// Returns the listed entries in the order to scan them: those in view, then the rows below, then those above.
    pub fn scan_order(&self, page: usize) -> Vec<usize> {
        let in_view = self.cursor.window(page, self.rows.len());
        let (above, from_here) = self.rows.split_at(in_view.start);
        let is_later = |&(at, row): &(usize, &TreeRow)| match row.is_open {
            None => at >= in_view.len(),
            Some(is_open) => !is_open,
        };
        let later = from_here.iter().chain(above).enumerate().filter(is_later);
        let mut entries = self.tensors_in(in_view.clone());
        entries.extend(later.flat_map(|(_, row)| &self.order[row.places.clone()]));
        entries
    }

    /// Returns the worst problem of `entry`, if it has any.
    pub fn worst_problem(&self, entry: usize) -> Option<Severity> {
        let scanned = self.survey.as_ref().and_then(|survey| survey.get(entry));
        let found = scanned.iter().flat_map(|found| &found.problems).map(|problem| problem.severity);
        found.chain(self.header_problems.get(&entry).copied()).min()
    }

    pub fn is_tree(&self) -> bool {
        !self.options.is_flat && matches!(self.options.sort, TensorField::Name | TensorField::Size)
    }

    pub fn set_part(&mut self, part: Option<Arc<ChosenPart>>) {
        self.part = part;
        self.set_filter(Filter::default());
    }

    pub fn set_filter(&mut self, filter: Filter) {
        let all_open = if filter.is_empty() { None } else { Some(true) };
        self.options.folding = Folding { all_open, ..Folding::default() };
        self.options.filter = filter;
        self.reorder_around_cursor();
    }

    /// Sets the scan results, and sorts again if the order depends on them. Call it whenever the survey has more.
    pub fn set_survey(&mut self, survey: Option<Arc<Survey>>) {
        self.survey = survey;
        if !self.options.sort.is_measured() {
            return;
        }
        // On the first row, the cursor follows the worst so far. Elsewhere it stays on its tensor.
        if self.cursor.at == 0 { self.reorder() } else { self.reorder_around_cursor() }
    }

    pub fn reveal(&mut self, entry: usize) {
        if !self.options.filter.passes(&self.checkpoint.entries[entry]) {
            self.set_filter(Filter::default());
        }
        self.select(Some(entry));
    }

    /// Follows a motion, a click or Enter.
    pub fn navigate(&mut self, action: Action, pane_size: PaneSize) {
        let is_open = self.rows.get(self.cursor.at).and_then(|row| row.is_open);
        match (action, is_open) {
            (Action::Enter, Some(is_open)) => self.fold(!is_open),
            (Action::Move(Motion::Left), Some(true)) => self.fold(false),
            (Action::Move(Motion::Left), _) => self.go_to_parent(),
            (Action::Move(Motion::Right), Some(false)) => self.fold(true),
            (Action::Move(Motion::Right), Some(true)) => self.cursor.at += 1,
            (Action::SortBy(column), _) => self.sort_by(TensorField::ALL[column]),
            _ => self.cursor.apply(action, pane_size.rows, self.rows.len()),
        }
    }

    fn go_to_parent(&mut self) {
        let Some(row) = self.rows.get(self.cursor.at) else { return };
        if let Some(parent) = self.rows[..self.cursor.at].iter().rposition(|above| above.depth < row.depth) {
            self.cursor.at = parent;
        }
    }

    pub fn fold_all(&mut self) {
        let opens = self.rows.iter().any(|row| row.is_open == Some(false));
        let kept = if opens { self.current() } else { None };
        self.options.folding = Folding { all_open: Some(opens), ..Folding::default() };
        self.rebuild();
        self.select(kept);
    }

    pub fn toggle_tree(&mut self) {
        let was_tree = self.is_tree();
        self.options.is_flat = was_tree;
        if !was_tree && !self.is_tree() {
            self.options.sort = TensorField::Name;
            self.options.is_reversed = false;
        }
        self.reorder_around_cursor();
    }

    pub fn sort_by_next(&mut self) {
        let is_shown =
            |field: &TensorField| self.widths.has(*field) && (self.survey.is_some() || !field.is_measured());
        let shown: Vec<TensorField> = TensorField::ALL.into_iter().filter(is_shown).collect();
        self.sort_by(cycled(&shown, self.options.sort, 1));
    }

    /// Sorts by `field`. Sorting by the same field again reverses the order.
    pub fn sort_by(&mut self, field: TensorField) {
        let options = &mut self.options;
        options.is_reversed =
            if field == options.sort { !options.is_reversed } else { field.leads_with_largest() };
        options.sort = field;
        self.reorder();
        self.select(None);
    }

    fn fold(&mut self, is_open: bool) {
        let prefix = self.prefix(&self.rows[self.cursor.at]).into();
        self.options.folding.chosen.insert(prefix, is_open);
        self.rebuild();
    }

    fn reorder_around_cursor(&mut self) {
        let entry = self.under_cursor().first().copied();
        self.reorder();
        self.select(entry);
    }

    fn reorder(&mut self) {
        let ListOptions { filter, sort, is_reversed, .. } = &self.options;
        // Filter in file order, which reads memory sequentially.
        let passes: Vec<bool> = self.checkpoint.entries.iter().map(|entry| filter.passes(entry)).collect();
        let is_listed =
            |&entry: &usize| passes[entry] && self.part.as_ref().is_none_or(|part| part.has(entry));
        self.order = self.checkpoint.by_name().iter().copied().filter(is_listed).collect();
        // A tree finds its groups among neighbours by name, and sorts each level itself.
        if !self.is_tree() {
            self.order.sort_by_key(|&entry| self.ranks[entry]);
            sort.sort(&mut self.order, *is_reversed, &self.checkpoint, self.survey.as_deref());
        }
        self.rebuild();
    }

    fn rebuild(&mut self) {
        let tree = Tree {
            entries: &self.checkpoint.entries,
            order: &self.order,
            ranks: &self.ranks,
            folding: &self.options.folding,
            is_by_size: self.options.sort == TensorField::Size,
            is_reversed: self.options.is_reversed,
        };
        self.rows = if self.is_tree() {
            tree.rows()
        } else {
            (0..self.order.len()).map(|place| tree.leaf(place, 0, 0)).collect()
        };
        let widths = self.rows.iter().map(|row| 2 * usize::from(row.depth) + 2 + row.label.len());
        // One unusually long name must not push the other columns out of every row.
        let usual = widths.clone().sum::<usize>() / self.rows.len().max(1);
        let widest = widths.filter(|&width| width <= usual + OUTLIER_EXCESS_WIDTH).max();
        self.widest_label = widest.unwrap_or(0).max("name ▲".len());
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

fn header_problems(checkpoint: &Checkpoint) -> HashMap<usize, Severity> {
    /// The most entries of one name that are flagged. A broken file may repeat a name, and its problem, thousands of
    /// times.
    const MOST_WITH_SAME_NAME: usize = 8;
    let mut header_problems = HashMap::default();
    // Errors come first among problems, so the first to be recorded is the worst.
    for problem in &checkpoint.problems {
        let Some(name) = &problem.tensor else { continue };
        for &entry in checkpoint.named(name).iter().take(MOST_WITH_SAME_NAME) {
            header_problems.entry(entry).or_insert(problem.severity);
        }
    }
    for (index, entry) in checkpoint.entries.iter().enumerate() {
        if entry.fault.is_some() {
            header_problems.insert(index, Severity::Error);
        }
    }
    header_problems
}
