"""Writes tests/samples/writing: a PyTorch state dict whose tensors share storage, as tied weights do."""

from pathlib import Path

import torch

FOLDER = Path(__file__).resolve().parents[1] / "tests/samples/writing"


def main() -> None:
    embedding = torch.arange(6.0).reshape(3, 2)
    scale = torch.tensor([0.5, 2.0])
    state = {
        "model.embed_tokens.weight": embedding,
        "model.norm.weight": scale,
        "model.same_norm.weight": scale,
        "model.turned.weight": torch.arange(6.0).reshape(2, 3).T,
        "lm_head.weight": embedding,
    }
    FOLDER.mkdir(exist_ok=True)
    torch.save(state, FOLDER / "pytorch_model.bin")


if __name__ == "__main__":
    main()
