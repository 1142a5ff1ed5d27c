"""What a variable can hold while a constructor is read with its settings left open.

Beside the classes here, a value is a formula, a tuple or dict of values, or any Python object, such as a class.
"""

from dataclasses import dataclass, field
from typing import Any

from .formula import Call, Formula, Name, all_of, call, is_call, is_literal, names_in, unknown

# What a variable holds on a path that does not assign it.
UNSET: Any = type("Unset", (), {})()


@dataclass(eq=False)
class Branch:
    """One side of an `if` whose condition depends on the settings."""

    condition: Formula
    holds: bool

    def formula(self) -> Formula:
        return self.condition if self.holds else call("not", self.condition)


@dataclass(eq=False)
class Loop:
    """A loop whose count depends on the settings. Its body is read once, for any `index`."""

    index: Name
    count: Formula
    # For each variable that one round hands to the next: its first value, and its next.
    carried: dict[Name, tuple[Formula, Formula]] = field(default_factory=dict)

    def carried_for(self, names: frozenset[str]) -> list[Formula]:
        """The carried variables that `names` depend on, each followed by its first and its next value."""
        needed: dict[Name, tuple[Formula, Formula]] = {}
        while more := {
            name: pair for name, pair in self.carried.items() if name.text in names and name not in needed
        }:
            needed |= more
            names = names.union(*(names_in(following) for _, following in more.values()))
        return [part for name, pair in needed.items() for part in (name, *pair)]


# The branches and loops around the statement that is being read, outermost first.
type Path = tuple[Branch | Loop, ...]


def path_since(start: Path, now: Path) -> Path:
    shared = 0
    while shared < min(len(start), len(now)) and start[shared] is now[shared]:
        shared += 1
    return now[shared:]


def condition_of(path: Path) -> Formula:
    return all_of([step.formula() for step in path if isinstance(step, Branch)])


@dataclass(eq=False)
class Choice:
    """One of two values that no formula can express, such as two kinds of module."""

    condition: Formula
    then: Any
    otherwise: Any


@dataclass(eq=False)
class Run:
    """The items that were added to a list inside one branch or loop."""

    step: Branch | Loop
    items: list[Any]


@dataclass(eq=False)
class Keyed:
    """An item of a container that has a name instead of a number."""

    key: Formula
    value: Any


@dataclass(eq=False)
class Items:
    """A Python list. It holds values and runs of values."""

    made_on: Path
    items: list[Any] = field(default_factory=list)

    def append(self, value: Any, path: Path) -> None:
        items = self.items
        for step in path_since(self.made_on, path):
            if not (items and isinstance(items[-1], Run) and items[-1].step is step):
                items.append(Run(step, []))
            items = items[-1].items
        items.append(value)

    def is_fixed(self) -> bool:
        return not any(isinstance(item, Run) for item in self.items)


@dataclass(eq=False)
class Tensor:
    shape: tuple[Formula, ...] | None
    is_parameter: bool = False
    is_saved: bool = False


@dataclass(eq=False)
class Instance:
    """A module or a config."""

    kind: Any
    made_on: Path
    attributes: dict[str, Any] = field(default_factory=dict)
    # What a container holds, and any child whose name depends on the settings.
    children: Items = field(init=False)
    # What its constructor was given, by name.
    arguments: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.children = Items(self.made_on)


@dataclass(eq=False)
class AutoModel:
    """A model whose class an Auto class, such as `AutoModel`, chooses by its config."""

    auto_class: str
    config: Formula
    arguments: dict[str, Any]


@dataclass(eq=False)
class Method:
    owner: Any
    function: Any  # A Python function, or the name of a method that is built in.


def is_formula(value: Any) -> bool:
    """Whether a formula can express `value`."""
    if isinstance(value, Call | Name) or is_literal(value):
        return True
    if isinstance(value, Items | Run):
        return all(map(is_formula, value.items))
    if isinstance(value, dict):
        return all(map(is_formula, value.values()))
    return isinstance(value, tuple | list | set | frozenset | range) and all(map(is_formula, value))


def as_formula(value: Any) -> Formula:
    if isinstance(value, Call | Name) or is_literal(value):
        return value
    if isinstance(value, Items):
        return list_formula(value.items)
    if isinstance(value, dict):
        return call("dict", *(part for key, item in value.items() for part in (str(key), as_formula(item))))
    if isinstance(value, set | frozenset):
        return call("list", *map(as_formula, sorted(value, key=repr)))
    if isinstance(value, tuple | list | range):
        return call("list", *map(as_formula, value))
    if isinstance(value, Choice):
        return call("if", value.condition, as_formula(value.then), as_formula(value.otherwise))
    return unknown()


def list_formula(items: list[Any]) -> Formula:
    empty = whole = call("list")
    for item in items:
        more = run_formula(item) if isinstance(item, Run) else call("list", as_formula(item))
        whole = more if whole is empty else call("+", whole, more)
    return whole


def run_formula(run: Run) -> Formula:
    step, inner = run.step, list_formula(run.items)
    if isinstance(step, Branch):
        return call("if", step.formula(), inner, call("list"))
    if carried := step.carried_for(names_in(inner)):
        gathered = Name(f"{step.index.text}s")
        return call(
            "fold",
            step.index,
            step.count,
            gathered,
            *carried,
            gathered,
            call("list"),
            call("+", gathered, inner),
        )
    if isinstance(inner, Call) and inner.operation == "list" and len(inner.arguments) == 1:
        return call("for", step.index, step.count, inner.arguments[0])
    return call("flatten", call("for", step.index, step.count, inner))


def choose(condition: Formula, then: Any, otherwise: Any) -> Any:
    if then is otherwise:
        return then
    # A variable is not read on a path that does not assign it.
    if then is UNSET and is_formula(otherwise) or otherwise is UNSET and is_formula(then):
        return otherwise if then is UNSET else then
    # A list keeps its identity, since more may be appended to it.
    has_list = isinstance(then, Items) or isinstance(otherwise, Items)
    if is_formula(then) and is_formula(otherwise) and not has_list:
        if isinstance(then, tuple) and isinstance(otherwise, tuple) and len(then) == len(otherwise):
            return tuple(choose(condition, *pair) for pair in zip(then, otherwise))
        return call("if", condition, as_formula(then), as_formula(otherwise))
    return Choice(condition, then, otherwise)


def assume(value: Any, condition: Formula, holds: bool) -> Any:
    """`value`, once it is known whether `condition` holds."""
    if isinstance(value, Choice) and value.condition == condition:
        return value.then if holds else value.otherwise
    if is_call(value, "if") and value.arguments[0] == condition:
        return value.arguments[1 if holds else 2]
    return value


def value_on(path: Path, value: Any) -> Any:
    for step in path:
        if isinstance(step, Branch):
            value = assume(value, step.condition, step.holds)
    return value


def assigned_on(path: Path, new: Any, old: Any) -> Any:
    """A variable that holds `new` if `path` is taken, and else still `old`."""
    if not path:
        return new
    step, rest = path[0], path[1:]
    if isinstance(step, Loop):
        return assigned_on(rest, new, old)
    taken = assigned_on(rest, new, assume(old, step.condition, step.holds))
    other = assume(old, step.condition, not step.holds)
    return choose(step.condition, taken, other) if step.holds else choose(step.condition, other, taken)
