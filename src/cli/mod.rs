//! The command-line interface: parses the arguments, runs the command and prints its report.

mod args;
mod cast;
mod check;
mod console;
mod diff;
mod edit;
mod export;
mod extract;
mod failure;
mod flags;
mod groups;
mod library;
mod linalg;
mod list;
mod manual;
mod meta;
mod series;
mod stats;
mod summary;
mod table;
mod tokenize;

use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::CommandFactory;

use args::{Cli, Command};
use failure::Stdout;

use crate::checkpoint::demo;
use crate::display::human;
use crate::error::{Error, Result, bail};
use crate::request::reading::Reading;

/// The outcome of a command that did its job.
#[derive(Clone, Copy, PartialEq)]
enum Finding {
    Fine = 0,
    /// A difference, or an error in the model.
    Fault = 1,
}

/// The exit status of a command that failed.
const FAILURE_STATUS: u8 = 2;

/// Does what the command line asks, and reports an error if the job could not be done.
pub fn main() -> ExitCode {
    let is_remote = std::env::args_os().any(|word| word.to_string_lossy().contains("://"));
    if is_remote {
        _ = rayon::ThreadPoolBuilder::new().num_threads(crate::source::remote_threads()).build_global();
    }
    let mut out = BufWriter::with_capacity(1 << 16, Stdout::default());
    let cli = Cli::of_process();
    let outcome = if is_remote && cli.command.is_some() {
        console::with_wait_notes(|| run(cli, &mut out))
    } else {
        run(cli, &mut out)
    };
    match ignore_closed_pipe(out.flush().map_err(Into::into)).and(outcome) {
        Ok(finding) => ExitCode::from(finding as u8),
        Err(Error::ClosedPipe) => ExitCode::SUCCESS,
        Err(error) => {
            failure::report(&error, out.get_ref());
            ExitCode::from(FAILURE_STATUS)
        }
    }
}

/// Ignores a closed pipe, so that a reader such as `head` does not change the exit status.
fn ignore_closed_pipe(printed: Result<()>) -> Result<()> {
    match printed {
        Err(Error::ClosedPipe) => Ok(()),
        other => other,
    }
}

fn run(cli: Cli, out: &mut impl Write) -> Result<Finding> {
    let reading = &cli.reading;
    let Some(command) = cli.command else {
        refuse_mistaken_command(&cli.paths)?;
        let addresses = if cli.demo { demo::ADDRESSES.map(Into::into).into() } else { cli.paths };
        explore_or_list(&addresses, reading, cli.imatrix.as_deref(), out)?;
        return Ok(Finding::Fine);
    };
    if let Some(stray) = cli.paths.first() {
        bail!("the command comes first, and then {}", stray.display());
    }
    if cli.imatrix.is_some() {
        bail!("the command comes first, and then --imatrix");
    }
    match command {
        Command::Check(request) => return check::run(&request, reading, out),
        Command::Diff(request) => return diff::run(&request, reading, out),
        Command::Ls(request) => list::run(&request, reading, out)?,
        Command::Library(request) => library::run(&request, out)?,
        Command::Summary(request) => summary::run(&request, reading, out)?,
        Command::Meta(request) => meta::run(request, reading, out)?,
        Command::Stats(request) => stats::run(&request, reading, out)?,
        Command::Export(request) => export::run(&request, reading)?,
        Command::Cast(request) => cast::run(&request, reading, out)?,
        Command::Edit(request) => edit::run(&request, reading, out)?,
        Command::Extract(request) => extract::run(&request, reading, out)?,
        Command::Series(request) => series::run(&request, reading, out)?,
        Command::Tokenize(request) => tokenize::run(&request, reading, out)?,
        Command::Matvec(request) => linalg::matvec(&request, reading)?,
        Command::Spectrum(request) => linalg::spectrum(&request, reading, out)?,
        Command::Completions { shell } => manual::completions(Cli::command(), shell, out)?,
        Command::Man => manual::man(Cli::command(), out)?,
    }
    Ok(Finding::Fine)
}

/// Fails if the first path looks like a mistyped command. Otherwise `tenzr-tui list model.gguf` would report a missing
/// file named `list`.
fn refuse_mistaken_command(paths: &[OsString]) -> Result<()> {
    let [first, _, ..] = paths else { return Ok(()) };
    let word = first.to_string_lossy();
    if !word.chars().all(|c| c.is_ascii_alphabetic()) || Path::new(first).exists() {
        return Ok(());
    }
    let commands = Cli::command();
    let names = commands.get_subcommands().map(|command| command.get_name());
    bail!("`{word}` is neither a file nor a command. The commands are {}", human::joined(names, ", "))
}

fn explore_or_list(
    addresses: &[OsString],
    reading: &Reading,
    importance: Option<&OsStr>,
    out: &mut impl Write,
) -> Result<()> {
    let can_draw = io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    if can_draw {
        return crate::tui::explore(addresses, reading, importance);
    }
    if addresses.is_empty() {
        bail!(
            "the explorer needs a terminal that can move its cursor; name a model to list it, or see --help"
        );
    }
    for checkpoint in reading.open_all(addresses)? {
        list::table(&checkpoint, &[], out)?;
    }
    Ok(())
}
