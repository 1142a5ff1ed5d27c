//! The steps that lay a tensor out as llama.cpp holds it. Each is a view, and one that does not fit is an error.

use std::fmt;

use serde_json::Value as Json;

use crate::display::human;
use crate::dtype::DType;
use crate::error::{Result, bail, failure};
use crate::shape::{self, Shape};
use crate::tensor::{Compute, Span, Tensor};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LayoutStep {
    /// Each input is this many experts on a new first axis. It comes before any other step.
    Stack(usize),
    /// Sets the tensor so far aside, and goes on with this input.
    Source(usize),
    /// The last `count` tensors, end to end along an axis.
    Join {
        axis: usize,
        count: usize,
    },
    /// llama.cpp's order for the rows of each of this many heads.
    PermuteHeads(u64),
    /// Of each matrix.
    Transpose,
    /// With at most one length of −1, which takes what the others leave.
    Reshape(Numbers),
    /// Drops the axes of length 1.
    Squeeze,
    /// Gives the axes this order.
    Permute(Numbers),
    Slice {
        axis: usize,
        start: u64,
        stop: u64,
        step: u64,
    },
    /// The first or second half of the rows of each matrix.
    Half(u64),
    /// This many rows: cut, or padded with zeros.
    Rows(u64),
    AddOne,
    Times(f32),
    TimesRows {
        start: u64,
        stop: u64,
        factor: f32,
    },
    Exp,
    /// Stands for several steps, where only one can be given.
    Several,
}

/// A number for each axis.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Numbers {
    items: [i64; 6],
    len: usize,
}

impl Numbers {
    fn of(numbers: &[f64]) -> Option<Self> {
        let mut items = [0; 6];
        for (item, number) in items.get_mut(..numbers.len())?.iter_mut().zip(numbers) {
            *item = *number as i64;
        }
        Some(Self { items, len: numbers.len() })
    }

    fn iter(&self) -> impl Iterator<Item = i64> {
        self.items[..self.len].iter().copied()
    }
}

impl LayoutStep {
    /// From the atlas's form, such as `["permute_heads", 32]`.
    pub(super) fn of_json(json: &Json) -> Option<Self> {
        let (name, arguments) = json.as_array()?.split_first()?;
        let numbers: Vec<f64> = arguments.iter().map(Json::as_f64).collect::<Option<_>>()?;
        Some(match (name.as_str()?, &numbers[..]) {
            ("source", &[input]) => Self::Source(input as usize),
            ("join", &[axis, count]) => Self::Join { axis: axis as usize, count: count as usize },
            ("permute_heads", &[heads]) => Self::PermuteHeads(heads as u64),
            ("transpose", []) => Self::Transpose,
            ("reshape", lengths) => Self::Reshape(Numbers::of(lengths)?),
            ("squeeze", []) => Self::Squeeze,
            ("permute", order) => Self::Permute(Numbers::of(order)?),
            ("slice", &[axis, start, stop, step]) => {
                Self::Slice { axis: axis as usize, start: start as u64, stop: stop as u64, step: step as u64 }
            }
            ("half", &[half]) => Self::Half(half as u64),
            ("plus", [1.0]) => Self::AddOne,
            ("times", &[factor]) => Self::Times(factor as f32),
            ("times_rows", &[start, stop, factor]) => {
                Self::TimesRows { start: start as u64, stop: stop as u64, factor: factor as f32 }
            }
            ("exp", []) => Self::Exp,
            _ => return None,
        })
    }

    /// Whether a converter that forgot it would still write a file that loads.
    pub fn is_easily_skipped(&self) -> bool {
        matches!(self, Self::PermuteHeads(_) | Self::AddOne | Self::Transpose | Self::Times(_))
    }

    /// Whether two libraries may round its result differently in the last bit.
    pub fn is_inexact(&self) -> bool {
        matches!(self, Self::Exp)
    }

