"""Formulas of a config's settings, and numbers that remember the formula that gave them.

A formula is an expression that means the same in Python and in Jinja, which is how the Rust side evaluates it.
"""

import ast
import enum
import functools
import itertools
import math
import operator
from collections.abc import Callable
from types import CodeType
from typing import Any

Settings = dict[str, Any]

# Every comparison of traced numbers that was made, as a formula. These may be what decided a branch.
comparisons: set[str] = set()


class Traced:
    formula: str


class TracedInt(Traced, int):
    def __getnewargs__(self) -> tuple[int]:
        return (int(self),)


class TracedFloat(Traced, float):
    pass


def traced(value: Any, formula: str) -> Any:
    """`value` with each number in it traced, as `formula`, `formula.key` or `formula[index]`."""
    if isinstance(value, dict):
        return {key: traced(inner, member(formula, key)) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [traced(inner, f"{formula}[{index}]") for index, inner in enumerate(value)]
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    number = TracedInt(value) if isinstance(value, int) else TracedFloat(value)
    number.formula = formula
    return number


def member(formula: str, key: object) -> str:
    # The converter lays the text model's settings over those of the whole, and so do formulas.
    if formula == "" or formula.endswith("text_config"):
        return str(key)
    return f"{formula}.{key}" if str(key).isidentifier() else f"{formula}[{str(key)!r}]"


def plain(value: Any) -> Any:
    """`value` without its formulas."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    if isinstance(value, Traced):
        return int.__int__(value) + 0 if isinstance(value, int) else float.__float__(value)  # type: ignore[arg-type]
    return value


def formula_of(value: Any) -> str:
    if isinstance(value, Traced):
        return value.formula
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(formula_of, value))}]"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return repr(plain(value))


def add_operator(name: str, symbol: str) -> None:
    function = getattr(operator, name)

    def apply(left: Any, right: Any) -> Any:
        if not isinstance(left, int | float) or not isinstance(right, int | float):
            return NotImplemented
        result = function(plain(left), plain(right))
        formula = f"({formula_of(left)} {symbol} {formula_of(right)})"
        if isinstance(result, bool) and "shape_of(" not in formula:
            comparisons.add(formula)
        return traced(result, formula)

    setattr(Traced, f"__{name}__", apply)
    setattr(Traced, f"__r{name}__", lambda right, left: apply(left, right))


ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
for name, symbol in (
    ARITHMETIC | {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
).items():
    add_operator(name, symbol)
for name, method in {"neg": lambda number: number * -1, "hash": lambda number: hash(plain(number))}.items():
    setattr(Traced, f"__{name}__", method)


def tracing_type(builtin: type) -> type:
    """Stands in for `int` or `float` in the converter's modules, so that a conversion keeps the formula."""

    class Like(type):
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, builtin)

        def __call__(cls, value: Any, *more: Any) -> Any:
            if not isinstance(value, Traced):
                return builtin(value, *more)
            is_cut = builtin is int and isinstance(value, float)
            return traced(builtin(plain(value)), f"int({value.formula})" if is_cut else value.formula)

    return Like(builtin.__name__, (), {})


class Scope(dict):
    """Settings as a formula reads them: `a.b` is `a["b"]`, and what is absent or null is an empty scope."""

    def __getitem__(self, key: str) -> Any:
        value = self.get(key)
        if value is None:
            return FUNCTIONS.get(key, Scope())
        return (
            Scope({str(name): inner for name, inner in value.items()}) if isinstance(value, dict) else value
        )

    __getattr__ = __getitem__


FUNCTIONS: dict[str, Any] = {
    "none": None,
    "true": True,
    "false": False,
    "int": int,
    "len": len,
    "leading": lambda items, kind: len(list(itertools.takewhile(lambda item: item == kind, items))),
    "given": lambda value: not isinstance(value, Scope) or bool(value),
    "where": lambda items, wanted, then, otherwise: [then if item == wanted else otherwise for item in items],
}
FAILED = object()


def define(name: str, function: Callable[..., Any]) -> None:
    FUNCTIONS[name] = function


@functools.cache
def compiled(formula: str) -> CodeType:
    return compile(formula, "<formula>", "eval")


def evaluate(formula: str, settings: Settings) -> Any:
    """The value of `formula`: `None` for an absent setting, and `FAILED` if it has no value."""
    try:
        value = eval(compiled(formula), {}, Scope(settings))
    except (TypeError, ArithmeticError, LookupError, SyntaxError, AttributeError):
        return FAILED
    return None if isinstance(value, Scope) else value


def is_same(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, int | float) and isinstance(b, int | float):
        return math.isclose(a, b, rel_tol=1e-9)
    return type(a) is type(b) and bool(a == b)


@functools.cache
def tidy(formula: str) -> str:
    """`formula` without needless brackets."""
    return ast.unparse(ast.parse(formula, mode="eval"))
