//! When a run went wrong, and where.

use super::figures::Drift;
use super::table::SeriesTable;

/// How many earlier changes make up a tensor's trend.
const TREND_LENGTH: usize = 8;
const SHORTEST_TREND: usize = 2;
/// A change of more than this many times the trend is a spike. A warm-up that is saved evenly grows less than
/// threefold.
const SPIKE_RATIO: f64 = 4.0;
/// A change of up to this many times the trend counts as steady, and not as the start of a spike.
const STEADY: f64 = 1.5;

/// The first step with a NaN or an infinity.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct FirstNonFinite {
    pub column: usize,
    /// The first of its tensors that have any.
    pub row: usize,
    pub tensors: usize,
}

/// The first tensor whose change is far above its own trend.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Spike {
    pub column: usize,
    pub row: usize,
    pub times_its_trend: f64,
    /// The last column before it in which the tensor still followed its trend: the one to go back to.
    pub last_steady: usize,
}

impl SeriesTable {
    pub fn first_non_finite(&self) -> Option<FirstNonFinite> {
        for (column, found) in self.columns.iter().enumerate() {
            let mut rows =
                (0..self.rows.len()).filter(|&row| found.at(row).is_some_and(|own| own.non_finite > 0));
            if let Some(row) = rows.next() {
                return Some(FirstNonFinite { column, row, tensors: 1 + rows.count() });
            }
        }
        None
    }

    /// Returns the earliest spike, and the largest if several are at one step. Steps after the first NaN are ignored.
    pub fn first_departure(&self) -> Option<Spike> {
        let last = self.first_non_finite().map_or(self.columns.len(), |found| found.column + 1);
        let spikes = self.weights().filter_map(|row| self.spike_of(row, last));
        spikes.min_by(|a, b| a.column.cmp(&b.column).then(b.times_its_trend.total_cmp(&a.times_its_trend)))
    }

    /// Returns the rows whose values are the same at every step, in the natural order of their names.
    pub fn unchanged(&self) -> Vec<usize> {
        let never_moves = |&row: &usize| {
            let all = || self.columns.iter().filter_map(|column| column.at(row));
            let mut changes = all().filter_map(|figures| figures.change).peekable();
            // A change is measured where both sides are finite, so one into NaN does not show in it.
            let is_finite = all().all(|figures| figures.non_finite == 0);
            is_finite && changes.peek().is_some() && changes.all(|change| change.distance() == 0.0)
        };
        self.by_name().into_iter().filter(|&row| !self.is_counter(row)).filter(never_moves).collect()
    }

    /// Returns the changes of `row` in the first `columns` steps.
    fn changes_of(&self, row: usize, columns: usize) -> Vec<StepChange> {
        let mut changes = Vec::new();
        let mut last: Option<(usize, Option<u64>)> = None;
        for (column, found) in self.columns[..columns].iter().enumerate() {
            let Some(figures) = found.at(row) else { continue };
            let (from, last_number) = last.replace((column, found.step.number)).unwrap_or_default();
            let steps = match (last_number, found.step.number) {
                (Some(last), Some(number)) if number > last => (number - last) as f64,
                _ => 1.0,
            };
            // A tensor that is frozen, or starts from zero, has no trend yet.
            if let Some(drift) = figures.change.filter(|drift| drift.rel_l2().is_normal()) {
                changes.push(StepChange { from, column, drift, steps });
            }
        }
        changes
    }

    fn spike_of(&self, row: usize, columns: usize) -> Option<Spike> {
        let changes = self.changes_of(row, columns);
        let mut last_steady = changes.first()?.from;
        let spike_ratio = spike_ratio_for(&self.rows[row].name);
        for (at, change) in changes.iter().enumerate() {
            let (earlier, later) = (&changes[..at], &changes[at + 1..]);
            let times_its_trend = if earlier.len() >= SHORTEST_TREND {
                change.drift.rel_l2() / trend(earlier, change.steps)
            } else {
                change.times_its_neighbours(earlier, later)
            };
            if times_its_trend > spike_ratio {
                return Some(Spike { column: change.column, row, times_its_trend, last_steady });
            }
            if times_its_trend <= STEADY || earlier.len() < SHORTEST_TREND {
                last_steady = change.column;
            }
        }
        None
    }
}

/// Returns how many times its trend a change of the tensor `name` must be to count as a spike. An optimizer's moments
/// follow the gradients, which vary severalfold in a healthy run, and the second moments follow their squares.
fn spike_ratio_for(name: &str) -> f64 {
    const OF_GRADIENTS: f64 = 10.0;
    match name.rsplit('.').next() {
        Some("exp_avg" | "momentum_buffer") => OF_GRADIENTS,
        Some("exp_avg_sq" | "max_exp_avg_sq" | "square_avg") => OF_GRADIENTS * OF_GRADIENTS,
        _ => SPIKE_RATIO,
    }
}

/// How far a tensor moved between two columns.
struct StepChange {
    from: usize,
    column: usize,
    drift: Drift,
    /// The number of training steps between the two columns.
    steps: f64,
}

impl StepChange {
    /// Returns the factor that makes this change comparable with one that took `steps`. It is never below 1.
    fn stretch_to(&self, steps: f64) -> f64 {
        (steps / self.steps).max(1.0)
    }

    /// Returns how many times larger this change is than the largest around it, for an early change that has no trend
    /// yet. A tensor that starts near zero has large relative changes at first, so the absolute distance must stand
    /// out too.
    fn times_its_neighbours(&self, earlier: &[Self], later: &[Self]) -> f64 {
        let Some(later) = later.get(..SHORTEST_TREND) else { return 1.0 };
        let times = |other: &Self| {
            let relative = self.drift.rel_l2() / other.drift.rel_l2();
            relative.min(self.drift.distance() / other.drift.distance()) / other.stretch_to(self.steps)
        };
        earlier.iter().chain(later).map(times).fold(f64::INFINITY, f64::min)
    }
}

/// Returns the median of the last relative changes, each stretched to `steps` if it took fewer.
fn trend(earlier: &[StepChange], steps: f64) -> f64 {
    let last = earlier.iter().rev().take(TREND_LENGTH);
    let mut changes: Vec<f64> = last.map(|change| change.drift.rel_l2() * change.stretch_to(steps)).collect();
    changes.sort_by(f64::total_cmp);
    changes[changes.len() / 2]
}