    /// A step that needs other tensors does nothing here; [`lay_out`] does those.
    pub fn apply(&self, tensor: &Tensor) -> Result<Tensor> {
        let applied = self.applied(tensor);
        applied.ok_or_else(|| {
            failure!("its shape {} does not suit the step `{self}`", human::shape(tensor.shape()))
        })
    }

    fn applied(&self, tensor: &Tensor) -> Option<Tensor> {
        Some(match (*self, tensor.shape()) {
            (Self::Stack(_) | Self::Source(_) | Self::Join { .. }, _) => tensor.clone(),
            (Self::PermuteHeads(heads), &[rows, ref rest @ ..])
                if rows > 0 && rows.is_multiple_of(heads.saturating_mul(2)) =>
            {
                let halves = tensor.reshaped(&[heads, 2, rows / heads / 2, shape::len(rest)]);
                halves.permuted(&[0, 2, 1, 3]).reshaped(tensor.shape())
            }
            (Self::Transpose, [_, _, ..]) => tensor.transposed(),
            (Self::Reshape(lengths), _) => tensor.reshaped(&resolved(lengths, tensor.len())?),
            (Self::Squeeze, shape) => {
                tensor.reshaped(&Shape::from_iter(shape.iter().copied().filter(|&length| length != 1)))
            }
            (Self::Permute(order), shape) if order.len == shape.len() => {
                tensor.permuted(&Vec::from_iter(order.iter().map(|axis| axis as usize)))
            }
            (Self::Slice { axis, start, stop, step }, _) => sliced(tensor, axis, start..stop, step)?,
            (Self::Half(half), &[_, rows, _]) if rows.is_multiple_of(2) => {
                sliced(tensor, 1, half * (rows / 2)..(half + 1) * (rows / 2), 1)?
            }
            (Self::Rows(wanted), &[rows, _]) if wanted <= rows => tensor.sliced(&[Span::range(0..wanted)]),
            (Self::Rows(wanted), &[rows, columns]) => {
                let padding = Tensor::constant(&[wanted - rows, columns], 0.0);
                Tensor::joined(&[wanted, columns], vec![tensor.clone(), padding])
            }
            (Self::AddOne, _) => tensor.plus(1.0),
            (Self::Times(factor), _) => mapped(tensor, move |value| value * factor),
            (Self::TimesRows { start, stop, factor }, &[rows, ..]) => {
                let scaled = mapped(&sliced(tensor, 0, start..stop, 1)?, move |value| value * factor);
                let parts = [sliced(tensor, 0, 0..start, 1), Some(scaled), sliced(tensor, 0, stop..rows, 1)];
                joined(parts.into_iter().flatten().collect(), 0)?
            }
            (Self::Exp, _) => mapped(tensor, f32::exp),
            _ => return None,
        })
    }
}

/// The tensor that `steps` make of `parts`, which are the entries of each input in turn.
pub fn lay_out(parts: &[Tensor], steps: impl IntoIterator<Item = LayoutStep>) -> Result<Tensor> {
    let mut steps = steps.into_iter().peekable();
    let inputs = match steps.peek() {
        Some(&LayoutStep::Stack(experts)) => parts.chunks(experts).map(|own| stacked(own.to_vec())).collect(),
        _ => Ok(parts.to_vec()),
    }?;
    let mut tensor = inputs[0].clone();
    let mut set_aside = Vec::new();
    for step in steps {
        tensor = match step {
            LayoutStep::Source(input) => {
                set_aside.push(tensor);
                inputs[input].clone()
            }
            LayoutStep::Join { axis, count } => {
                set_aside.push(tensor);
                let parts = set_aside.split_off(set_aside.len() - count);
                joined(parts, axis)
                    .ok_or_else(|| failure!("the parts that are joined in it differ in shape"))?
            }
            step => step.apply(&tensor)?,
        };
    }
    Ok(tensor)
}

/// `experts` on a new first axis.
pub fn stacked(experts: Vec<Tensor>) -> Result<Tensor> {
    let Some(first) = experts.first() else { bail!("there are no experts to stack") };
    if experts.iter().any(|expert| expert.shape() != first.shape()) {
        bail!("its experts differ in shape");
    }
    let shape = [&[experts.len() as u64], first.shape()].concat();
    shape::checked_len(&shape)?;
    Ok(Tensor::joined(&shape, experts))
}

