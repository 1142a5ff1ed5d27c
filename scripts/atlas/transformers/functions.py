"""What the functions of Python and its standard library do to values that depend on the settings."""

import collections
import copy
import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy
from transformers import PreTrainedConfig

from .formula import Formula, call, is_call, is_literal, is_unknown, unknown
from .machine import Machine
from .values import Choice, Instance, Items, Tensor, as_formula, is_formula

KINDS: dict[str, Any] = {
    "none": type(None),
    "bool": bool,
    "int": int,
    "float": float,
    "str": str,
    "list": list,
    "dict": dict,
    "config": PreTrainedConfig,
}


def apply(operation: str, *values: Any) -> Formula:
    return call(operation, *map(as_formula, values))


def length(machine: Machine, value: Any) -> Any:
    return apply("len", value.children if isinstance(value, Instance) else value)


def range_of(machine: Machine, *bounds: Any) -> Any:
    if all(map(is_literal, bounds)):
        fixed = range(*bounds)
        if machine.fixed_items(fixed) is not None:
            return tuple(fixed)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    span = apply("-", stop, start)
    count = span if step == 1 else call("ceil", apply("/", span, step))
    return machine.each_of(count, lambda index: apply("+", start, apply("*", index, step)))


def enumerated(machine: Machine, items: Any, start: Any = 0) -> Any:
    if (fixed := machine.fixed_items(items)) is not None:
        return tuple((apply("+", start, place), item) for place, item in enumerate(fixed))
    return machine.each_of(
        apply("len", items), lambda i: apply("list", apply("+", start, i), apply("get", items, i))
    )


def zipped(machine: Machine, *sequences: Any, strict: bool = False) -> Any:
    fixed = [machine.fixed_items(sequence) for sequence in sequences]
    if None not in fixed:
        return tuple(zip(*(items or [] for items in fixed)))
    lengths = list(dict.fromkeys(apply("len", sequence) for sequence in sequences))
    # Sequences that are zipped are almost always equally long.
    lengths = [length for length in lengths if not is_unknown(length)] or lengths
    count = lengths[0] if len(lengths) == 1 else apply("min", lengths)
    return machine.each_of(count, lambda i: call("list", *(apply("get", items, i) for items in sequences)))


def reversed_items(machine: Machine, items: Any) -> Any:
    if (fixed := machine.fixed_items(items)) is not None:
        return tuple(reversed(fixed))
    count = apply("len", items)
    return machine.each_of(count, lambda i: apply("get", items, call("-", call("-", count, 1), i)))


def list_of(machine: Machine, items: Any = ()) -> Any:
    fixed = machine.fixed_items(items)
    if fixed is None:
        return machine.new_list(*items.items) if isinstance(items, Items) else items
    return machine.new_list(*fixed)


def tuple_of(machine: Machine, items: Any = ()) -> Any:
    fixed = machine.fixed_items(items)
    return items if fixed is None else tuple(fixed)


def dict_of(machine: Machine, first: Any = (), **more: Any) -> Any:
    if isinstance(first, dict):
        return first | more
    pairs = machine.fixed_items(first)
    if pairs is None:
        return apply("pairs", first) if is_call(first, "for") else first
    return dict(pairs) | more


def is_instance(machine: Machine, value: Any, wanted: Any) -> Any:
    if isinstance(value, Choice):
        return machine.for_each_choice(value, lambda side: is_instance(machine, side, wanted))
    # torch wraps a single length in a tuple. A formula needs no such step: a list in a shape is spread out.
    if wanted is numbers.Integral and not isinstance(value, tuple | Items):
        return True
    if isinstance(value, Instance):
        return issubclass(value.kind, wanted)
    if isinstance(value, Tensor):
        return unknown()
    if not is_formula(value):
        return isinstance(value, wanted)
    if config_class := machine.config_class_of(value):
        return issubclass(config_class, wanted)
    kinds = [name for name, kind in KINDS.items() if issubclass(kind, wanted)]
    # JSON has no tuples.
    if issubclass(tuple, wanted) and "list" not in kinds:
        return isinstance(value, tuple) if machine.fixed_items(value) is not None else unknown()
    if isinstance(wanted, type) and issubclass(wanted, PreTrainedConfig):
        kinds = ["config"]
    if not kinds:
        return unknown()
    kind = (
        "list"
        if isinstance(value, tuple | Items)
        else "dict"
        if isinstance(value, dict)
        else apply("kind", value)
    )
    return apply("in", kind, kinds)


