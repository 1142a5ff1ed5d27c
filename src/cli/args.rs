//! The command line.

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{Parser, Subcommand, ValueHint};

use super::{
    cast, check, diff, edit, export, extract, library, linalg, list, meta, series, stats, summary, tokenize,
};
use crate::display::human;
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
    /// Models to explore. Two are compared; more, or a training run's folder, make a series. With none, the
    /// library opens
    #[arg(value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub paths: Vec<OsString>,
    /// Explore four small models and a training run, all built in
    #[arg(long, conflicts_with = "paths")]
    pub demo: bool,
    /// An importance matrix, which the explorer uses to weight errors
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub imatrix: Option<OsString>,
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub reading: Reading,
}

impl Cli {
    /// Parses the arguments of this process. Exits after printing help or a usage error.
    pub fn of_process() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            if error.use_stderr() {
                let text = error.to_string();
                let cause = text.split("\n\n").next().unwrap_or_default();
                super::failure::print_json_if_asked(cause.trim_start_matches("error: "));
            }
            let has_escapes =
                std::env::args_os().any(|word| word.to_string_lossy().contains(human::is_unprintable));
            if has_escapes && error.use_stderr() {
                // Clap quotes an argument as it is, and a shell glob can bring any file name here.
                _ = write!(io::stderr(), "{}", human::printable_lines(&error.to_string()));
                std::process::exit(error.exit_code());
            }
            error.exit()
        })
    }
}

/// Each command's arguments and examples are in its own file. They are built only for the command that runs. Do not put
/// a doc comment on an argument struct: it would replace the summary that is given here.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show the parts of a model, its parameters and the memory that it takes
    Summary(summary::SummaryCommand),
    /// List tensors with their types, shapes and offsets
    Ls(list::ListCommand),
    /// List the models under folders, or in the stores of Hugging Face, Ollama and LM Studio
    Library(library::LibraryCommand),
    /// Show metadata, or the raw value of one key
    Meta(meta::MetaCommand),
    /// Compute statistics, histograms, quantiles and row norms over every value
    Stats(stats::StatsCommand),
    /// Find damage, NaN, outliers, and whatever would keep a model from loading
    Check(check::CheckCommand),
    /// Compare two checkpoints, or a tensor with a dump, across formats
    Diff(diff::DiffCommand),
    /// Follow every tensor through a training run, or compare several models with a reference
    Series(series::SeriesCommand),
    /// Write tensors as text, npy, safetensors or GGUF
    Export(export::ExportCommand),
    /// Write a model in other types, or show what that would cost
    Cast(cast::CastCommand),
    /// Rename or drop tensors and change metadata, leaving all values as they are
    Edit(edit::EditCommand),
    /// Split a text or a chat into tokens, as transformers or llama.cpp does
    Tokenize(tokenize::TokenizeCommand),
    /// Save the change from a base to its fine-tune as a PEFT adapter
    Extract(extract::ExtractCommand),
    /// Multiply a matrix by vectors, as a reference for a kernel
    Matvec(linalg::MatvecRequest),
    /// Give the leading singular values of a matrix or of a difference
    Spectrum(linalg::SpectrumRequest),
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
    use clap::CommandFactory;

    use super::Cli;

    #[test]
    fn the_definitions_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn a_commands_help_opens_with_its_summary() {
        let mut built = Cli::command();
        built.build();
        for (listed, built) in Cli::command().get_subcommands().zip(built.get_subcommands()) {
            assert_eq!(listed.get_about(), built.get_about());
        }
    }
}
