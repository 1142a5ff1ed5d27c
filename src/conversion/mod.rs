//! A transformers model as llama.cpp holds it, by the converter's half of the atlas.
//!
//! Writing a model by those facts is conversion, comparing with them is verification, and holding a GGUF to them
//! is a check.

mod card;
mod check;
mod convert;
mod deviation;
mod differences;
mod folder;
mod header;
mod keys;
mod limits;
mod loading;
mod mapping;
mod rope;
mod step;
mod translator;

pub use check::check_gguf;
pub use convert::{Converted, Fidelity, cast_types, for_llama_cpp, loses_settings};
pub use differences::{PairedSettings, settings_across_formats, settings_of_ggufs};
pub use mapping::{Link, Mapping, is_converted, mapping, vocabulary_step};
pub use step::{LayoutStep, lay_out, stacked};
pub use translator::{GgufTarget, Translator};

use crate::atlas::converter::Architecture;
use crate::checkpoint::Checkpoint;
use crate::description::{GGUF_HEAD, Place};
use crate::format::gguf;

/// Whether llama.cpp is known to use an `output.weight` in the architecture of this GGUF.
pub fn gguf_may_have_head(checkpoint: &Checkpoint) -> bool {
    let architecture = Architecture::of(checkpoint.metadata.text(gguf::ARCHITECTURE).unwrap_or_default());
    architecture.is_known() && !architecture.refused.contains(&GGUF_HEAD)
}

/// Whether llama.cpp adds or multiplies this tensor of a GGUF value by value, which ggml does only for F32.
pub fn runs_in_f32(name: &str) -> bool {
    name.ends_with("_norm.weight") || name.ends_with(".bias")
}

/// The layer of a tensor in a GGUF's main stack.
pub fn block_of(name: &str) -> Option<u64> {
    Place::of(name).layer.filter(|_| name.starts_with("blk."))
}
