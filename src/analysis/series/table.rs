//! What is known of a series: tensors by step.

use std::ffi::OsString;

use foldhash::HashMap;

use super::figures::{Drift, StepFigures};
use super::steps::Step;
use crate::analysis::behaviour::Behaviour;
use crate::analysis::layers;
use crate::display::human;
use crate::format::{Entry, Storage};

#[derive(Default)]
pub struct SeriesTable {
    /// Each tensor as it was first seen, in that order. The entries only describe tensors, and hold no values.
    pub rows: Vec<Entry>,
    by_name: HashMap<Box<str>, usize>,
    pub columns: Vec<StepColumn>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    Waiting,
    Scanned,
    /// The step cannot be read, for this reason.
    Spoiled(String),
}

pub struct StepColumn {
    pub step: Step,
    pub progress: Progress,
    /// The address of the step or the reference that its changes are measured from.
    pub base: Option<OsString>,
    /// The size of its tensors.
    pub bytes: u64,
    /// The size of the files that hold its tensors, with their headers.
    pub file_bytes: u64,
    pub parameters: u64,
    /// What llama.cpp measured of it against the reference, or why it could not.
    pub behaviour: Option<Result<Behaviour, String>>,
    /// The figures of each row.
    pub(super) figures: Vec<Option<StepFigures>>,
    /// The step's own name for each row that the table lists under another name.
    pub(super) own_names: HashMap<usize, String>,
    /// A hash of its files' sizes and times, taken before they were read.
    pub(super) stamp: Option<u64>,
}

impl StepColumn {
    pub(super) fn waiting(step: Step) -> Self {
        Self {
            step,
            progress: Progress::Waiting,
            base: None,
            bytes: 0,
            file_bytes: 0,
            parameters: 0,
            behaviour: None,
            figures: Vec::new(),
            own_names: HashMap::default(),
            stamp: None,
        }
    }

    pub fn at(&self, row: usize) -> Option<&StepFigures> {
        self.figures.get(row)?.as_ref()
    }

    pub(super) fn set(&mut self, row: usize, figures: StepFigures) {
        if self.figures.len() <= row {
            self.figures.resize(row + 1, None);
        }
        self.figures[row] = Some(figures);
    }

    pub fn trouble(&self) -> Option<&str> {
        if let Progress::Spoiled(cause) = &self.progress { Some(cause) } else { None }
    }

    pub(super) fn mark_failed(&mut self, cause: String) {
        self.figures.clear();
        self.progress = Progress::Spoiled(cause);
    }

    pub fn bits_per_weight(&self) -> Option<f64> {
        (self.parameters > 0).then(|| self.bytes as f64 * 8.0 / self.parameters as f64)
    }

    pub fn measured(&self) -> Option<&Behaviour> {
        self.behaviour.as_ref()?.as_ref().ok()
    }

    /// Returns the relative change of all its tensors taken as one.
    pub fn overall_change(&self) -> Option<f64> {
        self.change_of(&Vec::from_iter(0..self.figures.len()))
    }

    /// Returns the relative change of `rows` taken as one tensor.
    pub fn change_of(&self, rows: &[usize]) -> Option<f64> {
        rows.iter().filter_map(|&row| self.at(row)?.change).reduce(Drift::merge).map(Drift::rel_l2)
    }

    /// Returns the root mean square of the weighted changes of `rows`. Importance has no common unit across tensors.
    pub fn weighted_change_of(&self, rows: &[usize]) -> Option<f64> {
        let changes: Vec<f64> = rows.iter().filter_map(|&row| self.at(row)?.weighted_change).collect();
        let squares: f64 = changes.iter().map(|change| change * change).sum();
        (!changes.is_empty()).then(|| (squares / changes.len() as f64).sqrt())
    }
}

/// The tensors that do one job, in whichever layer.
pub struct RoleRows {
    pub name: String,
    pub rows: Vec<usize>,
}

impl SeriesTable {
    /// Returns the row of the tensor called `name`, which is added if it is new.
    pub(super) fn row_for(&mut self, name: &str, like: &Entry) -> usize {
        if let Some(&row) = self.by_name.get(name) {
            return row;
        }
        let description = Storage::Unknown { name: like.type_name().into(), ggml_id: None };
        self.rows.push(Entry::new(name.into(), like.shape.clone(), description, 0, like.bytes));
        self.by_name.insert(name.into(), self.rows.len() - 1);
        self.rows.len() - 1
    }

    /// Returns what the model of `column` calls the tensor of `row`.
    pub fn own_name(&self, column: usize, row: usize) -> &str {
        self.columns[column].own_names.get(&row).map_or(&self.rows[row].name, |name| name)
    }

    /// Returns whether `row` only counts steps or batches, as an optimizer's `step` does.
    pub fn is_counter(&self, row: usize) -> bool {
        let entry = &self.rows[row];
        let last_part = entry.name.rsplit('.').next().unwrap_or_default();
        entry.elements() == 1 && ["step", "global_step", "num_batches_tracked"].contains(&last_part)
    }

    /// Returns the rows that are not counters.
    pub fn weights(&self) -> impl Iterator<Item = usize> {
        (0..self.rows.len()).filter(|&row| !self.is_counter(row))
    }

    /// Returns all rows, in the natural order of their names.
    pub fn by_name(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.rows.len()).collect();
        order.sort_by(|&a, &b| human::natural_order(&self.rows[a].name, &self.rows[b].name));
        order
    }

    pub fn roles(&self) -> Vec<RoleRows> {
        let map = layers::LayerMap::of(self.rows.iter().map(|row| &*row.name));
        let has_several_stacks = map.stacks.iter().filter(|stack| !stack.layers.is_empty()).count() > 1;
        let role = |role: &layers::Role| {
            let stack = &map.stacks[role.stack].name;
            let name = if has_several_stacks && !stack.is_empty() {
                format!("{stack}.*.{}", role.name)
            } else {
                role.name.clone()
            };
            RoleRows { name, rows: role.cells.values().flatten().copied().collect() }
        };
        map.roles.iter().map(role).collect()
    }

    pub fn is_complete(&self) -> bool {
        self.columns.iter().all(|column| column.progress != Progress::Waiting)
    }
}
