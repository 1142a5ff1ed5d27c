//! Arguments in, reports out.

mod args;
mod cast;
mod check;
mod console;
mod diff;
mod flags;
mod linalg;
mod list;
mod manual;
mod meta;
mod stats;
mod table;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser};

use args::{Cli, Command, Model};

use crate::checkpoint::{Checkpoint, demo};
use crate::error::{Error, Result, bail};
use crate::output::export::{Export, ExportOptions};
use crate::signals;

/// The outcome of a command that did its job.
#[derive(Clone, Copy, PartialEq)]
enum Finding {
    Fine = 0,
    /// A difference, or an error in the model.
    Fault = 1,
}

pub fn main() -> ExitCode {
    if std::env::args_os().any(|word| word.to_string_lossy().contains("://")) {
        // Threads mostly wait for a server, so even a small machine gains from several.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        _ = rayon::ThreadPoolBuilder::new().num_threads(cores.max(8)).build_global();
    }
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout());
    let outcome = run(Cli::parse(), &mut out);
    match unless_closed(out.flush().map_err(Into::into)).and(outcome) {
        Ok(finding) => (finding as u8).into(),
        Err(Error::ClosedPipe) => ExitCode::SUCCESS,
        Err(error) => {
            console::say("error", error);
            2.into()
        }
    }
}

/// A reader that has seen enough does not change what was found.
fn unless_closed(printed: Result<()>) -> Result<()> {
    printed.or_else(|error| if error == Error::ClosedPipe { Ok(()) } else { Err(error) })
}

fn run(cli: Cli, out: &mut impl Write) -> Result<Finding> {
    let options = &cli.options;
    let open = |model: Model| Checkpoint::open_one(&model.paths, options).map(keep_until_exit);
    let Some(command) = cli.command else {
        let addresses = if cli.demo { demo::ADDRESSES.map(Into::into).into() } else { cli.paths };
        if io::stdout().is_terminal() {
            crate::tui::explore(&addresses, options)?;
        } else if addresses.is_empty() {
            bail!("the explorer needs a terminal; name a model to list it, or see --help");
        } else {
            Checkpoint::open_all(&addresses, options)?
                .iter()
                .try_for_each(|model| list::table(model, &[], out))?;
        }
        return Ok(Finding::Fine);
    };
    if let Some(stray) = cli.paths.first() {
        bail!("the command comes first, and then {}", stray.display());
    }
    match command {
        Command::Check { model, style } => return check::run(open(model)?, style, out),
        Command::Diff(request) => return diff::run(&request, options, out),
        Command::Ls { model, selection, style } if style.json => {
            list::json(&*open(model)?, &selection.tensors, out)
        }
        Command::Ls { model, selection, .. } => list::table(&*open(model)?, &selection.tensors, out),
        Command::Meta { mut model, style } => {
            let key = meta::take_key(&mut model.paths);
            meta::run(&*open(model)?, key, style, out)
        }
        Command::Stats { model, request } => stats::run(&*open(model)?, &request, out),
        Command::Export { model, request } => export(open(model)?, &request),
        Command::Cast { model, request } => cast::run(open(model)?, &request, out),
        Command::Matvec { model, request } => linalg::matvec(&model.paths, options, &request),
        Command::Spectrum { model, request } => linalg::spectrum(open(model)?, &request, out),
        Command::Completions { shell } => manual::completions(Cli::command(), shell, out),
        Command::Man => manual::man(Cli::command(), out),
    }
    .map(|()| Finding::Fine)
}

/// The system frees a large model faster than its destructors would.
fn keep_until_exit(checkpoint: Checkpoint) -> Arc<Checkpoint> {
    let checkpoint = Arc::new(checkpoint);
    std::mem::forget(checkpoint.clone());
    checkpoint
}

fn export(checkpoint: Arc<Checkpoint>, options: &ExportOptions) -> Result<()> {
    let export = Export::plan(checkpoint, options)?;
    signals::on_termination(|| ())?;
    if options.output.is_none() && io::stdout().is_terminal() {
        // A bar would be drawn among the values.
        export.run(&Default::default())?;
    } else {
        console::with_progress(|control| export.run(control))?;
    }
    export.notes.iter().for_each(|note| console::say("note", note));
    Ok(())
}
