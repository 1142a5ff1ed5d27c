//! `export`: tensors as text, npy, safetensors or GGUF.

use std::io::{self, IsTerminal};

use super::console;
use super::flags::Paths;
use crate::compute::control::Control;
use crate::engine::signals;
use crate::error::Result;
use crate::output::export::Export;
use crate::request::export::ExportArguments;
use crate::request::reading::Reading;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tenzr-tui export model.gguf -t output_norm.weight\n  \
    tenzr-tui export model.gguf -t token_embd.weight --slice 0:8,-4: --format matrix\n  \
    tenzr-tui export model/ -t '*.layers.0.*' --format npy -o layer0/")]
pub struct ExportCommand {
    #[command(flatten)]
    model: Paths,
    #[command(flatten)]
    arguments: ExportArguments,
}

pub fn run(ExportCommand { model, arguments }: &ExportCommand, reading: &Reading) -> Result<()> {
    let options = arguments.options();
    let export = Export::plan(&model.open(reading)?, &options, &Control::default())?;
    signals::on_termination(|| ())?;
    let notes = if export.is_printed && io::stdout().is_terminal() {
        // A bar would be drawn among the values.
        export.run(&Control::default())?
    } else {
        console::with_progress(|control| export.run(control))?
    };
    for note in notes {
        console::say("note", note);
    }
    Ok(())
}
