//! The shape that a tensor of a file must have for the loader to make its slot of it.

use crate::atlas::transformers::{Lengths, LoaderStep};
use crate::description::Loading;
use crate::display::human;
use crate::format::Entry;

/// Undoes the loader's steps on the shape of the slot. Returns `None` if that shape or a step is not known.
pub(super) fn wanted_shape(loading: &Loading, index: usize, entry: &Entry) -> Option<Lengths> {
    let placement = &loading.placements[index];
    let shapes: Vec<&Lengths> = placement
        .slots
        .iter()
        .map(|&slot| loading.blueprint.slots[slot].shape.as_ref())
        .collect::<Option<_>>()?;
    let mut wanted = Lengths::clone(shapes.first()?);
    let Some(fusion) = placement.fusion else { return Some(wanted) };
    let is_stacked = fusion.steps.contains(&LoaderStep::Stack);
    for step in fusion.steps.iter().rev() {
        let rank = wanted.len() as i64;
        let place = |axis: i64| (-rank..rank).contains(&axis).then(|| axis.rem_euclid(rank) as usize);
        match *step {
            LoaderStep::Stack => _ = wanted.remove(place(0)?),
            // The gate and the up projection of an expert are halves. Other parts may be of any size.
            LoaderStep::Concatenate { axis } => {
                let length = &mut wanted[place(axis)?];
                *length = length.filter(|_| is_stacked).map(|whole| whole / fusion.sources as u64);
            }
            LoaderStep::Chunk { axis } => {
                let axis = place(axis)?;
                wanted[axis] =
                    shapes.iter().try_fold(0u64, |sum, shape| sum.checked_add((*shape.get(axis)?)?));
            }
            LoaderStep::Transpose { if_needed: true, .. } if fits(&entry.shape, &wanted) => {}
            LoaderStep::Transpose { axes: [first, second], .. } => wanted.swap(place(first)?, place(second)?),
            LoaderStep::Permute => {}
            LoaderStep::Other => return None,
        }
    }
    Some(wanted)
}

pub(super) fn fits(shape: &[u64], wanted: &[Option<u64>]) -> bool {
    shape.len() == wanted.len()
        && shape.iter().zip(wanted).all(|(length, wanted)| wanted.is_none_or(|it| it == *length))
}

/// Returns what is wrong with `shape`, if it is not the one that is `wanted`.
pub(super) fn fault(shape: &[u64], wanted: &[Option<u64>]) -> Option<String> {
    if fits(shape, wanted) {
        return None;
    }
    // A length that the settings do not give is shown as it is found.
    let shown =
        wanted.iter().enumerate().map(|(axis, length)| length.or(shape.get(axis).copied()).unwrap_or(1));
    let wanted: Vec<u64> = shown.collect();
    Some(format!("its shape is {}, but the settings give {}", human::shape(shape), human::shape(&wanted)))
}
