//! A model as a whole: what is wrong with it, how its settings differ from another's, and how llama.cpp holds it.

mod differences;
mod findings;
mod llama_cpp;

pub use differences::{SettingDifference, SettingsComparison, compare_settings, start_changes_base};
pub use findings::{against_settings, findings};
pub use llama_cpp::*;

pub use crate::description::{GGUF_EMBEDDING, GGUF_HEAD, has_gguf_names, is_transformers, unwrapped};
