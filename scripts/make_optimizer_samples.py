"""Writes tests/samples/optimizers: checkpoints of Trainer, and `names.json`, the parameter of each state's number.

    python scripts/make_optimizer_samples.py

It needs torch, transformers and accelerate.
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch
import transformers as tf

OUT = Path(__file__).resolve().parent.parent / "tests/samples/optimizers"
TOKENS = torch.arange(7)


def llama() -> tf.LlamaForCausalLM:
    sizes = {"hidden_size": 4, "intermediate_size": 6, "num_hidden_layers": 2, "num_attention_heads": 2}
    return tf.LlamaForCausalLM(tf.LlamaConfig(vocab_size=7, **sizes))


def train(name: str, model: tf.PreTrainedModel) -> None:
    with tempfile.TemporaryDirectory() as run:
        settings = tf.TrainingArguments(run, max_steps=1, save_steps=1, weight_decay=0.1, use_cpu=True)
        trainer = tf.Trainer(model, settings, train_dataset=[{"input_ids": TOKENS, "labels": TOKENS}])
        trainer.train()
        (OUT / name).mkdir(parents=True)
        for file in ("config.json", "model.safetensors", "optimizer.pt"):
            shutil.copy(Path(run, "checkpoint-1", file), OUT / name)
    names = {weight: own for own, weight in model.named_parameters()}
    numbered = [names[weight] for group in trainer.optimizer.param_groups for weight in group["params"]]
    (OUT / name / "names.json").write_text(json.dumps(numbered, indent=0) + "\n")


if __name__ == "__main__":
    shutil.rmtree(OUT, ignore_errors=True)
    torch.manual_seed(0)
    train("llama", llama())
    small = {"n_positions": 8, "n_embd": 4, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    train("gpt2", tf.GPT2LMHeadModel(tf.GPT2Config(vocab_size=7, **small)))
    frozen = llama()
    frozen.model.layers[0].requires_grad_(False)
    train("frozen", frozen)

    layer = torch.nn.Linear(2, 3)
    optimizer = torch.optim.Adam(layer.named_parameters())
    layer(torch.ones(2)).sum().backward()
    optimizer.step()
    torch.save(optimizer.state_dict(), OUT / "stated.pt")
