"""The operations of a formula that need all their arguments. `src/atlas/formula/operations.rs` has the same."""

import math
import operator
from collections.abc import Callable
from typing import Any

# The key that tells a resolved config from a plain dict. Its value is the name of the class.
CONFIG_CLASS = "__class__"


def kind_of(value: Any) -> str:
    if isinstance(value, dict) and CONFIG_CLASS in value:
        return "config"
    return "none" if value is None else type(value).__name__


def layer_config(config: dict[str, Any], layer: int) -> dict[str, Any]:
    """`config` with what its `per_layer_config` changes in one layer."""
    changes = {int(key): value for key, value in (config.get("per_layer_config") or {}).items()}
    return config | changes.get(layer, {})


def standard_rope(rope: dict[str, Any] | None) -> dict[str, Any] | None:
    """Spells the kind of rope as `rope_type`, in one set of parameters or in one for each type of layer."""
    if not rope:
        return rope
    if any(isinstance(value, dict) for value in rope.values()):
        return {
            key: standard_rope(value) if isinstance(value, dict) else value for key, value in rope.items()
        }
    others = {key: value for key, value in rope.items() if key != "type"}
    return {"rope_type": rope.get("type", "default")} | others


OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    "not": operator.not_,
    "in": lambda item, items: item in items,
    "kind": kind_of,
    "len": len,
    "int": int,
    "float": float,
    "str": str,
    "abs": abs,
    "round": round,
    "ceil": math.ceil,
    "floor": math.floor,
    "sqrt": math.sqrt,
    "log": math.log,
    "log2": math.log2,
    "min": min,
    "max": max,
    "sum": sum,
    "prod": math.prod,
    "any": any,
    "all": all,
    "sorted": sorted,
    "set": lambda items: sorted(set(items)),
    "slice": lambda items, start, stop, step: items[start:stop:step],
    "count": lambda items, item: items.count(item),
    "index": lambda items, item: items.index(item),
    "flatten": lambda lists: [item for items in lists for item in items],
    # The size along one axis, of a setting that gives either one size or one for each axis.
    "along": lambda sizes, axis: sizes[axis] if isinstance(sizes, list) else sizes,
    "keys": list,
    "pairs": lambda pairs: {str(key): value for key, value in pairs},
    "update": operator.or_,
    "without": lambda items, key: {own: value for own, value in items.items() if own != key},
    "lower": lambda text: text.lower(),
    "split": lambda text, separator: text.split(separator),
    "startswith": lambda text, start: text.startswith(start),
    "layer": layer_config,
    "rope": standard_rope,
}
