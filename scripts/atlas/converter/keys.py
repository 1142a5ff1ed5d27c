"""Learns the formula that gives each key of a GGUF."""

from collections.abc import Iterator
from typing import Any

from .fitting import Observation, fit, names_in
from .formulas import Settings, comparisons, formula_of, member, plain
from .probing import Probe

Line = tuple[str, ...]


def key_lines(probes: list[Probe], is_projector: bool) -> Iterator[Line]:
    types = {key: kind for probe in reversed(probes) for key, kind in probe.run.types.items()}
    for key in sorted(types):
        observations = []
        for probe in probes:
            value, sample = probe.run.keys.get(key), probe.sample
            guesses = list(guesses_for(value, sample.settings))
            guesses += flags_named_in(key, sample.settings) if isinstance(value, bool) else ()
            observations.append(
                Observation(sample.settings, plain(value), guesses, sample.changed, sample.is_held_out)
            )
        formula = fit(observations, comparisons)
        # A projector's constants are mostly defaults for what a preprocessor's config may say.
        if is_projector and formula and formula[0].isdigit() and not names_in(formula.replace("e-", "")):
            formula = None
        # A key without a formula is named as not compared.
        yield ("key", key, types[key].lower(), formula or "")


def guesses_for(value: Any, settings: Settings) -> Iterator[str]:
    if isinstance(value, list) and "per_layer_config" not in formula_of(value):
        formulas = [formula_of(item) for item in value]
        whole = formulas[0].removesuffix("[0]")
        if formulas == [f"{whole}[{index}]" for index in range(len(value))]:
            yield whole
        yield from guesses_by_layer(formulas, settings)
    # A list with an item for each layer, or a setting of one layer, would hold only at this depth.
    is_by_layer = isinstance(value, list) and len(value) == settings.get("num_hidden_layers")
    # Texts do not remember where they came from, and a list of them is the config's own, such as its labels.
    is_of_texts = isinstance(value, list) and isinstance(value[0], str)
    if not is_by_layer and not is_of_texts and "per_layer_config" not in formula_of(value):
        yield formula_of(value)
    if type(value) is int:
        yield from counts_in(settings)


def counts_in(settings: Settings, outer: str = "") -> Iterator[str]:
    """A length cannot remember which list it is of."""
    for name, value in settings.items():
        if isinstance(value, dict) and name != "text_config":
            yield from counts_in(value, member(outer, name))
        elif isinstance(value, list) and name != "architectures":
            yield f"len({member(outer, name)})"
            yield from [f"leading({member(outer, name)}, 'dense')"] * ("dense" in value)


def flags_named_in(key: str, settings: Settings, outer: str = "") -> Iterator[str]:
    """A flag cannot remember where it came from, so its name has to tell."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from flags_named_in(key, value, member(outer, name))
        elif isinstance(value, bool) and key.endswith(name):
            yield member(outer, name)


def guesses_by_layer(formulas: list[str], settings: Settings) -> Iterator[str]:
    """For a list that has one value for the layers of some kind, and another for the rest."""
    for name, kinds in settings.items():
        if not isinstance(kinds, list) or len(kinds) != len(formulas):
            continue
        for kind in dict.fromkeys(kind for kind in kinds if isinstance(kind, str | int)):
            then = {formula for formula, own in zip(formulas, kinds) if own == kind}
            otherwise = {formula for formula, own in zip(formulas, kinds) if own != kind}
            if len(then) == 1 and len(otherwise) == 1:
                yield f"where({name}, {formula_of(kind)}, {then.pop()}, {otherwise.pop()})"
    if len(set(formulas)) == 1 and len(formulas) == settings.get("num_hidden_layers"):
        yield f"[{formulas[0]}] * num_hidden_layers"
