//! The tensors and limits that several families share.

use crate::error::{Result, bail};
use crate::family::settings::Dim::*;
use crate::family::settings::{Settings, key};
use crate::family::table::Layers::{Dense, WithExperts};
use crate::family::table::{Conversion, Rule, spelling, tensor};

pub const EMBEDDING: Rule =
    tensor("embed_tokens", "token_embd", &[Tokens, Width]).changed(Conversion::Vocabulary);
pub const HEAD: Rule = tensor("lm_head", "output", &[Tokens, Width]).changed(Conversion::Vocabulary);
pub const LAST_NORM: Rule = tensor("norm", "output_norm", &[Width]);
pub const ATTENTION_NORM: Rule = tensor("layers.#.input_layernorm", "blk.#.attn_norm", &[Width]);
pub const FORWARD_NORM: Rule = tensor("layers.#.post_attention_layernorm", "blk.#.ffn_norm", &[Width]);
pub const QUERY_NORM: Rule = tensor("layers.#.self_attn.q_norm", "blk.#.attn_q_norm", &[OneHead]);
pub const KEY_NORM: Rule = tensor("layers.#.self_attn.k_norm", "blk.#.attn_k_norm", &[OneHead]);
pub const QUERY: Rule = tensor("layers.#.self_attn.q_proj", "blk.#.attn_q", &[Queries, Width]);
pub const KEY: Rule = tensor("layers.#.self_attn.k_proj", "blk.#.attn_k", &[Keys, Width]);
pub const VALUE: Rule = tensor("layers.#.self_attn.v_proj", "blk.#.attn_v", &[Keys, Width]);
pub const OUTPUT: Rule = tensor("layers.#.self_attn.o_proj", "blk.#.attn_output", &[Width, Queries]);
pub const GATE: Rule = tensor("layers.#.mlp.gate_proj", "blk.#.ffn_gate", &[Inner, Width]).only_in(Dense);
pub const UP: Rule = tensor("layers.#.mlp.up_proj", "blk.#.ffn_up", &[Inner, Width]).only_in(Dense);
pub const DOWN: Rule = tensor("layers.#.mlp.down_proj", "blk.#.ffn_down", &[Width, Inner]).only_in(Dense);

/// What lies around the attention and the feed-forward network of most decoders.
pub const FRAME: &[Rule] = &[EMBEDDING, HEAD, LAST_NORM, ATTENTION_NORM, FORWARD_NORM];

pub const EXPERTS: &[Rule] = &[
    tensor("layers.#.mlp.gate", "blk.#.ffn_gate_inp", &[Experts, Width]).only_in(WithExperts),
    tensor("layers.#.mlp.experts.#.gate_proj", "blk.#.ffn_gate_exps", &[Experts, ExpertInner, Width])
        .only_in(WithExperts),
    tensor("layers.#.mlp.experts.#.up_proj", "blk.#.ffn_up_exps", &[Experts, ExpertInner, Width])
        .only_in(WithExperts),
    tensor("layers.#.mlp.experts.#.down_proj", "blk.#.ffn_down_exps", &[Experts, Width, ExpertInner])
        .only_in(WithExperts),
];

/// Mixtral's names for the same.
pub const NUMBERED_EXPERTS: &[Rule] = &[
    spelling("layers.#.block_sparse_moe.gate", "blk.#.ffn_gate_inp"),
    spelling("layers.#.block_sparse_moe.experts.#.w1", "blk.#.ffn_gate_exps"),
    spelling("layers.#.block_sparse_moe.experts.#.w2", "blk.#.ffn_down_exps"),
    spelling("layers.#.block_sparse_moe.experts.#.w3", "blk.#.ffn_up_exps"),
];

/// The experts of a layer in two tensors, as transformers 5 holds them.
pub const FUSED_EXPERTS: &[Rule] = &[
    spelling("layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_exps").changed(Conversion::Half(0)),
    spelling("layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_up_exps").changed(Conversion::Half(1)),
    spelling("layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_up_exps"),
    spelling("layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps"),
];

/// For the families whose heads llama.cpp takes to divide the width between them.
pub fn require_even_heads(settings: &Settings) -> Result<()> {
    if settings.dim(Queries) != settings.dim(Width) {
        bail!("llama.cpp needs `head_dim` times the number of heads to be `hidden_size` in this family");
    }
    Ok(())
}

/// The sliding window, if there is one that is shorter than the context.
pub fn narrowing_window(settings: &Settings) -> Option<u64> {
    let context = settings.count(key::CONTEXT)?;
    settings.count(key::WINDOW).filter(|window| (1..context).contains(window))
}

/// For the families whose published models have a window that llama.cpp does without.
pub fn note_unused_window(settings: &Settings, notes: &mut Vec<String>) {
    if let Some(window) = narrowing_window(settings) {
        notes.push(format!(
            "llama.cpp has no sliding window for this family, so it differs from transformers past {window} tokens"
        ));
    }
}