/// The shape that `lengths` give a tensor of `len` elements.
fn resolved(lengths: Numbers, len: u64) -> Option<Shape> {
    let stated: Shape = lengths.iter().filter_map(|length| length.try_into().ok()).collect();
    let rest = len.checked_div(shape::checked_len(&stated).ok()?)?;
    let shape: Shape = lengths.iter().map(|length| length.try_into().unwrap_or(rest)).collect();
    (shape::checked_len(&shape).ok()? == len).then_some(shape)
}

/// `None` unless `range` is a part of the axis that is not empty.
fn sliced(tensor: &Tensor, axis: usize, range: std::ops::Range<u64>, step: u64) -> Option<Tensor> {
    if range.is_empty() || range.end > *tensor.shape().get(axis)? {
        return None;
    }
    let mut spans: Vec<Span> = tensor.shape()[..axis].iter().map(|&length| Span::range(0..length)).collect();
    spans.push(Span::stepping(range, step));
    Some(tensor.sliced(&spans))
}

fn joined(parts: Vec<Tensor>, axis: usize) -> Option<Tensor> {
    // Tensors can only be joined along their first axis, so `axis` changes places with that.
    let mut order: Vec<usize> = (0..parts[0].shape().len()).collect();
    if axis >= order.len() || parts.iter().any(|part| part.shape().len() != order.len()) {
        return None;
    }
    order.swap(0, axis);
    let parts: Vec<Tensor> = parts.iter().map(|part| part.permuted(&order)).collect();
    let mut shape = Shape::from(parts[0].shape());
    if parts.iter().any(|part| part.shape()[1..] != shape[1..]) {
        return None;
    }
    shape[0] = parts.iter().try_fold(0u64, |rows, part| rows.checked_add(part.shape()[0]))?;
    shape::checked_len(&shape).ok()?;
    Some(Tensor::joined(&shape, parts).permuted(&order))
}

/// `function` of each value, in F32 as the converter has it.
fn mapped(tensor: &Tensor, function: impl Fn(f32) -> f32 + Send + Sync + 'static) -> Tensor {
    struct Mapped<F>(Tensor, F);

    impl<F: Fn(f32) -> f32 + Send + Sync + 'static> Compute for Mapped<F> {
        fn read(&self, start: u64, out: &mut [f32]) -> Result<()> {
            self.0.read(start, out)?;
            for value in out {
                *value = self.1(*value);
            }
            Ok(())
        }

        fn inputs(&self) -> Vec<&Tensor> {
            vec![&self.0]
        }
    }

    Tensor::computed(tensor.shape(), DType::F32, tensor.bytes(), Mapped(tensor.clone(), function))
}

impl fmt::Display for LayoutStep {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stack(count) => write!(f, "{count} experts stacked"),
            Self::Source(_) | Self::Join { .. } => write!(f, "parts joined"),
            Self::PermuteHeads(heads) => write!(f, "rows permuted in {}", human::counted(*heads, "head")),
            Self::Transpose => write!(f, "transposed"),
            Self::Reshape(_) | Self::Squeeze => write!(f, "reshaped"),
            Self::Permute(_) | Self::Several => write!(f, "reordered"),
            Self::Slice { step: 2, start: 0, .. } => write!(f, "the even rows"),
            Self::Slice { step: 2, .. } => write!(f, "the odd rows"),
            Self::Slice { .. } => write!(f, "a part taken"),
            Self::Half(half) => write!(f, "{} half of the rows", if *half == 0 { "first" } else { "second" }),
            Self::Rows(rows) => write!(f, "vocabulary fitted to {rows} rows"),
            Self::AddOne => write!(f, "plus 1"),
            Self::Times(factor) => write!(f, "times {factor}"),
            Self::TimesRows { .. } => write!(f, "rows scaled"),
            Self::Exp => write!(f, "exponential"),
        }
    }
}
