//! Scans a few neighbouring steps together, tensor by tensor.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::Series;
use super::figures::{self, BaseIs, TensorAtStep};
use super::table::{Progress, SeriesTable};
use crate::analysis::compare::{Comparison, Criteria, same_shape};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::description;
use crate::error::{About, Error, Result};
use crate::importance::Lookup;
use crate::tensor::Tensor;

/// A step that is open, with the place of its column.
pub(super) struct OpenStep {
    pub column: usize,
    pub checkpoint: Arc<Checkpoint>,
}

/// One tensor of a step, and the tensor that it is compared with.
struct PairedTensor {
    /// The step, or a view of it, such as the base with it if it is an adapter.
    model: Arc<Checkpoint>,
    entry: usize,
    name: String,
    tensor: Tensor,
    base: Option<Base>,
    /// How the two were laid out to match.
    transform: Option<String>,
}

/// The tensor that a step's tensor is compared with.
struct Base {
    /// The id of the model that it is from.
    model: u64,
    name: String,
    tensor: Tensor,
}

/// One tensor at the steps that have it.
#[derive(Default)]
struct Track {
    columns: Vec<usize>,
    links: Vec<TensorAtStep>,
    /// The sides of the last link, which show whether the next link's base was already read.
    last: Option<Sides>,
}

/// The checkpoints that a link reads, by their ids, and how it lays them out.
struct Sides {
    base: Option<u64>,
    own: u64,
    transform: Option<String>,
}

impl Series {
    /// Scans the steps of `batch`. `before` is the nearest earlier step that can be read.
    pub(super) fn scan_batch(
        &self,
        batch: &[OpenStep],
        before: Option<&OpenStep>,
        control: &Control,
    ) -> Result<()> {
        let mut tracks = BTreeMap::new();
        let mut before = before;
        for step in batch {
            match self.pair(self.base_after(before), &step.checkpoint, control) {
                Ok(pairs) => self.extend_tracks(&mut tracks, step, before, pairs),
                Err(Error::Cancelled) => return Err(Error::Cancelled),
                Err(cause) => self.table_mut().columns[step.column].mark_failed(cause.to_string()),
            }
            before = Some(step);
        }
        let tracks: Vec<(usize, Track)> = tracks.into_iter().collect();
        tracks
            .par_iter()
            .with_max_len(1)
            .try_for_each(|(row, track)| self.scan_track(*row, track, control))?;
        self.finish_batch(batch);
        Ok(())
    }

    /// Returns the model that the step after `before` is compared with.
    fn base_after<'a>(&'a self, before: Option<&'a OpenStep>) -> Option<&'a Arc<Checkpoint>> {
        self.inputs.reference.as_ref().or(before.map(|before| &before.checkpoint))
    }

    fn pair(
        &self,
        base: Option<&Arc<Checkpoint>>,
        own: &Arc<Checkpoint>,
        control: &Control,
    ) -> Result<Vec<PairedTensor>> {
        control.check()?;
        if let Some(matrix) = self.inputs.importance.as_ref().filter(|_| description::has_gguf_names(own)) {
            matrix.require_fit(own)?;
        }
        let Some(base) = base else {
            let alone = |entry: usize| {
                let name = own.entries[entry].name.to_string();
                Some(PairedTensor {
                    model: own.clone(),
                    entry,
                    name,
                    tensor: own.tensor(entry).ok()?,
                    base: None,
                    transform: None,
                })
            };
            return Ok((0..own.entries.len()).filter_map(alone).collect());
        };
        let mut comparison = Comparison::new([base.clone(), own.clone()], &Criteria::default())?;
        if comparison.can_search() {
            comparison = comparison.searched(&control.quiet())?;
        }
        let mut pairs = Vec::new();
        for pair in &comparison.pairs {
            let (Some(side), Some(Ok(tensor))) = (&pair.sides[1], comparison.tensor(pair, 1)) else {
                continue;
            };
            let base =
                comparison.tensor(pair, 0).and_then(Result::ok).filter(|base| same_shape(base, &tensor));
            let base =
                base.map(|tensor| Base { model: comparison.sides[0].id, name: pair.name().into(), tensor });
            pairs.push(PairedTensor {
                model: comparison.sides[1].clone(),
                entry: side.entries[0],
                name: side.name.clone(),
                tensor,
                base,
                transform: pair.transform(),
            });
        }
        Ok(pairs)
    }

    fn extend_tracks(
        &self,
        tracks: &mut BTreeMap<usize, Track>,
        step: &OpenStep,
        before: Option<&OpenStep>,
        pairs: Vec<PairedTensor>,
    ) {
        let own = &step.checkpoint;
        let base = self.base_after(before);
        let lookups = self
            .inputs
            .importance
            .as_ref()
            .zip(base)
            .map(|(matrix, base)| [matrix.lookup(own), matrix.lookup(base)]);
        let mut table = self.table_mut();
        let rows = rows_of(&mut table, before.filter(|_| self.inputs.reference.is_none()), &pairs);
        let renamed = rows.iter().zip(&pairs).filter(|&(&row, pair)| *table.rows[row].name != pair.name);
        let own_names = renamed.map(|(&row, pair)| (row, pair.name.clone())).collect();
        let column = &mut table.columns[step.column];
        column.own_names = own_names;
        column.base = base.map(|base| base.address().into());
        column.bytes = own.tensor_bytes();
        column.file_bytes = own.file_bytes();
        column.parameters = own.parameters();
        for (row, pair) in rows.into_iter().zip(pairs) {
            // A scan that was interrupted keeps what it had.
            if column.at(row).is_none() {
                let link = pair.link(lookups.as_ref());
                let base = pair.base.map(|base| base.model);
                let sides = Sides { base, own: pair.model.id, transform: pair.transform };
                tracks.entry(row).or_default().push(step.column, link, sides);
            }
        }
    }

