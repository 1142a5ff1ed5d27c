//! When a run went wrong, and where.

use super::table::Table;

/// Earlier changes that make up a tensor's trend.
const REMEMBERED: usize = 8;
const LEAST_REMEMBERED: usize = 2;
/// A change this many times its trend has left it. A warm-up that is saved evenly grows less than threefold.
const DEPARTURE: f64 = 4.0;
/// Up to this many times its trend, a change is no sign of a departure that is on its way.
const STEADY: f64 = 1.5;

/// The first step with a NaN or an infinity.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct FirstNonFinite {
    pub column: usize,
    /// The first of its tensors that have any.
    pub row: usize,
    pub tensors: usize,
}

/// The tensor whose change first left its own trend.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Departure {
    pub column: usize,
    pub row: usize,
    pub times_its_trend: f64,
    /// The last column before it in which the tensor still followed its trend: the one to go back to.
    pub last_steady: usize,
}

impl Table {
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

    /// Of several that left at one step, the one that went furthest. Steps after the first NaN say nothing.
    pub fn first_departure(&self) -> Option<Departure> {
        let last = self.first_non_finite().map_or(self.columns.len(), |found| found.column + 1);
        let departures = (0..self.rows.len()).filter_map(|row| self.departure_of(row, last));
        departures
            .min_by(|a, b| a.column.cmp(&b.column).then(b.times_its_trend.total_cmp(&a.times_its_trend)))
    }

    fn departure_of(&self, row: usize, columns: usize) -> Option<Departure> {
        // Each change with the number of steps that it took.
        let mut earlier: Vec<(f64, f64)> = Vec::new();
        let mut last_number = None;
        let mut last_steady = 0;
        for (column, found) in self.columns[..columns].iter().enumerate() {
            let Some(figures) = found.at(row) else { continue };
            let steps = match (last_number, found.step.number) {
                (Some(last), Some(number)) if number > last => (number - last) as f64,
                _ => 1.0,
            };
            last_number = found.step.number;
            // A tensor that is frozen, or starts from zero, has no trend yet.
            let Some(change) =
                figures.change.map(|change| change.rel_l2()).filter(|change| change.is_normal())
            else {
                continue;
            };
            let times_its_trend = trend(&earlier, steps).map_or(1.0, |trend| change / trend);
            if times_its_trend > DEPARTURE {
                return Some(Departure { column, row, times_its_trend, last_steady });
            }
            if times_its_trend <= STEADY {
                last_steady = column;
            }
            earlier.push((change, steps));
        }
        None
    }
}

/// The median of the last changes, each stretched to `steps` if it took fewer.
fn trend(earlier: &[(f64, f64)], steps: f64) -> Option<f64> {
    if earlier.len() < LEAST_REMEMBERED {
        return None;
    }
    let last = earlier.iter().rev().take(REMEMBERED);
    let mut changes: Vec<f64> = last.map(|(change, took)| change * (steps / took).max(1.0)).collect();
    changes.sort_by(f64::total_cmp);
    Some(changes[changes.len() / 2])
}
