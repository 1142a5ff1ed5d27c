//! Tokenizers and chat templates: checking them, comparing them, and converting them for llama.cpp.

mod check;
mod compare;
mod convert;

pub use check::{Findings, check, gguf_loading_problems};
pub use compare::{Comparison, Difference, Example, compare};
pub use convert::gguf_keys;