def copied(machine: Machine, value: Any) -> Any:
    if isinstance(value, Items):
        return machine.new_list(*value.items)
    if isinstance(value, Instance):
        twin = Instance(value.kind, machine.path, dict(value.attributes), value.arguments)
        twin.children = machine.new_list(*value.children.items)
        return twin
    return value


def extreme(operation: str) -> Callable[..., Any]:
    return lambda machine, *values: apply(operation, values[0] if len(values) == 1 else values)


def strict(operation: str) -> Callable[..., Any]:
    return lambda machine, value: apply(operation, value)


def logarithm(machine: Machine, value: Any, base: Any = None) -> Any:
    return apply("log", value) if base is None else call("/", apply("log", value), apply("log", base))


NAMED_LIKE_THEIR_OPERATION: list[Any] = [int, float, str, abs, round, sum, any, all, sorted]
NAMED_LIKE_THEIR_OPERATION += [math.ceil, math.floor, math.sqrt, math.log2, math.prod]

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    len: length,
    range: range_of,
    enumerate: enumerated,
    zip: zipped,
    reversed: reversed_items,
    list: list_of,
    tuple: tuple_of,
    dict: dict_of,
    collections.OrderedDict: dict_of,
    isinstance: is_instance,
    copy.copy: copied,
    copy.deepcopy: copied,
    min: extreme("min"),
    max: extreme("max"),
    math.log: logarithm,
    bool: lambda machine, value: call("not", call("not", machine.truth(value))),
    pow: lambda machine, base, exponent: apply("**", base, exponent),
    set: lambda machine, items=(): apply("set", items),
    functools.partial: lambda machine, function, *bound, **named: functools.partial(
        function, *bound, **named
    ),
    numpy.prod: strict("prod"),
    **{function: strict(function.__name__) for function in NAMED_LIKE_THEIR_OPERATION},
}


def pure_method(machine: Machine, owner: Any, name: str, arguments: list[Any]) -> Any:
    """The result of a method of a string, list or dict that leaves it as it is."""
    if isinstance(owner, dict) and name in ("keys", "values", "items"):
        return tuple(getattr(owner, name)())
    if isinstance(owner, dict) and name == "get" and is_literal(arguments[0]):
        return owner.get(*arguments)
    if name == "get":
        return apply("get", owner, *(arguments + [None])[:2])
    if name in ("values", "items"):
        keys = apply("keys", owner)

        def entry(place: Formula) -> Formula:
            key = call("get", keys, place)
            return (
                apply("get", owner, key) if name == "values" else call("list", key, apply("get", owner, key))
            )

        return machine.each_of(call("len", keys), entry)
    if name in ("copy", "to_dict"):
        return owner
    if name in ("keys", "count", "index", "lower", "split", "startswith"):
        return apply(name, owner, *arguments)
    raise NotImplementedError(name)


def changed_by_method(owner: Any, name: str, arguments: list[Any]) -> tuple[Any, Any] | None:
    """For a method that changes a list or dict: the changed value, and the method's result."""
    if name == "pop" and arguments and isinstance(arguments[0], str):
        if isinstance(owner, dict):
            return {key: owner[key] for key in owner if key != arguments[0]}, owner.get(*arguments)
        return apply("without", owner, arguments[0]), apply("get", owner, *arguments)
    if name == "setdefault":
        kept = apply("get", owner, *arguments)
        return apply("with", owner, arguments[0], kept), kept
    if name == "update" and arguments:
        both_fixed = isinstance(owner, dict) and isinstance(arguments[0], dict)
        return owner | arguments[0] if both_fixed else apply("update", owner, arguments[0]), None
    if name in ("append", "extend"):
        return apply("+", owner, arguments if name == "append" else arguments[0]), None
    if name == "reverse":
        return apply("slice", owner, None, None, -1), None
    if name in ("pop", "insert", "remove", "sort", "clear", "add"):
        return unknown(), unknown()
    return None
