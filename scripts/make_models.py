"""Writes tiny random models of each known family, with the GGUF that llama.cpp's converter makes of each.

Usage: make_models.py LLAMA_CPP_SOURCE. Needs torch, transformers and sentencepiece.
Writes into tests/samples/models.
"""

import importlib
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers

OUT = Path(__file__).resolve().parent.parent / "tests" / "samples" / "models"
Settings = dict[str, Any]

SMALL: Settings = {
    "vocab_size": 16,
    "hidden_size": 8,
    "intermediate_size": 6,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 256,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
STRETCHED: Settings = {"factor": 4.0, "original_max_position_embeddings": 64}
LLAMA_3 = STRETCHED | {"rope_type": "llama3", "rope_theta": 90.0, "low_freq_factor": 1, "high_freq_factor": 4}
YARN = STRETCHED | {"rope_type": "yarn", "rope_theta": 1e6}
LONG: Settings = {"rope_type": "longrope", "long_factor": [2.0, 3.5], "short_factor": [1.0, 1.5]}
BY_LAYER: Settings = {
    "full_attention": {"rope_type": "linear", "rope_theta": 2e4, "factor": 8.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 5e3},
}
EXPERTS: Settings = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 4}
GEMMA: Settings = {"head_dim": 6, "query_pre_attn_scalar": 6, "sliding_window": 32}

MODELS: dict[str, tuple[str, Settings]] = {
    "llama": ("LlamaForCausalLM", SMALL | {"head_dim": 8, "rope_parameters": LLAMA_3}),
    "mistral": ("MistralForCausalLM", SMALL | {"vocab_size": 324, "tie_word_embeddings": True}),
    "mixtral": ("MixtralForCausalLM", SMALL | {"num_local_experts": 3}),
    "qwen2": ("Qwen2ForCausalLM", SMALL | {"rope_parameters": YARN}),
    "qwen2moe": ("Qwen2MoeForCausalLM", SMALL | EXPERTS | {"shared_expert_intermediate_size": 10}),
    "qwen3": ("Qwen3ForCausalLM", SMALL | {"head_dim": 6}),
    "qwen3moe": ("Qwen3MoeForCausalLM", SMALL | EXPERTS | {"head_dim": 6, "norm_topk_prob": True}),
    "gemma": ("GemmaForCausalLM", SMALL | {"head_dim": 6}),
    "gemma2": ("Gemma2ForCausalLM", SMALL | GEMMA),
    # As many rows as tokens: the converter would cut any more.
    "gemma3": ("Gemma3ForCausalLM", SMALL | GEMMA | {"vocab_size": 11, "rope_parameters": BY_LAYER}),
    "phi3": ("Phi3ForCausalLM", SMALL | {"original_max_position_embeddings": 64, "rope_parameters": LONG}),
    "gpt2": (
        "GPT2LMHeadModel",
        {"vocab_size": 16, "n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 4, "n_ctx": 4}
        | {"bos_token_id": 1, "eos_token_id": 2},
    ),
}
TEMPLATE = "{% for message in messages %}{{ message.content }}\n{% endfor %}"


def save_byte_pairs(folder: Path) -> None:
    """Fewer tokens than the embedding has rows, with added ones of both kinds."""
    tokens = ["a", "b", "c", "Ġ", "ab", "Ġab", "abc"]
    merges = [("a", "b"), ("Ġ", "ab"), ("ab", "c")]
    tokenizer = transformers.Qwen2Tokenizer(vocab={token: n for n, token in enumerate(tokens)}, merges=merges)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>"]})
    tokenizer.add_tokens(["<tool_call>", "<|unmarked|>"])
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)


def save_sentencepiece(folder: Path) -> None:
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over the lazy dog, and then he dozes in their shade"]),
        model_writer=(folder / "tokenizer.model").open("wb"),
        vocab_size=320,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    added = {"320": {"content": "[INST]", "special": True}, "321": {"content": "▁▁x", "special": False}}
    templates = [{"name": "default", "template": TEMPLATE}, {"name": "tool use", "template": "{{ tools }}"}]
    settings = {"added_tokens_decoder": added, "add_bos_token": True, "chat_template": templates}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def convert(folder: Path, class_name: str) -> None:
    conversion, gguf = importlib.import_module("conversion"), importlib.import_module("gguf")
    kind = conversion.get_model_class(class_name)
    converter = kind(folder / "hf", gguf.LlamaFileType.ALL_F32, folder / "converted.gguf", eager=True)
    # The converter knows a pre-tokenizer by what its real vocabulary makes of a text.
    converter.get_vocab_base_pre = lambda tokenizer: "qwen2"
    if folder.name not in ("mistral", "qwen2"):
        converter.set_vocab = lambda: converter.gguf_writer.add_tokenizer_model("none")
    converter.write()


def main() -> None:
    sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
    shutil.rmtree(OUT, ignore_errors=True)
    torch.manual_seed(0)
    for name, (class_name, settings) in MODELS.items():
        folder = OUT / name / "hf"
        kind = getattr(transformers, class_name)
        model = kind(kind.config_class(**settings))
        for tensor in model.state_dict().values():
            tensor.add_(torch.randn_like(tensor) * 0.05)
        model.bfloat16().save_pretrained(folder)
        (folder / "generation_config.json").unlink()
        (save_sentencepiece if name == "mistral" else save_byte_pairs)(folder)
        convert(OUT / name, class_name)
        # The tests lend Qwen 2's tokenizer to the others.
        if name not in ("mistral", "qwen2"):
            for file in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
                (folder / file).unlink()


if __name__ == "__main__":
    main()
