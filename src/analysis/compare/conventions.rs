//! How llama.cpp's converter names and lays out the tensors of each family. A new family is a few rows.

/// What the converter does to the values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Op {
    Keep,
    /// Keep, but the rows may be cut or padded to the tokenizer's size.
    Vocabulary,
    PermuteQuery,
    PermuteKey,
    AddOne,
    /// Weights only; biases are kept.
    Transpose,
    Half(u64),
    /// RoBERTa's rows for padding positions are dropped.
    Positions,
}

use Op::*;

/// A Hugging Face name, its GGUF name, and the operation, all without `.weight` or `.bias`.
/// The first `#` is the layer; a second one is an expert, and those are stacked.
pub(super) type Rule = (&'static str, &'static str, Op);

/// What every architecture with these names does.
pub(super) const CERTAIN: &[Rule] = &[
    ("embed_tokens", "token_embd", Vocabulary),
    ("lm_head", "output", Vocabulary),
    ("layers.#.self_attn.v_proj", "blk.#.attn_v", Keep),
    ("layers.#.self_attn.o_proj", "blk.#.attn_output", Keep),
    ("layers.#.mlp.gate_proj", "blk.#.ffn_gate", Keep),
    ("layers.#.mlp.up_proj", "blk.#.ffn_up", Keep),
    ("layers.#.mlp.down_proj", "blk.#.ffn_down", Keep),
    ("layers.#.mlp.gate", "blk.#.ffn_gate_inp", Keep),
    ("layers.#.mlp.experts.#.gate_proj", "blk.#.ffn_gate_exps", Keep),
    ("layers.#.mlp.experts.#.up_proj", "blk.#.ffn_up_exps", Keep),
    ("layers.#.mlp.experts.#.down_proj", "blk.#.ffn_down_exps", Keep),
    ("layers.#.block_sparse_moe.gate", "blk.#.ffn_gate_inp", Keep),
    ("layers.#.block_sparse_moe.experts.#.w1", "blk.#.ffn_gate_exps", Keep),
    ("layers.#.block_sparse_moe.experts.#.w2", "blk.#.ffn_down_exps", Keep),
    ("layers.#.block_sparse_moe.experts.#.w3", "blk.#.ffn_up_exps", Keep),
];

const NORMS: &[Rule] = &[
    ("norm", "output_norm", Keep),
    ("layers.#.input_layernorm", "blk.#.attn_norm", Keep),
    ("layers.#.post_attention_layernorm", "blk.#.ffn_norm", Keep),
    ("layers.#.self_attn.q_norm", "blk.#.attn_q_norm", Keep),
    ("layers.#.self_attn.k_norm", "blk.#.attn_k_norm", Keep),
];

const PLAIN_ATTENTION: &[Rule] = &[
    ("layers.#.self_attn.q_proj", "blk.#.attn_q", Keep),
    ("layers.#.self_attn.k_proj", "blk.#.attn_k", Keep),
];

const PERMUTED_ATTENTION: &[Rule] = &[
    ("layers.#.self_attn.q_proj", "blk.#.attn_q", PermuteQuery),
    ("layers.#.self_attn.k_proj", "blk.#.attn_k", PermuteKey),
];

/// Meta's and Mistral's own files, whose rows are in llama.cpp's order already.
const CONSOLIDATED: &[Rule] = &[
    ("tok_embeddings", "token_embd", Vocabulary),
    ("layers.#.attention_norm", "blk.#.attn_norm", Keep),
    ("layers.#.ffn_norm", "blk.#.ffn_norm", Keep),
    ("layers.#.attention.wq", "blk.#.attn_q", Keep),
    ("layers.#.attention.wk", "blk.#.attn_k", Keep),
    ("layers.#.attention.wv", "blk.#.attn_v", Keep),
    ("layers.#.attention.wo", "blk.#.attn_output", Keep),
    ("layers.#.feed_forward.w1", "blk.#.ffn_gate", Keep),
    ("layers.#.feed_forward.w2", "blk.#.ffn_down", Keep),
    ("layers.#.feed_forward.w3", "blk.#.ffn_up", Keep),
];

const FUSED_AND_SHARED_EXPERTS: &[Rule] = &[
    ("layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_exps", Half(0)),
    ("layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_up_exps", Half(1)),
    ("layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_up_exps", Keep),
    ("layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps", Keep),
    ("layers.#.mlp.shared_expert.gate_proj", "blk.#.ffn_gate_shexp", Keep),
    ("layers.#.mlp.shared_expert.up_proj", "blk.#.ffn_up_shexp", Keep),
    ("layers.#.mlp.shared_expert.down_proj", "blk.#.ffn_down_shexp", Keep),
    ("layers.#.mlp.shared_expert_gate", "blk.#.ffn_gate_inp_shexp", Keep),
];

const GEMMA_NORMS: &[Rule] = &[
    ("norm", "output_norm", AddOne),
    ("layers.#.input_layernorm", "blk.#.attn_norm", AddOne),
    ("layers.#.self_attn.q_norm", "blk.#.attn_q_norm", AddOne),
    ("layers.#.self_attn.k_norm", "blk.#.attn_k_norm", AddOne),
];

