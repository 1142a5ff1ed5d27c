"""What the installed transformers holds: its packages, and the config and model classes of each."""

import importlib
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import transformers
from transformers import PreTrainedConfig, PreTrainedModel

MODELS = Path(transformers.__file__).parent / "models"


@dataclass
class Package:
    """A folder of `transformers.models`, which becomes one file of the atlas."""

    name: str
    configs: list[Any] = field(default_factory=list)
    models: list[Any] = field(default_factory=list)


def package_names() -> list[str]:
    folders = (module.name for module in pkgutil.iter_modules([str(MODELS)]) if module.ispkg)
    return sorted(name for name in folders if name not in ("auto", "deprecated"))


def load_package(name: str) -> Package:
    package = Package(name)
    for kind in classes_in(name, "configuration_"):
        if issubclass(kind, PreTrainedConfig):
            package.configs.append(kind)
    for kind in classes_in(name, "modeling_"):
        if issubclass(kind, PreTrainedModel) and not is_abstract(kind):
            package.models.append(kind)
    return package


def is_abstract(model: Any) -> bool:
    """Whether the class only exists to be inherited from, like `LlamaPreTrainedModel`."""
    return model.__init__ is PreTrainedModel.__init__ or model.config_class is None


def classes_in(package: str, file_prefix: str) -> Iterator[Any]:
    for path in sorted((MODELS / package).glob(f"{file_prefix}*.py")):
        try:
            module = importlib.import_module(f"transformers.models.{package}.{path.stem}")
        except ImportError:
            continue  # It needs an optional library.
        defined = (value for value in vars(module).values() if isinstance(value, type))
        yield from dict.fromkeys(kind for kind in defined if kind.__module__ == module.__name__)
