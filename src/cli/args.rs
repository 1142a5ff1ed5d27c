//! The command line.

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{Parser, Subcommand, ValueHint};

use super::{cast, check, diff, edit, export, linalg, list, meta, series, stats};
use crate::human;
use crate::request::reading::Reading;

const EXAMPLES: &str = "\
Examples:
  tenzr-tui --demo                             explore built-in models
  tenzr-tui model.gguf                         explore a file, a shard, an index or a folder
  tenzr-tui original/ model-Q4_K_M.gguf        is it the same model?
  tenzr-tui run/                               when did training go wrong, and where?
  tenzr-tui base/ adapter/                     what does this adapter change?
  tenzr-tui hf://HuggingFaceTB/SmolLM2-135M    explore a model without downloading it
  tenzr-tui check download/                    is it whole, and will it load?
  tenzr-tui cast model/ --size 4G -o m.gguf    a GGUF of that size, which llama.cpp runs

Exit status: 0 fine; 1 `diff` found a difference or `check` an error; 2 the job could not be done.";

/// Explore, compare, check and convert safetensors, GGUF and PyTorch models
#[derive(Parser)]
#[command(name = "tenzr-tui", version, after_help = EXAMPLES, max_term_width = 110)]
#[command(override_usage = "tenzr-tui [PATH]...\n       tenzr-tui <COMMAND> [OPTIONS] PATH...")]
pub struct Cli {
    /// Models to explore. Two are compared; more, or a training run's folder, make a series. With none, a
    /// file picker opens
    #[arg(value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub paths: Vec<OsString>,
    /// Explore two small models and a training run, all built in
    #[arg(long, conflicts_with = "paths")]
    pub demo: bool,
    /// An importance matrix that the explorer weighs errors by
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub imatrix: Option<OsString>,
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub reading: Reading,
}

impl Cli {
    /// The arguments of this process. Help, and a complaint about them, end it.
    pub fn of_process() -> Self {
        Self::try_parse().unwrap_or_else(|complaint| {
            let has_escapes =
                std::env::args_os().any(|word| word.to_string_lossy().contains(human::is_unprintable));
            if has_escapes && complaint.use_stderr() {
                // Clap quotes an argument as it is, and a shell glob can bring any file name here.
                _ = write!(io::stderr(), "{}", human::printable_lines(&complaint.to_string()));
                std::process::exit(complaint.exit_code());
            }
            complaint.exit()
        })
    }
}

/// Each command's arguments, help and examples are in its own file.
#[derive(Subcommand)]
pub enum Command {
    Ls(list::Request),
    Meta(meta::Request),
    Stats(stats::Request),
    Check(check::Request),
    Diff(diff::Request),
    Series(series::Request),
    Export(export::Request),
    Cast(cast::Request),
    Edit(edit::Request),
    Matvec(linalg::MatvecRequest),
    Spectrum(linalg::SpectrumRequest),
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  tenzr-tui completions bash > ~/.local/share/bash-completion/completions/tenzr-tui"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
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
