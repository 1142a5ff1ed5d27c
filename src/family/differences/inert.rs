//! The settings of a configuration that do not change what a loaded model computes.

/// Records of how it was saved, choices of how to compute the same thing, and names for its outputs. Tying and
/// packing show in the tensors.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "architectures", "auto_map", "custom_pipelines", "model_type", "name_or_path", "dtype", "torch_dtype",
    "quantization", "quantization_config", "compression_config", "tie_word_embeddings", "pad_token_id",
    "use_cache", "cache_implementation", "attn_implementation", "pretraining_tp", "gradient_checkpointing",
    "return_dict", "torchscript", "use_bfloat16", "tf_legacy_loss", "chunk_size_feed_forward",
    "use_flash_attn", "id2label", "label2id", "finetuning_task", "problem_type", "task_specific_params",
    "tokenizer_class", "prefix", "js_config", "transformers.js_config", "output_attentions",
    "output_hidden_states", "output_past", "output_router_logits", "output_scores", "num_logits_to_keep",
    "router_jitter_noise", "n_ctx",
];

/// Defaults for generating, which old configurations carry.
#[rustfmt::skip]
const SAMPLING: &[&str] = &[
    "do_sample", "temperature", "top_p", "typical_p", "num_beams", "num_beam_groups", "max_length",
    "min_length", "early_stopping", "no_repeat_ngram_size", "num_return_sequences", "length_penalty",
    "repetition_penalty", "diversity_penalty",
];

/// Parts of the names of what matters only in training.
#[rustfmt::skip]
const TRAINING: &[&str] = &[
    "dropout", "pdrop", "layerdrop", "drop_path", "initializer", "init_std", "loss_coef", "loss_alpha",
    "unsloth",
];

pub(super) fn is_inert(name: &str) -> bool {
    name.starts_with('_')
        || name.ends_with("ers_version")
        || NAMES.contains(&name)
        || SAMPLING.contains(&name)
        || TRAINING.iter().any(|part| name.contains(part))
}
