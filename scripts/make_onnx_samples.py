"""Writes tests/samples/onnx: models whose initializers have every type, in every way of storing them.

    python scripts/make_onnx_samples.py

`expected.safetensors` has the values that the onnx library reads, as F64. It needs onnx and safetensors.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

OUT = Path(__file__).resolve().parent.parent / "tests/samples/onnx"
NOT_REAL = ("UNDEFINED", "STRING", "COMPLEX64", "COMPLEX128")


def model(nodes: list[onnx.NodeProto], initializers: list[TensorProto]) -> onnx.ModelProto:
    return helper.make_model(helper.make_graph(nodes, "main", [], [], initializers), producer_name="sample")


def every_type() -> None:
    """Each type as raw bytes, and as a list of numbers. An odd count leaves the last byte part empty."""
    initializers = []
    for name, number in TensorProto.DataType.items():
        if name not in NOT_REAL:
            dtype = helper.tensor_dtype_to_np_dtype(number)
            is_unsigned = name.startswith(("U", "BOOL", "FLOAT8E8"))
            numbers = [1, 2, 1, 1, 2] if is_unsigned else [1, -2, 0, 1, -1]
            values = np.array(numbers * 3, np.float32).astype(dtype).reshape(3, 5)
            initializers.append(numpy_helper.from_array(values, f"raw.{name}"))
            initializers.append(helper.make_tensor(f"list.{name}", number, (3, 5), values))
    expected = {it.name: numpy_helper.to_array(it).astype(np.float64) for it in initializers}
    initializers.append(numpy_helper.from_array(np.array([1 + 2j, 3 - 4j]), "raw.COMPLEX128"))
    expected["raw.COMPLEX128"] = np.array([[1.0, 2], [3, -4]])
    initializers.append(helper.make_tensor("labels", TensorProto.STRING, (2,), [b"cat", b"dog"]))
    onnx.save(model([], initializers), OUT / "types.onnx")
    save_file(expected, OUT / "expected.safetensors")


def export() -> None:
    """A linear layer as PyTorch exports it: transposed and nameless, beside a constant, in another file."""
    random = np.random.default_rng(0)
    weight, bias = random.standard_normal((24, 16), np.float32), random.standard_normal(24, np.float32)
    save_file({"fc.weight": weight, "fc.bias": bias}, OUT / "original.safetensors")
    nodes = [
        helper.make_node("MatMul", ["x", "onnx::MatMul_7"], ["h"], name="/fc/MatMul"),
        helper.make_node("Reshape", ["h", "val_3"], ["y"]),
    ]
    arrays = {"onnx::MatMul_7": weight.T, "fc.bias": bias, "val_3": np.array([-1, 24])}
    exported = model(nodes, [numpy_helper.from_array(values, name) for name, values in arrays.items()])
    (OUT / "export").mkdir()
    path = OUT / "export/model.onnx"
    onnx.save(exported, path, save_as_external_data=True, location="model.onnx.data", size_threshold=90)


def branches() -> None:
    def branch(value: float) -> onnx.GraphProto:
        scale = numpy_helper.from_array(np.array([value], np.float32), "scale")
        return helper.make_graph([], "branch", [], [], [scale])

    choice = helper.make_node("If", ["c"], ["y"], name="choose", then_branch=branch(1), else_branch=branch(2))
    onnx.save(model([choice], []), OUT / "branches.onnx")


if __name__ == "__main__":
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    every_type()
    export()
    branches()
