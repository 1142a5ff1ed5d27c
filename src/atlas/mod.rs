//! What other libraries do with each architecture, as data that `scripts/atlas` generates from them.

pub mod converter;
pub mod transformers;
