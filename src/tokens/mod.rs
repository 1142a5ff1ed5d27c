//! Tokenizers and chat templates: running them, and checking, comparing and converting them by their results.
//!
//! A folder's tokenizer gives the ids that transformers gives, and a GGUF's those of llama.cpp. Both run on the
//! `tokenizers` library, with the rules that the atlas records for each class and each pre-tokenizer.

mod chat;
mod check;
mod compare;
mod convert;
mod llama_cpp;
mod pipeline;
mod probes;
mod scope;
mod template;
mod tokenizer;
mod transformers;
mod trial;

pub use crate::checkpoint::companions::tokenizer::Vocabulary;
pub use chat::Chat;
pub use check::{TokenizerFindings, check, gguf_loading_problems};
pub use compare::{Example, TokenizerComparison, TokenizerDifference, compare};
pub use convert::gguf_keys;
pub use scope::TextScope;
pub use template::{Syntax, Template, highlight};
pub use tokenizer::{BosAndEos, Special, Splitter, Tokenizer};
