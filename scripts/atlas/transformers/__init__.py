"""The transformers half of the atlas: for every architecture, its settings, its tensors and how it is loaded.

The facts are read from the library's own source. Each constructor is run with the settings left open
(`interpreter`, `objects`), which gives every tensor's shape and presence as a formula. The formulas are then held to
models that transformers builds from random configs (`probes`, `validation`), and any that fails is taken back.
Which settings matter is read from the source too (`usage`), and tested by running small models (`idleness`).
"""

import argparse
import shutil
import sys
from typing import Any

import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

from ..files import ATLAS, CACHE, laid_out
from .common import PEFT_TASKS, common_entry
from .configs import config_entry
from .evaluation import Atlas, Entry
from .idleness import settings_wrongly_idle
from .library import Package, load_package, package_names
from .loader import renames_for
from .models import model_entry
from .probes import probes_of
from .validation import Validation, all_nodes
from .vocabulary import prefixes, vocabulary

FOLDER = ATLAS / "transformers"
HEADING = f"# This folder is made by `python -m scripts.atlas transformers`, from transformers {transformers.__version__}.\n"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.atlas transformers", description=__doc__)
    parser.add_argument("--verbose", action="store_true", help="list each fact that is taken back")
    options = parser.parse_args(arguments)
    sys.setrecursionlimit(5000)
    packages = [package for package in map(load_package, package_names()) if package.configs]
    atlas = read_library(packages)
    validation = validate(atlas, packages)
    write(atlas, packages)
    if options.verbose:
        print(*validation.retractions, sep="\n")
    print(f"{len(atlas.configs)} configs and {len(atlas.models)} models. {validation.summary()}")


def read_library(packages: list[Package]) -> Atlas:
    atlas = Atlas(common_entry(), dict(CONFIG_MAPPING_NAMES))
    for package in packages:
        atlas.configs |= {kind.__name__: config_entry(kind) for kind in package.configs}
        atlas.models |= {kind.__name__: model_entry(kind) for kind in package.models}
    drop_repeated_reads(atlas)
    nodes = (node for model in atlas.models.values() for node in all_nodes(model["nodes"]))
    auto_classes = {node["auto"] for node in nodes if "auto" in node} | set(PEFT_TASKS.values())
    for package in packages:
        for kind in package.configs:
            models = [model.__name__ for model in package.models if model.config_class is kind]
            more = {
                "models": models,
                "auto": auto_choices(kind, auto_classes),
                "renames": renames_for(kind.model_type),
            }
            atlas.configs[kind.__name__] |= {key: value for key, value in more.items() if value}
    return atlas


def drop_repeated_reads(atlas: Atlas) -> None:
    """What a model inside another reads is listed only in its own entry."""
    reads = {name: set(model.get("reads", ())) for name, model in atlas.models.items()}
    for model in atlas.models.values():
        inner = (
            reads.get(node["model"], set())
            for node in model["nodes"]
            if "model" in node and "when" not in node
        )
        if own := set(model.pop("reads", ())).difference(*inner):
            model["reads"] = sorted(own)


def auto_choices(config_class: Any, auto_classes: set[str]) -> dict[str, str]:
    """The model class that each of these Auto classes makes of such a config."""
    choices = {}
    for name in sorted(auto_classes):
        if chosen := getattr(transformers, name)._model_mapping._model_mapping.get(config_class.model_type):
            choices[name] = chosen if isinstance(chosen, str) else chosen[0]
    return choices


def validate(atlas: Atlas, packages: list[Package]) -> Validation:
    cache = CACHE / f"transformers-{transformers.__version__}"
    cache.mkdir(parents=True, exist_ok=True)
    probes = [probe for package in packages for probe in probes_of(package, cache)]
    validation = Validation(atlas)
    for probe in probes:
        validation.hold_settings_to(probe)
    for probe in probes:
        validation.hold_tensors_to(probe)
    for model in (
        model
        for package in packages
        for model in package.models
        if model.can_generate() or "MaskedLM" in model.__name__
    ):
        validation.count_as_read(model.__name__, settings_wrongly_idle(atlas, model))
    validation.finish()
    return validation


def write(atlas: Atlas, packages: list[Package]) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    index = []
    for package in packages:
        configs = {kind.__name__: atlas.configs[kind.__name__] for kind in package.configs}
        models = {kind.__name__: atlas.models[kind.__name__] for kind in package.models}
        types = {kind: name for kind, name in atlas.types.items() if name in configs}
        write_file(package.name, {"types": types, "configs": configs, "models": models})
        index += [f"{key} {package.name}\n" for key in (*types, *configs, *models)]
    write_file("_common", atlas.common | {"prefixes": prefixes(atlas.models.values())})
    write_file("_vocabulary", vocabulary(atlas.models.values()))
    (FOLDER / "_index.txt").write_text(HEADING + "".join(sorted(index)))


def write_file(name: str, content: Entry) -> None:
    (FOLDER / f"{name}.json").write_text(laid_out(content) + "\n")
