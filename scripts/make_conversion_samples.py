"""Writes tiny random models of architectures that `cast` does not convert, with the converter's GGUFs of them.

Their sizes are none of those that the atlas was learned from.
Usage: make_conversion_samples.py LLAMA_CPP_SOURCE. Needs torch and transformers.
Writes into tests/samples/conversions.
"""

import importlib
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

OUT = Path(__file__).resolve().parent.parent / "tests" / "samples" / "conversions"
Settings = dict[str, Any]

TEXT: Settings = {
    "vocab_size": 16,
    "hidden_size": 8,
    "intermediate_size": 6,
    "num_hidden_layers": 2,
    "head_dim": 4,
}
TEXT |= {
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 256,
    "pad_token_id": 0,
}
EXPERTS: Settings = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 4}
LINEAR: Settings = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 8}
LINEAR |= {
    "linear_key_head_dim": 3,
    "linear_value_head_dim": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
SECTIONS: Settings = {
    "rope_type": "default",
    "rope_theta": 1e6,
    "mrope_section": [1, 1, 0],
    "partial_rotary_factor": 0.5,
}
QWEN_VISION: Settings = {
    "depth": 2,
    "hidden_size": 4,
    "intermediate_size": 6,
    "num_heads": 1,
    "out_hidden_size": 8,
}
QWEN_VISION |= {"num_position_embeddings": 4, "patch_size": 2}
VISION: Settings = {
    "hidden_size": 8,
    "intermediate_size": 6,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
VISION |= {"image_size": 8, "patch_size": 2}
GEMMA: Settings = TEXT | {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
GEMMA |= {
    "vocab_size_per_layer_input": 12,
    "hidden_size_per_layer_input": 2,
    "num_kv_shared_layers": 2,
    "sliding_window": 16,
}
MAMBA: Settings = {
    "mamba_n_heads": 4,
    "mamba_d_head": 4,
    "mamba_d_state": 2,
    "mamba_n_groups": 2,
    "mamba_expand": 2,
}
SCALES: Settings = {"embedding_multiplier": 12.0, "logits_scaling": 8.0, "residual_multiplier": 0.22}

MODELS: dict[str, tuple[str, Settings]] = {
    "granite": ("GraniteForCausalLM", TEXT | SCALES),
    "granite-hybrid": (
        "GraniteMoeHybridForCausalLM",
        TEXT
        | SCALES
        | MAMBA
        | {"layer_types": ["mamba", "attention"], "num_local_experts": 3, "shared_intermediate_size": 5},
    ),
    "qwen3-next": ("Qwen3NextForCausalLM", TEXT | LINEAR | EXPERTS | {"shared_expert_intermediate_size": 5}),
    "qwen3.5": (
        "Qwen3_5ForConditionalGeneration",
        {"text_config": TEXT | LINEAR | {"rope_parameters": SECTIONS}, "vision_config": QWEN_VISION},
    ),
    "gemma3n": (
        "Gemma3nForCausalLM",
        GEMMA | {"laurel_rank": 2, "activation_sparsity_pattern": [0.95, 0.0, 0.0, 0.0]},
    ),
    "gemma4": (
        "Gemma4ForCausalLM",
        GEMMA
        | EXPERTS
        | {"global_head_dim": 8, "enable_moe_block": True, "top_k_experts": 2, "use_double_wide_mlp": True},
    ),
    "llama4": ("Llama4ForCausalLM", TEXT | {"intermediate_size_mlp": 10, "num_local_experts": 3}),
    "mistral3": (
        "Mistral3ForConditionalGeneration",
        {
            "text_config": TEXT | {"model_type": "mistral", "sliding_window": None},
            "vision_config": VISION | {"model_type": "pixtral", "head_dim": 4, "hidden_act": "silu"},
            "tie_word_embeddings": False,
        },
    ),
    "glm4-moe": (
        "Glm4MoeForCausalLM",
        TEXT
        | {
            "n_routed_experts": 3,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 4,
            "num_nextn_predict_layers": 0,
        },
    ),
    "nemotron-h": (
        "NemotronHForCausalLM",
        {key: value for key, value in TEXT.items() if key != "num_hidden_layers"}
        | {"layers_block_type": ["mamba", "attention", "moe"], "mamba_num_heads": 4, "mamba_head_dim": 16}
        | {
            "ssm_state_size": 2,
            "n_groups": 2,
            "n_routed_experts": 3,
            "moe_intermediate_size": 4,
            "moe_shared_expert_intermediate_size": 5,
        },
    ),
    "lfm2": ("Lfm2ForCausalLM", TEXT | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 3}),
    "reranker": ("BertForSequenceClassification", VISION | {"vocab_size": 16, "max_position_embeddings": 12}),
}


def add_draft_layer(folder: Path) -> None:
    """Published Qwen 3.5 files have a layer for multi-token prediction, which transformers does not build."""
    tensors = load_file(folder / "model.safetensors")
    last = "model.language_model.layers.1."
    drafts = {
        f"mtp.layers.0.{name.removeprefix(last)}": tensors[name].shape for name in tensors if last in name
    }
    drafts |= {f"mtp.{name}.weight": (8,) for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    drafts |= {"mtp.fc.weight": (8, 16)}
    tensors |= {name: torch.randn(*shape).bfloat16() for name, shape in drafts.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def convert(folder: Path, class_name: str, out: str, is_projector: bool = False, **options: Any) -> None:
    conversion, gguf = importlib.import_module("conversion"), importlib.import_module("gguf")
    real = conversion.get_model_class(class_name, is_projector)
    kind = type(real.__name__, (real,), {"model_arch": real.model_arch} | options)
    converter = kind(folder / "hf", gguf.LlamaFileType.ALL_F32, folder / out, eager=True)
    # Mistral 3's converter hands all its work to another.
    converter = getattr(converter, "impl", converter)
    converter.set_vocab = lambda: converter.gguf_writer.add_tokenizer_model("none")
    converter.write()


def main() -> None:
    sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
    shutil.rmtree(OUT, ignore_errors=True)
    torch.manual_seed(0)
    for name, (class_name, settings) in MODELS.items():
        folder = OUT / name / "hf"
        kind = getattr(transformers, class_name)
        model = kind(kind.config_class(**json.loads(json.dumps(settings))))
        for tensor in model.state_dict().values():
            tensor.add_(torch.randn_like(tensor) * 0.05)
        model.bfloat16().save_pretrained(folder)
        (folder / "generation_config.json").unlink(missing_ok=True)
        if name == "granite-hybrid":
            # The converter knows the kinds of its layers only by their published names.
            config = json.loads((folder / "config.json").read_text())
            (folder / "config.json").write_text(json.dumps(config | {"layer_types": settings["layer_types"]}))
        if name == "qwen3.5":
            add_draft_layer(folder)
            preprocessor = {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.25, 0.5, 0.75]}
            (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
            convert(OUT / name, class_name, "mmproj.gguf", is_projector=True)
            convert(OUT / name, class_name, "with-drafts.gguf", _SHARED_INPUT_MERGES=())
        # Gemma's converter counts the tokens, to cut the embedding to them.
        counts_tokens = name.startswith("gemma")
        if counts_tokens:
            (folder / "tokenizer.json").write_text(
                json.dumps({"model": {"vocab": [0] * 16}, "added_tokens": []})
            )
        convert(OUT / name, class_name, "converted.gguf", no_mtp=True)
        (folder / "tokenizer.json").unlink(missing_ok=True)


if __name__ == "__main__":
    main()
