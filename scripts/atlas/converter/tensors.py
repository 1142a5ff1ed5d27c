"""A stand-in for a torch tensor that holds no values, and records what the converter does to it."""

import math
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from .formulas import define, formula_of, plain, traced

# A name and its arguments. `LayoutStep` in the Rust source says what each one means.
Step = tuple[Any, ...]
STEPS = [
    "source",
    "join",
    "reshape",
    "squeeze",
    "permute",
    "transpose",
    "permute_heads",
    "slice",
    "plus",
    "times",
    "times_rows",
    "exp",
]
for step_name in STEPS:
    define(step_name, lambda *arguments, name=step_name: (name, *arguments))


def listed(arguments: tuple[Any, ...]) -> list[Any]:
    """torch takes both `f(1, 2)` and `f([1, 2])`."""
    return list(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list | tuple) else arguments)


@dataclass(eq=False)
class Recorder:
    shape: tuple[Any, ...]
    # Each input by its name, with `*` for the number of a stacked expert, and its shape.
    sources: dict[str, list[int]]
    # The first input is there to start with, and a `source` step brings another.
    steps: tuple[Step, ...] = ()
    dtype: torch.dtype = field(default=torch.float32)
    device = torch.device("cpu")

    @classmethod
    def of(cls, name: str, shape: Sequence[int]) -> "Recorder":
        return cls(tuple(traced(list(shape), f"shape_of({name})")), {name: list(shape)})

    def formula(self) -> str:
        """The steps as a formula, in which `shape` is that of the first input, and `shapes` are those of all."""
        text = ", ".join(
            f"{name}({', '.join(map(formula_of, arguments))})" for name, *arguments in self.steps
        )
        for number, name in enumerate(self.sources):
            text = text.replace(f"shape_of({name})", f"shapes[{number}]" if number else "shape")
        return f"[{text}]"

    def then(self, step: Step, shape: Sequence[Any] | None = None) -> "Recorder":
        return replace(self, steps=(*self.steps, step), shape=self.shape if shape is None else tuple(shape))

    def unchanged(self, *_: Any, **__: Any) -> "Recorder":
        return self

    contiguous = clone = detach = cpu = to = float = type = unchanged

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> Any:
        return math.prod(self.shape)

    def item(self) -> Any:
        # No formula can explain a key that is made of it.
        return random.random()

    def reshape(self, *arguments: Any) -> "Recorder":
        wanted = listed(arguments)
        known = math.prod(length for length in wanted if plain(length) != -1)
        shape = [self.numel() // known if plain(length) == -1 else length for length in wanted]
        if math.prod(plain(shape)) != math.prod(plain(self.shape)):
            raise ValueError(f"{self.shape} cannot be reshaped to {wanted}")
        steps = self.steps[:-1] if self.steps and self.steps[-1][0] == "reshape" else self.steps
        return replace(self, steps=with_heads_named((*steps, ("reshape", *wanted))), shape=tuple(shape))

    view = reshape

    def reshape_as(self, other: "Recorder") -> "Recorder":
        return self.reshape(other.shape)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> "Recorder":
        return self.reshape(*self.shape[:start_dim], -1, *self.shape[end_dim % self.ndim + 1 :])

    def unsqueeze(self, dim: int) -> "Recorder":
        dim %= self.ndim + 1
        return self.reshape(*self.shape[:dim], 1, *self.shape[dim:])

    def squeeze(self, dim: int | None = None) -> "Recorder":
        if dim is None:
            return self.then(("squeeze",), [length for length in self.shape if plain(length) != 1])
        dim %= self.ndim
        return self.reshape(self.shape[:dim] + self.shape[dim + 1 :]) if plain(self.shape[dim]) == 1 else self

    def permute(self, *arguments: Any) -> "Recorder":
        order = [axis % self.ndim for axis in listed(arguments)]
        swaps_last_two = order == [*range(self.ndim - 2), self.ndim - 1, self.ndim - 2]
        step = ("transpose",) if swaps_last_two else ("permute", *order)
        return self if order == sorted(order) else self.then(step, [self.shape[axis] for axis in order])

    def transpose(self, first: int, second: int) -> "Recorder":
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    swapaxes = transpose

    def t(self) -> "Recorder":
        return self.permute(list(reversed(range(self.ndim))))

    T = property(t)

    def part(self, axis: int, span: slice) -> "Recorder":
        start, stop = self.bounds(axis, span)
        step = span.step or 1
        if formula_of([start, stop, step]) == formula_of([0, self.shape[axis], 1]):
            return self
        length = stop - start if step == 1 else (stop - start + step - 1) // step
        return self.then(
            ("slice", axis, start, stop, step), (*self.shape[:axis], length, *self.shape[axis + 1 :])
        )

    def bounds(self, axis: int, span: slice) -> tuple[Any, Any]:
        length = self.shape[axis]
        start = 0 if span.start is None else span.start
        stop = length if span.stop is None or plain(span.stop) > plain(length) else span.stop
        return (start + length if plain(start) < 0 else start), (stop + length if plain(stop) < 0 else stop)

    def __getitem__(self, index: Any) -> "Recorder":
        spans = list(index) if isinstance(index, tuple) else [index]
        if ... in spans:
            place = spans.index(...)
            spans[place : place + 1] = [slice(None)] * (self.ndim - len(spans) + 1)
        result = self
        for axis, span in reversed(list(enumerate(spans))):
            match span:
                case int(place):
                    result = result.part(axis, slice(place, place + 1 or None)).squeeze(axis)
                case [int(place)]:
                    result = result.part(axis, slice(place, place + 1 or None))
                case _:
                    result = result.part(axis, span)
        return result

    def __setitem__(self, index: Any, value: "Recorder") -> None:
        """Only `tensor[start:stop] *= factor` is understood."""
        (_, axis, start, stop, step), (name, factor) = value.steps[len(self.steps) :]
        if (axis, step, name) != (0, 1, "times"):
            raise NotImplementedError("an assignment")
        self.steps += (("times_rows", start, stop, factor),)

    def split(self, sizes: Any, dim: int = 0) -> list["Recorder"]:
        dim %= self.ndim
        if isinstance(sizes, int):
            sizes = [sizes] * math.ceil(plain(self.shape[dim]) / plain(sizes))
        parts, start = [], None
        for size in sizes:
            stop = size if start is None else start + size
            parts.append(self.part(dim, slice(start, stop)))
            start = stop
        return parts

    def chunk(self, chunks: int, dim: int = 0) -> list["Recorder"]:
        return self.split(self.shape[dim] // chunks, dim)

    def arithmetic(self, name: str, operand: Any) -> "Recorder":
        if not isinstance(operand, int | float):
            raise NotImplementedError("arithmetic on two tensors")
        return self.then((name, operand))

    def __add__(self, addend: Any) -> "Recorder":
        return self.arithmetic("plus", addend)

    def __mul__(self, factor: Any) -> "Recorder":
        return self.arithmetic("times", factor)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, divisor: Any) -> "Recorder":
        return self * (1 / divisor)

    def __neg__(self) -> "Recorder":
        return self * -1

    def exp(self) -> "Recorder":
        return self.then(("exp",))

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], _: Any, arguments: tuple[Any, ...], keywords: Any = None
    ) -> Any:
        own = {"cat": joined, "concat": joined, "stack": stacked}.get(function.__name__)
        return (own or getattr(cls, function.__name__))(*arguments, **(keywords or {}))


