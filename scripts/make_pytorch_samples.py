"""Writes PyTorch and NumPy files, with the values that those libraries give for them.

Needs torch and numpy. Writes the `pytorch-*` and `npz-*` cases of tests/samples/files.
"""

import argparse
import collections
import io
import json
import pickle
import shutil
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

FILES = Path(__file__).resolve().parent.parent / "tests" / "samples" / "files"
Tensors = dict[str, Any]


def as_numpy(tensor: Any) -> np.ndarray:
    if isinstance(tensor, np.ndarray):
        return tensor.astype(tensor.dtype.newbyteorder("="), order="C")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.dtype in (torch.complex32, torch.complex128):
        tensor = torch.view_as_real(tensor)
    if tensor.is_floating_point() and tensor.dtype != torch.float64:
        tensor = tensor.float()
    return tensor.contiguous().numpy()


def case(name: str, file: str, data: bytes, tensors: Tensors, **spec: Any) -> None:
    folder = FILES / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / file).write_bytes(data)
    np.savez_compressed(folder / "expected.npz", *map(as_numpy, tensors.values()))
    count = len(tensors) + len(spec.get("unreadable", []))
    described = {"open": file, "tensors": list(tensors), "count": count} | spec
    (folder / "case.json").write_text(json.dumps(described, indent=1) + "\n")


def saved(value: Any, **options: Any) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer, **options)
    return buffer.getvalue()


def rezipped(
    data: bytes, change: Any, compression: int = zipfile.ZIP_STORED, buffer: io.BytesIO | None = None
) -> bytes:
    """The archive with `change(name, bytes)` for each member, and with zip64 headers."""
    buffer = buffer or io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(buffer, "w", compression) as new:
        for name in old.namelist():
            with new.open(name, "w", force_zip64=True) as member:
                member.write(change(name, old.read(name)))
    return buffer.getvalue()


def views() -> Tensors:
    w = torch.randn(4, 5, 3)
    z = torch.randn(2, 3, dtype=torch.complex64)
    return {
        "plain": w,
        "tied": w,
        "transposed": w.permute(2, 0, 1),
        "offset": w[2:4],
        "stepped": w[:, 1::3, ::2],
        "expanded": torch.randn(5, 1).expand(2, 5, 7),
        "scalar": torch.tensor(2.5),
        "empty": torch.empty(0, 3),
        "parameter": torch.nn.Parameter(torch.randn(3)),
        "negated": z.clone().conj().imag,
        "conjugate": z.mH,
    }


