//! Pairs a dump, which is one array without a name to go by.

use std::sync::Arc;

use super::Pairing;
use crate::analysis::compare::pair::{Pair, PairedBy, Side, SideTransform};
use crate::checkpoint::Checkpoint;
use crate::display::human;
use crate::error::Result;
use crate::shape;

/// Pairs the dump on side `which` with one tensor of the other side. A text dump is parsed again once its partner is
/// known.
pub(super) fn pair(sides: &mut [Arc<Checkpoint>; 2], which: usize, patterns: &[String]) -> Result<Pairing> {
    let partner = partner(&sides[which], &sides[1 - which], patterns)?;
    for (dump, like) in [(which, partner), (1 - which, 0)] {
        if let Some(again) = sides[dump].reread_like(&sides[1 - dump].entries[like])? {
            sides[dump] = again.into();
        }
    }
    let entries = if which == 0 { [0, partner] } else { [partner, 0] };
    let [a, b] = [0, 1].map(|own| {
        let step = step((&sides[own], entries[own]), (&sides[1 - own], entries[1 - own]));
        Side::of(&sides[own], entries[own]).then(step)
    });
    let caveat = sides.iter().find_map(|side| {
        let whole = human::shape(side.corner_of.as_ref()?);
        let shown = human::shape(&side.entries[0].shape);
        Some(format!("the dump is capped, so only its corner of {shown} was compared, of {whole}"))
    });
    Ok(Pairing {
        pairs: vec![Pair::of(a, b, PairedBy::Name)],
        caveats: Vec::from_iter(caveat),
        ..Pairing::default()
    })
}

/// Returns the tensor that `patterns` select, or that has the dump's name, or that alone has its size.
fn partner(dump: &Checkpoint, other: &Checkpoint, patterns: &[String]) -> Result<usize> {
    if other.is_dump() {
        return Ok(0);
    }
    if patterns.is_empty() {
        let size = shape::len(dump.corner_of.as_ref().unwrap_or(&dump.entries[0].shape));
        let of_that_size: Vec<usize> =
            (0..other.entries.len()).filter(|&entry| other.entries[entry].elements() == size).collect();
        if let (&[only], _) | (&[], &[only]) = (other.named(&dump.entries[0].name), &of_that_size[..]) {
            return Ok(only);
        }
    }
    other.select_one(patterns)
}

/// Returns the transform that gives one side the other's shape, if they differ only because one is a dump.
fn step((own, entry): (&Checkpoint, usize), (other, partner): (&Checkpoint, usize)) -> Option<SideTransform> {
    let shape = &own.entries[entry].shape;
    let wanted = &other.entries[partner].shape;
    if let (None, Some(whole)) = (&own.corner_of, &other.corner_of)
        && shape::as_table(whole) == shape::as_table(shape)
    {
        return Some(SideTransform::Corner(wanted.clone()));
    }
    // Text has at most two dimensions, and a flat dump one.
    let is_flattened = shape::squeezed(shape).len() <= 1
        || shape.len() == 2 && shape::as_table(shape) == shape::as_table(wanted);
    let lost_dimensions = shape::squeezed(shape).len() < shape::squeezed(wanted).len();
    (own.is_dump() && is_flattened && lost_dimensions && shape::len(shape) == shape::len(wanted))
        .then(|| SideTransform::Reshape(wanted.clone()))
}
