"""Writes conversions of architectures with unusual layouts, and blocks from ggml's own quantizers.

Usage: make_comparing_samples.py LLAMA_CPP_SOURCE LIBGGML_BASE. Needs torch and transformers.
Writes into tests/samples/comparing.
"""

import ctypes
import importlib
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from make_models import SMALL, Settings, convert

OUT = Path(__file__).resolve().parent.parent / "tests" / "samples" / "comparing"
BASE = SMALL | {"hidden_size": 16, "intermediate_size": 12, "tie_word_embeddings": False}
LATENT: Settings = {"kv_lora_rank": 12, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8}
ROUTED: Settings = {"n_routed_experts": 3, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}
STATE: Settings = {"mamba_d_ssm": 16, "mamba_n_heads": 4, "mamba_d_head": 4, "mamba_d_state": 4}
FACTORS: Settings = {
    "embedding_multiplier": 5.656854249492381,
    "mlp_multipliers": [0.8, 0.5],
    "ssm_multipliers": [0.35, 0.25, 0.18, 0.5, 0.35],
}
MODELS: dict[str, tuple[str, Settings]] = {
    "bloom": ("BloomForCausalLM", {"vocab_size": 16, "hidden_size": 12, "n_layer": 2, "n_head": 2}),
    "deepseek3": (
        "DeepseekV3ForCausalLM",
        BASE
        | LATENT
        | ROUTED
        | {"num_key_value_heads": 2, "v_head_dim": 8, "moe_intermediate_size": 4, "first_k_dense_replace": 0},
    ),
    "falcon-h1": ("FalconH1ForCausalLM", BASE | STATE | FACTORS | {"head_dim": 4}),
    "gpt-oss": ("GptOssForCausalLM", BASE | {"head_dim": 4, "num_local_experts": 2, "num_experts_per_tok": 2}),
}
COLUMNS = 256


def conversions() -> None:
    for name, (class_name, settings) in MODELS.items():
        kind = getattr(transformers, class_name)
        model = kind(kind.config_class(**settings))
        for tensor in model.state_dict().values():
            tensor.add_(torch.randn_like(tensor) * 0.05)
        model.bfloat16().save_pretrained(OUT / name / "hf")
        (OUT / name / "hf" / "generation_config.json").unlink()
        convert(OUT / name, class_name)


def blocks(library: str) -> None:
    """The same rows in every type that ggml writes: plainly, and with one column that matters far more."""
    gguf, ggml = importlib.import_module("gguf"), ctypes.CDLL(library)
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    ggml.ggml_quantize_chunk.argtypes = [ctypes.c_int, pointer, pointer, count, count, count, pointer]
    rows = np.random.default_rng(0).standard_t(6, (4, COLUMNS)).astype("f2").astype("f4")
    even, skewed = np.ones(COLUMNS, "f4"), np.ones(COLUMNS, "f4")
    skewed[[40, 200]] = 1e7
    rows[:, [40, 200]] = np.float16(0.09)
    writers = {name: gguf.GGUFWriter(OUT / f"{name}.gguf", "test") for name in ("rows", "plain", "guided")}
    writers["guided"].add_string("quantize.imatrix.file", "imatrix.gguf")
    for kind, (block, size) in gguf.GGML_QUANT_SIZES.items():
        has_decoder = hasattr(ggml, "dequantize_row_" + kind.name.lower().replace("_k", "_K"))
        if not has_decoder or kind.name == "Q8_K":
            continue
        writers["rows"].add_tensor(kind.name, rows.astype("f2"))
        needed = even.ctypes.data if kind.name.startswith(("IQ1", "IQ2")) else None
        for name, weights in (("plain", needed), ("guided", skewed.ctypes.data)):
            out = np.zeros((len(rows), COLUMNS // block * size), "u1")
            ggml.ggml_quantize_chunk(kind, rows.ctypes.data, out.ctypes.data, 0, len(rows), COLUMNS, weights)
            writers[name].add_tensor(kind.name, out, raw_dtype=kind)
    for writer in writers.values():
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def main() -> None:
    sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
    shutil.rmtree(OUT, ignore_errors=True)
    torch.manual_seed(0)
    conversions()
    blocks(sys.argv[2])


if __name__ == "__main__":
    main()
