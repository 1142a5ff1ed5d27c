"""Runs the converter on many variations of one model, and keeps what it did with each."""

import contextlib
import itertools
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from . import configs
from .configs import Built, Change, Choices, Sample
from .fitting import names_in
from .formulas import Settings, formula_of
from .running import Converter, Run, Shapes
from .starts import DRAFT_LAYER, DRAFT_MODULE, OPTIONS, RESPELLINGS

RESIZED = 12
HELD_OUT = 4
RANDOM_SETTINGS = 40
ATTEMPTS = 12


@dataclass
class Probe:
    sample: Sample
    run: Run
    shapes: Shapes
    # Whether it is of the tensors that transformers saves, converted with no options.
    is_ordinary: bool = True

    def loses_head_size(self) -> bool:
        """Whether the converter ignores the config's `head_dim`, and so writes a file that llama.cpp cannot load."""
        size, heads, width = map(self.sample.settings.get, ("head_dim", "num_attention_heads", "hidden_size"))
        return bool(size and heads and size * heads != width and "attention.key_length" not in self.run.keys)


@dataclass
class Prober:
    converter: Converter
    is_projector: bool
    rng: random.Random
    # The first of each list is of the usual config.
    with_tensors: list[Probe] = field(default_factory=list)
    with_keys: list[Probe] = field(default_factory=list)
    # For each kind of rope scaling that the converter takes, the tensors that it computes.
    ropes: dict[str, list[str]] = field(default_factory=dict)
    # The settings that go into no key, and decide which tensors there are or what shapes they have.
    shaping: set[str] = field(default_factory=set)
    respellings: list[tuple[str, str]] = field(default_factory=list)

    def probe(self, sample: Sample, shapes: Shapes, options: Settings | None = None) -> Probe:
        shapes = respelled(shapes, self.respellings)
        run = self.converter.run(sample.config, shapes, self.is_projector, options or {}, keys_only=False)
        return Probe(sample, run, shapes, is_ordinary=options is None)

    def add_usual(self, built: Built) -> Probe:
        """Raises if the converter does not take the model."""
        usual = self.probe(Sample(built.config, ["model_class"] if self.with_tensors else []), built.saved)
        for respelling in RESPELLINGS if usual.run.failed else ():
            other = self.probe(usual.sample, respelled(built.saved, [respelling]))
            if len(other.run.failed) < len(usual.run.failed):
                usual = other
                self.respellings.append(respelling)
        if not usual.run.tensors:
            raise ValueError("the converter made no tensor")
        self.with_tensors.append(usual)
        self.add_keys(usual.sample, built.saved)
        others: list[tuple[Shapes, Settings]] = [(built.saved, options) for options in OPTIONS]
        others += [(built.native, {})] if built.native != built.saved else []
        for shapes, options in others:
            with contextlib.suppress(Exception):
                self.with_tensors.append(self.probe(usual.sample, shapes, options))
        return usual

    def vary(self) -> None:
        usual = self.with_tensors[0]
        self.vary_tensors(usual.sample)
        self.vary_keys(usual)
        self.add_undeclared(usual)
        for kind, sample in configs.ropes(usual.sample).items():
            self.add_keys(sample, usual.shapes)
            with contextlib.suppress(Exception):
                self.ropes[kind] = list(self.probe(sample, {}).run.computed)
        for sample, shapes in with_draft_layer(usual):
            for options in [{}, *OPTIONS]:
                with contextlib.suppress(Exception):
                    self.with_tensors.append(self.probe(sample, shapes, options | {"no_mtp": False}))

    def vary_tensors(self, usual: Sample) -> None:
        switches = self.own(usual, configs.switches(usual.config))
        sizes = configs.sizes(usual.config)
        in_keys = set(names_in(formula_of(list(self.with_tensors[0].run.keys.values()))))
        others = {
            path: values[:1] for path, values in self.own(usual, sizes | configs.depths(usual.config)).items()
        }
        others = {path: values for path, values in others.items() if configs.name_of(path) not in in_keys}
        structural: Choices = {}
        for change in itertools.chain(configs.one_at_a_time(switches), configs.one_at_a_time(others)):
            if (
                self.add_tensors(usual, change)
                and self.with_tensors[-1].shapes != self.with_tensors[0].shapes
            ):
                self.shaping |= set(map(configs.name_of, change)) - in_keys
                structural |= {
                    path: [value] for path, value in change.items() if isinstance(value, bool | None)
                }
        sizes = {path: values for path, values in sizes.items() if not configs.PLACES_LAYERS.search(path[-1])}
        shallower = usual.with_change({})
        configs.shrink(shallower.config, configs.TEXT_DEPTH - 1)
        for number in range(RESIZED):
            for attempt in range(ATTEMPTS):
                # Sizes constrain each other, so each attempt changes fewer.
                share = 0.8 * 0.85**attempt
                change = configs.at_random(sizes, share, self.rng)
                change |= configs.at_random(structural, share * (number % 2), self.rng)
                base = shallower if number % 3 == 2 and attempt < ATTEMPTS // 2 else usual
                if self.add_tensors(base, change, is_held_out=number >= RESIZED - HELD_OUT):
                    self.add_loadable_twin(self.with_tensors[-1])
                    break

    def add_loadable_twin(self, probe: Probe) -> None:
        """Shapes are learned only from files that load, so this repeats a probe with heads that divide the width."""
        if not probe.loses_head_size():
            return
        size, heads = probe.sample.settings["head_dim"], probe.sample.settings["num_attention_heads"]
        change = {(*configs.text_path(probe.sample.config), "hidden_size"): size * heads}
        self.add_tensors(probe.sample, change, probe.sample.is_held_out)

    def own(self, usual: Sample, choices: Choices) -> Choices:
        """Those of `choices` that may concern the part of the model that is being converted."""
        text = configs.text_path(usual.config)
        is_text = {path: path[: len(text)] == text for path in choices}
        return {
            path: choices[path] for path in choices if len(path) == 1 or is_text[path] != self.is_projector
        }

    def add_tensors(self, usual: Sample, change: Change, is_held_out: bool = False) -> bool:
        try:
            sample = usual.with_change(change, is_held_out)
            built = configs.build(sample.config)
            probe = self.probe(Sample(built.config, sample.changed, is_held_out), built.saved)
        except Exception:  # noqa: BLE001
            return False
        is_sound = len(probe.run.failed) <= len(self.with_tensors[0].run.failed)
        if is_sound or len(change) == 1:
            self.with_tensors.append(probe)
        return is_sound

    def vary_keys(self, usual: Probe) -> None:
        sample = usual.sample
        sizes, switches = configs.sizes(sample.config), configs.switches(sample.config)
        for change in configs.one_at_a_time({path: values[:2] for path, values in sizes.items()}):
            self.add_keys(sample.with_change(change), usual.shapes)
        for path, values in switches.items():
            switches[path] = [
                value for value in values if self.add_keys(sample.with_change({path: value}), usual.shapes)
            ]
        switches = {path: values for path, values in switches.items() if values}
        for number in range(RANDOM_SETTINGS):
            change = configs.at_random(sizes, 0.3, self.rng) | configs.at_random(switches, 0.2, self.rng)
            varied = sample.with_change(change, is_held_out=number % 2 == 1)
            if number % 4 > 1:
                configs.shrink(varied.config, self.rng.choice((2, 5, 7)))
            self.add_keys(varied, usual.shapes)

    def add_undeclared(self, usual: Probe) -> None:
        """Tries the settings that the converter looks for and the config lacks, where they replace a constant."""
        constants = {key: value for key, value in usual.run.keys.items() if type(value) in (int, float)}
        for name in usual.run.missed if constants and not self.is_projector else ():
            sample = usual.sample.with_change({(*configs.text_path(usual.sample.config), name): 7})
            if self.add_keys(sample, usual.shapes):
                keys = self.with_keys[-1].run.keys
                if all(keys.get(key) == value for key, value in constants.items()):
                    self.with_keys.pop()

    def add_keys(self, sample: Sample, shapes: Shapes) -> bool:
        try:
            run = self.converter.run(sample.config, shapes, self.is_projector, {}, keys_only=True)
        except Exception:  # noqa: BLE001
            return False
        self.with_keys.append(Probe(sample, run, shapes))
        return True


