//! `export`: tensors as text, npy, safetensors or GGUF.

use std::io::{self, IsTerminal};

use super::console;
use super::flags::Paths;
use crate::error::Result;
use crate::output::export::{Export, ExportOptions};
use crate::request::reading::Reading;
use crate::signals;

/// Write tensors as text, npy, safetensors or GGUF
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tenzr-tui export model.gguf -t output_norm.weight\n  \
    tenzr-tui export model.gguf -t token_embd.weight --slice 0:8,-4: --format matrix\n  \
    tenzr-tui export model/ -t '*.layers.0.*' --format npy -o layer0/")]
pub struct Request {
    #[command(flatten)]
    model: Paths,
    #[command(flatten)]
    options: ExportOptions,
}

pub fn run(Request { model, options }: &Request, reading: &Reading) -> Result<()> {
    let export = Export::plan(model.open(reading)?, options)?;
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
