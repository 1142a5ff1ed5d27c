//! What a weight does in its model, by llama.cpp's name for it.

use crate::checkpoint::Checkpoint;
use crate::description::{GGUF_EMBEDDING, GGUF_HEAD};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WeightRole {
    /// Gives the logits. A tied embedding does that too.
    Head,
    /// Only has its rows looked up.
    Embedding,
    Query,
    Key,
    /// Gives attention its values, alone or fused with the keys and queries.
    Value,
    AttentionOutput,
    Gate,
    Up,
    Down,
    Other,
}

/// Substrings of tensor names, with their roles. The first match wins.
const ROLES: [(&str, WeightRole); 10] = [
    ("attn_qkv.weight", WeightRole::Value),
    ("attn_qkv_gate.weight", WeightRole::Value),
    ("attn_kv_b.weight", WeightRole::Value),
    ("attn_v.weight", WeightRole::Value),
    ("attn_k.weight", WeightRole::Key),
    ("attn_q.weight", WeightRole::Query),
    ("attn_output.weight", WeightRole::AttentionOutput),
    ("ffn_up", WeightRole::Up),
    ("ffn_gate", WeightRole::Gate),
    ("ffn_down", WeightRole::Down),
];

impl WeightRole {
    pub fn of(model: &Checkpoint, name: &str) -> Self {
        if name == GGUF_HEAD {
            return Self::Head;
        }
        if name == GGUF_EMBEDDING || name == "per_layer_token_embd.weight" {
            return if model.named(GGUF_HEAD).is_empty() { Self::Head } else { Self::Embedding };
        }
        ROLES.iter().find(|(part, _)| name.contains(part)).map_or(Self::Other, |&(_, role)| role)
    }
}
