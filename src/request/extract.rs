//! The arguments of an extraction.

use std::path::PathBuf;

use crate::output::extract::ExtractOptions;

#[derive(Debug, Clone, clap::Parser)]
pub struct ExtractArguments {
    /// The rank of the factors
    #[arg(long, value_name = "R", value_parser = clap::value_parser!(u32).range(1..))]
    rank: u32,
    /// Only these tensors of the fine-tune; may be repeated, and !PATTERN takes away
    #[arg(short, long = "tensor", value_name = "PATTERN")]
    tensors: Vec<String>,
    /// The folder to write the adapter to
    #[arg(short, long, value_name = "ADAPTER", required_unless_present = "dry_run")]
    output: Option<PathBuf>,
    /// Report what the adapter would keep, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Replace the adapter in that folder
    #[arg(long)]
    force: bool,
}

impl ExtractArguments {
    pub fn options(&self) -> ExtractOptions {
        let folder = self.output.clone();
        ExtractOptions { rank: self.rank as usize, tensors: self.tensors.clone(), folder, force: self.force }
    }
}
