"""Writes adapters, and the models that PEFT makes by merging them.

    make_adapter_samples.py LLAMA_CPP

Needs torch, transformers and peft, and llama.cpp's source for its converter. Writes tests/samples/adapters.
"""

import copy
import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import save_file

SAMPLES = Path(__file__).resolve().parent.parent / "tests" / "samples"
OUT = SAMPLES / "adapters"
LLAMA = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "plain": ("llama", {"target_modules": ["q_proj", "down_proj"]}),
    "rslora": ("llama", {"target_modules": ["v_proj"], "use_rslora": True}),
    "patterns": (
        "llama",
        {
            "target_modules": ["q_proj", "up_proj"],
            "rank_pattern": {"layers.0.mlp.up_proj": 2},
            "alpha_pattern": {"[qk]_proj": 3},
        },
    ),
    "dora": ("llama", {"target_modules": ["embed_tokens", "down_proj"], "use_dora": True}),
    "embedding": ("llama", {"target_modules": ["embed_tokens"], "modules_to_save": ["lm_head"]}),
    "bias": ("llama", {"target_modules": ["k_proj"], "bias": "all", "lora_bias": True}),
    "conv1d": ("gpt2", {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}),
    "conv1d-dora": ("gpt2", {"target_modules": ["c_proj"], "fan_in_fan_out": True, "use_dora": True}),
}


def save_model(model: Any, folder: Path) -> None:
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()


def trained(base: Any, folder: Path, **options: Any) -> Any:
    model = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(r=4, lora_alpha=12, **options))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.add_(torch.randn_like(parameter) * 0.05)
    model.peft_config["default"].base_model_name_or_path = "base"
    model.save_pretrained(folder, save_embedding_layers="embed_tokens" in options["target_modules"])
    (folder / "README.md").unlink()
    config = json.loads((folder / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(json.dumps(config, sort_keys=True) + "\n")
    return model


def save_changed(before: Any, after: Any, folder: Path) -> None:
    old = before.state_dict()
    changed = {name: t.clone() for name, t in after.state_dict().items() if not torch.equal(t, old[name])}
    save_file(changed, folder / "merged.safetensors")


def save_case(name: str, base: Any, options: dict[str, Any]) -> None:
    folder = OUT / name
    base.save_pretrained(folder / "base")
    trained(base, folder / "adapter", **options).merge_and_unload().save_pretrained(folder / "merged")


def with_peft() -> None:
    llama = transformers.LlamaConfig(vocab_size=20, attention_bias=True, **LLAMA)
    gpt2 = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2, n_positions=4)
    bases = {"llama": transformers.LlamaForCausalLM(llama), "gpt2": transformers.GPT2LMHeadModel(gpt2)}
    for name, base in bases.items():
        save_model(base, OUT / name)
    for name, (base_name, options) in VARIANTS.items():
        model = trained(bases[base_name], OUT / name / "adapter", **options)
        save_changed(bases[base_name], model.merge_and_unload(), OUT / name)


def with_other_families() -> None:
    """Experts in one tensor, a head for another task, a convolution, and names that change on loading."""
    moe = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 6, "num_key_value_heads": 2}
    vit = transformers.ViTConfig(image_size=4, patch_size=2, num_channels=8, **LLAMA)
    cases: dict[str, tuple[Any, dict[str, Any]]] = {
        "experts": (
            transformers.Qwen3MoeForCausalLM(transformers.Qwen3MoeConfig(vocab_size=20, **moe, **LLAMA)),
            {"target_modules": ["gate", "gate_proj", "up_proj", "down_proj"]},
        ),
        "vit": (
            transformers.ViTForImageClassification(vit),
            {"target_modules": ["k_proj", "o_proj", "fc2", "projection"], "use_dora": True},
        ),
    }
    for name, (base, options) in cases.items():
        save_case(name, base, options)
    classifier = transformers.LlamaForSequenceClassification.from_pretrained(OUT / "llama", num_labels=3)
    folder = OUT / "classifier"
    model = trained(classifier, folder / "adapter", target_modules=["q_proj"], task_type="SEQ_CLS")
    model.merge_and_unload().save_pretrained(folder / "merged")


def with_stacks_and_renames() -> None:
    """Files that hold all experts in one tensor, either way round and square, and a Swin."""
    torch.manual_seed(1)
    sizes = LLAMA | {"intermediate_size": 8, "num_key_value_heads": 2, "vocab_size": 20}
    moe = sizes | {"num_local_experts": 3, "num_experts_per_tok": 2}
    stacks = {"target_modules": [], "target_parameters": ["gate_up_proj", "down_proj", "router.weight"]}
    save_case("gpt-oss", transformers.GptOssForCausalLM(transformers.GptOssConfig(head_dim=4, **moe)), stacks)
    save_case("granite", transformers.GraniteMoeForCausalLM(transformers.GraniteMoeConfig(**moe)), stacks)
    swin = transformers.SwinConfig(image_size=8, embed_dim=4, depths=[1], num_heads=[1], window_size=2)
    save_case("swin", transformers.SwinForImageClassification(swin), {"target_modules": "all-linear"})


def with_image_heads() -> None:
    """A head with five labels, for a ViT that has two, and for one that has no head and no prefix."""
    torch.manual_seed(2)
    folder = OUT / "image-head"
    transformers.ViTModel.from_pretrained(OUT / "vit" / "base", add_pooling_layer=False).save_pretrained(
        folder / "bare"
    )
    classifier = transformers.ViTForImageClassification.from_pretrained(folder / "bare", num_labels=5)
    model = trained(classifier, folder / "adapter", target_modules=["q_proj"], modules_to_save=["classifier"])
    model.merge_and_unload().save_pretrained(folder / "merged")


def with_gguf(llama_cpp: Path) -> None:
    folder = SAMPLES / "convert" / "llama" / "hf"
    base = transformers.AutoModelForCausalLM.from_pretrained(folder).float()
    model = trained(base, OUT / "gguf" / "adapter", target_modules=["q_proj", "k_proj"])
    save_changed(base, model.merge_and_unload(), OUT / "gguf")
    converter = [sys.executable, "-B", str(llama_cpp / "convert_lora_to_gguf.py"), "adapter"]
    options = ["--base", str(folder), "--outtype", "f32", "--outfile", "lora.gguf"]
    subprocess.run(converter + options, cwd=OUT / "gguf", check=True, capture_output=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    shutil.rmtree(OUT, ignore_errors=True)
    with_peft()
    with_gguf(Path(sys.argv[1]).resolve())
    with_other_families()
    with_stacks_and_renames()
    with_image_heads()
    for unused in OUT.glob("*/*/generation_config.json"):
        unused.unlink()
