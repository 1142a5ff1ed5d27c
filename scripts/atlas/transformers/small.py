"""Builds an architecture small enough to run."""

import copy
import dataclasses
import re
from typing import Any

import torch
from transformers import PreTrainedConfig

from .probes import DEPTH

MOST_PARAMETERS = 3_000_000
# The largest value of each setting whose name fits the pattern.
LIMITS = {
    r"^(hidden_size|d_model|n_embd|embed_dim|dim|emb_dim|embedding_size|hidden_dim|out_hidden_size)$": 32,
    r"intermediate_size|^(d_ff|d_inner|mlp_dim|projection_dim)$|ffn_(dim|hidden_size)": 48,
    r"^num_key_value_heads$": 2,
    r"attention_heads$|^(n_heads?|num_heads)$": 4,
    r"^(head_dim|d_kv)$": 8,
    r"^(num_(local_)?experts|n_routed_experts)$|_lora_rank$": 4,
    r"^num_experts_per_tok$": 2,
    r"^(n_group|topk_group)$": 1,
    r"^vocab_size": 96,
    r"token_(id|index)$": 3,
    DEPTH.pattern: 3,
}


def small_settings(default: Any) -> dict[str, Any]:
    """A config.json that makes the model of the config `default` small."""
    written: dict[str, Any] = {"model_type": default.model_type}
    for setting in dataclasses.fields(default):
        value = getattr(default, setting.name)
        limit = next((limit for pattern, limit in LIMITS.items() if re.search(pattern, setting.name)), None)
        if isinstance(value, PreTrainedConfig):
            written[setting.name] = small_settings(value)
        elif type(value) is int and limit is not None:
            written[setting.name] = min(value, limit)
    is_grouped = getattr(default, "num_key_value_heads", None) != getattr(
        default, "num_attention_heads", None
    )
    return written | (
        {"num_key_value_heads": 4} if "num_key_value_heads" in written and not is_grouped else {}
    )


def small_model(model_class: Any, written: dict[str, Any]) -> Any:
    """Has random values. Raises an error if the settings do not make it small."""
    config = model_class.config_class.from_dict(copy.deepcopy(written))
    with torch.device("meta"):
        if model_class(copy.deepcopy(config)).num_parameters() > MOST_PARAMETERS:
            raise ValueError(f"{model_class.__name__} cannot be built small")
    torch.manual_seed(0)
    return model_class(config).eval()
