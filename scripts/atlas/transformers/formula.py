"""Formulas of a model's settings, simplified as they are built.

Equal formulas are one object, so comparing and hashing them costs nothing however deep they are.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from .operations import OPERATIONS


@dataclass(frozen=True)
class Name:
    """A setting, a loop's variable (`#…`), an argument of the class (`$…`) or something unknown (`?…`)."""

    text: str


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    operation: str
    arguments: tuple["Formula", ...]
    names: frozenset[str]
    size: int


type Formula = Call | Name | None | bool | int | float | str

# The config that the class was given. A bare name is a setting of this config.
CONFIG = Name("config")
# These may have a value though one of their arguments is unknown.
TOLERANT = ("if", "and", "or", "list", "dict", "get", "with", "for", "fold")

_calls: dict[tuple[Any, ...], Call] = {}
_unknowns = itertools.count()


def unknown() -> Name:
    """Each is distinct, so that two unknown conditions are never taken for one."""
    return Name(f"?{next(_unknowns)}")


def is_unknown(formula: Any) -> bool:
    return isinstance(formula, Name) and formula.text.startswith("?")


def is_call(formula: Any, operation: str) -> bool:
    return isinstance(formula, Call) and formula.operation == operation


def is_literal(value: Any) -> bool:
    return value is None or type(value) in (bool, int, float, str)


def names_in(formula: Formula) -> frozenset[str]:
    if isinstance(formula, Call):
        return formula.names
    return frozenset([formula.text] if isinstance(formula, Name) else [])


def is_constant(formula: Formula) -> bool:
    if isinstance(formula, Call):
        return formula.operation in ("list", "dict") and all(map(is_constant, formula.arguments))
    return not isinstance(formula, Name)


def constant_value(formula: Formula) -> Any:
    if not isinstance(formula, Call):
        return formula
    values = [constant_value(argument) for argument in formula.arguments]
    return values if formula.operation == "list" else dict(zip(values[::2], values[1::2]))


def of_constant(value: Any) -> Formula:
    if isinstance(value, list):
        return call("list", *map(of_constant, value))
    if isinstance(value, dict):
        return call("dict", *(of_constant(part) for pair in value.items() for part in pair))
    return value if is_literal(value) else unknown()


def call(operation: str, *arguments: Formula) -> Formula:
    if operation not in TOLERANT and any(map(is_unknown, arguments)):
        return unknown()
    if operation in OPERATIONS and all(map(is_constant, arguments)):
        try:
            return of_constant(OPERATIONS[operation](*map(constant_value, arguments)))
        except Exception:  # noqa: BLE001 Whatever Python would raise, the value is unknown.
            return unknown()
    simpler = SIMPLIFIERS[operation](*arguments) if operation in SIMPLIFIERS else NotImplemented
    if simpler is not NotImplemented:
        return simpler
    # The types tell `1` from `True`.
    key = (operation, *arguments, *map(type, arguments))
    if key not in _calls:
        names = frozenset[str]().union(*map(names_in, arguments))
        if operation in ("for", "fold"):
            names -= bound_names(operation, arguments)
        size = 1 + sum(argument.size if isinstance(argument, Call) else 1 for argument in arguments)
        _calls[key] = Call(operation, arguments, names, size)
    return _calls[key]


def bound_names(operation: str, arguments: tuple[Formula, ...]) -> set[str]:
    """`for` is (index, count, item). `fold` is (index, count, result), then (variable, first, next) for each."""
    variables = arguments[:1] + (arguments[3::3] if operation == "fold" else ())
    return {variable.text for variable in variables if isinstance(variable, Name)}


def substitute(formula: Formula, name: Name, value: Formula) -> Formula:
    @cache
    def in_call(inner: Call) -> Formula:
        return call(inner.operation, *map(in_any, inner.arguments))

    def in_any(inner: Formula) -> Formula:
        if name.text not in names_in(inner):
            return inner
        return in_call(inner) if isinstance(inner, Call) else value

    return in_any(formula)


def all_of(conditions: list[Formula]) -> Formula:
    result: Formula = True
    for condition in conditions:
        if condition is not True:
            result = call("and", result, condition)
    return result


# Each of these returns NotImplemented where it knows no simpler form.


def simpler_if(condition: Any, then: Any, otherwise: Any) -> Any:
    if is_constant(condition):
        return then if constant_value(condition) else otherwise
    if then == otherwise and type(then) is type(otherwise):
        return then
    if is_call(condition, "not"):
        return call("if", condition.arguments[0], otherwise, then)
    return unknown() if is_unknown(condition) else NotImplemented


def simpler_and(first: Any, second: Any) -> Any:
    if is_constant(first):
        return second if constant_value(first) else first
    return False if second is False else first if first == second else NotImplemented


def simpler_or(first: Any, second: Any) -> Any:
    if is_constant(first):
        return first if constant_value(first) else second
    return first if first == second else NotImplemented


def simpler_get(holder: Any, key: Any, *default: Any) -> Any:
    if is_unknown(holder) or is_unknown(key):
        return unknown()
    if holder == CONFIG and isinstance(key, str) and not default:
        return Name(key)
    if is_call(holder, "for"):
        index, count, item = holder.arguments
        return substitute(item, index, call("+", count, key) if type(key) is int and key < 0 else key)
    if is_call(holder, "list") and type(key) is int:
        return holder.arguments[key] if -len(holder.arguments) <= key < len(holder.arguments) else unknown()
    if not isinstance(key, str) or not isinstance(holder, Call):
        return NotImplemented
    absent = default[0] if default else unknown()
    if holder.operation == "dict" and all(map(is_literal, holder.arguments[::2])):
        return dict(zip(holder.arguments[::2], holder.arguments[1::2])).get(key, absent)
    if holder.operation in ("with", "without") and isinstance(holder.arguments[1], str):
        if holder.arguments[1] != key:
            return call("get", holder.arguments[0], key, *default)
        return holder.arguments[2] if holder.operation == "with" else absent
    return NotImplemented


def simpler_len(items: Any) -> Any:
    if is_call(items, "for"):
        return items.arguments[1]
    return len(items.arguments) if is_call(items, "list") else NotImplemented


def simpler_sum(first: Any, second: Any) -> Any:
    if is_call(first, "list") and is_call(second, "list"):
        return call("list", *first.arguments, *second.arguments)
    return second if first == 0 else first if second == 0 else NotImplemented


def simpler_equality(first: Any, second: Any) -> Any:
    never_none = ("+", "-", "*", "//", "/", "int", "len", "list", "for", "config", "with")
    if second is None and (first == CONFIG or isinstance(first, Call) and first.operation in never_none):
        return False
    return True if first == second else NotImplemented


SIMPLIFIERS: dict[str, Callable[..., Any]] = {
    "if": simpler_if,
    "and": simpler_and,
    "or": simpler_or,
    "get": simpler_get,
    "len": simpler_len,
    "+": simpler_sum,
    "==": simpler_equality,
    "-": lambda first, second: first if second == 0 else NotImplemented,
    "*": lambda first, second: second if first == 1 else first if second == 1 else NotImplemented,
    "%": lambda _, second: 0 if second == 1 else NotImplemented,
    "//": lambda first, second: first if second == 1 else NotImplemented,
    "with": lambda holder, *_: unknown() if is_unknown(holder) else NotImplemented,
    "for": lambda _, count, __: unknown() if is_unknown(count) else NotImplemented,
}