def layouts() -> None:
    tensors = views()
    case("pytorch-views", "m.pt", saved(tensors), tensors)
    deflated = rezipped(saved(tensors), lambda _, data: data, zipfile.ZIP_DEFLATED)
    case("pytorch-deflated", "m.pt", deflated, tensors)
    case("pytorch-legacy", "m.pth", saved(tensors, _use_new_zipfile_serialization=False), tensors)

    names = "float16 bfloat16 float64 int8 uint8 int16 int32 int64 uint16 uint32 uint64 bool complex64"
    names += " complex128 complex32 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"
    types = {name: (torch.rand(2, 3) * 100).to(getattr(torch, name)).T for name in names.split()}
    types["complex128"] = torch.randn(2, 3, dtype=torch.complex128).mH
    pairs = torch.tensor([[0x21, 0xF7], [0x43, 0x65]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    decoded = torch.tensor([[0.5, 1, 6, -6], [1.5, 2, 3, 4]])
    case("pytorch-types", "m.pt", saved(types | {"float4": pairs}), types | {"float4": decoded})

    floats = {"w": torch.randn(3, 4).T, "negated": torch.randn(4, dtype=torch.complex64).conj().imag}

    def swapped(name: str, data: bytes) -> bytes:
        if "/data/" in name:
            return np.frombuffer(data, "<f4").astype(">f4").tobytes()
        return b"big" if name.endswith("byteorder") else data

    big = rezipped(saved(floats), swapped)
    case("pytorch-big-endian", "m.pt", big, torch.load(io.BytesIO(big)))

    from_gpu = rezipped(saved(floats), lambda _, data: data.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:1"))
    case("pytorch-from-gpu", "m.pt", from_gpu, torch.load(io.BytesIO(from_gpu), map_location="cpu"))


def training() -> None:
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Sequential(torch.nn.BatchNorm1d(3)))
    model.register_buffer("scratch", torch.ones(2), persistent=False)
    optimizer = torch.optim.AdamW(model[0].parameters(), lr=3e-4)
    model(torch.randn(5, 4)).square().sum().backward()
    optimizer.step()
    loop: list[Any] = [torch.ones(2)]
    loop.append(loop)
    arrays = {"rng": np.arange(250, 256, dtype=">u4"), "f": np.asfortranarray(np.random.randn(2, 3))}
    contents = {
        "epoch": 7,
        "best": np.float32(0.25),
        "seed": 2**70,
        "name": "é\n中",
        "model": model,
        "optimizer": optimizer.state_dict(),
        "args": argparse.Namespace(device=torch.device("cpu"), sizes=torch.Size([2, 3]), resume=None),
        "milestones": collections.Counter({30: 1}),
        "loop": loop,
    } | arrays
    tensors = {f"model.{name}": tensor for name, tensor in model.state_dict().items()} | arrays
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer.state.{number}.{name}": tensor for name, tensor in state.items()}
    tensors["loop.0"] = loop[0]
    meta = {
        "epoch": 7,
        "best": 0.25,
        "seed": str(2**70),
        "name": "é\n中",
        "model.0.in_features": 4,
        "optimizer.param_groups.0.betas": [0.9, 0.999],
        "args.__class__": "argparse.Namespace",
        "args.device": "torch.device(cpu)",
        "args.sizes": [2, 3],
        "milestones.30": 1,
    }
    for protocol, is_zip in ((0, True), (1, False), (2, False), (3, True), (4, False), (5, True)):
        data = saved(contents, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
        case(f"pytorch-protocol-{protocol}", "last.ckpt", data, tensors, meta=meta, problems=["pickle-code"])
    arrays["turned"] = np.random.randn(2, 3, 4).transpose(1, 2, 0)
    case("pytorch-plain-pickle", "arrays.pkl", pickle.dumps(arrays, 5), arrays)


def unreadable() -> None:
    dense = {"w": torch.randn(2, 2)}
    others = {
        "sparse": torch.eye(3).to_sparse(),
        "quantized": torch.quantize_per_tensor(torch.randn(2, 3), 0.1, 0, torch.qint8),
        "meta": torch.empty(4, device="meta"),
    }
    data = saved(dense | others)
    case("pytorch-not-dense", "m.pt", data, dense, unreadable=list(others), problems=["unknown-type"])

    first = {"first": torch.randn(20)}
    later = {"middle": torch.ones(900), "last": torch.ones(9)}
    for name, is_zip in (("pytorch-cut", True), ("pytorch-legacy-cut", False)):
        whole = saved(first | later, _use_new_zipfile_serialization=is_zip)
        cut = whole[: whole.index(np.ones(900, "f4").tobytes()) + 400]
        kept = {key: t for key, t in (first | later).items() if key == "first" and t.numpy().tobytes() in cut}
        spec = {"unreadable": ["middle"], "problems": ["truncated"], "count": 3}
        case(name, "m.pt", cut, kept, **spec)


def archives() -> None:
    arrays = {
        "layer0/out": np.random.randn(5, 7).astype("f4"),
        "ids": np.arange(9),
        "f": np.asfortranarray(np.random.randn(30, 4)),
    }
    for name, save in (("npz-stored", np.savez), ("npz-deflated", np.savez_compressed)):
        buffer = io.BytesIO()
        save(buffer, labels=np.array(["a", "b"]), **arrays)  # type: ignore[arg-type, operator]
        data = buffer.getvalue()
        case(name, "a.npz", data, arrays, unreadable=["labels"], problems=["unknown-type"])
        before = {key: arrays[key] for key in ("layer0/out", "ids")}
        cut = data[: data.index(b"PK\1\2") - 200]
        case(f"{name}-cut", "a.npz", cut, before, unreadable=["labels", "f"], problems=["truncated"])


class Pipe(io.BytesIO):
    """A zip writer cannot go back in it, and so puts each member's sizes after its data, as PyTorch does."""

    def seek(self, offset: int, whence: int = 0) -> int:
        raise OSError


def streamed() -> None:
    """Without the padding of PyTorch. The last storage starts eight bytes short of a multiple of 64."""
    tensors = {f"t{count}": torch.arange(count, dtype=torch.uint8) for count in range(1, 6)}
    data = rezipped(saved(tensors), lambda _, data: data, buffer=Pipe())
    case("pytorch-streamed", "m.pt", data, torch.load(io.BytesIO(data)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    np.random.seed(0)
    layouts()
    training()
    unreadable()
    archives()
    streamed()