def respelled(shapes: Shapes, respellings: list[tuple[str, str]]) -> Shapes:
    for old, new in respellings:
        shapes = {re.sub(old, new, name): shape for name, shape in shapes.items()}
    return shapes


def with_draft_layer(usual: Probe) -> Iterator[tuple[Sample, Shapes]]:
    """The model with a layer for multi-token prediction, in each of the two ways that such layers are named."""
    count, width = (usual.sample.settings.get(name, 0) for name in ("num_hidden_layers", "hidden_size"))
    last = re.compile(rf"(model\.(language_model\.)?layers)\.{count - 1}\.(.*)")
    matches = [(match, shape) for name, shape in usual.shapes.items() if (match := last.fullmatch(name))]
    if not matches:
        return
    path = configs.text_path(usual.sample.config)
    layer = {match[3]: shape for match, shape in matches}
    if "num_nextn_predict_layers" in usual.sample.settings or "num_mtp_layers" in usual.sample.settings:
        layer |= {f"{name}.weight": [width] for name in DRAFT_LAYER}
        draft = {f"{matches[0][0][1]}.{count}.{name}": shape for name, shape in layer.items()}
        yield usual.sample.with_change({(*path, "num_nextn_predict_layers"): 1}), usual.shapes | draft
    else:
        draft = {f"mtp.layers.0.{name}": shape for name, shape in layer.items()}
        draft |= {f"mtp.{name}.weight": [width] for name in DRAFT_MODULE}
        yield usual.sample.with_change({(*path, "mtp_num_hidden_layers"): 1}), usual.shapes | draft
