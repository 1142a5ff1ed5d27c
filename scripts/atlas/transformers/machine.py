"""The state of one reading of a constructor, and the steps that every part of the reader shares."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from .formula import CONFIG, Call, Formula, Name, all_of, call, constant_value, is_call, is_constant, unknown
from .values import (
    UNSET,
    Branch,
    Choice,
    Instance,
    Items,
    Keyed,
    Loop,
    Path,
    Run,
    as_formula,
    assigned_on,
    choose,
    condition_of,
    is_formula,
)

# A longer loop of a fixed count is kept as a loop.
LONGEST_UNROLLED = 8


class Machine:
    def __init__(self, config_class: Any) -> None:
        self.path: Path = ()
        self.config_classes: dict[Formula, Any] = {CONFIG: config_class}
        # Conditions under which the constructor raises.
        self.refusals: list[Formula] = []
        self.constructed: set[Any] = set()
        self._numbers = itertools.count(1)

    def variable(self, name: str) -> Name:
        return Name(f"#{name}{next(self._numbers)}")

    def new_list(self, *items: Any) -> Items:
        return Items(self.path, list(items))

    @contextlib.contextmanager
    def within(self, *steps: Branch | Loop) -> Iterator[None]:
        outer, self.path = self.path, self.path + steps
        try:
            yield
        finally:
            self.path = outer

    def refuse_if(self, condition: Formula) -> None:
        self.refusals.append(all_of([condition_of(self.path), condition]))

    def truth(self, value: Any) -> Formula:
        """True or False where that is certain here, and else the condition."""
        if isinstance(value, Choice):
            return self.truth(
                call("if", value.condition, self.truth(value.then), self.truth(value.otherwise))
            )
        if not is_formula(value):
            return value is not UNSET
        condition = as_formula(value)
        if is_constant(condition):
            return bool(constant_value(condition))
        if isinstance(condition, Call) and condition.operation == "not":
            return call("not", self.truth(condition.arguments[0]))
        if isinstance(condition, Call) and condition.operation == "if":
            test, then, otherwise = condition.arguments
            if isinstance(then, bool) and isinstance(otherwise, bool):
                return self.truth(test if then else call("not", test))
        known = (step.holds for step in self.path if isinstance(step, Branch) and step.condition == condition)
        return next(known, condition)

    def either(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """Reads both sides of a test, each on its own branch, unless the outcome is certain."""
        condition = self.truth(test)
        if isinstance(condition, bool):
            return then() if condition else otherwise()
        if isinstance(condition, Call) and condition.operation == "not":
            return self.either(condition.arguments[0], otherwise, then)
        with self.within(Branch(condition, True)):
            first = then()
        with self.within(Branch(condition, False)):
            second = otherwise()
        return choose(condition, first, second)

    def for_each_choice(self, value: Any, work: Callable[[Any], Any]) -> Any:
        if not isinstance(value, Choice):
            return UNSET if value is UNSET else self.or_unknown(work, value)
        sides = value.then, value.otherwise
        return self.either(
            value.condition,
            lambda: self.for_each_choice(sides[0], work),
            lambda: self.for_each_choice(sides[1], work),
        )

    def store(self, variables: dict[str, Any], name: str, value: Any, since: Path) -> None:
        variables[name] = assigned_on(since, value, variables.get(name, UNSET))

    def fixed_items(self, sequence: Any) -> list[Any] | None:
        """The items of `sequence`, if their number does not depend on the settings."""
        if isinstance(sequence, Items):
            return list(sequence.items) if sequence.is_fixed() else None
        if isinstance(sequence, set | frozenset):
            return sorted(sequence, key=repr)
        if isinstance(sequence, range) and len(sequence) > LONGEST_UNROLLED:
            return None
        if isinstance(sequence, tuple | list | range | dict):
            return list(sequence)
        return list(sequence.arguments) if is_call(sequence, "list") else None

    def each_of(self, count: Formula, item_at: Callable[[Name], Formula]) -> Formula:
        index = self.variable("i")
        return call("for", index, count, item_at(index))

    def extend(self, target: Items, more: Any) -> None:
        if isinstance(more, Instance):
            more = more.children
        if isinstance(more, Choice):
            self.for_each_choice(more, lambda side: self.extend(target, side))
        elif isinstance(more, dict):
            self.extend(target, [Keyed(as_formula(key), value) for key, value in more.items()])
        elif isinstance(more, Items | tuple | list):
            for item in more.items if isinstance(more, Items) else more:
                target.append(item, self.path)
        else:
            items = as_formula(more)
            loop = Loop(self.variable("i"), call("len", items))
            target.append(Run(loop, [call("get", items, loop.index)]), self.path)

    def config_class_of(self, formula: Any) -> Any:
        """The class of the config that `formula` gives, or None."""
        if not isinstance(formula, Call | Name):
            return None
        if formula in self.config_classes:
            return self.config_classes[formula]
        if isinstance(formula, Name):
            return nested_class(self.config_classes[CONFIG], formula.text)
        if formula.operation in ("with", "layer"):
            return self.config_class_of(formula.arguments[0])
        if formula.operation == "if":
            return self.config_class_of(formula.arguments[1])
        if formula.operation == "get" and isinstance(formula.arguments[1], str):
            return nested_class(self.config_class_of(formula.arguments[0]), formula.arguments[1])
        return None

    def or_unknown(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Whatever the reader cannot follow is unknown, which leaves a gap and no false fact."""
        try:
            return work(*arguments)
        except Exception:  # noqa: BLE001
            return unknown()


def nested_class(config_class: Any, name: str) -> Any:
    nested = getattr(config_class, "sub_configs", {})
    kind = nested.get(name) if isinstance(nested, dict) else None
    return kind if getattr(kind, "model_type", "") else None
