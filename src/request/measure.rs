//! The arguments that ask llama.cpp to measure quality.

use std::path::{Path, PathBuf};

use crate::error::{Result, bail};
use crate::llama_cpp::EvaluationText;

#[derive(Debug, Clone, Default, clap::Parser)]
pub struct Measuring {
    /// Run llama-perplexity on this text, for the KL divergence, the same top tokens and the perplexity
    #[arg(long, value_name = "TEXT", value_hint = clap::ValueHint::FilePath)]
    measure: Option<PathBuf>,
    /// Read at most this many chunks of 512 tokens [default: 64]
    #[arg(long, value_name = "N", requires = "measure", value_parser = chunk_count())]
    chunks: Option<u64>,
}

impl Measuring {
    /// Opens the text, if one was named. It is an input, so it cannot also be the `report`.
    pub fn text(&self, report: Option<&Path>) -> Result<Option<EvaluationText>> {
        if let Some((text, report)) = self.measure.as_ref().zip(report)
            && same_file::is_same_file(text, report).unwrap_or(false)
        {
            bail!("{}: is an input, so it cannot be the output", report.display());
        }
        self.measure.as_deref().map(|path| EvaluationText::open(path, self.chunks)).transpose()
    }
}

pub(super) fn chunk_count() -> clap::builder::RangedU64ValueParser {
    clap::value_parser!(u64).range(1..=1_000_000)
}
