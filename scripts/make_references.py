"""Writes what reference libraries give for rounding, quantizing and linear algebra.

Needs numpy, ml_dtypes, gguf and safetensors. Writes into tests/samples/reference.
"""

from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

SAMPLES = Path(__file__).resolve().parent.parent / "tests" / "samples"
OUT = SAMPLES / "reference"
FLOATS = {
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E3M4": ml_dtypes.float8_e3m4,
    "F8_E4M3B11FNUZ": ml_dtypes.float8_e4m3b11fnuz,
    "F6_E2M3": ml_dtypes.float6_e2m3fn,
    "F6_E3M2": ml_dtypes.float6_e3m2fn,
    "F4": ml_dtypes.float4_e2m1fn,
}


def rounding() -> None:
    """For each float type: the ties between its values and their neighbours, and their codes."""
    inputs, codes = {}, {}
    for name, dtype in FLOATS.items():
        bits, width = ml_dtypes.finfo(dtype).bits, np.dtype(dtype).itemsize
        grid = np.arange(2**bits).astype(f"u{width}").view(dtype).astype("f8")
        grid = np.unique(grid[np.isfinite(grid)])
        ties = ((grid[1:] + grid[:-1]) / 2).astype("f4")[:: 61 if bits == 16 else 1]
        beside = [np.nextafter(ties, np.float32(end)) for end in ("inf", "-inf")]
        inputs[name] = np.stack([ties, *beside])
        codes[name] = inputs[name].astype(dtype).view("u1")
    save_file(inputs, OUT / "rounding-inputs.safetensors")
    save_file(codes, OUT / "rounding-codes.safetensors")


def quantizing() -> None:
    (weights,) = np.load(SAMPLES / "cast" / "trained-weights" / "expected.npz").values()
    names = ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1")
    blocks = {name: gguf.quantize(weights, gguf.GGMLQuantizationType[name]) for name in names}
    save_file(blocks, OUT / "blocks.safetensors")


def algebra() -> None:
    rng = np.random.default_rng(0)
    low_rank = rng.normal(size=(150, 4)) @ rng.normal(size=(4, 77))
    w = (low_rank + rng.normal(size=(150, 77)) / 10).astype("f2")
    x = rng.normal(size=(7, 77)).astype("f4")
    save_file({"w": w}, OUT / "matrix.safetensors")
    np.savetxt(OUT / "vectors.txt", x, fmt="%.9g")
    singular = np.linalg.svd(w.astype("f8"), compute_uv=False)
    np.savez(OUT / "algebra.npz", x.astype("f8") @ w.astype("f8").T, singular)


if __name__ == "__main__":
    np.seterr(all="ignore")
    rounding()
    quantizing()
    algebra()
