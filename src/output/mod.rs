//! Everything that is written: exports, casts and reports, each through an atomic file.

pub mod array;
mod atomic;
pub mod cast;
pub mod export;
mod file_names;
pub mod image;
pub mod json;
pub mod mix;
pub mod model;
pub mod report;
mod short_floats;

pub use atomic::{Destination, abandon_drafts};
pub use file_names::FileNames;
