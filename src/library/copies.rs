//! Finds the models whose weight files have the same bytes. Only files that agree in size and in a few samples are
//! read whole.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::LibraryEntry;
use crate::compute::control::Control;
use crate::dtype::DType;
use crate::error::{About, Result};
use crate::source::Locator;
use crate::tensor::Stored;

const SAMPLES: u64 = 8;
const SAMPLE_BYTES: u64 = 1 << 10;
/// How many bytes are compared at a time.
const STEP: u64 = 1 << 20;

#[derive(Default)]
pub struct Copies {
    /// For the path of each model that has copies, their paths.
    same_as: BTreeMap<PathBuf, Vec<PathBuf>>,
    /// The disk space that would be freed by keeping only one of each set of copies. Links take none.
    pub spare_bytes: u64,
}

impl Copies {
    pub fn of(&self, model: &LibraryEntry) -> &[PathBuf] {
        self.same_as.get(&model.path).map_or(&[], |others| others)
    }

    /// Returns how many models have a copy.
    pub fn count(&self) -> usize {
        self.same_as.len()
    }

    fn add(&mut self, alike: &[&LibraryEntry]) {
        for (place, model) in alike.iter().enumerate() {
            let others = alike.iter().filter(|other| other.path != model.path);
            self.same_as.insert(model.path.clone(), others.map(|other| other.path.clone()).collect());
            let is_link = alike[..place].iter().any(|earlier| are_linked(earlier, model));
            if place > 0 && !is_link {
                self.spare_bytes += model.headers().map_or(0, |headers| headers.bytes);
            }
        }
    }
}

/// Finds the copies among `models`, whose headers must have been read.
pub fn copies(models: &[Arc<LibraryEntry>], control: &Control) -> Result<Copies> {
    let readable = models.iter().map(|model| &**model).filter(|model| !files(model).is_empty());
    let same_size = groups(readable.map(|model| (model.headers().map(|headers| headers.bytes), model)));
    let sampled = same_size.concat().into_par_iter().map(|model| {
        control.check()?;
        Ok((files(model).iter().map(|file| sample(file)).collect::<Result<Vec<_>>>()?, model))
    });
    let candidates = groups(sampled.collect::<Result<Vec<_>>>()?.into_iter());
    let later = candidates.iter().flat_map(|group| &group[1..]).filter_map(|model| model.headers());
    control.expect(later.map(|headers| headers.bytes).fold(0, u64::saturating_add));

    let sets = candidates.par_iter().map(|group| equal_sets(group, control)).collect::<Result<Vec<_>>>()?;
    let mut copies = Copies::default();
    for alike in sets.iter().flatten().filter(|alike| alike.len() > 1) {
        copies.add(alike);
    }
    Ok(copies)
}

fn files(model: &LibraryEntry) -> &[PathBuf] {
    model.headers().map_or(&[], |headers| &headers.files)
}

/// Groups models by key, and returns the groups that have more than one.
fn groups<'a, K: Ord>(keyed: impl Iterator<Item = (K, &'a LibraryEntry)>) -> Vec<Vec<&'a LibraryEntry>> {
    let mut groups = BTreeMap::<K, Vec<&LibraryEntry>>::new();
    for (key, model) in keyed {
        groups.entry(key).or_default().push(model);
    }
    groups.into_values().filter(|group| group.len() > 1).collect()
}

fn whole_file(path: &Path) -> Result<Stored> {
    let source = Locator::Local(path.into()).open()?;
    Ok(Stored { bytes: source.size(), source: source.into(), offset: 0, encoding: DType::U8.into() })
}

/// Returns the size of a file, and a hash of a few places in it.
fn sample(path: &Path) -> Result<(u64, u64)> {
    let file = whole_file(path)?;
    let mut bytes = Vec::new();
    for place in 1..=SAMPLES {
        let end = file.bytes / SAMPLES * place;
        bytes.extend_from_slice(&file.raw(end.saturating_sub(SAMPLE_BYTES)..end).about(path.display())?);
    }
    Ok((file.bytes, foldhash::fast::FixedState::default().hash_one(bytes)))
}

/// Divides `candidates` into sets of models that are the same.
fn equal_sets<'a>(candidates: &[&'a LibraryEntry], control: &Control) -> Result<Vec<Vec<&'a LibraryEntry>>> {
    let mut sets: Vec<Vec<&LibraryEntry>> = Vec::new();
    'candidates: for &model in candidates {
        for set in &mut sets {
            if are_linked(set[0], model) || have_same_bytes(set[0], model, control)? {
                set.push(model);
                continue 'candidates;
            }
        }
        sets.push(vec![model]);
    }
    Ok(sets)
}

fn are_linked(a: &LibraryEntry, b: &LibraryEntry) -> bool {
    files(a).iter().zip(files(b)).all(|(a, b)| same_file::is_same_file(a, b).unwrap_or(false))
}

fn have_same_bytes(a: &LibraryEntry, b: &LibraryEntry, control: &Control) -> Result<bool> {
    for (a, b) in files(a).iter().zip(files(b)) {
        let (a, b) = (whole_file(a)?, whole_file(b)?);
        if a.bytes != b.bytes {
            return Ok(false);
        }
        for start in (0..a.bytes).step_by(STEP as usize) {
            control.check()?;
            let end = a.bytes.min(start + STEP);
            if a.raw(start..end)? != b.raw(start..end)? {
                return Ok(false);
            }
            control.advance(end - start);
        }
        a.source.verify()?;
        b.source.verify()?;
    }
    Ok(true)
}
