//! Statistics for each attention head or expert, as commands report them.

use rayon::prelude::*;
use serde::Serialize;

use crate::analysis::compare::Comparison;
use crate::analysis::groups::{GroupBy, GroupFigures, Grouping, PairValues, by_group};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::error::{About, Result};

/// One head or expert. In a comparison, `l2` and `max_abs` are those of the difference.
#[derive(Clone, Serialize)]
pub struct GroupRow {
    pub index: u64,
    /// Such as `head 3`, or `K head 0` in a fused weight.
    pub name: String,
    pub l2: f64,
    pub max_abs: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rel_l2: Option<f64>,
}

fn rows(grouping: &Grouping, figures: Vec<GroupFigures>, is_pair: bool) -> Vec<GroupRow> {
    let row = |(index, figures): (u64, GroupFigures)| GroupRow {
        index,
        name: grouping.name(index),
        l2: if is_pair { figures.change } else { figures.l2 },
        max_abs: if is_pair { figures.largest_change } else { figures.max_abs },
        rel_l2: is_pair.then(|| figures.rel_l2()),
    };
    grouping.groups().zip(figures).map(row).collect()
}

/// Returns a row for each head or expert of `entry`, or an empty list if it has none.
pub fn of_entry(
    checkpoint: &Checkpoint,
    entry: usize,
    by: GroupBy,
    control: &Control,
) -> Result<Vec<GroupRow>> {
    let Some(grouping) = Grouping::of(checkpoint, entry).filter(|grouping| grouping.by() == by) else {
        return Ok(Vec::new());
    };
    Ok(rows(&grouping, by_group(&checkpoint.tensor(entry)?, None, &grouping, control)?, false))
}

/// Returns the head or expert rows of each pair of `comparison`, in the order of the pairs.
pub fn of_pairs(comparison: &Comparison, by: GroupBy, control: &Control) -> Result<Vec<Vec<GroupRow>>> {
    let of_pair =
        |pair: usize| match PairValues::of(comparison, pair).filter(|values| values.grouping.by() == by) {
            Some(values) => {
                let figures = values.figures(control).about(comparison.pairs[pair].name())?;
                Ok(rows(&values.grouping, figures, true))
            }
            None => Ok(Vec::new()),
        };
    (0..comparison.pairs.len()).into_par_iter().map(of_pair).collect()
}
