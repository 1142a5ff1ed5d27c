"""Holds the atlas to what transformers made of the probes, and takes back each fact that fails."""

import re
from collections import Counter
from typing import Any

from .evaluation import (
    UNKNOWN,
    Atlas,
    Entry,
    Evaluator,
    Expansion,
    Expected,
    expand_model,
    given_settings,
    resolve,
)
from .probes import Built, Probe


class Validation:
    def __init__(self, atlas: Atlas) -> None:
        self.atlas = atlas
        self.counts: Counter[str] = Counter()
        self.retractions: list[str] = []

    def retract(self, probe: Probe, what: str) -> None:
        self.retractions.append(f"{probe['config_class']}: {what}")

    def count_as_read(self, class_name: str, settings: list[str] | None) -> None:
        """`settings` were taken for idle and changed the model's output. None is for a model that was not run."""
        self.counts["run"] += settings is not None
        if settings:
            model = self.atlas.models[class_name]
            model["reads"] = sorted({*model.get("reads", ()), *settings})
            self.retractions.append(f"{class_name}: {', '.join(settings)} is not idle")

    def finish(self) -> None:
        for model in self.atlas.models.values():
            for node in all_nodes(model["nodes"]):
                if node.get("f32") is False:
                    del node["f32"]

    def summary(self) -> str:
        tensors, found, shaped = (self.counts[key] for key in ("tensors", "found", "shaped"))
        return (
            f"Of {tensors:,} tensors in the probes, {found / tensors:.1%} are known to be there and "
            f"{shaped / tensors:.1%} have a known shape. {self.counts['run']} models were run. "
            f"{len(self.retractions)} facts were taken back."
        )

    def hold_settings_to(self, probe: Probe) -> None:
        name = probe["config_class"]
        self.hold_config_to(resolve(self.atlas, name, probe["written"]), probe["resolved"], probe)
        of_any_config = Evaluator(
            self.atlas, self.atlas.common["config"], resolve(self.atlas, name, probe["written"]), {}
        )
        for entry, rule in (
            given_settings(self.atlas, name, probe["written"]).refusals() + of_any_config.refusals()
        ):
            entry["refused"].remove(rule)
            self.retract(probe, f"refuses {rule}")

    def hold_config_to(self, config: dict[str, Any], real: dict[str, Any], probe: Probe) -> None:
        entry = self.atlas.configs[config["__class__"]]
        for name, value in real.items():
            own = config.get(name, UNKNOWN)
            if isinstance(own, dict) and "__class__" in own and isinstance(value, dict):
                self.hold_config_to(own, value, probe)
            elif name in entry.get("derived", {}) and not may_be_same(own, value):
                entry["derived"][name] = "?"
                self.retract(probe, f"{config['__class__']}.{name} is {value!r:.200}, not {own!r:.200}")

    def hold_tensors_to(self, probe: Probe) -> None:
        config = resolve(self.atlas, probe["config_class"], probe["written"])
        for class_name, built in probe["models"].items():
            expansion = Expansion()
            expand_model(self.atlas, self.atlas.models[class_name], config, {}, "", expansion)
            for entry, rule in expansion.refusals:
                if rule in entry["refused"]:
                    entry["refused"].remove(rule)
                    self.retract(probe, f"{class_name} refuses {rule}")
            for expected in expansion.tensors:
                self.hold_tensor_to(expected, built, probe, class_name)
            self.hold_ties_to(expansion, built, probe, class_name)
            self.admit_others(expansion, built, probe, class_name)

    def hold_tensor_to(self, expected: Expected, built: Built, probe: Probe, class_name: str) -> None:
        node, real = expected.node, built["shapes"].get(expected.name)
        if real is None:
            if expected.is_certain and node.get("when") != "?":
                node["when"] = "?"
                self.retract(probe, f"{class_name} lacks {expected.name}")
            return
        if expected.is_certain:
            self.counts["found"] += 1
            # A tensor that the constructor makes in F32 is loaded as F32, whatever type is asked for.
            node["f32"] = node.get("f32", True) and expected.name in built["in_f32"]
            if expected.shape is not None and not may_be_same(expected.shape, real):
                if node["shape"] is not None:
                    self.retract(probe, f"{class_name} has {expected.name} as {real}, not {expected.shape}")
                node["shape"] = agreeing_part(node["shape"], expected.shape, real)
            elif expected.shape is not None and all(length is not UNKNOWN for length in expected.shape):
                self.counts["shaped"] += 1

    def hold_ties_to(self, expansion: Expansion, built: Built, probe: Probe, class_name: str) -> None:
        """A file may lack a tied tensor, so one whose tie was not foreseen can no longer be called for."""
        for expected in expansion.tensors:
            if expected.name not in built["ties"] or expected.node.get("when") == "?":
                continue
            if not any(re.match(pattern.replace(".^", "."), expected.name) for pattern in expansion.tied):
                expected.node["when"] = "?"
                self.retract(probe, f"{class_name} ties {expected.name}")

    def admit_others(self, expansion: Expansion, built: Built, probe: Probe, class_name: str) -> None:
        """Makes an opaque node of each module with a tensor that was not foreseen."""
        foreseen = {expected.name for expected in expansion.tensors}
        self.counts["tensors"] += len(built["shapes"])
        for name in built["shapes"]:
            if name in foreseen or any(is_under(name, prefix) for prefix in expansion.opaque):
                continue
            prefix, entry, _ = max(
                (model for model in expansion.models if is_under(name, model[0])), key=lambda m: len(m[0])
            )
            pattern = re.sub(r"(?<![^.])\d+(?![^.])", "#", name.removeprefix(prefix).lstrip("."))
            if pattern not in entry.setdefault("unforeseen", []):
                entry["unforeseen"].append(pattern)
                self.retract(probe, f"{class_name} also has {name}")


def is_under(name: str, prefix: str) -> bool:
    return not prefix or name == prefix or name.startswith(prefix + ".")


def may_be_same(own: Any, real: Any) -> bool:
    if own is UNKNOWN or isinstance(own, dict) and "__float__" in own:
        return True
    if isinstance(own, list) and isinstance(real, list):
        return len(own) == len(real) and all(map(may_be_same, own, real))
    if isinstance(own, dict) and isinstance(real, dict):
        # transformers adds keys of its own as it checks the rope.
        return all(may_be_same(own[key], real[key]) for key in own.keys() & real.keys())
    return bool(own == real)


def agreeing_part(formulas: list[Any] | None, shape: list[Any], real: list[int]) -> list[Any] | None:
    if formulas is None or not len(formulas) == len(shape) == len(real):
        return None
    return [
        formula if may_be_same(own, length) else "?" for formula, own, length in zip(formulas, shape, real)
    ]


def all_nodes(nodes: list[Entry]) -> list[Entry]:
    return [
        inner for node in nodes for inner in (node, *all_nodes(node.get("items") or node.get("nodes") or []))
    ]
