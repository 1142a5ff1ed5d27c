"""Writes what llama.cpp gives for recipes and importance matrices.

Needs numpy and gguf, and llama-quantize and llama-imatrix on the PATH. Writes into tests/samples/quantizing.
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np

SAMPLES = Path(__file__).resolve().parent.parent / "tests" / "samples"
OUT = SAMPLES / "quantizing"
TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
RECIPES = [name for name in TYPES if name not in ("Q3_K", "Q4_K", "Q5_K")]
RECIPES += ["Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K_S", "Q4_K_M", "Q5_K_S", "Q5_K_M"]

DENSE = ["attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"]
FUSED = ["attn_qkv", "attn_output", "ffn_down"]
SPARSE = ["attn_k", "attn_v", "attn_output", "ffn_gate_inp", "ffn_down_exps", "ffn_down_shexp"]
# architecture, layers, heads, value heads, experts, row length, has a head, the weights of a layer
OUTLINES = [
    ("llama", 17, 4, 4, 0, 256, True, DENSE),
    ("llama", 9, 8, 2, 0, 256, False, DENSE),
    ("llama", 9, 4, 2, 0, 96, False, DENSE),
    ("llama", 80, 8, 1, 0, 256, True, ["attn_v"]),
    ("llama", 8, 4, 1, 8, 256, True, SPARSE),
    ("qwen3moe", 9, 4, 2, 4, 256, True, SPARSE),
    ("falcon", 16, 4, 1, 0, 256, True, FUSED),
    ("gpt2", 8, 4, 4, 0, 256, False, FUSED),
]

Tensors = dict[str, np.ndarray]


def run(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise SystemExit(f"{words} failed:\n{done.stderr[-1000:]}")
    return done.stderr


def finish(writer: gguf.GGUFWriter, tensors: Tensors) -> None:
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_model(path: Path, architecture: str, settings: dict[str, int], tensors: Tensors) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (settings | {"context_length": 64, "embedding_length": 256}).items():
        writer.add_uint32(f"{architecture}.{key}", value)
    writer.add_feed_forward_length(256)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_layer_norm_eps(1e-5)
    finish(writer, tensors)


def write_matrix(path: Path, means: Tensors) -> None:
    """An expert whose means are all zero is one that was never chosen."""
    writer = gguf.GGUFWriter(path, "")
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", ["/home/someone/calibration.txt"])
    writer.add_uint32("imatrix.chunk_count", 2)
    writer.add_uint32("imatrix.chunk_size", 64)
    tensors = {}
    for name, values in means.items():
        counts = 128 // np.arange(1, len(values) + 1)[:, None] * values.any(1, keepdims=True)
        tensors[f"{name}.in_sum2"] = (values * counts).astype("f4")
        tensors[f"{name}.counts"] = counts.astype("f4")
    finish(writer, tensors)


def planned_types(names: list[str], *arguments: object) -> str:
    """A letter for each tensor: `a` for ggml's type 0, and so on."""
    log = run("llama-quantize", "--dry-run", *arguments)
    found = re.findall(r"\] (\S+) +- \[.*type = +(\w+), size.*?(?:\((\w+)\))?$", log, re.MULTILINE)
    types = {name: gguf.GGMLQuantizationType[(new or old).upper()] for name, old, new in found}
    return "".join(chr(ord("a") + types[name]) for name in names)


def recipes(scratch: Path) -> None:
    """Each recipe's types for outlines of models, with and without an importance matrix."""
    model, matrix, cases = scratch / "outline.gguf", scratch / "outline.imatrix.gguf", []
    for architecture, layers, heads, value_heads, experts, columns, has_head, roles in OUTLINES:
        settings = {"block_count": layers, "attention.head_count": heads}
        settings["attention.head_count_kv"] = value_heads
        if experts:
            settings |= {"expert_count": experts, "expert_used_count": 2}
        outer = ["token_embd", "output"] if has_head else ["token_embd"]
        stems = outer + [f"blk.{layer}.{role}" for layer in range(layers) for role in roles]
        names = [f"{stem}.weight" for stem in stems]
        write_model(model, architecture, settings, {name: np.zeros((2, columns), "f4") for name in names})
        write_matrix(matrix, {names[-1]: np.ones((1, columns))})
        plain = {recipe: planned_types(names, model, recipe) for recipe in RECIPES}
        guided = {recipe: planned_types(names, "--imatrix", matrix, model, recipe) for recipe in RECIPES}
        cases.append({
            "architecture": architecture, "settings": settings, "columns": columns,
            "outer": outer, "roles": roles, "types": plain,
            "with_matrix": {recipe: types for recipe, types in guided.items() if types != plain[recipe]},
        })
    (OUT / "recipes.json").write_text(json.dumps(cases, indent=1) + "\n")


def importance(scratch: Path) -> None:
    """A small model of trained values, its matrix in both formats, and llama-quantize's weighted errors."""
    trained = gguf.GGUFReader(SAMPLES / "cast/trained-weights/w.gguf").tensors[0].data.reshape(-1, 256)
    rng = np.random.default_rng(0)
    gains = np.ones(256, "f4")
    gains[[7, 100]] = 30
    tensors = {
        "token_embd.weight": trained[:16],
        "output_norm.weight": gains,
        "blk.0.attn_v.weight": trained[16:40],
        "blk.0.attn_q.weight": trained[40:64],
        "blk.0.ffn_down_exps.weight": trained[64:112].reshape(3, 16, 256),
        "blk.0.attn_output.weight": trained[112:124].reshape(32, 96),
    }
    settings = {"block_count": 1, "attention.head_count": 4, "expert_count": 3, "expert_used_count": 2}
    model, matrix = OUT / "model.gguf", OUT / "imatrix.gguf"
    write_model(model, "llama", settings, tensors)
    means = {
        name: rng.lognormal(0, 1.5, (len(values) if values.ndim == 3 else 1, values.shape[-1]))
        for name, values in tensors.items() if name.startswith("blk.")
    }
    means["blk.0.ffn_down_exps.weight"][1] = 0
    means["blk.0.attn_q.weight"][0, 32:96] = 0
    write_matrix(matrix, means)
    legacy = "--output-format", "dat", "-o", OUT / "imatrix.dat"
    run("llama-imatrix", "-m", model, "--in-file", matrix, *legacy)
    run("llama-quantize", model, OUT / "Q4_K_M.gguf", "Q4_K_M")

    def errors(path: Path, weighted: bool) -> dict[str, float]:
        found = {}
        for tensor in gguf.GGUFReader(path).tensors:
            if tensor.name in means:
                a, b = tensors[tensor.name].astype("f8"), gguf.dequantize(tensor.data, tensor.tensor_type)
                m = means[tensor.name][:, None] if weighted else 1
                found[tensor.name] = float(np.sqrt((m * (a - b) ** 2).sum() / (m * a**2).sum()))
        return found

    expected = {"Q4_K_M.gguf": errors(OUT / "Q4_K_M.gguf", True)}
    for name in TYPES:
        # Not --pure, which gives no fallback to rows that are not whole blocks.
        throughout = "--tensor-type", f"blk={name}", model, scratch / "out.gguf", "Q8_0"
        run("llama-quantize", "--imatrix", matrix, *throughout)
        expected[name] = errors(scratch / "out.gguf", True)
        if name.startswith("IQ"):
            run("llama-quantize", *throughout)
            expected[f"{name}, unweighted"] = errors(scratch / "out.gguf", False)
    (OUT / "errors.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    OUT.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        recipes(Path(folder))
        importance(Path(folder))
