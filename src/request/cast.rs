//! The arguments of a cast.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::TypedValueParser;
use clap::{ArgGroup, ValueHint};

use super::reading::finite;
use super::writing::{byte_size, library, one_of};
use crate::codec::Overflow;
use crate::error::{Error, Result, bail};
use crate::output::cast::{CastGoal, CastOptions, TypeName, TypeRule};
use crate::output::model::{ModelDestination, OutputTarget, ReadingLibrary};

#[derive(Debug, Clone, clap::Parser)]
#[command(group(ArgGroup::new("types").required(true).multiple(true).args(["to", "like", "size"])))]
pub struct CastArguments {
    /// The new type, or a recipe such as Q4_K_M. PATTERN=TYPE sets the type of matching tensors, and may be repeated;
    /// the last match wins
    #[arg(long, value_name = "[PATTERN=]TYPE")]
    to: Vec<TypeArgument>,
    /// Give each tensor the type that it has in this model
    #[arg(long, value_name = "OTHER", conflicts_with = "size", value_hint = ValueHint::AnyPath)]
    like: Option<OsString>,
    /// Choose the mix that does least damage within this size, such as 4.2G or 3.9GiB
    #[arg(long, value_parser = byte_size)]
    size: Option<u64>,
    /// Cast only these tensors, and copy the others; may be repeated
    #[arg(short, long = "tensor", value_name = "PATTERN")]
    tensors: Vec<String>,
    /// A .safetensors or .gguf file, or a folder/ for a model that loads with its config and tokenizer
    #[arg(short, long, value_name = "OUT", required_unless_present = "dry_run")]
    output: Option<PathBuf>,
    /// Report the size and the error, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Replace OUT, or the model in it
    #[arg(long)]
    force: bool,
    /// The largest file, such as 5G: shards safetensors, and splits GGUF [default: a folder follows its source]
    #[arg(long, value_name = "SIZE", value_parser = byte_size)]
    shard_size: Option<u64>,
    /// Use one type for all tensors, instead of llama-quantize's mix of that name
    #[arg(long, conflicts_with_all = ["like", "size"])]
    pure: bool,
    /// An importance matrix from llama-imatrix, to guide the quantizer and weigh its errors
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    imatrix: Option<OsString>,
    /// Allow one block type to become another, which adds to the error
    #[arg(long)]
    requantize: bool,
    /// Write a transformers model's tensors to GGUF as they are, which llama.cpp cannot run
    #[arg(long)]
    keep_names: bool,
    /// Write a GGUF even if llama.cpp ignores one of the model's settings, such as a sliding window
    #[arg(long, conflicts_with = "keep_names")]
    approximate: bool,
    /// What to do with a value that is too large for the new type [default: the cast stops]
    #[arg(long, ignore_case = true, value_parser = overflow())]
    overflow: Option<Overflow>,
    /// Multiply the values by this factor before rounding
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = finite)]
    scale: Option<f64>,
    /// Round to the new type, but store the values in their own
    #[arg(long)]
    keep_type: bool,
    /// The library that must be able to read a safetensors file
    #[arg(long, ignore_case = true, value_parser = library())]
    dialect: Option<ReadingLibrary>,
}

impl CastArguments {
    pub fn options(&self) -> Result<CastOptions> {
        let general = self.to.iter().rfind(|to| to.pattern.is_none()).map(|to| CastGoal::Named(to.name));
        let mix = self.like.clone().map(CastGoal::Like).or(self.size.map(CastGoal::Size));
        if general.is_some() && mix.is_some() {
            bail!("--like and --size choose the types, so --to can only make exceptions: --to PATTERN=TYPE");
        }
        let goal = general.or(mix);
        if goal.is_none() && !self.tensors.is_empty() {
            bail!("-t needs a type to give its tensors: add --to TYPE");
        }
        let rule = |to: &TypeArgument| Some(TypeRule { pattern: to.pattern.clone()?, dtype: to.name.dtype });
        let site = self.output.as_deref().map(ModelDestination::at).unwrap_or_default();
        Ok(CastOptions {
            goal,
            rules: self.to.iter().filter_map(rule).collect(),
            tensors: self.tensors.clone(),
            is_pure: self.pure,
            importance: self.imatrix.clone(),
            may_requantize: self.requantize,
            keeps_names: self.keep_names,
            may_approximate: self.approximate,
            overflow: self.overflow,
            scale: self.scale,
            keeps_type: self.keep_type,
            library: self.dialect,
            costs: None,
            scans_values: true,
            other_inputs: Vec::new(),
            target: OutputTarget { site, shard_size: self.shard_size, force: self.force },
        })
    }
}

#[derive(Debug, Clone)]
struct TypeArgument {
    pattern: Option<String>,
    name: TypeName,
}

impl FromStr for TypeArgument {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.rsplit_once('=') {
            Some((pattern, name)) => Self { pattern: Some(pattern.into()), name: name.parse()? },
            None => Self { pattern: None, name: text.parse()? },
        })
    }
}

fn overflow() -> impl TypedValueParser<Value = Overflow> {
    one_of(vec![
        (Overflow::Saturate, "saturate", "The largest finite value"),
        (Overflow::Inf, "inf", "Infinity, in the types that have one"),
    ])
}
