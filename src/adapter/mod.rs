//! Low-rank adapters, as a view of their base.
//!
//! `naming` and `contents` say what an adapter holds, `placing` finds each part's weight in the base, and
//! `product` computes the rows that are asked for. Merging, comparing and every view then need no code of their own.

mod apply;
mod as_gguf;
mod change;
mod check;
mod contents;
mod diffusion;
mod dora;
mod experts;
mod factors;
mod layer;
mod loaded;
mod naming;
mod peft;
mod placing;
mod product;
mod side_files;
mod summary;
mod targets;
mod task;
mod tying;

pub use apply::{Applied, apply};
pub use as_gguf::as_gguf;
pub use check::problems;
pub use contents::is_adapter;
pub use naming::tree_name;
pub use summary::AdapterSummary;
