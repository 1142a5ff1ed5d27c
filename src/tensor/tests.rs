//! Random compositions of views, held against a plain vector that goes through the same steps.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{Scanner, Span, Stored, Tensor, stretches};
use crate::codec::{self, Element, Encoding, Number, Overflow};
use crate::dtype::DType;
use crate::shape;
use crate::source::Source;

/// A source of choices, which shrinks to zeros.
struct Choices(std::vec::IntoIter<u32>);

impl Choices {
    fn below(&mut self, bound: u64) -> u64 {
        u64::from(self.0.next().unwrap_or(0)) % bound.max(1)
    }

    fn among<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.below(all.len() as u64) as usize]
    }
}

/// A tensor, and the values that it should have.
struct Case {
    tensor: Tensor,
    values: Vec<f64>,
}

impl Case {
    fn stored(shape: &[u64], choices: &mut Choices) -> Self {
        use DType::*;
        let mut dtype = choices.among(&[F32, BF16, F16, I8, I4, F64, I64, Q8_0, Q4_K]);
        let len = shape::len(shape);
        if !len.is_multiple_of(dtype.block_len() as u64) {
            dtype = F32;
        }
        let seed = choices.below(1000) as f32;
        let wanted: Vec<f32> = (0..len).map(|at| (at as f32 * 0.77 + seed).sin() * 7.0).collect();
        let mut bytes = vec![0; dtype.bytes_for(len) as usize];
        codec::encode(dtype.into(), &wanted, Overflow::Saturate, &mut bytes);
        let mut values = vec![0.0; len as usize];
        f64::decode(dtype.into(), &bytes, &mut values);
        let encoding = Encoding { dtype, big_endian: choices.below(4) == 1, spread: false };
        if encoding.big_endian {
            encoding.swap_bytes(&mut bytes);
        }
        let source = Arc::new(Source::memory("values", bytes));
        let stored = Stored { offset: 0, bytes: source.size(), source, encoding };
        Self { tensor: Tensor::stored(shape, stored), values }
    }

    fn random(choices: &mut Choices) -> Self {
        let mut shape = Vec::new();
        for _ in 0..choices.among(&[2, 2, 3, 4, 1, 0]) {
            let len = choices.among(&[3, 1, 2, 4, 7, 20, 32, 70, 150, 256, 600]);
            shape.push(if shape::len(&shape) * len > 50_000 { 2 } else { len });
        }
        let mut case = Self::stored(&shape, choices);
        for _ in 0..choices.below(6) {
            case = case.stepped(choices);
        }
        case
    }

    fn stepped(self, choices: &mut Choices) -> Self {
        match choices.below(10) {
            0..=2 => self.permuted(choices),
            3 | 4 => self.sliced(choices),
            5 => self.reshaped(choices),
            6 => self.repeated(),
            7 => self.joined(choices),
            8 => self.minus(choices),
            _ => {
                Self { tensor: self.tensor.times(0.5), values: self.values.iter().map(|x| x * 0.5).collect() }
            }
        }
    }

    /// `tensor`, whose element at each index is the one of `self` at `source(index)`.
    fn picked(&self, tensor: Tensor, source: impl Fn(&[u64]) -> Vec<u64>) -> Self {
        let value = |position| {
            let index = source(&shape::unravel(tensor.shape(), position));
            let flat = index.iter().zip(self.tensor.shape()).fold(0, |flat, (at, len)| flat * len + at);
            self.values[flat as usize]
        };
        Self { values: (0..tensor.len()).map(value).collect(), tensor }
    }

    fn permuted(self, choices: &mut Choices) -> Self {
        let mut order: Vec<usize> = (0..self.tensor.shape().len()).rev().collect();
        for at in 1..order.len() {
            order.swap(at, at - choices.below(at as u64 + 1) as usize);
        }
        let tensor = self.tensor.permuted(&order);
        assert!(order.iter().map(|&axis| &self.tensor.shape()[axis]).eq(tensor.shape()));
        self.picked(tensor, |index| {
            let mut source = vec![0; index.len()];
            for (&axis, &at) in order.iter().zip(index) {
                source[axis] = at;
            }
            source
        })
    }

    fn sliced(self, choices: &mut Choices) -> Self {
        let span = |&len: &u64| match choices.below(6) {
            0 | 1 => Span::range(0..len),
            2 if len > 0 => Span::index(choices.below(len)),
            3 => Span::stepping(choices.below(len)..len, 2 + choices.below(3)),
            _ => Span::range(choices.below(len / 2 + 1)..len - choices.below(len / 2 + 1)),
        };
        let spans: Vec<Span> = self.tensor.shape().iter().map(span).collect();
        self.picked(self.tensor.sliced(&spans), |index| {
            let mut kept = index.iter();
            let source = |span: &Span| span.start + span.len.map_or(0, |_| kept.next().unwrap() * span.step);
            spans.iter().map(source).collect()
        })
    }

