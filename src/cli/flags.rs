//! Arguments that several commands share.

use std::ffi::OsString;
use std::sync::Arc;

use clap::{Args, ValueHint};

use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::request::reading::Reading;

#[derive(Args)]
pub struct Paths {
    /// A file, shards of one model, an index, a folder, hf://OWNER/REPO or a URL
    #[arg(required = true, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub paths: Vec<OsString>,
}

impl Paths {
    /// Opens the one model that the paths name, and prints its problems on standard error.
    pub fn open(&self, reading: &Reading) -> Result<Arc<Checkpoint>> {
        let checkpoint = self.open_quietly(reading)?;
        super::console::say_problems(&checkpoint.problems);
        Ok(checkpoint)
    }

    /// Opens the model without printing its problems, for a command that reports them itself.
    pub fn open_quietly(&self, reading: &Reading) -> Result<Arc<Checkpoint>> {
        reading.open_first(&self.paths).map(keep_until_exit)
    }
}

/// Leaks `checkpoint` on purpose. The system frees a large model at exit faster than its destructors would.
pub fn keep_until_exit(checkpoint: Checkpoint) -> Arc<Checkpoint> {
    let checkpoint = Arc::new(checkpoint);
    std::mem::forget(checkpoint.clone());
    checkpoint
}

#[derive(Args)]
pub struct Selection {
    /// A name, a word in names, a glob, dtype:Q4_K or size>10M; may be repeated, and !PATTERN takes away
    #[arg(short, long = "tensor", value_name = "PATTERN")]
    pub tensors: Vec<String>,
}

#[derive(Args, Clone, Copy)]
pub struct Style {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}
