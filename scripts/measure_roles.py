"""Measures what rounding costs in each role of a language model: the figures in src/output/mix/damage.rs.

    measure_roles.py FOLDER TEXT

FOLDER is a transformers model. Needs torch, transformers, numpy and gguf.

A small error E in a weight adds half the sum of F·E² to the KL divergence, where F is the Fisher
information: the mean squared gradient of the likelihood of tokens that the model itself samples. That is
divided by the squared relative error of a rounding to Q4_0, and for the head by the variance that the
rounding adds to a logit.
"""

import argparse
import re
import statistics
from collections import defaultdict
from pathlib import Path

import gguf
import torch
import transformers

SEQUENCES = 12
LENGTH = 256


def fisher(model: torch.nn.Module, weights: list[torch.Tensor], tokens: torch.Tensor) -> list[torch.Tensor]:
    sums = [torch.zeros_like(weight) for weight in weights]
    for start in range(0, len(tokens) // SEQUENCES * SEQUENCES, len(tokens) // SEQUENCES):
        # The first quarter is only context, as it is when llama-perplexity measures.
        logits = model(tokens[None, start : start + LENGTH]).logits[0, LENGTH // 4 :]
        labels = torch.multinomial(logits.detach().softmax(-1), 1)[:, 0]
        loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
        for total, gradient in zip(sums, torch.autograd.grad(loss, weights)):
            total.addcmul_(gradient, gradient, value=1 / (SEQUENCES * len(labels)))
    return sums


def rounding_error(module: torch.nn.Module) -> torch.Tensor:
    is_transposed = isinstance(module, transformers.pytorch_utils.Conv1D)
    rows = (module.weight.T if is_transposed else module.weight).detach().contiguous()
    kind = gguf.GGMLQuantizationType.Q4_0
    error = torch.from_numpy(gguf.dequantize(gguf.quantize(rows.numpy(), kind), kind)) - rows
    return error.T if is_transposed else error


def main(folder: Path, text: Path) -> None:
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(folder)(text.read_text())["input_ids"])
    head = model.get_output_embeddings()
    # A tied head is set apart, so that its two roles are measured apart.
    head.weight = torch.nn.Parameter(head.weight.detach().clone())
    inputs: list[torch.Tensor] = []
    head.register_forward_hook(lambda _module, given, _result: inputs.append(given[0][0].detach()))
    modules = {
        name: module for name, module in model.named_modules()
        if getattr(module, "weight", None) is not None and module.weight.ndim == 2
    }
    informations = fisher(model, [module.weight for module in modules.values()], tokens)

    costs = defaultdict(list)
    for (name, module), information in zip(modules.items(), informations):
        squares = rounding_error(module) ** 2
        divergence = float((information * squares).sum()) / 2
        if module is head:
            noise = (squares * torch.cat(inputs).square().mean(0)).sum(1).mean()
            costs["the head, by logit variance"].append(divergence / float(noise))
        else:
            relative = squares.sum() / module.weight.detach().square().sum()
            costs[re.sub(r"^.*\.\d+\.", "", name)].append(divergence / float(relative))
    print(f"{'role':32} {'median':>7} {'first':>7} {'last':>7}")
    for role, by_layer in costs.items():
        print(f"{role:32} {statistics.median(by_layer):7.3f} {by_layer[0]:7.3f} {by_layer[-1]:7.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("text", type=Path)
    arguments = parser.parse_args()
    main(arguments.folder, arguments.text)
