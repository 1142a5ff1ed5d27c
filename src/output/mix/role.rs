//! What a weight does in its model, by llama.cpp's name for it.

use crate::checkpoint::Checkpoint;
use crate::family::{GGUF_EMBEDDING, GGUF_HEAD};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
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

/// Parts of names. The first that matches wins.
const ROLES: [(&str, Role); 10] = [
    ("attn_qkv.weight", Role::Value),
    ("attn_qkv_gate.weight", Role::Value),
    ("attn_kv_b.weight", Role::Value),
    ("attn_v.weight", Role::Value),
    ("attn_k.weight", Role::Key),
    ("attn_q.weight", Role::Query),
    ("attn_output.weight", Role::AttentionOutput),
    ("ffn_up", Role::Up),
    ("ffn_gate", Role::Gate),
    ("ffn_down", Role::Down),
];

impl Role {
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
