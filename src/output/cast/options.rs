//! What a cast is asked to do.

use std::path::PathBuf;
use std::str::FromStr;

use crate::codec::{self, Overflow};
use crate::dtype::DType;
use crate::error::{Error, Result, bail};
use crate::output::model::Dialect;

#[derive(Debug, Clone, clap::Parser)]
pub struct CastOptions {
    /// The new type. PATTERN=TYPE gives some tensors another, and may be repeated; the last match wins
    #[arg(long, required = true, value_name = "[PATTERN=]TYPE")]
    pub to: Vec<Rule>,
    /// Cast only these tensors, and copy the others; may be repeated
    #[arg(short, long = "tensor", value_name = "PATTERN")]
    pub tensors: Vec<String>,
    /// The new file; its extension chooses safetensors or GGUF
    #[arg(short, long, value_name = "OUT", required_unless_present = "dry_run")]
    pub output: Option<PathBuf>,
    /// Report the size and the error, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// What becomes of a value that is too large [default: the cast stops]
    #[arg(long, ignore_case = true)]
    pub overflow: Option<Overflow>,
    /// Multiply by this before rounding
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = finite)]
    pub scale: Option<f64>,
    /// Round to the new type, but store the values in their own
    #[arg(long)]
    pub keep_type: bool,
    /// The library that must be able to read a safetensors file
    #[arg(long, ignore_case = true)]
    pub dialect: Option<Dialect>,
    /// Replace OUT if it exists
    #[arg(long)]
    pub force: bool,
}

fn finite(text: &str) -> Result<f64> {
    match text.trim().parse::<f64>() {
        Ok(value) if value.is_finite() => Ok(value),
        _ => bail!("`{text}` is not a finite number"),
    }
}

#[derive(Debug, Clone)]
pub struct Rule {
    pub pattern: Option<String>,
    pub dtype: DType,
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (pattern, name) =
            text.rsplit_once('=').map_or((None, text), |(pattern, name)| (Some(pattern), name));
        let dtype = name.parse()?;
        if !codec::can_encode(dtype) {
            bail!(
                "{dtype} can be read but not written; the block types to cast to are Q8_0, Q4_0 to \
                 Q5_1 and Q2_K to Q6_K"
            );
        }
        Ok(Self { pattern: pattern.map(Into::into), dtype })
    }
}
