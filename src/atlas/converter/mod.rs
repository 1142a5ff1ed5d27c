//! What llama.cpp's converter makes of each architecture, and what llama.cpp needs of the result.
//!
//! `scripts/atlas/converter` generates the facts. `converter-overrides.txt` corrects them, and describes the format.

mod architecture;
mod conversion;
mod formula;
mod text;

pub use architecture::Architecture;
pub use conversion::{Conversion, GgufKey, GgufKeyType, Limit, Omission, TensorRule};
pub use formula::{KeyFormula, KeyScope};

/// The GGUF architecture of an mmproj file, which holds a vision or audio tower.
pub const PROJECTOR: &str = "clip";

/// The `model_type` and the GGUF architecture of every conversion.
pub fn conversions() -> impl Iterator<Item = (&'static str, &'static str)> {
    text::titles().filter_map(|title| title.strip_prefix("model ")?.split_once(' '))
}
