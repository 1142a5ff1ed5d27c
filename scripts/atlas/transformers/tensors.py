"""What torch's functions do to shapes, and how its containers hold modules."""

import re
from typing import Any

import torch
from torch import nn
from torch.nn.modules import utils

from .formula import Formula, Name, call, is_literal, unknown
from .functions import apply
from .machine import Machine
from .values import Choice, Instance, Items, Keyed, Tensor, as_formula

CONTAINERS = (nn.ModuleList, nn.Sequential, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
TAKING_A_SHAPE = (
    torch.zeros,
    torch.ones,
    torch.empty,
    torch.randn,
    torch.rand,
    torch.Tensor,
    torch.FloatTensor,
)
KEEPING_THE_SHAPE = re.compile(
    "log_?|exp|expm1|sqrt|clamp|float|long|int|to|type|clone|contiguous|detach|tri[lu]|data"
    "|(fill|zero|normal|uniform|requires_grad)_|(zeros|ones|empty)_like"
)
AXES_OF_TUPLE_MAKER = {utils._single: 1, utils._pair: 2, utils._triple: 3}


def shape_of(machine: Machine, lengths: list[Any]) -> tuple[Formula, ...]:
    spread = machine.fixed_items(lengths[0]) if len(lengths) == 1 else None
    return tuple(map(as_formula, lengths if spread is None else spread))


def call_torch(machine: Machine, function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
    if function in AXES_OF_TUPLE_MAKER:
        return tuple(apply("along", arguments[0], axis) for axis in range(AXES_OF_TUPLE_MAKER[function]))
    if function is nn.Parameter or function is nn.Buffer:
        data = arguments[0] if arguments else named.get("data")
        return as_saved(machine, data, function is nn.Parameter, named.get("persistent", True))
    if function is nn.utils.parametrizations.weight_norm or function is nn.utils.weight_norm:
        axis = named.get("dim", arguments[2] if len(arguments) > 2 else 0)
        return machine.for_each_choice(arguments[0], lambda module: with_weight_norm(machine, module, axis))
    if function in TAKING_A_SHAPE:
        return Tensor(shape_of(machine, arguments or [named["size"]]))
    if function is torch.full:
        return Tensor(shape_of(machine, arguments[:1] or [named["size"]]))
    if function is torch.arange and len(arguments) <= 2:
        return Tensor((apply("-", arguments[-1], arguments[0] if len(arguments) == 2 else 0),))
    if function is torch.linspace:
        return Tensor((as_formula(named["steps"] if "steps" in named else arguments[2]),))
    if function is torch.normal and "size" in named:
        return Tensor(shape_of(machine, [named["size"]]))
    if (
        function is torch.tensor
        and (items := machine.fixed_items(arguments[0]))
        and all(map(is_literal, items))
    ):
        return Tensor((len(items),))
    if function is torch.tensor and isinstance(arguments[0], int | float | Name):
        return Tensor(())
    if KEEPING_THE_SHAPE.fullmatch(function.__name__) and isinstance(arguments[0], Tensor):
        return Tensor(arguments[0].shape)
    return Tensor(None)


def as_saved(machine: Machine, data: Any, is_parameter: bool, is_persistent: Any) -> Any:
    if isinstance(data, Choice):
        return machine.for_each_choice(
            data, lambda side: as_saved(machine, side, is_parameter, is_persistent)
        )
    if data is None and not is_parameter:
        return None
    shape = data.shape if isinstance(data, Tensor) else None
    return machine.either(is_persistent, lambda: Tensor(shape, is_parameter, True), lambda: Tensor(shape))


def with_weight_norm(machine: Machine, module: Instance, axis: int) -> Instance:
    """Stores the weight as its length along `axis` and its direction."""
    weight = module.attributes.pop("weight")

    def length(own: Tensor) -> Tensor:
        lengths = tuple(size if place == axis else 1 for place, size in enumerate(own.shape or ()))
        return Tensor(lengths or None, True, True)

    module.attributes["parametrizations.weight.original0"] = machine.for_each_choice(weight, length)
    module.attributes["parametrizations.weight.original1"] = weight
    return module


def tensor_method(machine: Machine, tensor: Tensor, name: str, arguments: list[Any]) -> Any:
    if KEEPING_THE_SHAPE.fullmatch(name):
        return Tensor(tensor.shape)
    if name in ("view", "reshape") and -1 not in (shape := shape_of(machine, arguments)):
        return Tensor(shape)
    if name == "size" and tensor.shape is not None:
        return tensor.shape[arguments[0]] if arguments else tensor.shape
    if name == "tolist":
        return tensor_items(machine, tensor)
    return unknown() if name == "item" else Tensor(None)


def tensor_items(machine: Machine, tensor: Tensor) -> Formula:
    """Its values are not followed, but their number is."""
    return machine.each_of(tensor.shape[0], lambda _: unknown()) if tensor.shape else unknown()


def combined(first: Any, second: Any) -> Tensor:
    """The result of arithmetic on two values, of which one at least is a tensor."""
    shapes = {value.shape for value in (first, second) if isinstance(value, Tensor) and value.shape != ()}
    return Tensor(shapes.pop() if len(shapes) == 1 else None if shapes else ())


def fill_container(machine: Machine, container: Instance, contents: Any) -> None:
    is_one_dict = (
        isinstance(contents, Items) and len(contents.items) == 1 and isinstance(contents.items[0], dict)
    )
    machine.extend(container.children, contents.items[0] if is_one_dict else contents)


def keyed(key: Any, value: Any) -> Keyed:
    return Keyed(call("str", as_formula(key)), value)
