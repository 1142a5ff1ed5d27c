//! The one writer: fills a plan's files on all cores, and commits all of them or none.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashSet;
use rayon::prelude::*;

use super::atomic::{Draft, Output, is_taken};
use super::backlog::{Backlog, Chunk};
use super::copy;
use super::destination::{Destination, Inputs, Snapshot, files_of, written_meanwhile};
use super::piece::Piece;
use super::plan::{Body, OnOverflow, Plan, PlannedFile, Replacing, TensorFile};
use crate::analysis::rounding::Loss;
use crate::compute::control::Control;
use crate::compute::spares::Spares;
use crate::display::human;
use crate::error::{About, Error, Remedy, Result, bail, refuse};
use crate::format::is_weights_name;
use crate::source::Locator;

/// Bytes of a side file that are copied at a time.
const SIDE_FILE_CHUNK: u64 = 4 << 20;

/// The result of writing or measuring a plan.
pub struct Written {
    /// The rounding error of each piece.
    pub losses: Vec<Loss>,
    /// The plan's notes, and what only writing could tell.
    pub notes: Vec<String>,
}

impl Plan {
    /// Returns the rounding error of each piece, without writing anything.
    pub fn measure(&self, control: &Control) -> Result<Written> {
        control.expect(self.input_bytes());
        let losses = self
            .pieces
            .par_iter()
            .with_max_len(1)
            .map(|piece| piece.measure(control))
            .collect::<Result<Vec<_>>>();
        self.source.verify()?;
        let losses = losses.about(self.source.address().display())?;
        Ok(Written { notes: self.notes_with(&losses), losses })
    }

    /// Fails if a file is in the way. Otherwise returns the files that writing would delete.
    pub fn check_destination(&self) -> Result<Vec<PathBuf>> {
        let new: HashSet<PathBuf> = self.paths().collect();
        let mut obsolete: Vec<PathBuf> = self.deleted.iter().map(|name| self.folder.join(name)).collect();
        obsolete.extend(self.old_models.iter().flat_map(|model| model.files_in(&self.folder)));
        obsolete.retain(|path| !new.contains(path) && is_taken(path));
        obsolete.sort();
        obsolete.dedup();
        if self.replacing == Replacing::TheSource {
            self.source.verify()?;
            // A file that the edit adds must still be absent, or it would replace one that it has not seen.
            let inputs = Inputs::new(self.source.files_read().into_iter());
            return match self.paths().find(|path| is_taken(path) && !inputs.contain(path)) {
                Some(path) => Err(written_meanwhile(&path)),
                None => Ok(obsolete),
            };
        }
        self.require_no_adapter_beside()?;
        let taken: Vec<PathBuf> =
            self.paths().filter(|path| is_taken(path)).chain(obsolete.clone()).collect();
        let Some(first) = taken.first() else { return Ok(obsolete) };
        let inputs = Inputs::new(self.inputs());
        for path in &taken {
            inputs.require_replaceable(path)?;
        }
        if self.replacing == Replacing::Nothing {
            return Err(Error::Exists(first.clone()));
        }
        Ok(obsolete)
    }

    /// Returns the destination for an extra file that goes with this output. It may replace a file only if the plan
    /// may.
    pub fn destination_beside(&self, path: &Path) -> Result<Destination> {
        let same_place = |own: PathBuf| std::path::absolute(own).ok() == std::path::absolute(path).ok();
        if self.paths().any(same_place) {
            bail!("{}: the model itself goes there", path.display());
        }
        Destination::sparing(path, self.replacing != Replacing::Nothing, self.inputs())
    }

    /// Fails if the output folder holds an adapter. transformers would apply it on top of the new model.
    fn require_no_adapter_beside(&self) -> Result<()> {
        let is_loaded = |file: &PlannedFile| {
            let name = file.name.to_string_lossy();
            name == "model.safetensors" || name == "model.safetensors.index.json"
        };
        let has = |name: &str| is_taken(&self.folder.join(name));
        let has_adapter =
            has("adapter_config.json") && (has("adapter_model.safetensors") || has("adapter_model.bin"));
        if self.has_destination && has_adapter && self.files.iter().any(is_loaded) {
            bail!(
                "{}: this folder holds an adapter, which transformers would apply on top of the new model. Write to \
                 another folder, or move the adapter out",
                Path::new(".").join(&self.folder).display()
            );
        }
        Ok(())
    }

    /// Returns an existing weight file whose owner and mode the new files should copy.
    fn old_weights(&self, obsolete: &[PathBuf]) -> Option<PathBuf> {
        if self.replacing == Replacing::TheSource {
            return self.source.inputs().next().map(Into::into);
        }
        let holds_weights = |path: &PathBuf| is_weights_name(&path.to_string_lossy()) && is_taken(path);
        self.paths().chain(obsolete.iter().cloned()).find(holds_weights)
    }

    fn inputs(&self) -> impl Iterator<Item = PathBuf> {
        let copied = self.files.iter().filter_map(|file| match &file.body {
            Body::Copy(Locator::Local(path)) => Some(path.clone()),
            _ => None,
        });
        files_of(&self.source).into_iter().chain(copied).chain(self.other_inputs.iter().cloned())
    }

