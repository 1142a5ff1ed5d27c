//! Slices as NumPy writes them: `3:9,-4:`, `0,::2`, `...,5`.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use super::Tensor;
use crate::display::human;
use crate::error::{Error, Result, bail};

/// The indices that a slice selects along one axis.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span {
    pub(super) start: u64,
    /// `None` for a single index, which removes the axis.
    pub(super) len: Option<u64>,
    pub(super) step: u64,
}

impl Span {
    pub fn index(start: u64) -> Self {
        Self { start, len: None, step: 1 }
    }

    pub fn range(range: Range<u64>) -> Self {
        Self::stepping(range, 1)
    }

    pub fn stepping(range: Range<u64>, step: u64) -> Self {
        let len = range.end.saturating_sub(range.start).div_ceil(step);
        Self { start: range.start, len: Some(len), step: if len > 1 { step } else { 1 } }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Subscript {
    Index(i64),
    Range(Option<i64>, Option<i64>, u64),
    Ellipsis,
}

impl Subscript {
    fn parse(text: &str) -> Option<Self> {
        let bound = |text: &str| if text.is_empty() { Some(None) } else { text.parse().ok().map(Some) };
        match text.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            ["..."] => Some(Self::Ellipsis),
            [index] => index.parse().ok().map(Self::Index),
            [from, to] | [from, to, ""] => Some(Self::Range(bound(from)?, bound(to)?, 1)),
            [from, to, step] => {
                Some(Self::Range(bound(from)?, bound(to)?, step.parse().ok().filter(|&step| step > 0)?))
            }
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Slice {
    text: String,
    items: Vec<Subscript>,
}

impl FromStr for Slice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let inner = text.trim().trim_matches(['[', ']']);
        let Some(items) = inner.split_terminator(',').map(Subscript::parse).collect() else {
            bail!("`{text}` is not a slice such as 3:9,-4: or 0,::2 (steps are positive)");
        };
        Ok(Self { text: inner.into(), items })
    }
}

impl fmt::Display for Slice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Slice {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn apply(&self, tensor: &Tensor) -> Result<Tensor> {
        let shape = tensor.shape();
        let given = self.items.iter().filter(|&item| *item != Subscript::Ellipsis).count();
        if given > shape.len() || self.items.len() > given + 1 {
            bail!("the slice {self} has more dimensions than the shape {}", human::shape(shape));
        }
        let mut spans = Vec::new();
        for item in &self.items {
            let axis = spans.len();
            let dim = shape.get(axis).map_or(0, |&dim| dim as i64);
            let from_start = |index: i64| if index < 0 { index.saturating_add(dim) } else { index };
            match *item {
                Subscript::Ellipsis => {
                    spans.extend(shape[axis..][..shape.len() - given].iter().map(|&dim| Span::range(0..dim)))
                }
                Subscript::Index(index) if (0..dim).contains(&from_start(index)) => {
                    spans.push(Span::index(from_start(index) as u64))
                }
                Subscript::Index(index) => {
                    bail!("index {index} is outside dimension {axis}, which has {dim} elements")
                }
                Subscript::Range(from, to, step) => {
                    let bound =
                        |index: Option<i64>, default| index.map_or(default, from_start).clamp(0, dim) as u64;
                    spans.push(Span::stepping(bound(from, 0)..bound(to, dim), step));
                }
            }
        }
        Ok(tensor.sliced(&spans))
    }
}
