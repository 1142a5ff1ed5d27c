"""Writes models whose packed weights are the transposes of their plain ones, each beside its plain form.

    make_unpacking_samples.py

Needs torch, transformers, accelerate and bitsandbytes. Writes tests/samples/unpacking.
"""

import json
import shutil
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

SAMPLES = Path(__file__).resolve().parent.parent / "tests" / "samples"
OUT = SAMPLES / "unpacking"
WEIGHTS = "model.safetensors"


def gpt_oss() -> None:
    """Random MXFP4 codes, and the BF16 that transformers makes of them."""
    packed, plain = OUT / "gpt-oss" / "packed", OUT / "gpt-oss" / "plain"
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 4, "vocab_size": 8}
    counts = {"num_attention_heads": 1, "num_key_value_heads": 1, "num_hidden_layers": 2}
    config = transformers.GptOssConfig(num_local_experts=2, num_experts_per_tok=1, **sizes, **counts)
    transformers.GptOssForCausalLM(config).bfloat16().save_pretrained(plain)
    shutil.copytree(plain, packed)
    tensors = load_file(plain / WEIGHTS)
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = tensors.pop(name).shape
        groups = (experts, outputs, inputs // 32)
        tensors[f"{name}_blocks"] = torch.randint(0, 256, (*groups, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(119, 123, groups, dtype=torch.uint8)
    save_file(tensors, packed / WEIGHTS, {"format": "pt"})
    settings = json.loads((packed / "config.json").read_text())
    settings["quantization_config"] = {"quant_method": "mxfp4"}
    (packed / "config.json").write_text(json.dumps(settings) + "\n")
    unpacking = transformers.Mxfp4Config(dequantize=True)
    loaded = transformers.GptOssForCausalLM.from_pretrained(packed, quantization_config=unpacking)
    values = {name: tensor.contiguous() for name, tensor in loaded.state_dict().items()}
    save_file(values, plain / WEIGHTS, {"format": "pt"})


def gpt2() -> None:
    """The GPT-2 of `models/`, as bitsandbytes rounds it."""
    rounding = transformers.BitsAndBytesConfig(load_in_8bit=True)
    model = transformers.GPT2LMHeadModel.from_pretrained(
        SAMPLES / "models" / "gpt2" / "hf", quantization_config=rounding, device_map="cpu"
    )
    model.save_pretrained(OUT / "gpt2")


if __name__ == "__main__":
    torch.manual_seed(0)
    shutil.rmtree(OUT, ignore_errors=True)
    gpt_oss()
    gpt2()
    for unused in OUT.rglob("generation_config.json"):
        unused.unlink()
