//! The model that the trials of a calibration run: a split GGUF with a file for each band of weights.
//!
//! Each band also has a spare file, in which it is quantized. A trial only exchanges some files, however large the
//! model is.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use crate::compute::control::Control;
use crate::dtype::DType;
use crate::error::Result;
use crate::output::Plan;
use crate::output::mix::Band;

pub(super) struct TrialModel<'a> {
    scratch: &'a Path,
    control: &'a Control,
    band_of: HashMap<&'a str, usize>,
    /// For each band, the type of its spare file, once that is written.
    spare_types: Vec<Option<DType>>,
}

impl<'a> TrialModel<'a> {
    /// Writes the model that `exact` plans.
    pub fn write(exact: &Plan, bands: &'a [Band], scratch: &'a Path, control: &'a Control) -> Result<Self> {
        let band_of = (bands.iter().enumerate())
            .flat_map(|(index, band)| band.names.iter().map(move |name| (&**name, index)))
            .collect();
        let model = Self { scratch, control, band_of, spare_types: vec![None; bands.len()] };
        for band in (0..bands.len()).map(Some).chain([None]) {
            model.write_file(exact, band, &model.in_use(band))?;
        }
        Ok(model)
    }

    /// Returns the file to give to llama.cpp.
    pub fn path(&self) -> PathBuf {
        self.in_use(None)
    }

    /// Makes the spare files of `bands` those of `quantized`, which is a cast to `dtype`. Returns the weights that it
    /// quantizes there, each with the type that it gets.
    pub fn prepare(
        &mut self,
        bands: Range<usize>,
        dtype: DType,
        quantized: &Plan,
    ) -> Result<Vec<(String, DType)>> {
        for band in bands.clone() {
            match self.spare_types[band].replace(dtype) {
                Some(written) if written == dtype => continue,
                Some(_) => fs::remove_file(self.spare(band))?,
                None => {}
            }
            self.write_file(quantized, Some(band), &self.spare(band))?;
        }
        let is_tried = |name: &str| self.band_of.get(name).is_some_and(|band| bands.contains(band));
        let tried = quantized.pieces.iter().filter(|piece| piece.is_quantized() && is_tried(&piece.name));
        Ok(tried.map(|piece| (piece.name.to_string(), piece.encoding().dtype)).collect())
    }

    /// Swaps the file in use and the spare file of each of `bands`.
    pub fn exchange(&self, bands: Range<usize>) -> Result<()> {
        let aside = self.scratch.join("aside");
        for band in bands {
            fs::rename(self.in_use(Some(band)), &aside)?;
            fs::rename(self.spare(band), self.in_use(Some(band)))?;
            fs::rename(&aside, self.spare(band))?;
        }
        Ok(())
    }

    /// Writes the tensors of `band`, or those that are in none.
    fn write_file(&self, plan: &Plan, band: Option<usize>, path: &Path) -> Result<()> {
        let part = plan.part(path, part_of(band), self.parts(), |piece| {
            self.band_of.get(&*piece.name).copied() == band
        })?;
        part.write(self.control).map(drop)
    }

    fn parts(&self) -> usize {
        1 + self.spare_types.len()
    }

    /// Returns the path from which llama.cpp loads `band`.
    fn in_use(&self, band: Option<usize>) -> PathBuf {
        self.scratch.join(format!("trial-{:05}-of-{:05}.gguf", part_of(band) + 1, self.parts()))
    }

    fn spare(&self, band: usize) -> PathBuf {
        self.in_use(Some(band)).with_extension("spare")
    }
}

/// The first part holds the metadata, and the tensors that no trial changes.
fn part_of(band: Option<usize>) -> usize {
    band.map_or(0, |band| band + 1)
}
