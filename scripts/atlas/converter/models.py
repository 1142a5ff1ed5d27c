"""The entries of one `model_type`: one for each GGUF architecture that the converter makes of it."""

import random
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypedDict

import transformers
from transformers.models.auto import modeling_auto

from . import configs, formulas
from .formulas import plain
from .keys import Line, key_lines
from .probing import Prober
from .rules import Names, left_out_lines, rule_lines
from .running import Converter, Shapes

WRAPPERS = ["model", "language_model", "text_model", "transformer", "thinker"]


class File(TypedDict):
    """The header of one GGUF that the converter would write."""

    keys: dict[str, Any]
    shapes: Shapes
    is_held_out: bool


class Entry(TypedDict):
    architecture: str
    lines: list[Line]
    files: list[File]


def classes_by_type(converter: Converter) -> dict[str, list[str]]:
    """The classes that the converter takes. The first of each type is the one that predicts tokens, if any does."""
    found: dict[str, list[str]] = defaultdict(list)
    tasks = [
        name for name in vars(modeling_auto) if name.endswith("_MAPPING_NAMES") and name.startswith("MODEL")
    ]
    for task in tasks:
        for model_type, listed in getattr(modeling_auto, task).items():
            for name in [listed] if isinstance(listed, str) else listed:
                if (converter.takes(name, False) or converter.takes(name, True)) and name not in found[
                    model_type
                ]:
                    config_class = getattr(transformers, name).config_class
                    found[model_type] += [name] if config_class.model_type == model_type else []
    rank = ["ForConditionalGeneration", "ForCausalLM", "LMHeadModel", "ForMaskedLM", ""]
    for names in found.values():
        names.sort(key=lambda name: next(place for place, end in enumerate(rank) if name.endswith(end)))
    return {model_type: names for model_type, names in sorted(found.items()) if names}


def entries_of(converter: Converter, model_type: str, classes: list[str]) -> Iterator[Entry]:
    probers: dict[str, Prober] = {}
    for model_class in classes:
        for is_projector in (False, True) if converter.takes(model_class, True) else (False,):
            try:
                add_class(converter, model_type, model_class, is_projector, probers)
            except Exception as error:  # noqa: BLE001
                print(f"  {model_class}{' (mmproj)' * is_projector} is left out: {error!r:.200}")
    prefixes = [getattr(transformers, name).base_model_prefix for name in classes]
    names = Names(list(dict.fromkeys(WRAPPERS + [prefix for prefix in prefixes if prefix])))
    for architecture, prober in probers.items():
        formulas.comparisons.clear()
        usual = [probe for probe in prober.with_tensors if probe.is_ordinary]
        prober.vary()
        for name, cause in list(usual[0].run.failed.items())[:2]:
            print(f"  {name} has no rule: {cause:.200}")
        lines: list[Line] = [("wrapper", word) for word in names.wrappers if word not in WRAPPERS]
        lines += key_lines(prober.with_keys, prober.is_projector)
        lines += rule_lines(prober.with_tensors, names)
        # A classifier needs all that it has, whatever the converter thinks.
        for probe in (
            probe for probe in usual if "Classification" not in probe.sample.settings["model_class"]
        ):
            lines += left_out_lines(probe, names)
        lines += [("covered", " ".join(sorted(prober.shaping)))] * bool(prober.shaping)
        lines += (
            ("computed", kind, " ".join(made))
            for kind, made in prober.ropes.items()
            if made and " " not in kind
        )
        yield Entry(architecture=architecture, lines=list(dict.fromkeys(lines)), files=list(files_of(prober)))


def add_class(
    converter: Converter, model_type: str, model_class: str, is_projector: bool, probers: dict[str, Prober]
) -> None:
    errors: list[Exception] = []
    for config in configs.usual_configs(model_type, model_class):
        if not converter.takes(model_class, False) and (text := config.get("text_config")):
            text["architectures"] = [modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[text["model_type"]]]
        try:
            built = configs.build(config)
            fresh = Prober(converter, is_projector, random.Random(model_type))
            architecture = fresh.add_usual(built).run.architecture
        except Exception as error:  # noqa: BLE001
            errors.append(error)
            continue
        if probers.setdefault(architecture, fresh) is not fresh:
            probers[architecture].add_usual(built)
        return
    raise errors[-1]


def files_of(prober: Prober) -> Iterator[File]:
    for probe in prober.with_tensors:
        if (
            probe.is_ordinary
            and not probe.run.failed
            and not prober.is_projector
            and not probe.loses_head_size()
        ):
            shapes = {name: plain(tensor.shape) for name, tensor in probe.run.tensors.items()}
            keys = {key: plain(value) for key, value in probe.run.keys.items()}
            yield File(keys=keys, shapes=shapes, is_held_out=probe.sample.is_held_out)
