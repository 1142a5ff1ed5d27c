//! Everything that is written.
//!
//! A cast, an edit and an export only build a [`Plan`]: files, and the tensors or bytes that fill them. The plan
//! is then measured, or written and committed whole.

pub mod array;
mod atomic;
mod backlog;
pub mod cast;
mod copy;
mod destination;
pub mod edit;
pub mod export;
pub mod extract;
mod file_names;
pub mod groups;
pub mod header;
pub mod image;
pub mod json;
pub mod mix;
pub mod model;
mod model_format;
mod old_model;
mod ownership;
mod piece;
mod plan;
pub mod report;
mod scratch;
pub mod series;
pub mod sheet;
mod short_floats;
mod summary;
mod write;

pub use atomic::abandon_drafts;
pub use destination::{Destination, names_a_folder};
pub use file_names::FileNames;
pub use piece::{Filling, Piece};
pub use plan::Plan;
pub use scratch::Scratch;
pub use write::Written;
