//! Looks for the classic mistakes behind a difference: a skipped transform, permuted heads, an added constant, swapped layers,
//! or a merge at the wrong strength.

use super::pair::Pair;
use super::values::look_unrelated;
use super::{Comparison, SUSPICIOUS, out_of_place, same_shape};
use crate::adapter::Applied;
use crate::analysis::difference::{Difference, Tolerance, difference};
use crate::analysis::moments::moments;
use crate::compute::control::Control;
use crate::conversion::LayoutStep;
use crate::display::human;
use crate::error::Result;
use crate::tensor::Tensor;

/// The most pairs for which other layers are searched. That search takes quadratic time.
const MOST_SEARCHED: usize = 2000;
/// Another interpretation of a pair explains the difference if it divides the error by this much.
const CLEAR_GAIN: f64 = 3.0;

impl Comparison {
    pub(super) fn diagnose(
        &self,
        pair: &Pair,
        [a, b]: [&Tensor; 2],
        found: &Difference,
        control: &Control,
    ) -> Result<Option<String>> {
        if found.non_finite > 0 {
            return Ok(Some(format!(
                "NaN or infinity differs in {}",
                human::counted(found.non_finite, "place")
            )));
        }
        if self.rounds_an_f32_only_tensor(pair) && found.rel_l2() <= SUSPICIOUS {
            return Ok(Some(
                "one side is rounded to 16 bits, and transformers keeps this tensor in F32".into(),
            ));
        }
        if let Some(note) = self.merge_strength(pair, [a, b], found, control)? {
            return Ok(Some(note));
        }
        // The mean absolute difference equals the RMSE only if every difference has the same size.
        let is_offset = found.elements > 2 && found.mean_abs() > 0.99 * found.rmse();
        if !is_offset && found.rel_l2() <= SUSPICIOUS {
            return Ok(None);
        }
        let fits_better = |a: &Tensor, b: &Tensor| -> Result<bool> {
            Ok(a.len() == b.len()
                && difference(a, b, Tolerance::default(), control)?.rmse() < found.rmse() / CLEAR_GAIN)
        };
        if let Some((skipped, plain)) = pair.without_transform()
            && let Ok([a, b]) = self.laid_out(&plain)
            && fits_better(&a, &b)?
        {
            let offset = if is_offset { " (a constant offset)" } else { "" };
            return Ok(Some(format!("would match without its transform, {skipped}{offset}")));
        }
        if is_offset {
            return constant_offset(a, b, control);
        }
        let heads =
            [0, 1].into_iter().find_map(|side| self.facts(pair, side)?.heads.filter(|heads| heads.axis == 0));
        for (own, other) in [(a, b), (b, a)] {
            if let Some(permuted) =
                heads.and_then(|heads| LayoutStep::PermuteHeads(heads.count).apply(own).ok())
                && fits_better(&permuted, other)?
            {
                return Ok(Some("the rows are the same, permuted by head: one side interleaves the halves that rope turns".into()));
            }
        }
        let is_square = a.shape().len() == 2 && same_shape(&a.transposed(), b);
        if is_square && fits_better(&a.transposed(), b)? {
            return Ok(Some("would match if transposed".into()));
        }
        // On a server, each look at another layer would be several requests.
        if a.remote_bytes() > 0 || b.remote_bytes() > 0 {
            return Ok(None);
        }
        for (name, other) in self.in_other_layers(pair).filter(|(_, other)| same_shape(other, b)) {
            control.check()?;
            if !look_unrelated(&other, b)? && fits_better(&other, b)? {
                return Ok(Some(out_of_place(name)));
            }
        }
        Ok(None)
    }

    /// Returns the name and A's tensor of each pair whose name differs from this one's only in its numbers.
    fn in_other_layers<'a>(&'a self, pair: &'a Pair) -> impl Iterator<Item = (&'a str, Tensor)> {
        let letters = |name: &'a str| name.bytes().filter(|byte| !byte.is_ascii_digit());
        let pairs = if self.pairs.len() <= MOST_SEARCHED { &self.pairs[..] } else { &[] };
        let siblings = pairs.iter().filter(move |other| {
            other.name() != pair.name() && letters(other.name()).eq(letters(pair.name()))
        });
        siblings.filter_map(|other| Some((other.name(), self.tensor(other, 0)?.ok()?)))
    }

    /// If A has an adapter applied, checks whether B is the base with that adapter at another strength, and returns a
    /// note if so.
    fn merge_strength(
        &self,
        pair: &Pair,
        [a, b]: [&Tensor; 2],
        found: &Difference,
        control: &Control,
    ) -> Result<Option<String>> {
        let (Some((_, base)), Some(side)) = (self.sides[0].derivation::<Applied>(), &pair.sides[0]) else {
            return Ok(None);
        };
        // An adapter with a head of its own drops the base's, and the entries after it are then numbered otherwise.
        let is_in_base = side.entries.iter().all(|&entry| {
            base.entries.get(entry).is_some_and(|own| own.name == self.sides[0].entries[entry].name)
        });
        if self.shows_adapter || !is_in_base {
            return Ok(None);
        }
        let Some(base) = side.tensor(base).ok().filter(|base| base.len() == a.len()) else { return Ok(None) };
        // The strength is the projection of B − base onto A − base, which follows from the three pairwise distances.
        let from_base = |side: &Tensor| {
            difference(&base, side, Tolerance::default(), control).map(|found| found.rmse().powi(2))
        };
        let wanted = from_base(a)?;
        let got = from_base(b)?;
        let gap = found.rmse().powi(2);
        let strength = (wanted + got - gap) / (2.0 * wanted);
        let is_explained = wanted > 0.0 && got - strength.powi(2) * wanted < gap / 4.0;
        Ok(is_explained.then(|| {
            if strength.abs() < 0.01 {
                return "B is the base here, without the adapter".into();
            }
            format!("B has the adapter at {} times its strength", human::significant(strength, 2))
        }))
    }
}

fn constant_offset(a: &Tensor, b: &Tensor, control: &Control) -> Result<Option<String>> {
    let gap = moments(&b.minus(a), control)?;
    let sign = if gap.mean < 0.0 { '-' } else { '+' };
    Ok((gap.std < 0.1 * gap.mean.abs())
        .then(|| format!("a constant offset: B = A {sign} {}", human::significant(gap.mean.abs(), 4))))
}
