//! The command line.

use std::ffi::OsString;

use clap::{Args, Parser, Subcommand, ValueHint};

use super::flags::{Selection, Style};
use super::{cast, diff, linalg, stats};
use crate::checkpoint::Options;
use crate::output::export::ExportOptions;

const EXAMPLES: &str = "\
Examples:
  tenzr-tui --demo                            explore a built-in pair of models
  tenzr-tui model.gguf                        explore a file, a shard, an index or a folder
  tenzr-tui original/ model-Q4_K_M.gguf       compare two checkpoints
  tenzr-tui hf://HuggingFaceTB/SmolLM2-135M   explore a model without downloading it
  tenzr-tui check download/                   is it whole, and free of NaN?

Exit status: 0 fine; 1 `diff` found a difference or `check` an error; 2 the job could not be done.";

/// Explore, compare, cast and export safetensors and GGUF checkpoints
#[derive(Parser)]
#[command(name = "tenzr-tui", version, after_help = EXAMPLES, max_term_width = 110)]
#[command(override_usage = "tenzr-tui [PATH]...\n       tenzr-tui <COMMAND> [OPTIONS] PATH...")]
pub struct Cli {
    /// Models to explore; two are also compared. With none, a file picker opens
    #[arg(value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub paths: Vec<OsString>,
    /// Explore a built-in pair of small models
    #[arg(long, conflicts_with = "paths")]
    pub demo: bool,
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
pub struct Model {
    /// A file, shards of one model, an index, a folder, hf://OWNER/REPO or a URL
    #[arg(required = true, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub paths: Vec<OsString>,
}

#[derive(Subcommand)]
pub enum Command {
    /// List tensors with their types, shapes and offsets
    #[command(after_help = "Example:\n  tenzr-tui ls model.gguf -t 'blk.0.*'")]
    Ls {
        #[command(flatten)]
        model: Model,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        style: Style,
    },
    /// Show metadata, or the raw value of one key
    #[command(after_help = "Example:\n  tenzr-tui meta model.gguf tokenizer.chat_template")]
    #[command(override_usage = "tenzr-tui meta [OPTIONS] <PATH>... [KEY]")]
    Meta {
        #[command(flatten)]
        model: Model,
        #[command(flatten)]
        style: Style,
    },
    /// Give statistics, histograms and quantiles over every value
    #[command(
        after_help = "Example:\n  tenzr-tui stats model/ -t '*.down_proj.*' --hist 20 --quantiles 0.01,0.5,0.99"
    )]
    Stats {
        #[command(flatten)]
        model: Model,
        #[command(flatten)]
        request: stats::Request,
    },
    /// Find damage, NaN, infinities and zero rows
    #[command(after_help = "Example:\n  tenzr-tui check download/ && echo whole")]
    Check {
        #[command(flatten)]
        model: Model,
        #[command(flatten)]
        style: Style,
    },
    /// Compare two checkpoints, or a tensor with a dump, across formats
    #[command(after_help = "Examples:\n  tenzr-tui diff original/ model-Q4_K_M.gguf\n  \
        tenzr-tui diff model.safetensors kernel-output.txt -t w --rtol 1e-3")]
    Diff(diff::Request),
    /// Write tensors as text, npy, safetensors or GGUF
    #[command(after_help = "Examples:\n  tenzr-tui export model.gguf -t output_norm.weight\n  \
        tenzr-tui export model.gguf -t token_embd.weight --slice 0:8,-4: --format matrix\n  \
        tenzr-tui export model/ -t '*.layers.0.*' --format npy -o layer0/")]
    Export {
        #[command(flatten)]
        model: Model,
        #[command(flatten)]
        request: ExportOptions,
    },
    /// Write a model in other types, or show what that would cost
    #[command(after_help = "Examples:\n  tenzr-tui cast model/ --to F16 --dry-run\n  \
        tenzr-tui cast model.gguf --to Q4_K --to '*.ffn_down.*=Q6_K' -o small.gguf")]
    Cast {
        #[command(flatten)]
        model: Model,
        #[command(flatten)]
        request: cast::Request,
    },
    /// Multiply a matrix by vectors, as a reference for a kernel
    #[command(
        after_help = "Example:\n  tenzr-tui matvec model.gguf -t blk.0.attn_q.weight --input x.txt -o y.npy"
    )]
    Matvec {
        #[command(flatten)]
        model: Model,
        #[command(flatten)]
        request: linalg::MatvecRequest,
    },
    /// Give the leading singular values of a matrix or of a difference
    #[command(
        after_help = "Example:\n  tenzr-tui spectrum tuned/ --minus base/ -t '*.0.self_attn.q_proj.weight'"
    )]
    Spectrum {
        #[command(flatten)]
        model: Model,
        #[command(flatten)]
        request: linalg::SpectrumRequest,
    },
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  tenzr-tui completions bash > ~/.local/share/bash-completion/completions/tenzr-tui"
    )]
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    #[command(after_help = "Example:\n  tenzr-tui man > ~/.local/share/man/man1/tenzr-tui.1")]
    Man,
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_definitions_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
