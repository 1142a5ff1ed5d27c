"""Writes tests/samples/architectures: what transformers says of a small model of each of some architectures.

    python -m scripts.make_architecture_samples

Each sample has only names and shapes. The tests make files of zeros from them.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

from .atlas.transformers.small import small_model, small_settings

OUT = Path(__file__).resolve().parents[1] / "tests" / "samples" / "architectures"
TOKENS = 8
CLASSES: dict[str, dict[str, Any]] = {
    "BartForConditionalGeneration": {},
    "BertForMaskedLM": {},
    "BloomForCausalLM": {},
    "CLIPModel": {},
    "DeepseekV3ForCausalLM": {"first_k_dense_replace": 1},
    "FalconForCausalLM": {},
    "Gemma3ForCausalLM": {},
    "Glm4MoeForCausalLM": {"head_dim": 8},
    "GPT2ForSequenceClassification": {"num_labels": 3},
    "GPTNeoXForCausalLM": {},
    "GptOssForCausalLM": {},
    "JambaForCausalLM": {"attn_layer_offset": 1},
    "LlavaForConditionalGeneration": {},
    "MambaForCausalLM": {},
    "MixtralForCausalLM": {},
    "Olmo2ForCausalLM": {},
    "Phi3ForCausalLM": {},
    "Qwen3NextForCausalLM": {
        "full_attention_interval": 2,
        "linear_key_head_dim": 4,
        "linear_value_head_dim": 4,
    },
    "ResNetForImageClassification": {"depths": [1, 2], "hidden_sizes": [8, 16]},
    "SwinForImageClassification": {"depths": [1, 2], "num_heads": [2, 4], "embed_dim": 8},
    "T5ForConditionalGeneration": {},
    "ViTForImageClassification": {},
    "WhisperForConditionalGeneration": {},
}


def shapes_of(tensors: dict[str, torch.Tensor]) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in tensors.items()}


def cache_bytes(model: Any) -> int | None:
    """Of keys and values at 16 bits, where the cache holds only those."""
    if not type(model).__name__.endswith("ForCausalLM") or hasattr(model.config, "kv_lora_rank"):
        return None
    try:
        layers = model(input_ids=torch.arange(4, 4 + TOKENS)[None], use_cache=True).past_key_values.layers
        return sum(2 * (layer.keys.numel() + layer.values.numel()) for layer in layers)
    except (AttributeError, RuntimeError):
        return None


def sample(model_class: Any, more: dict[str, Any], folder: Path) -> dict[str, Any]:
    model = small_model(model_class, small_settings(model_class.config_class()) | more)
    model.save_pretrained(folder)
    in_bf16 = model_class.from_pretrained(folder, dtype=torch.bfloat16).state_dict()
    return {
        "config": json.loads((folder / "config.json").read_text()),
        "saved": shapes_of(load_file(folder / "model.safetensors")),
        "state_dict": shapes_of(model.state_dict()),
        "named_parameters": [name for name, _ in model.named_parameters()],
        "parameters": model.num_parameters(),
        "cache_of_8_tokens": cache_bytes(model),
        "f32_in_bf16": sum(tensor.dtype == torch.float32 for tensor in in_bf16.values()),
    }


if __name__ == "__main__":
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    for name, more in CLASSES.items():
        with tempfile.TemporaryDirectory() as scratch:
            facts = sample(getattr(transformers, name), more, Path(scratch))
        lines = (
            f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in facts.items()
        )
        (OUT / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