const GEMMA_1: &[Rule] = &[("layers.#.post_attention_layernorm", "blk.#.ffn_norm", AddOne)];

const GEMMA_2: &[Rule] = &[
    ("layers.#.post_attention_layernorm", "blk.#.post_attention_norm", AddOne),
    ("layers.#.pre_feedforward_layernorm", "blk.#.ffn_norm", AddOne),
    ("layers.#.post_feedforward_layernorm", "blk.#.post_ffw_norm", AddOne),
];

const PHI_3: &[Rule] = &[
    ("layers.#.self_attn.qkv_proj", "blk.#.attn_qkv", Keep),
    ("layers.#.mlp.gate_up_proj", "blk.#.ffn_up", Keep),
];

const GPT_2: &[Rule] = &[
    ("wte", "token_embd", Vocabulary),
    ("wpe", "position_embd", Keep),
    ("ln_f", "output_norm", Keep),
    ("h.#.ln_1", "blk.#.attn_norm", Keep),
    ("h.#.ln_2", "blk.#.ffn_norm", Keep),
    ("h.#.attn.c_attn", "blk.#.attn_qkv", Transpose),
    ("h.#.attn.c_proj", "blk.#.attn_output", Transpose),
    ("h.#.mlp.c_fc", "blk.#.ffn_up", Transpose),
    ("h.#.mlp.c_proj", "blk.#.ffn_down", Transpose),
];

const BERT: &[Rule] = &[
    ("embeddings.word_embeddings", "token_embd", Vocabulary),
    ("embeddings.position_embeddings", "position_embd", Positions),
    ("embeddings.token_type_embeddings", "token_types", Keep),
    ("embeddings.LayerNorm", "token_embd_norm", Keep),
    ("encoder.layer.#.attention.self.query", "blk.#.attn_q", Keep),
    ("encoder.layer.#.attention.self.key", "blk.#.attn_k", Keep),
    ("encoder.layer.#.attention.self.value", "blk.#.attn_v", Keep),
    ("encoder.layer.#.attention.output.dense", "blk.#.attn_output", Keep),
    ("encoder.layer.#.attention.output.LayerNorm", "blk.#.attn_output_norm", Keep),
    ("encoder.layer.#.intermediate.dense", "blk.#.ffn_up", Keep),
    ("encoder.layer.#.output.dense", "blk.#.ffn_down", Keep),
    ("encoder.layer.#.output.LayerNorm", "blk.#.layer_output_norm", Keep),
];

/// Values of `general.architecture`, and their rules beyond [`CERTAIN`].
pub(super) const FAMILIES: &[(&[&str], &[&[Rule]])] = &[
    (
        &["llama", "mistral3", "smollm3", "granite", "arcee"],
        &[NORMS, PERMUTED_ATTENTION, CONSOLIDATED, FUSED_AND_SHARED_EXPERTS],
    ),
    (&["qwen2", "qwen3", "qwen2moe", "qwen3moe"], &[NORMS, PLAIN_ATTENTION, FUSED_AND_SHARED_EXPERTS]),
    (&["gemma"], &[GEMMA_NORMS, GEMMA_1, PLAIN_ATTENTION]),
    (&["gemma2", "gemma3"], &[GEMMA_NORMS, GEMMA_2, PLAIN_ATTENTION]),
    (&["phi3"], &[NORMS, PHI_3]),
    (&["gpt2"], &[GPT_2]),
    (&["bert"], &[BERT]),
];

const DROPPED: &str = "the converter drops this buffer";
const UNUSED_HEAD: &str = "the converter drops this head";
const VISION: &str = "the converter puts this in a separate mmproj file";
const COMPUTED: &str = "the converter computes this";

/// Whole parts of names that a conversion leaves on one side, and why.
pub(super) const ONE_SIDED: &[(&str, &str)] = &[
    ("rotary_emb.inv_freq", DROPPED),
    ("attention.bias", DROPPED),
    ("attention.masked_bias", DROPPED),
    ("attn.bias", DROPPED),
    ("attn.masked_bias", DROPPED),
    ("embeddings.position_ids", DROPPED),
    ("pooler.dense", UNUSED_HEAD),
    ("cls.predictions", UNUSED_HEAD),
    ("cls.seq_relationship", UNUSED_HEAD),
    ("vision_tower", VISION),
    ("multi_modal_projector", VISION),
    ("rope_freqs", COMPUTED),
    ("rope_factors_long", COMPUTED),
    ("rope_factors_short", COMPUTED),
];

pub(super) const HEADS: &[&str] = &["lm_head.weight", "output.weight"];
pub(super) const EMBEDDINGS: &[&str] =
    &["embed_tokens.weight", "token_embd.weight", "wte.weight", "tok_embeddings.weight"];

const WRAPPERS: &[&str] = &[
    "model",
    "module",
    "_orig_mod",
    "transformer",
    "language_model",
    "base_model",
    "diffusion_model",
    "bert",
    "roberta",
];

/// `name` without the prefixes that wrapping a model adds.
pub(super) fn unwrapped(mut name: &str) -> &str {
    while let Some((_, rest)) = name.split_once('.').filter(|(first, _)| WRAPPERS.contains(first)) {
        name = rest;
    }
    name
}
