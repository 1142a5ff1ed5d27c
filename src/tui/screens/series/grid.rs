//! The rows of the Series screen, folded by layer or by role, and what each of their cells reads.

use foldhash::{HashMap, HashSet};

use crate::analysis::series::{Progress, SeriesTable, StepColumn, StepFigures};
use crate::checkpoint::select::Filter;
use crate::description::Place;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SeriesMeasure {
    Change,
    WeightedChange,
    Norm,
    Largest,
    NonFinite,
}

impl SeriesMeasure {
    pub fn label(self) -> &'static str {
        match self {
            Self::Change => "relative change",
            Self::WeightedChange => "weighted error",
            Self::Norm => "norm",
            Self::Largest => "largest value",
            Self::NonFinite => "NaN and Inf",
        }
    }

    pub fn of(self, figures: &StepFigures) -> Option<f64> {
        match self {
            Self::Change => Some(figures.change?.rel_l2()),
            Self::WeightedChange => figures.weighted_change,
            Self::Norm => figures.l2,
            Self::Largest => figures.max_abs,
            Self::NonFinite => Some(figures.non_finite as f64),
        }
    }

    /// Returns whether cells are coloured by their ratio to the tensor's first value. Norms and maxima differ far more
    /// between tensors than between steps.
    pub fn is_coloured_by_growth(self) -> bool {
        matches!(self, Self::Norm | Self::Largest)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RowGrouping {
    /// Groups by layer, which shows where a fault starts in a training run.
    ByLayer,
    /// Groups by role, which shows what each kind of tensor loses against a reference.
    ByRole,
    /// Lists single tensors, with the highest in this column first.
    HighestIn(usize),
}

/// One row on the screen: a tensor, or a group of them.
pub struct SeriesRow {
    pub label: String,
    /// Its tensors, as rows of the table.
    pub rows: Vec<usize>,
    pub is_inner: bool,
    /// Whether the group is unfolded, or `None` for a tensor.
    pub is_open: Option<bool>,
    pub cells: Vec<SeriesCell>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SeriesCell {
    Waiting,
    Spoiled,
    /// The step lacks the tensor, or has nothing to measure it from.
    Absent,
    /// The tensor in this row of the table has a NaN or an infinity.
    NonFinite(usize),
    Amount {
        value: f64,
        /// What decides its colour: the value, or its growth.
        heat: f64,
        /// The row with the most heat.
        row: usize,
    },
}

impl SeriesCell {
    pub fn row(self) -> Option<usize> {
        match self {
            Self::NonFinite(row) | Self::Amount { row, .. } => Some(row),
            Self::Waiting | Self::Spoiled | Self::Absent => None,
        }
    }

    pub fn heat(self) -> Option<f64> {
        match self {
            Self::NonFinite(_) => Some(f64::INFINITY),
            Self::Amount { heat, .. } => Some(heat),
            Self::Waiting | Self::Spoiled | Self::Absent => None,
        }
    }
}

pub struct SeriesOptions {
    pub measure: SeriesMeasure,
    pub grouping: RowGrouping,
    pub filter: Filter,
    /// The labels of the unfolded groups.
    pub open: HashSet<String>,
}

struct RowGroup {
    label: String,
    /// Each member's label inside the group, and its row in the table.
    members: Vec<(String, usize)>,
}

impl SeriesOptions {
    pub fn lines(&self, table: &SeriesTable) -> Vec<SeriesRow> {
        let mut rows = table.by_name();
        rows.retain(|&row| self.filter.passes(&table.rows[row]));
        let line = |label: String, rows: Vec<usize>, is_inner, is_open| SeriesRow {
            cells: self.cells(table, &rows),
            label,
            rows,
            is_inner,
            is_open,
        };
        let mut lines = Vec::new();
        for RowGroup { label, members } in self.groups(table, rows) {
            if let [(_, only)] = members[..] {
                lines.push(line(table.rows[only].name.to_string(), vec![only], false, None));
                continue;
            }
            let is_open = self.open.contains(&label) || !self.filter.is_empty();
            lines.push(line(label, members.iter().map(|&(_, row)| row).collect(), false, Some(is_open)));
            if is_open {
                lines.extend(members.into_iter().map(|(label, row)| line(label, vec![row], true, None)));
            }
        }
        if let RowGrouping::HighestIn(column) = self.grouping {
            let heat = |line: &SeriesRow| line.cells.get(column).and_then(|cell| cell.heat()).unwrap_or(-1.0);
            lines.sort_by(|a, b| heat(b).total_cmp(&heat(a)));
        }
        lines
    }

    fn groups(&self, table: &SeriesTable, rows: Vec<usize>) -> Vec<RowGroup> {
        let mut groups: Vec<RowGroup> = Vec::new();
        let mut places: HashMap<String, usize> = HashMap::default();
        for row in rows {
            let (label, inner) = self.labels(&table.rows[row].name);
            let place = *places.entry(label.clone()).or_insert(groups.len());
            if place == groups.len() {
                groups.push(RowGroup { label, members: Vec::new() });
            }
            groups[place].members.push((inner, row));
        }
        groups
    }

    /// Returns the label of the group that the tensor `name` belongs to, and the tensor's label inside that group.
    pub fn labels(&self, name: &str) -> (String, String) {
        let place = Place::of(name);
        let (stack, Some(layer), role) = (place.stack, place.layer, place.role()) else {
            return (name.into(), String::new());
        };
        let start = if stack.is_empty() { layer.to_string() } else { format!("{stack}.{layer}") };
        let rest = name.strip_prefix(&start).unwrap_or(name).trim_start_matches('.');
        match self.grouping {
            RowGrouping::ByLayer => (start, rest.into()),
            RowGrouping::ByRole => (format!("{stack}.*.{role}").trim_start_matches('.').into(), name.into()),
            RowGrouping::HighestIn(_) => (name.into(), String::new()),
        }
    }

    fn cells(&self, table: &SeriesTable, rows: &[usize]) -> Vec<SeriesCell> {
        let unit = |&row: &usize| {
            let mut values = table.columns.iter().filter_map(|column| self.measure.of(column.at(row)?));
            if self.measure.is_coloured_by_growth() {
                values.find(|&value| value > 0.0).unwrap_or(1.0)
            } else {
                1.0
            }
        };
        let units: Vec<f64> = rows.iter().map(unit).collect();
        table.columns.iter().map(|column| self.cell(column, rows, &units)).collect()
    }

    /// Returns the cell of `rows` in `column`. A layer shows its highest tensor, so that one fault stands out. A role
    /// shows the pooled error of its tensors.
    fn cell(&self, column: &StepColumn, rows: &[usize], units: &[f64]) -> SeriesCell {
        let mut highest = match column.progress {
            Progress::Spoiled(_) => return SeriesCell::Spoiled,
            Progress::Waiting => SeriesCell::Waiting,
            Progress::Scanned => SeriesCell::Absent,
        };
        for (&row, unit) in rows.iter().zip(units) {
            let Some(figures) = column.at(row) else { continue };
            if figures.non_finite > 0 && self.measure != SeriesMeasure::NonFinite {
                return SeriesCell::NonFinite(row);
            }
            let Some(value) = self.measure.of(figures) else { continue };
            if highest.heat().is_none_or(|heat| value / unit > heat) {
                highest = SeriesCell::Amount { value, heat: value / unit, row };
            }
        }
        let pooled = match (self.grouping, self.measure) {
            (RowGrouping::ByRole, SeriesMeasure::Change) => column.change_of(rows),
            (RowGrouping::ByRole, SeriesMeasure::WeightedChange) => column.weighted_change_of(rows),
            _ => None,
        };
        match (pooled, highest) {
            (Some(value), SeriesCell::Amount { row, .. }) => SeriesCell::Amount { value, heat: value, row },
            _ => highest,
        }
    }
}