    fn scan_track(&self, row: usize, track: &Track, control: &Control) -> Result<()> {
        let mut columns = track.columns.iter();
        for links in track.links.chunk_by(|a, b| a.own.len() == b.own.len()) {
            let found = match figures::measure(links, control) {
                Ok(all) => all.into_iter().map(Ok).collect(),
                Err(Error::Cancelled) => return Err(Error::Cancelled),
                Err(_) => measure_each(links, control),
            };
            let mut table = self.table_mut();
            let name = table.rows[row].name.clone();
            for (figures, &column) in found.into_iter().zip(&mut columns) {
                let column = &mut table.columns[column];
                match figures.about(&name) {
                    Ok(figures) if column.progress == Progress::Waiting => column.set(row, figures),
                    Ok(_) => {}
                    Err(Error::Cancelled) => return Err(Error::Cancelled),
                    Err(cause) => column.mark_failed(cause.to_string()),
                }
            }
        }
        Ok(())
    }

    /// Marks the steps of `batch` as scanned, or as failed if their files changed since they were opened.
    fn finish_batch(&self, batch: &[OpenStep]) {
        let changed: Vec<Option<Error>> = batch.iter().map(|step| step.checkpoint.verify().err()).collect();
        let mut table = self.table_mut();
        let mut follows_a_failed_step = false;
        for (step, cause) in batch.iter().zip(changed) {
            let column = &mut table.columns[step.column];
            if let Some(cause) = cause {
                column.mark_failed(cause.to_string());
            }
            let has_failed = column.trouble().is_some();
            if follows_a_failed_step && self.inputs.reference.is_none() && !has_failed {
                // Its changes were measured from values that cannot be trusted, so it will be scanned again.
                column.figures.clear();
            } else if !has_failed {
                column.progress = Progress::Scanned;
            }
            follows_a_failed_step = has_failed;
        }
    }
}

/// Measures each link separately after a read has failed, so that the failure is assigned to the right step.
fn measure_each(links: &[TensorAtStep], control: &Control) -> Vec<Result<figures::StepFigures>> {
    let quiet = control.quiet();
    let measure = |link: &TensorAtStep, base: Option<Tensor>| {
        let alone = TensorAtStep {
            own: link.own.clone(),
            base,
            base_is: BaseIs::Unread,
            importance: link.importance.clone(),
        };
        Ok(figures::measure(&[alone], &quiet)?[0])
    };
    links
        .iter()
        .map(|link| measure(link, link.base.clone()).or_else(|_: Error| measure(link, None)))
        .collect()
}

/// Returns the row of each pair: that of its base, unless another pair of this step has taken it.
fn rows_of(table: &mut SeriesTable, before: Option<&OpenStep>, pairs: &[PairedTensor]) -> Vec<usize> {
    let names_before = before.iter().flat_map(|before| &table.columns[before.column].own_names);
    let renamed_before: HashMap<String, usize> =
        names_before.map(|(&row, name)| (name.clone(), row)).collect();
    let mut taken = HashSet::default();
    let mut rows = Vec::new();
    for pair in pairs {
        let entry = &pair.model.entries[pair.entry];
        let name = pair.base.as_ref().map_or(&pair.name, |base| &base.name);
        let mut row = renamed_before.get(name).copied().unwrap_or_else(|| table.row_for(name, entry));
        if taken.contains(&row) {
            row = table.row_for(&pair.name, entry);
        }
        taken.insert(row);
        rows.push(row);
    }
    rows
}

impl PairedTensor {
    /// Builds this tensor's link. `lookups` are the importance lookups for its own model and for the base.
    fn link(&self, lookups: Option<&[Lookup; 2]>) -> TensorAtStep {
        let importance = lookups.zip(self.base.as_ref()).and_then(|([own, other], base)| {
            let shape = base.tensor.shape();
            own.of(&self.name, shape).or_else(|| other.of(&base.name, shape))
        });
        let base = self.base.as_ref().map(|base| base.tensor.clone());
        TensorAtStep { own: self.tensor.clone(), base, base_is: BaseIs::Unread, importance }
    }
}

impl Track {
    fn push(&mut self, column: usize, mut link: TensorAtStep, sides: Sides) {
        let is_as_long = self.links.last().is_some_and(|last| last.own.len() == link.own.len());
        if let Some(last) = self.last.as_ref().filter(|_| is_as_long && sides.base.is_some()) {
            if sides.base == Some(last.own) && sides.transform.is_none() && last.transform.is_none() {
                link.base_is = BaseIs::LastOwn;
            } else if sides.base == last.base && sides.transform == last.transform {
                link.base_is = BaseIs::LastBase;
            }
        }
        self.last = Some(sides);
        self.columns.push(column);
        self.links.push(link);
    }
}
