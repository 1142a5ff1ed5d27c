"""Learns what every GGUF of one architecture has: which tensors go together, and their shapes from its keys."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from .formulas import evaluate
from .keys import Line
from .models import File
from .rules import LAYER

Sizes = dict[str, int]
# A length, the keys of the file and layer that it was seen in, and whether that file is held out.
Seen = tuple[int, Sizes, bool]

# Of two formulas that both hold, the one made of these is the likelier to hold on models that were not probed.
PREFERRED = ["embedding_length", "attention_head_count", "attention_key_length", "attention_head_count_kv"]
NOT_SIZES = ("rope.", "attention.sliding_window", "expert_used", "expert_group", "expert_gating", "leading_")


def architecture_lines(files: list[File]) -> Iterator[Line]:
    axes: dict[str, list[tuple[list[int], Sizes, bool]]] = defaultdict(list)
    # For each tensor, the layers that have it. A file's tensors outside its layers count as layer None.
    places: dict[str, set[tuple[int, int | None]]] = defaultdict(set)
    for number, file in enumerate(files):
        sizes: dict[int | None, Sizes] = {}
        for name, shape in file["shapes"].items():
            layer = int(match[0]) if (match := LAYER.search(name)) else None
            pattern = LAYER.sub("#", name)
            places[pattern].add((number, layer))
            if layer not in sizes:
                sizes[layer] = sizes_of(file, layer)
            axes[pattern].append((shape, sizes[layer], file["is_held_out"]))
    formulas: dict[str, list[str]] = {}
    # Weights come before their biases.
    for pattern, seen in sorted(axes.items(), reverse=True):
        ranks = {len(shape) for shape, _, _ in seen}
        # Few probes have a bias, so a formula that was learned from those alone might hold by chance.
        of_weight = formulas.get(pattern.removesuffix(".bias") + ".weight", [])[: min(ranks)]
        formulas[pattern] = []
        for axis in range(min(ranks)) if len(ranks) == 1 else ():
            lengths = [(shape[axis], sizes, is_held_out) for shape, sizes, is_held_out in seen]
            known = [
                own for own in of_weight[axis:] if all(evaluate(own, sizes) == n for n, sizes, _ in lengths)
            ]
            formulas[pattern].append(known[0] if known else length_formula(lengths) or "none")
    for pattern, own in sorted(formulas.items()):
        yield ("shape", pattern, f"[{', '.join(own)}]" if own else "")
    yield from presence_lines(places)


def presence_lines(places: dict[str, set[tuple[int, int | None]]]) -> Iterator[Line]:
    groups: dict[tuple[str, frozenset[tuple[int, int | None]]], list[str]] = defaultdict(list)
    stacks: dict[str, set[tuple[int, int | None]]] = defaultdict(set)
    for pattern, own in sorted(places.items()):
        stack = pattern.partition("#")[0] if "#" in pattern else ""
        groups[stack, frozenset(own)].append(pattern)
        stacks[stack] |= own
    for (stack, shared), patterns in groups.items():
        if shared == stacks[stack]:
            yield ("always", " ".join(patterns))
        elif len(patterns) > 1:
            yield ("together", " ".join(patterns))


def sizes_of(file: File, layer: int | None) -> Sizes:
    """The whole numbers among the keys, with llama.cpp's defaults for the heads."""
    sizes = {}
    for key, value in file["keys"].items():
        if (
            isinstance(value, list)
            and layer is not None
            and layer < len(value) == file["keys"].get("block_count")
        ):
            value = value[layer]
        if type(value) is int and (
            not key.startswith(NOT_SIZES) or key == "rope.dimension_count" or layer is None
        ):
            sizes[key.replace(".", "_")] = value
    if heads := sizes.get("attention_head_count"):
        sizes.setdefault("attention_head_count_kv", heads)
        sizes.setdefault("attention_key_length", sizes.get("embedding_length", 0) // heads)
        sizes.setdefault("attention_value_length", sizes.get("embedding_length", 0) // heads)
    if "token_embd.weight" in file["shapes"]:
        sizes["vocab_size"] = file["shapes"]["token_embd.weight"][0]
    return sizes


def length_formula(seen: list[Seen]) -> str | None:
    """The simplest sum of products of keys that gives each length, if it also holds for the held-out files."""
    seen = list(
        {
            (length, tuple(sizes.items())): (length, sizes, held) for length, sizes, held in reversed(seen)
        }.values()
    )
    lengths = np.array([length for length, _, _ in seen], np.int64)
    is_learned = np.array([not held for _, _, held in seen])
    if len(set(lengths)) == 1 and lengths[0] <= 4:
        return str(lengths[0]) if lengths[0] == 1 and len(seen) > 2 else None
    if len(set(lengths)) < 2 or is_learned.all() or not is_learned.any():
        return None
    terms = terms_of([sizes for _, sizes, _ in seen])
    # A random projection stands for a whole column, so that sums can be looked up.
    weights = np.random.default_rng(0).integers(1, 1 << 62, len(seen)) * is_learned
    names, columns = list(terms), np.array(list(terms.values()), np.int64).reshape(len(terms), len(seen))
    for chosen in sums(columns @ weights, int(lengths @ weights)):
        if np.array_equal(columns[list(chosen)].sum(0), lengths):
            return " + ".join(names[term] for term in chosen)
    return None


def terms_of(rows: list[Sizes]) -> dict[str, np.ndarray]:
    shared = [name for name in rows[0] if all(name in row for row in rows)]
    shared.sort(key=lambda name: PREFERRED.index(name) if name in PREFERRED else len(PREFERRED))
    keys = {name: np.array([row[name] for row in rows], np.int64) for name in shared}
    # A key that never changed is no better than a constant.
    keys = {name: column for name, column in keys.items() if len(set(column)) > 1}
    terms = dict(keys)
    for (a, first), (b, second) in itertools.combinations_with_replacement(keys.items(), 2):
        terms[f"{a} * {b}"] = first * second
    for (a, first), (b, second) in itertools.permutations(keys.items(), 2):
        if second.all() and not (first % second).any():
            terms[f"{a} // {b}"] = first // second
    for factor, (name, column) in itertools.product((2, 3, 4), list(terms.items())):
        terms[f"{name} * {factor}"] = column * factor
    for name, column in keys.items():
        terms |= {
            f"{a} * {name} * -1": -first * column
            for a, first in keys.items()
            if name == "rope_dimension_count"
        }
        terms[f"{name} * -1"] = -column
    return terms


def sums(values: np.ndarray, total: int) -> Iterator[tuple[int, ...]]:
    """The places of one, then two, then three of `values` that add up to `total`, in 64-bit arithmetic."""
    yield from ((int(place),) for place in np.flatnonzero(values == total))
    order = np.argsort(values, kind="stable")
    for first in [None, *range(len(values))]:
        rest = total - values if first is None else total - values - values[first]
        third = order[np.searchsorted(values, rest, sorter=order) % max(len(values), 1)]
        for second in np.flatnonzero(values[third] == rest):
            yield (*([] if first is None else [first]), int(second), int(third[second]))
