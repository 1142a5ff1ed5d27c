"""The atlas's entry for a model class."""

import inspect
from typing import Any

from .configs import refusals
from .formula import CONFIG, Name, is_literal
from .loader import loader_facts
from .objects import Reader
from .tree import nodes_of, with_conditions
from .usage import settings_read_by
from .writing import written_entry


def model_entry(model_class: Any) -> dict[str, Any]:
    reader = Reader(model_class.config_class)
    defaults = own_arguments(model_class)
    model = reader.construct(
        model_class, reader.new_list(CONFIG), {name: Name(f"${name}") for name in defaults}
    )
    entry = {
        "config": model_class.config_class.__name__,
        "arguments": {f"${name}": default for name, default in defaults.items()},
        **loader_facts(model),
        "reads": sorted(name for name in settings_read_by(reader.constructed) if not name.startswith("_")),
        "refused": refusals(reader),
    }
    entry = {key: value for key, value in entry.items() if value}
    return written_entry(entry | {"nodes": with_conditions(nodes_of(model))})


def own_arguments(model_class: Any) -> dict[str, Any]:
    """The defaults of what the constructor takes after the config, such as `add_pooling_layer`."""
    parameters = list(inspect.signature(model_class.__init__).parameters.values())[2:]
    named = (parameter for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD)
    return {
        parameter.name: parameter.default if is_literal(parameter.default) else None for parameter in named
    }
