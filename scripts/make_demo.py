"""Cuts the built-in demo models out of SmolLM2-135M, its Instruct tuning and ResNet-18.

    make_demo.py BASE/ INSTRUCT/ RESNET/ TENZR_TUI

Needs torch, safetensors, gguf and a build of tenzr-tui, which converts the tuning. Writes into assets/demo.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

OUT = Path(__file__).resolve().parent.parent / "assets" / "demo"
LAYERS = 6
TOKENS, WIDTH, MLP_WIDTH = 512, 96, 192
HEADS, KEY_VALUE_HEADS, HEAD_SIZE, WHOLE_HEAD_SIZE = 6, 2, 16, 64
EXPERTS, EXPERTS_USED, EXPERT_WIDTH, MIXTURE_WIDTH = 12, 2, 32, 64
CONTEXT = 8192
# Each dimension of the model, and how much of it is kept.
KEPT = {49152: TOKENS, 576: WIDTH, 1536: MLP_WIDTH}
TYPES = ["Q4_0", "token_embd=Q8_0", "attn_v=Q8_0", "ffn_down=Q5_1", "attn_k=Q5_0"]
CREDIT = "Corners of the first layers of {} (Apache-2.0). Not a working model."


def of_heads(weight: Tensor, heads: int, width: int) -> Tensor:
    """The first rows of each of the first heads, so that a head of the demo is part of a real one."""
    return weight.view(-1, WHOLE_HEAD_SIZE, weight.shape[1])[:heads, :HEAD_SIZE, :width].flatten(0, 1)


def corner(name: str, tensor: Tensor, width: int) -> Tensor:
    role = name.split(".")[-2]
    if role == "o_proj":
        return of_heads(tensor.T.contiguous(), HEADS, width).T
    if role in ("q_proj", "k_proj", "v_proj"):
        return of_heads(tensor, HEADS if role == "q_proj" else KEY_VALUE_HEADS, width)
    return tensor[tuple(slice((KEPT | {576: width})[size]) for size in tensor.shape)]


def first_layers(folder: Path) -> dict[str, Tensor]:
    tensors = sorted(load_file(folder / "model.safetensors").items())
    return {
        name: tensor for name, tensor in tensors if ".layers." not in name or int(name.split(".")[2]) < LAYERS
    }


def corners(folder: Path) -> dict[str, Tensor]:
    return {name: corner(name, tensor, WIDTH).contiguous() for name, tensor in first_layers(folder).items()}


def add_tensor(writer: gguf.GGUFWriter, name: str, tensor: Tensor, wanted: str) -> None:
    kind = gguf.GGMLQuantizationType[wanted if tensor.dim() > 1 else "F32"]
    writer.add_tensor(name, gguf.quantize(tensor.float().contiguous().numpy(), kind), raw_dtype=kind)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def small_tokenizer(folder: Path) -> dict:
    """Its first tokens, and the merges among them."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    model = tokenizer["model"]
    kept = {token: index for token, index in model["vocab"].items() if index < TOKENS}
    merges = [merge for merge in model["merges"] if {merge.replace(" ", ""), *merge.split()} <= kept.keys()]
    return tokenizer | {"model": model | {"vocab": kept, "merges": merges}}


def write_side_files(folder: Path, into: Path) -> None:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": TOKENS,
        "hidden_size": WIDTH,
        "intermediate_size": MLP_WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_VALUE_HEADS,
        "max_position_embeddings": CONTEXT,
        "tie_word_embeddings": True,
    }
    into.mkdir(exist_ok=True)
    (into / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (into / "tokenizer.json").write_text(json.dumps(small_tokenizer(folder), ensure_ascii=False) + "\n")
    (into / "tokenizer_config.json").write_text((folder / "tokenizer_config.json").read_text())


def write_base(folder: Path) -> None:
    metadata = {"format": "pt", "description": CREDIT.format("HuggingFaceTB/SmolLM2-135M")}
    save_file(corners(folder), OUT / "base.safetensors", metadata)
    write_side_files(folder, OUT / "base")


def write_quantized(folder: Path, program: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        small, converted = Path(scratch) / "instruct", Path(scratch) / "instruct.gguf"
        write_side_files(folder, small)
        save_file(corners(folder), small / "model.safetensors", {"format": "pt"})
        types = [f"--to={rule}" for rule in TYPES]
        subprocess.run([program, "cast", small, *types, "-o", converted], check=True)
        credit = CREDIT.format("HuggingFaceTB/SmolLM2-135M-Instruct")
        keys = [f"--set=general.description={credit}", "--set=general.license=apache-2.0"]
        output = OUT / "instruct-quantized.gguf"
        subprocess.run([program, "edit", converted, *keys, "--force", "-o", output], check=True)


def add_mixture_keys(writer: gguf.GGUFWriter, folder: Path) -> None:
    writer.add_description(
        CREDIT.format("HuggingFaceTB/SmolLM2-135M") + " Its experts are slices of the MLPs."
    )
    writer.add_license("apache-2.0")
    writer.add_block_count(LAYERS)
    writer.add_context_length(4 * CONTEXT)
    writer.add_embedding_length(MIXTURE_WIDTH)
    writer.add_feed_forward_length(EXPERT_WIDTH)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_VALUE_HEADS)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(EXPERTS_USED)
    writer.add_layer_norm_rms_eps(1e-5)
    tokenizer = small_tokenizer(folder)["model"]
    tokens = sorted(tokenizer["vocab"], key=tokenizer["vocab"].get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token.startswith("<") and len(token) > 2 else 1 for token in tokens])
    writer.add_token_merges(tokenizer["merges"])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)


def write_mixture(folder: Path) -> None:
    writer = gguf.GGUFWriter(OUT / "mixture.gguf", "llama")
    add_mixture_keys(writer, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, LAYERS)
    for name, tensor in first_layers(folder).items():
        target = names.get_name(name.removesuffix(".weight"))
        if ".mlp." not in name:
            add_tensor(writer, f"{target}.weight", corner(name, tensor, MIXTURE_WIDTH), "Q8_0")
            continue
        is_down = "down_proj" in name
        units = (tensor.T if is_down else tensor)[: EXPERTS * EXPERT_WIDTH, :MIXTURE_WIDTH]
        experts = units.reshape(EXPERTS, EXPERT_WIDTH, MIXTURE_WIDTH)
        add_tensor(writer, f"{target}_exps.weight", experts.mT if is_down else experts, "Q4_0")
        if "gate_proj" in name:
            add_tensor(writer, f"{target}_inp.weight", experts.float().mean(dim=1), "F32")
    finish(writer)


def write_resnet(folder: Path) -> None:
    tensors = load_file(folder / "model.safetensors")
    first = {
        name: tensor for name, tensor in tensors.items() if name.startswith(("conv1", "bn1", "layer1.0"))
    }
    kept = {name: tensor.to(torch.float16) for name, tensor in first.items() if tensor.dim() > 0}
    description = "The first layers of timm/resnet18.a1_in1k (Apache-2.0). Not a working model."
    save_file(kept, OUT / "resnet.safetensors", {"format": "pt", "description": description})


if __name__ == "__main__":
    base, instruct, resnet, program = map(Path, sys.argv[1:])
    write_base(base)
    write_quantized(instruct, program)
    write_mixture(base)
    write_resnet(resnet)
