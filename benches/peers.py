"""Times tenzr-tui beside what people use instead, on any models.

    peers.py BINARY BASE.safetensors TUNED.safetensors [--gguf F16.gguf --quantize llama-quantize]

Needs numpy, safetensors and torch. Each figure is a median with a warm cache. Ours include
starting the process; Python's leave out starting it and importing.
"""

import argparse
import os
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
from safetensors.torch import load_file, save_file

Work = Callable[[], object]


def command(*words: object) -> Work:
    def run() -> None:
        status = subprocess.call(list(map(str, words)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        if status > 1:
            raise SystemExit(f"{words} failed")

    return run


def torch_statistics(path: Path) -> None:
    for tensor in load_file(path).values():
        x = tensor.float()
        x.aminmax(), x.mean(), x.std(), x.count_nonzero(), x.isnan().sum()


def torch_difference(base: Path, tuned: Path) -> None:
    others = load_file(tuned)
    for name, tensor in load_file(base).items():
        a, b = tensor.float().ravel(), others[name].float().ravel()
        gap = (a - b).abs()
        gap.max(), gap.mean(), gap.norm(), a.norm(), b.norm(), a.dot(b)


def torch_cast(path: Path, out: Path) -> None:
    save_file({name: tensor.half() for name, tensor in load_file(path).items()}, out)


def race(job: str, ours: Work, peers: dict[str, Work], folder: Path) -> None:
    def clear() -> None:
        for file in folder.iterdir():
            file.unlink()

    def seconds(work: Work) -> float:
        return median(timeit.repeat(work, clear, repeat=5, number=1))

    # PyTorch's threads spin for a while after its last job.
    time.sleep(1)
    own = seconds(ours)
    ratios = ", ".join(f"{seconds(work) / own:.1f}x {name}" for name, work in peers.items())
    print(f"{job:12} {own * 1000:7.1f} ms   {ratios}", flush=True)


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("binary", "base", "tuned", "--gguf", "--quantize"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    binary, base, tuned, out = given.binary, given.base, given.tuned, folder / "out"
    name, matrix = max(load_file(base).items(), key=lambda item: item[1].numel())
    rows = matrix[:4096].float().numpy()

    peers = {"cat": command("cat", base), "PyTorch": lambda: torch_statistics(base)}
    race("stats", command(binary, "stats", base), peers, folder)
    peers = {"cat": command("cat", base, tuned), "PyTorch": lambda: torch_difference(base, tuned)}
    race("diff", command(binary, "diff", base, tuned), peers, folder)
    peers = {"PyTorch": lambda: torch_cast(base, out)}
    race("cast F16", command(binary, "cast", base, "--to", "F16", "-o", out), peers, folder)
    export = command(binary, "export", base, "-t", name, "--slice", ":4096", "--format", "csv", "-o", out)
    race("export csv", export, {"NumPy": lambda: np.savetxt(out, rows, "%.9g", ",")}, folder)
    for kind in ("Q8_0", "Q4_K") if given.gguf and given.quantize else ():
        peers = {"llama-quantize": command(given.quantize, "--pure", given.gguf, out, kind, os.cpu_count())}
        race(f"cast {kind}", command(binary, "cast", given.gguf, "--to", kind, "-o", out), peers, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
