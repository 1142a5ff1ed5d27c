//! The arguments of a cast that is first calibrated on a text with llama.cpp.

use std::path::PathBuf;
use std::sync::Arc;

use clap::ValueHint;

use super::cast::CastArguments;
use super::measure::chunk_count;
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::error::Result;
use crate::llama_cpp::{Calibration, EvaluationText};

// All the arguments of a cast, with those that calibrate it.
#[derive(Debug, Clone, clap::Parser)]
pub struct CalibratedCast {
    #[command(flatten)]
    pub cast: CastArguments,
    /// Make the importance matrix from this text, with llama-imatrix. With --size, also measure what an error costs
    /// in each part of this model
    #[arg(long, value_name = "TEXT", conflicts_with = "imatrix", value_hint = ValueHint::FilePath)]
    calibrate: Option<PathBuf>,
    /// Calibrate on at most this many chunks of 512 tokens [default: 64]
    #[arg(long, value_name = "N", requires = "calibrate", value_parser = chunk_count())]
    chunks: Option<u64>,
    /// Keep the importance matrix in this file, for --imatrix
    #[arg(long, value_name = "FILE", requires = "calibrate", value_hint = ValueHint::FilePath)]
    keep_imatrix: Option<PathBuf>,
}

impl CalibratedCast {
    /// Returns the calibration that must run before the cast of `source`, if one was asked for.
    pub fn calibration(&self, source: &Arc<Checkpoint>, control: &Control) -> Result<Option<Calibration>> {
        let Some(path) = &self.calibrate else { return Ok(None) };
        let text = EvaluationText::open(path, self.chunks)?;
        let kept = self.keep_imatrix.as_deref().filter(|_| !self.cast.dry_run);
        Calibration::plan(source, &self.cast.options()?, &text, kept, control).map(Some)
    }
}
