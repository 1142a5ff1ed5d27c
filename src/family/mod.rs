//! What is known about families of models: their tensors, their settings, and how llama.cpp holds both.
//!
//! Each family is one table. Writing a model by that table is conversion, comparing with it is verification,
//! and holding a model's tensors to its shapes is a check.

mod check;
mod config;
mod convert;
mod differences;
mod mapping;
mod names;
mod orientation;
mod reading;
mod renamed;
mod rope;
mod rope_scaling;
mod settings;
mod step;
mod table;
mod tables;

pub use check::{problems, summary};
pub use config::{
    gguf_may_have_head, halves_share_embedding, has_tied_halves, has_tied_head, head_is_tied,
    is_transformers, token_tables,
};
pub use convert::{Converted, for_llama_cpp};
pub use differences::{SettingDifference, SettingsComparison, compare_settings, start_changes_base};
pub use mapping::{Link, Mapping, Target, Translator, mapping, vocabulary_step};
pub use names::{
    GGUF_EMBEDDING, GGUF_HEAD, block_of, has_gguf_names, is_embedding, is_head, is_in_stack,
    is_rebuilt_buffer, may_be_embedding, may_be_head, one_sided, row_tokens, runs_in_f32, unwrapped,
    without_family_prefix,
};
pub use orientation::{
    has_only_known_layers, has_transposed_experts, is_conv1d, is_packed_transposed,
    may_transpose_experts_on_load, plain_tensor,
};
pub use renamed::loaded_names;
pub use step::{LayoutStep, stacked};
