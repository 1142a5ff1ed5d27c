"""Cuts the built-in demo out of SmolLM2-135M and its Instruct tuning.

    make_demo.py BASE.safetensors INSTRUCT.safetensors

Needs torch, safetensors and gguf. Writes into assets/demo.
"""

import sys
from pathlib import Path

import gguf
from safetensors.torch import load_file, save_file
from torch import Tensor

OUT = Path(__file__).resolve().parent.parent / "assets" / "demo"
LAYERS = 6
# Each dimension of the model, and how much of it is kept.
KEPT = {49152: 512, 576: 96, 192: 32, 1536: 192}
TYPES = {"embed_tokens": "Q8_0", "v_proj": "Q8_0", "down_proj": "Q5_1", "k_proj": "Q5_0"}
CREDIT = "Corners of the first layers of HuggingFaceTB/{} (Apache-2.0). Not a working model."


def corners(path: str) -> dict[str, Tensor]:
    kept = {}
    for name, tensor in sorted(load_file(path).items()):
        if ".layers." not in name or int(name.split(".")[2]) < LAYERS:
            kept[name] = tensor[tuple(slice(KEPT[size]) for size in tensor.shape)].contiguous()
    return kept


def write_gguf(tensors: dict[str, Tensor]) -> None:
    writer = gguf.GGUFWriter(OUT / "instruct-quantized.gguf", "demo")
    writer.add_description(CREDIT.format("SmolLM2-135M-Instruct"))
    writer.add_license("apache-2.0")
    writer.add_block_count(LAYERS)
    for name, tensor in tensors.items():
        wanted = TYPES.get(name.split(".")[-2], "Q4_0") if tensor.dim() == 2 else "F32"
        kind = gguf.GGMLQuantizationType[wanted]
        writer.add_tensor(name, gguf.quantize(tensor.float().numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    metadata = {"format": "pt", "description": CREDIT.format("SmolLM2-135M")}
    save_file(corners(sys.argv[1]), OUT / "base.safetensors", metadata)
    write_gguf(corners(sys.argv[2]))
