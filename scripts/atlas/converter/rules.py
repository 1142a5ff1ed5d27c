"""Learns how each tensor of a GGUF is made, and which tensors the converter leaves out."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from .configs import text_path
from .fitting import Observation, fit
from .formulas import comparisons, plain
from .keys import Line
from .probing import Probe

NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")
# A number in a GGUF's name that counts layers, where others, as in `mm.2`, are part of the name.
LAYER = re.compile(r"(?:(?<=blk\.)|(?<=deepstack\.))\d+")
# How the number of a layer in the GGUF follows from its number in the source.
RENUMBERINGS = [
    "layer",
    "layer + num_hidden_layers",
    "layer + num_layers_per_stack",
    "vision_config.deepstack_visual_indexes[layer]",
]


@dataclass
class Names:
    """Takes the words that wrap a model, which differ between its classes, off the names of its tensors."""

    wrappers: list[str]

    def bare(self, name: str) -> str:
        first, _, rest = name.replace(".vision_model.", ".").partition(".")
        return self.bare(rest) if first in self.wrappers and rest else name.replace(".vision_model.", ".")

    def pattern(self, name: str) -> str:
        return NUMBER.sub("#", self.bare(name), 1)


@dataclass
class Rule:
    steps: list[Observation] = field(default_factory=list)
    layers: list[Observation] = field(default_factory=list)
    is_ordinary: bool = False
    is_f32: bool = False


def rule_lines(probes: list[Probe], names: Names) -> Iterator[Line]:
    ordinary_targets = {
        LAYER.sub("#", name) for probe in probes if probe.is_ordinary for name in probe.run.tensors
    }
    unexplained = set()
    for (target, sources), rule in sorted(observed_rules(probes, names).items()):
        steps, layer = fit(rule.steps, comparisons), fit(rule.layers, ()) if rule.layers else "layer"
        if steps is None or layer is None:
            unexplained.add(target)
            continue
        notes = [f"at {layer}"] * (layer != "layer") + ["f32"] * rule.is_f32
        notes += ["on request"] * (target not in ordinary_targets and "nextn" not in target)
        yield ("tensor", target, sources, "" if steps == "[]" else steps, ", ".join(notes))
    if unexplained:
        print(f"  no layout holds for {min(unexplained)} and {len(unexplained) - 1} others")


def observed_rules(probes: list[Probe], names: Names) -> dict[tuple[str, str], Rule]:
    rules: dict[tuple[str, str], Rule] = defaultdict(Rule)
    for probe in probes:
        sample = probe.sample
        for target, tensor in probe.run.tensors.items():
            layer = LAYER.search(target)
            sources = " ".join(map(names.pattern if layer else names.bare, tensor.sources))
            rule = rules[LAYER.sub("#", target), sources]
            shapes, number = list(tensor.sources.values()), NUMBER.search(next(iter(tensor.sources)))
            settings = sample.settings | {
                "shape": shapes[0],
                "shapes": shapes,
                "layer": int(number[0]) if number else 0,
            }
            steps = Observation(
                settings, plain(tensor.steps), [tensor.formula()], sample.changed, sample.is_held_out
            )
            # Most layers repeat the one before.
            if not rule.steps or (rule.steps[-1].value, rule.steps[-1].changed) != (
                steps.value,
                steps.changed,
            ):
                rule.steps.append(steps)
            if layer:
                rule.layers.append(Observation(settings, int(layer[0]), RENUMBERINGS, [], False))
            rule.is_f32 |= target in probe.run.always_f32 and len(tensor.shape) > 1 and probe.is_ordinary
    return rules


def stand_in_lines(lines: list[Line]) -> Iterator[Line]:
    """For each tensor that is made on request, the usual ones that are made of the same sources."""
    rules = [
        (line[1], set(line[2].split()), "on request" in line[4]) for line in lines if line[0] == "tensor"
    ]
    for target, sources, is_on_request in rules:
        replaced = {other for other, own, is_too in rules if own & sources and not is_too}
        if is_on_request and replaced:
            yield ("stand_in", target, " ".join(sorted(replaced)))


def left_out_lines(usual: Probe, names: Names) -> Iterator[Line]:
    """The modules of the usual model that are in no tensor of its GGUF, each as the shortest start of their names."""
    used = {names.bare(name) for tensor in usual.run.tensors.values() for name in tensor.sources}
    kept = {NUMBER.sub("#", name).replace("*", "#") for name in used | set(map(names.bare, usual.run.failed))}
    starts = {start for name in kept for start in starts_of(name)}
    has_parts = bool(text_path(usual.sample.config))
    patterns = {NUMBER.sub("#", names.bare(name)) for name in usual.shapes} - kept
    for start in sorted(
        {next(start for start in starts_of(name) if start not in starts) for name in patterns}
    ):
        is_other_part = has_parts and "." not in start
        yield ("left_out", start, "part" if is_other_part else "unused")


def starts_of(name: str) -> Iterator[str]:
    words = name.split(".")
    return (".".join(words[:length]) for length in range(1, len(words) + 1))