def with_heads_named(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Gives its own name to the sequence that puts the two halves of each head side by side."""
    match steps:
        case [("reshape", heads, 2, *_), ("permute", 0, 2, 1, *_) | ("transpose",), ("reshape", *shape)]:
            if all(
                re.fullmatch(rf"shape_of\(\S+\)\[{axis}\]", formula_of(own)) for axis, own in enumerate(shape)
            ):
                return (("permute_heads", heads),)
    return steps


def joined(parts: Sequence[Recorder], dim: int = 0) -> Recorder:
    first = parts[0]
    if dim == 0 and not isinstance(parts[-1], Recorder) and len(parts) == 2 and not parts[-1].any():
        return first  # Any table of tokens may be padded with rows of zeros, so that needs no step.
    dim %= first.ndim
    sources = {name: shape for part in parts for name, shape in part.sources.items()}
    steps = list(first.steps)
    for part in parts[1:]:
        numbers = [list(sources).index(name) for name in part.sources]
        steps.append(("source", numbers[0]))
        steps += [("source", numbers[step[1]]) if step[0] == "source" else step for step in part.steps]
    length = sum((part.shape[dim] for part in parts[1:]), first.shape[dim])
    shape = (*first.shape[:dim], length, *first.shape[dim + 1 :])
    return Recorder(shape, sources, (*steps, ("join", dim, len(parts))))


def stacked(parts: Sequence[Recorder], dim: int = 0) -> Recorder:
    names = [next(iter(part.sources)) for part in parts]
    # The last number in the name counts the experts.
    pattern = re.sub(r"\.0\.(?!.*\.\d+\.)", ".*.", names[0])
    are_experts = names == [pattern.replace("*", str(expert)) for expert in range(len(parts))]
    if are_experts and dim == 0 and not any(part.steps for part in parts):
        return Recorder.of(pattern, [len(parts), *plain(parts[0].shape)])
    return joined([part.unsqueeze(dim) for part in parts], dim)
