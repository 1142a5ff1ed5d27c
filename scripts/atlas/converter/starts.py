"""What the probes need beyond transformers' own defaults: facts of published models that no library holds."""

from typing import Any

# Settings without which the default config builds no model, or none that the converter takes.
# Some of them give a model every kind of layer that published ones have.
CONV = ["conv", "full_attention"] * 16
DEEPSTACK = {"vision_config": {"deepstack_visual_indexes": [1, 2]}}
GEMMA_4 = {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 704, "num_kv_shared_layers": 2}
PIXTRAL = {"model_type": "pixtral", "hidden_act": "silu"}
STARTS: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1, 4]},
    "cohere2": {"rotary_pct": 1.0},
    "deepseek_v3": {"scoring_func": "sigmoid"},
    "deepseek_v32": {"scoring_func": "sigmoid"},
    "dots1": {
        "n_routed_experts": 4,
        "n_shared_experts": 1,
        "num_experts_per_tok": 2,
        "first_k_dense_replace": 1,
    },
    "eurobert": {"classifier_pooling": "mean"},
    "falcon": {
        "new_decoder_architecture": True,
        "hidden_size": 4096,
        "num_attention_heads": 32,
        "num_kv_heads": 8,
    },
    "falcon_h1": {"head_dim": 128},
    "gemma3n_text": {"num_kv_shared_layers": 2},
    "gemma4": {"text_config": GEMMA_4, "vision_config": {}, "audio_config": {}},
    "gemma4_text": GEMMA_4,
    "gpt2": {"n_ctx": 1024},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 16},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {
        "head_dim": 128,
        "num_experts": 4,
        "moe_intermediate_size": [96] * 32,
        "moe_topk": [2] * 32,
    },
    "idefics3": {"text_config": {"model_type": "llama", "vocab_size": 128256}},
    "lfm2": {"layer_types": CONV},
    "lfm2_moe": {"layer_types": CONV},
    "lfm2_vl": {"text_config": {"model_type": "lfm2", "layer_types": CONV}},
    "llava": {"vision_config": PIXTRAL},
    "minimax_m2": {"rotary_dim": 64},
    "nemotron": {"num_key_value_heads": 8},
    "smolvlm": {"text_config": {"model_type": "llama", "vocab_size": 128256}},
    "t5": {"decoder_start_token_id": 0},
    "qwen3_vl": DEEPSTACK,
    "qwen3_vl_moe": DEEPSTACK,
}

# Converters that know the kinds of layer only by the names in published configs, which transformers replaces.
PUBLISHED_LAYER_TYPES = {"granitemoehybrid": {"full_attention": "attention", "linear_attention": "mamba"}}

# Published files have names that the converter knows, and that transformers no longer saves.
RESPELLINGS = [
    (r"vision_tower\.(?!vision_model)", "vision_tower.vision_model."),
    (r"\.model\.model\.", ".model."),
]

# Attributes of the converter, each of which makes it write some tensors in another way.
OPTIONS: list[dict[str, Any]] = [
    {"fuse_qkv": True, "fuse_gate_up_exps": True},
    # As it does for a quantized source, and as it did for every source before it learned to join these.
    {"_SHARED_INPUT_MERGES": ()},
]

# transformers builds no layers for multi-token prediction, but published files have them.
# These are their tensors beyond those of an ordinary layer.
DRAFT_LAYER = ["eh_proj", "enorm", "hnorm", "embed_tokens", "shared_head.head", "shared_head.norm"]
DRAFT_MODULE = ["fc", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"]
