//! How models are opened, for every command and for the explorer.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use crate::adapter::{self, Applied};
use crate::checkpoint::{Checkpoint, Options};
use crate::description::optimizer;
use crate::display::human;
use crate::dtype::DType;
use crate::error::{Result, bail};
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
    /// Apply a LoRA adapter to the first model: a PEFT folder, or a kohya, diffusers or GGUF file
    #[arg(long, global = true, value_name = "ADAPTER", value_hint = clap::ValueHint::AnyPath)]
    pub lora: Option<OsString>,
    /// How strongly the adapter applies [default: 1]
    #[arg(long, global = true, value_name = "X", allow_negative_numbers = true, value_parser = finite)]
    pub lora_scale: Option<f64>,
}

pub(super) fn finite(text: &str) -> Result<f64> {
    match text.trim().parse::<f64>() {
        Ok(value) if value.is_finite() => Ok(value),
        _ => bail!("`{text}` is not a finite number, such as 0.7"),
    }
}

impl Reading {
    pub fn options(&self) -> Options {
        Options { raw: self.raw, shape: self.shape.clone(), dtype: self.dtype }
    }

    /// Opens each model among `addresses`. `--lora` applies only to the first.
    pub fn open_all(&self, addresses: &[OsString]) -> Result<Vec<Checkpoint>> {
        let mut all = Vec::from_iter(
            Checkpoint::open_all(addresses, &self.options())?.into_iter().map(optimizer::named),
        );
        if !all.is_empty() {
            let first = self.adapted(all.remove(0))?;
            all.insert(0, first);
        }
        Ok(all)
    }

    /// Opens a command's first model, to which all of `addresses` must belong.
    pub fn open_first(&self, addresses: &[OsString]) -> Result<Checkpoint> {
        self.adapted(optimizer::named(Checkpoint::open_one(addresses, &self.options())?))
    }

    /// Opens a model that is not the command's first.
    pub fn open_other(&self, address: &OsStr) -> Result<Checkpoint> {
        optimizer::open(address, &self.options())
    }

    /// Returns the scale of an adapter, whether `--lora` names it or it is the second model of a comparison.
    pub fn adapter_scale(&self) -> f64 {
        self.lora_scale.unwrap_or(1.0)
    }

    /// Fails if the LoRA flags cannot apply to a series. A series opens its own steps, so an adapter can apply only to
    /// its reference.
    pub fn require_fit_for_series(&self, has_reference: bool) -> Result<()> {
        if self.lora.is_some() && !has_reference {
            bail!(
                "in a series, --lora applies to the reference; name one with `tenzr-tui series … --against MODEL`"
            );
        }
        if self.lora.is_none() && self.lora_scale.is_some() {
            bail!("in a series, --lora-scale applies only to the adapter that --lora names");
        }
        Ok(())
    }

    fn adapted(&self, base: Checkpoint) -> Result<Checkpoint> {
        let Some(address) = &self.lora else { return Ok(base) };
        let adapter = Checkpoint::open(address, &Options::default())?;
        adapter::apply(&Arc::new(base), &Arc::new(adapter), self.adapter_scale())
    }
}

/// Returns the flags that reopen `checkpoint` in the same way from its address.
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
    if let Some((Applied { adapter, scale, .. }, _)) = checkpoint.derivation() {
        flags.push(format!("--lora={}", adapter.address().display()));
        if *scale != 1.0 {
            flags.push(format!("--lora-scale={scale}"));
        }
    }
    flags
}
