//! How models are opened, for every command and for the explorer.

use std::ffi::{OsStr, OsString};

use crate::checkpoint::{Checkpoint, Options};
use crate::dtype::DType;
use crate::error::Result;
use crate::human;
use crate::shape::{self, Shape};

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Reading")]
pub struct Reading {
    /// Show the stored parts of packed weights, not the weights that they encode
    #[arg(long, global = true)]
    pub raw: bool,
    /// The shape of a text or npy dump, such as 6x4
    #[arg(long, global = true, value_parser = shape::parse)]
    pub shape: Option<Shape>,
    /// The type to read a text or npy dump as
    #[arg(long, global = true, value_name = "TYPE")]
    pub dtype: Option<DType>,
}

impl Reading {
    pub fn options(&self) -> Options {
        Options { raw: self.raw, shape: self.shape.clone(), dtype: self.dtype }
    }

    /// Opens each model among `addresses`. The first is the command's first model.
    pub fn open_all(&self, addresses: &[OsString]) -> Result<Vec<Checkpoint>> {
        Checkpoint::open_all(addresses, &self.options())
    }

    /// Opens a command's first model, to which all of `addresses` must belong.
    pub fn open_first(&self, addresses: &[OsString]) -> Result<Checkpoint> {
        Checkpoint::open_one(addresses, &self.options())
    }

    /// Opens a model that is not the command's first.
    pub fn open_other(&self, address: &OsStr) -> Result<Checkpoint> {
        Checkpoint::open(address, &self.options())
    }
}

/// The flags that open `checkpoint` again, as it is, from its address.
pub fn flags_of(checkpoint: &Checkpoint) -> Vec<String> {
    let options = checkpoint.options();
    let mut flags = Vec::new();
    if options.raw {
        flags.push("--raw".into());
    }
    if let Some(shape) = &options.shape {
        flags.push(format!("--shape={}", human::joined(shape, "x")));
    }
    if let Some(dtype) = options.dtype {
        flags.push(format!("--dtype={dtype}"));
    }
    flags
}
