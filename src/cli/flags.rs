//! Flags that several commands share.

use clap::Args;

#[derive(Args)]
pub struct Selection {
    /// A tensor's name, or a glob; may be repeated
    #[arg(short, long = "tensor", value_name = "PATTERN")]
    pub tensors: Vec<String>,
}

#[derive(Args, Clone, Copy)]
pub struct Style {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}
