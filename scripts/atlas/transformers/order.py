"""The order in which a module runs its children, from the order in which its `forward` names them."""

import ast
from collections.abc import Iterator
from functools import cache
from typing import Any

from .source import function_tree, is_of_a_model


def in_order_of_execution(kind: Any, children: list[str]) -> list[str]:
    """A child that `forward` does not name stays behind the one that was defined before it."""
    used = used_attributes(kind)
    ordered = [name for name in used if name in children]
    for place, name in enumerate(children):
        if name not in used:
            ordered.insert(ordered.index(children[place - 1]) + 1 if place else 0, name)
    return ordered


@cache
def used_attributes(kind: Any) -> list[str]:
    """Calls count before mere mentions, such as that of `self.lm_head.weight.dtype`."""
    mentions = list(mentions_in(kind, "forward", set()))
    called = {name for name, is_called in mentions if is_called}
    return list(dict.fromkeys(name for name, is_called in mentions if is_called or name not in called))


def mentions_in(kind: Any, method: str, seen: set[str]) -> Iterator[tuple[str, bool]]:
    function = getattr(kind, method, None)
    if method in seen or not is_of_a_model(function) or isinstance(function, type):
        return
    seen.add(method)
    for name, is_called in own_attributes(function_tree(function)):
        yield name, is_called
        yield from mentions_in(kind, name, seen) if is_called else ()


def own_attributes(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """The attributes of `self` in the order of evaluation, in which a call comes after its arguments."""
    if isinstance(node, ast.Call) and (name := own_name(node.func)):
        for argument in (*node.args, *node.keywords):
            yield from own_attributes(argument)
        yield name, True
    elif name := own_name(node):
        yield name, False
    else:
        for child in ast.iter_child_nodes(node):
            yield from own_attributes(child)


def own_name(node: ast.AST) -> str | None:
    is_own = isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self"
    return getattr(node, "attr", None) if is_own else None