    fn reshaped(self, choices: &mut Choices) -> Self {
        let (mut rest, mut shape) = (self.tensor.len(), Vec::new());
        for _ in 0..choices.below(4) {
            let len = choices.among(&[2, 3, 4, 5, 16, 32]);
            if rest.is_multiple_of(len) {
                shape.push(len);
                rest /= len;
            }
        }
        shape.insert(choices.below(shape.len() as u64 + 1) as usize, rest);
        Self { tensor: self.tensor.reshaped(&shape), ..self }
    }

    /// Each value twice, as PyTorch's `expand` stores it.
    fn repeated(self) -> Self {
        let shape = [self.tensor.shape(), &[2]].concat();
        let strides = [&shape::strides(self.tensor.shape())[..], &[0]].concat();
        self.picked(self.tensor.with_strides(&shape, &strides), |index| index[..index.len() - 1].to_vec())
    }

    fn joined(self, choices: &mut Choices) -> Self {
        let other = Self::stored(self.tensor.shape(), choices);
        let shape = [&[2], self.tensor.shape()].concat();
        let tensor = Tensor::joined(&shape, vec![self.tensor, other.tensor]);
        Self { tensor, values: [self.values, other.values].concat() }
    }

    fn minus(self, choices: &mut Choices) -> Self {
        let other = Self::stored(self.tensor.shape(), choices);
        let values = self.values.iter().zip(&other.values).map(|(a, b)| a - b).collect();
        Self { tensor: self.tensor.minus(&other.tensor), values }
    }

    /// A difference may have been rounded to F32.
    #[track_caller]
    fn assert_holds<T: Element>(&self, start: u64, read: &[T]) {
        for (at, value) in (start as usize..).zip(read) {
            let (got, wanted) = (value.to_f64(), self.values[at]);
            assert!((got - wanted).abs() < 1e-5, "element {at} is {got}, not {wanted}");
        }
    }
}

fn choices() -> impl Strategy<Value = Vec<u32>> {
    prop::collection::vec(any::<u32>(), 120)
}

fn all_values(tensor: &Tensor) -> Vec<u64> {
    tensor.values::<f64>(0, tensor.len() as usize).unwrap().into_iter().map(f64::to_bits).collect()
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items
}

proptest! {
    #![proptest_config(Config {
        cases: 160,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_composition_of_views_reads_as_a_plain_vector(choices in choices()) {
        let mut choices = Choices(choices.into_iter());
        let case = Case::random(&mut choices);
        let len = case.tensor.len();
        prop_assert_eq!(len, case.values.len() as u64);
        let mut scanner = Scanner::new(&case.tensor, len);
        for stretch in stretches(0..len) {
            let check = |start, run: &[f32]| {
                case.assert_holds(start, run);
                Ok(())
            };
            scanner.at(&stretch).runs(stretch, check).unwrap();
        }
        for longest in [3, 100, 5000] {
            let start = choices.below(len);
            let count = choices.below(longest).min(len - start) as usize;
            case.assert_holds(start, &case.tensor.values::<f32>(start, count).unwrap());
            case.assert_holds(start, &case.tensor.values::<f64>(start, count).unwrap());
            case.assert_holds(start, &case.tensor.values::<Number>(start, count).unwrap());
        }
    }

    #[test]
    fn a_quicker_order_keeps_every_value_with_its_partner(choices in choices()) {
        let mut choices = Choices(choices.into_iter());
        let a = Case::random(&mut choices).tensor;
        let reversed: Vec<u64> = a.shape().iter().rev().copied().collect();
        let b = Case::stored(&reversed, &mut choices).permuted(&mut choices).tensor;
        prop_assert!(sorted(all_values(&a.unordered())) == sorted(all_values(&a)));
        let pairs = |a, b| sorted(all_values(a).into_iter().zip(all_values(b)).collect());
        let [turned_a, turned_b] = Tensor::unordered_pair(&a, &b);
        prop_assert!(pairs(&turned_a, &turned_b) == pairs(&a, &b));
    }
}

#[test]
fn two_transposed_tensors_are_read_as_they_are_stored() {
    let turned = Tensor::of_values(&[8, 16], &[0.0; 128]).transposed();
    assert!(turned.as_stored().is_none());
    assert!(turned.transposed().as_stored().is_some() && turned.unordered().as_stored().is_some());
    assert!(Tensor::unordered_pair(&turned, &turned).iter().all(|side| side.as_stored().is_some()));
}
