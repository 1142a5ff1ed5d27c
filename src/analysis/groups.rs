//! The heads or the experts of a tensor, and the figures of each.

use std::ops::Range;

use rayon::prelude::*;

use super::moments::moments;
use crate::control::Control;
use crate::error::Result;
use crate::tensor::{Span, Tensor};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum By {
    Head,
    Expert,
}

impl By {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Head => "head",
            Self::Expert => "expert",
        }
    }
}

/// How one axis of a tensor divides into heads or experts, all of one size.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Split {
    pub by: By,
    pub axis: usize,
    pub count: u64,
    /// How many indices of the axis each has.
    pub size: u64,
    /// For a fused weight: its runs of heads in order, each with a letter such as `Q` and its length.
    pub runs: Vec<(char, u64)>,
}

impl Split {
    pub fn range(&self, group: u64) -> Range<u64> {
        group * self.size..(group + 1) * self.size
    }

    /// For a fused weight, the letter of the run that `group` is in and its number there.
    fn place_in_run(&self, mut group: u64) -> Option<(char, u64)> {
        for &(letter, len) in &self.runs {
            if group < len {
                return Some((letter, group));
            }
            group -= len;
        }
        None
    }

    /// `head 3`, `K head 1` or `expert 17`.
    pub fn name(&self, group: u64) -> String {
        match self.place_in_run(group) {
            Some((letter, number)) => format!("{letter} head {number}"),
            None => format!("{} {group}", self.by.noun()),
        }
    }

    /// `h3`, `K1` or `e17`.
    pub fn short_name(&self, group: u64) -> String {
        match self.place_in_run(group) {
            Some((letter, number)) => format!("{letter}{number}"),
            None => format!("{}{group}", &self.by.noun()[..1]),
        }
    }

    /// The values of one head or expert.
    pub fn part(&self, tensor: &Tensor, group: u64) -> Tensor {
        let mut spans: Vec<Span> =
            tensor.shape()[..self.axis].iter().map(|&len| Span::range(0..len)).collect();
        spans.push(Span::range(self.range(group)));
        tensor.sliced(&spans)
    }
}

/// The figures of one head or expert. A NaN or an infinity among its values makes them NaN.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct GroupFigures {
    pub elements: u64,
    pub l2: f64,
    pub max_abs: f64,
    /// In a comparison, the norm of the difference. The other figures are then of side A.
    pub change: f64,
}

impl GroupFigures {
    /// Of `values`, and of their `difference` from another model if there is one.
    pub fn of(values: &Tensor, difference: Option<&Tensor>, control: &Control) -> Result<Self> {
        let norms = |tensor: &Tensor| -> Result<(f64, f64)> {
            let found = moments(tensor, control)?;
            Ok(if found.non_finite() > 0 {
                (f64::NAN, f64::NAN)
            } else {
                (found.l2(), found.largest_magnitude())
            })
        };
        let (l2, max_abs) = norms(values)?;
        let change = difference.map(norms).transpose()?.map_or(0.0, |(l2, _)| l2);
        Ok(Self { elements: values.len(), l2, max_abs, change })
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            elements: self.elements + other.elements,
            l2: self.l2.hypot(other.l2),
            // Unlike `max`, this keeps a NaN.
            max_abs: std::cmp::max_by(self.max_abs, other.max_abs, f64::total_cmp),
            change: self.change.hypot(other.change),
        }
    }

    pub fn rms(self) -> f64 {
        self.l2 / (self.elements.max(1) as f64).sqrt()
    }

    /// `‖A − B‖ / ‖A‖`, and 0 where nothing changed.
    pub fn rel_l2(self) -> f64 {
        if self.change == 0.0 { 0.0 } else { self.change / self.l2 }
    }
}

/// The figures of each group of `split`. `difference` has the shape of `values`.
pub fn by_group(
    values: &Tensor,
    difference: Option<&Tensor>,
    split: &Split,
    control: &Control,
) -> Result<Vec<GroupFigures>> {
    let of_group = |group| {
        let difference = difference.map(|whole| split.part(whole, group));
        control.attend(|| GroupFigures::of(&split.part(values, group), difference.as_ref(), control))
    };
    (0..split.count).into_par_iter().map(of_group).collect()
}
