//! `edit`: other names and metadata, with the same values.

use std::io::Write;

use super::flags::Paths;
use crate::error::{Result, bail};
use crate::request::reading::Reading;

/// Change names and metadata, and no value
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tenzr-tui edit model.gguf --set general.name=mine -o mine.gguf")]
pub struct Request {
    #[command(flatten)]
    model: Paths,
}

pub fn run(request: &Request, reading: &Reading, _: &mut impl Write) -> Result<()> {
    bail!("{}: no change was asked for", request.model.open(reading)?.address().display())
}
