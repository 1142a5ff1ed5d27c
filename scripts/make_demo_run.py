"""Trains a tiny Llama on Python's reference manual until it diverges, for the built-in demo.

    make_demo_run.py

Needs torch, transformers and safetensors. Writes into assets/demo/run. The fault is a scheduler bug: from some
step on, the learning rate of one tensor keeps growing.
"""

import json
from pathlib import Path
from pydoc_data.topics import topics

import torch
from safetensors.torch import save_file
from transformers import LlamaConfig, LlamaForCausalLM

OUT = Path(__file__).resolve().parent.parent / "assets" / "demo" / "run"
STEPS, SAVED_EVERY, CONTEXT, BATCH = 600, 50, 48, 16
CULPRIT, FAULT_BEGINS, FAULT_GROWTH = "model.layers.1.mlp.up_proj.weight", 300, 1.06


def batch_of(text: torch.Tensor) -> torch.Tensor:
    starts = torch.randint(len(text) - CONTEXT, (BATCH,))
    return torch.stack([text[start : start + CONTEXT] for start in starts])


def main() -> None:
    torch.manual_seed(0)
    manual = " ".join(" ".join(topics[key] for key in sorted(topics)).split())
    text = torch.tensor([code - 32 for code in manual.encode("ascii", "ignore")])
    sizes = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 4}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(**sizes, **heads, tie_word_embeddings=True))
    parameters = dict(model.named_parameters())
    others = [tensor for name, tensor in parameters.items() if name != CULPRIT]
    optimizer = torch.optim.AdamW([{"params": others}, {"params": [parameters[CULPRIT]]}], lr=3e-3)
    log = []
    for step in range(1, STEPS + 1):
        if step > FAULT_BEGINS:
            optimizer.param_groups[1]["lr"] *= FAULT_GROWTH
        tokens = batch_of(text)
        with torch.autocast("cpu", torch.float16):
            loss = model(tokens, labels=tokens).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % SAVED_EVERY == 0:
            log.append({"step": step, "loss": round(loss.item(), 4)})
            weights = {name: tensor.detach().bfloat16() for name, tensor in parameters.items()}
            save_file(weights, OUT / f"checkpoint-{step}.safetensors", {"format": "pt"})
    (OUT / "trainer_state.json").write_text(json.dumps({"global_step": STEPS, "log_history": log}) + "\n")


if __name__ == "__main__":
    main()
