//! What transformers makes of a folder: the settings that it derives from `config.json`, the tensors that it builds
//! for them, and where its loader puts each tensor of a file.
//!
//! `scripts/atlas/transformers` reads these facts from the library's source. Shapes and conditions are formulas of
//! the settings, and a formula's value may be unknown. What is unknown is never reported as a fault.

mod blueprint;
mod entries;
mod evaluate;
mod formula;
mod loader;
mod operations;
mod pattern;
mod settings;
mod store;
mod value;

pub use blueprint::{Blueprint, Lengths, Slot, Submodel};
pub use entries::{Axis, Common, LayerKind, LoaderStep, Projection, Sublayer, WordMeaning};
pub use loader::{Fusion, Loader, Placement};
pub use settings::{Settings, generation_objections};
pub use store::{common, has_class, word};
pub use value::Value;