    /// Writes and commits all files. On failure or cancellation, the old output is left intact and no new file remains.
    pub fn write(&self, control: &Control) -> Result<Written> {
        if !self.has_destination {
            refuse!(Remedy::NameOutput, "the new model has no name");
        }
        let obsolete = self.check_destination()?;
        let before = Snapshot::of(self.paths().chain(obsolete.iter().cloned()));
        control.expect(self.input_bytes());
        let mut draft = Draft::new(&self.folder)?;
        draft.template = self.old_weights(&obsolete);
        // Waiting for the disk would more than double what a copy costs. After a power cut a new copy is at
        // worst short, as one by `cp` is, and its source is still there.
        let replaces_files = || !obsolete.is_empty() || self.paths().any(|path| is_taken(&path));
        draft.is_synced = !self.is_a_copy || replaces_files();
        let writer = Writer {
            plan: self,
            control,
            will_be_refused: AtomicBool::new(false),
            spares: Spares::default(),
        };
        let write_file =
            |file: &PlannedFile| draft.write(&file.name, |output| writer.fill(&file.body, output));
        let losses = self.files.par_iter().map(write_file).collect::<Result<Vec<_>>>();
        // Verify first: if a mapped input was truncated, the write fails with a misleading error.
        self.source.verify()?;
        let losses = losses?.concat();
        if let Some(refusal) = self.refusal(&losses) {
            return Err(refusal).about(self.source.address().display());
        }
        control.check()?;
        draft.commit(self.replacing != Replacing::Nothing, &obsolete, || {
            self.source.verify()?;
            before.require_unchanged()?;
            // Another writer may have left shards under names that this plan does not use.
            match self.check_destination()?.iter().find(|path| !obsolete.contains(path)) {
                Some(path) => Err(written_meanwhile(path)),
                None => Ok(()),
            }
        })?;
        let mut notes = self.notes_with(&losses);
        if !obsolete.is_empty() {
            let paths = human::some_of(obsolete.iter().map(|path| path.display()), 4);
            notes.push(format!("deleted, as the new model has no use for them: {paths}"));
        }
        Ok(Written { losses, notes })
    }
}

struct Writer<'a> {
    plan: &'a Plan,
    control: &'a Control,
    /// Set once the plan is certain to be refused. The remaining tensors are then only measured, so that the error can
    /// name all that overflow.
    will_be_refused: AtomicBool,
    spares: Spares,
}

impl Writer<'_> {
    /// Writes `body` to `output`, and returns the rounding error of each of its pieces.
    fn fill(&self, body: &Body, output: &Output) -> Result<Vec<Loss>> {
        self.control.check()?;
        match body {
            Body::Tensors(file) => return self.fill_tensors(file, output),
            Body::Array(array, subject) => {
                array.write(self.control, &mut |bytes| output.append(bytes)).about(subject)?;
            }
            Body::Bytes(bytes) => output.append(bytes)?,
            Body::Copy(place) => self.copy(place, output)?,
        }
        Ok(Vec::new())
    }

    fn fill_tensors(&self, file: &TensorFile, output: &Output) -> Result<Vec<Loss>> {
        let pieces = &self.plan.pieces[file.pieces.clone()];
        if self.plan.is_a_copy
            && let Some(ranges) = copy::ranges(file, pieces)
        {
            copy::fill(file, &ranges, output, self.control)?;
            return Ok(vec![Loss::default(); pieces.len()]);
        }
        output.set_len(file.bytes)?;
        output.write_at(0, &file.header)?;
        let backlog = Backlog::new(|offset, bytes: &[u8]| output.write_at(offset, bytes));
        let fill =
            |(piece, &start)| self.fill_piece(piece, |offset, bytes| backlog.store(start + offset, bytes));
        let losses = pieces.par_iter().zip(&file.offsets).map(fill).collect::<Result<_>>();
        losses.about(self.plan.source.address().display())
    }

    fn fill_piece<'a>(
        &'a self,
        piece: &'a Piece,
        store: impl Fn(u64, Chunk<'a>) -> Result<()> + Sync,
    ) -> Result<Loss> {
        if self.will_be_refused.load(Ordering::Relaxed) {
            return piece.measure(self.control);
        }
        let loss =
            piece.fill(self.plan.inspects_copies, self.control, &self.spares, store).about(&piece.name)?;
        let overflows = loss.misfits.overflow > 0 && self.plan.on_overflow != OnOverflow::Proceed;
        if overflows || loss.misfits.nan > 0 {
            self.will_be_refused.store(true, Ordering::Relaxed);
        }
        Ok(loss)
    }

    fn copy(&self, place: &Locator, output: &Output) -> Result<()> {
        let source = place.open()?;
        let size = source.size();
        for start in (0..size).step_by(SIDE_FILE_CHUNK as usize) {
            self.control.check()?;
            output.append(&source.bytes(start..size.min(start + SIDE_FILE_CHUNK), size)?)?;
        }
        source.verify()
    }
}
