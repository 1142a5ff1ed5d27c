//! BERT and RoBERTa, of which only the names and layouts are known.

use crate::family::table::{Conversion, Family, Rule, spelling};

const RULES: &[Rule] = &[
    spelling("embeddings.word_embeddings", "token_embd").changed(Conversion::Vocabulary),
    spelling("embeddings.position_embeddings", "position_embd").changed(Conversion::Positions),
    spelling("embeddings.token_type_embeddings", "token_types"),
    spelling("embeddings.LayerNorm", "token_embd_norm"),
    spelling("encoder.layer.#.attention.self.query", "blk.#.attn_q"),
    spelling("encoder.layer.#.attention.self.key", "blk.#.attn_k"),
    spelling("encoder.layer.#.attention.self.value", "blk.#.attn_v"),
    spelling("encoder.layer.#.attention.output.dense", "blk.#.attn_output"),
    spelling("encoder.layer.#.attention.output.LayerNorm", "blk.#.attn_output_norm"),
    spelling("encoder.layer.#.intermediate.dense", "blk.#.ffn_up"),
    spelling("encoder.layer.#.output.dense", "blk.#.ffn_down"),
    spelling("encoder.layer.#.output.LayerNorm", "blk.#.layer_output_norm"),
    spelling("classifier", "cls.output"),
    spelling("classifier.dense", "cls"),
    spelling("classifier.out_proj", "cls.output"),
];

pub const FAMILIES: &[Family] = &[Family { architecture: "bert", rules: &[RULES], ..Family::USUAL }];
