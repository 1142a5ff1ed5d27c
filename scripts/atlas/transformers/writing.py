"""Writes formulas as JSON: `["*", "num_attention_heads", "head_dim"]`, with text in single quotes."""

import math
from collections import Counter
from functools import cache
from typing import Any

from .formula import Call, Formula, Name, is_unknown

# A smaller formula is easier to read in place than by its name.
SMALLEST_NAMED = 8
# A formula in a loop cannot be named, so one of more characters than this is given up.
LONGEST_IN_LOOP = 4000


def written_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """`entry` with its formulas as JSON. One that is used several times goes under `let`, and is named `%N`."""
    uses: Counter[Call] = Counter()
    count_uses(entry, uses)
    definitions: dict[str, Any] = {}

    def written(value: Any) -> Any:
        if isinstance(value, Quoted):
            return formula_json(value.formula)
        if isinstance(value, dict):
            return {key: written(item) for key, item in value.items()}
        return list(map(written, value)) if isinstance(value, list) else value

    def formula_json(formula: Formula) -> Any:
        return call_json(formula) if isinstance(formula, Call) else leaf_json(formula)

    @cache
    def call_json(formula: Call) -> Any:
        whole = [formula.operation, *map(formula_json, formula.arguments)]
        if any(name.startswith("#") for name in formula.names):
            return whole if len(str(whole)) < LONGEST_IN_LOOP else "?"
        if formula.size < SMALLEST_NAMED or uses[formula] < 2 and formula.size < LONGEST_IN_LOOP // 20:
            return whole
        name = f"%{len(definitions) + 1}"
        definitions[name] = whole
        return name

    body = written(entry)
    return ({"let": definitions} if definitions else {}) | body


class Quoted:
    """Marks a formula among the plain values of an entry."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula


def count_uses(value: Any, uses: Counter[Call]) -> None:
    if isinstance(value, Quoted):
        count_uses(value.formula, uses)
    elif isinstance(value, Call):
        uses[value] += 1
        if uses[value] == 1:
            count_uses(list(value.arguments), uses)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            count_uses(item, uses)


def leaf_json(leaf: Formula) -> Any:
    if is_unknown(leaf) or isinstance(leaf, float) and not math.isfinite(leaf):
        return "?"
    if isinstance(leaf, Name):
        return leaf.text
    return f"'{leaf}'" if isinstance(leaf, str) else leaf
