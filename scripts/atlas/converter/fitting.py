"""Finds one formula, with conditions if need be, that explains what the converter did with many configs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .formulas import Settings, evaluate, is_same, tidy

# Those about the formula's own settings may be nested more deeply, since they are less likely to fit by chance.
DEEPEST_RELATED = 3
DEEPEST_UNRELATED = 2


@dataclass
class Observation:
    settings: Settings
    value: Any
    # Formulas that may have given the value.
    guesses: list[str]
    # The settings that were changed to make this config from the usual one.
    changed: list[str]
    is_held_out: bool


def fit(observations: list[Observation], comparisons: Iterable[str]) -> str | None:
    """The simplest formula that also holds on the observations that it was not learned from."""
    learning = [seen for seen in observations if not seen.is_held_out]
    guesses = dict.fromkeys(guess for seen in learning for guess in seen.guesses)
    hits = {guess: mask(holds(guess, seen) for seen in learning) for guess in guesses}
    for formula in explanations(learning, hits, sorted(comparisons)):
        if all(holds(formula, seen) for seen in observations):
            return tidy(formula)
    return None


def holds(formula: str, seen: Observation) -> bool:
    return is_same(evaluate(formula, seen.settings), seen.value)


def mask(flags: Iterable[bool]) -> int:
    """A set of observations, with one bit for each."""
    return sum(1 << place for place, flag in enumerate(flags) if flag)


def explanations(learning: list[Observation], hits: dict[str, int], comparisons: list[str]) -> Iterator[str]:
    everything = (1 << len(learning)) - 1
    yield from (guess for guess, hit in hits.items() if hit == everything)
    if not hits:
        return
    usual = max((hit for hit in hits.values() if hit & 1), key=int.bit_count, default=0)
    surprises = [seen.changed for place, seen in enumerate(learning) if not usual >> place & 1]
    related = [changed[0] for changed in surprises if len(changed) == 1]
    related += [name for guess in hits for name in names_in(guess)]
    every = [name for changed in surprises for name in changed]
    for names, deepest in ((related, DEEPEST_RELATED), (related + every, DEEPEST_UNRELATED)):
        about_them = [formula for formula in comparisons if set(names_in(formula)) & set(names)]
        tests = distinct_tests([*conditions(dict.fromkeys(names), learning), *about_them], learning)
        for depth in range(1, deepest + 1):
            if formula := decision_tree(everything, hits, tests, depth):
                yield formula
                break


def names_in(formula: str) -> list[str]:
    return re.findall(r"(?<![\w'.])[a-z_][\w.]*(?![\w'(])", formula)


def conditions(names: Iterable[str], learning: list[Observation]) -> Iterator[str]:
    for name in names:
        values = [evaluate(name, seen.settings) for seen in learning]
        texts = dict.fromkeys(value for value in values if isinstance(value, str))
        yield from (f"{name} == {text!r}" for text in texts)
        yield from (f"given({name})", name, f"{name} == false")
        kinds = (
            kind for value in values if isinstance(value, list) for kind in value if isinstance(kind, str)
        )
        yield from (f"{kind!r} in {name}" for kind in dict.fromkeys(kinds))


def distinct_tests(formulas: list[str], learning: list[Observation]) -> dict[int, str]:
    """For each way in which some formula divides the observations, the first one that does."""
    tests: dict[int, str] = {}
    for formula in formulas:
        results = [evaluate(f"not ({formula})", seen.settings) for seen in learning]
        if all(isinstance(result, bool) for result in results):
            tests.setdefault(mask(not result for result in results), formula)
    return tests


def decision_tree(cases: int, hits: dict[str, int], tests: dict[int, str], depth: int) -> str | None:
    for guess, hit in hits.items():
        if hit & cases == cases:
            return guess
    trees = []
    dividing = [passing for passing in tests if depth and passing & cases not in (0, cases)]
    for passing in dividing:
        then = decision_tree(cases & passing, hits, tests, depth - 1)
        if otherwise := then and decision_tree(cases & ~passing, hits, tests, depth - 1):
            trees.append(f"(({then}) if {tests[passing]} else ({otherwise}))")
    return min(trees, key=lambda tree: tree.count(" if "), default=None)
