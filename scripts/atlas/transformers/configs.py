"""The atlas's entry for a config class: its defaults, its other spellings, and what it derives from them."""

import dataclasses
import inspect
import json
import types
import typing
from collections.abc import Iterator
from typing import Any

from transformers import GenerationConfig, PreTrainedConfig

from .formula import CONFIG, Formula, Name, call, is_constant, names_in
from .functions import apply
from .objects import EXTRAS, Defined, Reader
from .source import defining_class
from .values import Instance, Items, Method, as_formula
from .writing import Quoted, written_entry

# In the formulas of a config, this is the dict of the keys that no field takes.
KWARGS = Name("$kwargs")
ORIGINAL_CONTEXT = "original_max_position_embeddings"
JSON_KINDS = {
    type(None): "none",
    bool: "bool",
    int: "int",
    float: "float",
    str: "str",
    list: "list",
    dict: "dict",
}


class ConfigReader(Reader):
    """Reads a `__post_init__`. A bare name in its formulas is a field as config.json or its default gives it."""

    def __init__(self, config_class: Any) -> None:
        super().__init__(None)
        self.config = Instance(config_class, ())
        for field in dataclasses.fields(config_class):
            self.config.attributes[config_class.attribute_map.get(field.name, field.name)] = Name(field.name)
        # A default without a type is no field, and a key of the file still replaces it.
        for name, default in inspect.getmembers_static(
            config_class, lambda value: isinstance(value, int | float)
        ):
            if not hasattr(PreTrainedConfig, name):
                self.config.attributes.setdefault(name, default)

    def run_method(self, name: str, **named: Any) -> Any:
        method: Method = self.attribute(self.config, name)
        return self.call_method(self.config, method.function, self.new_list(), named)

    def call_defined(
        self, instance: Instance, method: Defined, arguments: Items, named: dict[str, Any]
    ) -> Any:
        name = method.function.__name__
        if method.owner_class is PreTrainedConfig and name == "__post_init__":
            return self.finish_like_any_config(named)
        if name == "standardize_rope_params":
            return self.standardize_rope()
        return super().call_defined(instance, method, arguments, named)

    def set_on_instance(self, instance: Any, name: Any, value: Any) -> None:
        # A setting that is made under some condition only is null otherwise.
        if (
            self.path
            and instance is self.config
            and isinstance(name, str)
            and not hasattr(instance.kind, name)
        ):
            instance.attributes.setdefault(instance.kind.attribute_map.get(name, name), None)
        super().set_on_instance(instance, name, value)

    def standardize_rope(self) -> None:
        rope = apply("rope", self.attribute(self.config, "rope_parameters"))
        if (own_kind := self.config.kind.default_rope_type) != "default":
            is_default = call("==", call("get", rope, "rope_type"), "default")
            rope = call("if", is_default, call("with", rope, "rope_type", own_kind), rope)
        # A rope that stretches the context records the one that it was trained on.
        settings = self.config.attributes
        stated = call("get", rope, ORIGINAL_CONTEXT, as_formula(settings.get("max_position_embeddings")))
        stretches = apply("in", call("get", rope, "rope_type", None), ["llama3", "yarn", "longrope"])
        with_context = apply("with", rope, ORIGINAL_CONTEXT, settings.get(ORIGINAL_CONTEXT, stated))
        self.set_attribute(
            self.config, "rope_parameters", call("if", call("and", rope, stretches), with_context, rope)
        )

    def finish_like_any_config(self, named: dict[str, Any]) -> None:
        """What `PreTrainedConfig.__post_init__` does to the settings that matter here."""
        config = self.config
        extras = as_formula(named.get("**", named))
        labels = config.attributes["id2label"]
        stated = call("get", extras, "num_labels", as_formula(config.attributes.get("num_labels", 2)))
        label_count = call("if", apply("==", labels, None), stated, apply("len", labels))
        if "rope_parameters" in config.attributes:
            extras = as_formula(self.run_method("convert_rope_params_to_dict", **{"**": extras}))
            # The model does so once more, after a class has respelled its own kinds of rope.
            self.standardize_rope()
        # Every other key is set as an attribute, also over one that was derived.
        fields = {field.name for field in dataclasses.fields(config.kind)}
        spellings = {
            name: name for name in config.attributes if name not in fields
        } | config.kind.attribute_map
        for spelling, name in spellings.items():
            if name in config.attributes and spelling not in fields:
                self.set_attribute(config, name, apply("get", extras, spelling, config.attributes[name]))
        config.attributes |= {"num_labels": label_count, EXTRAS: extras}


def config_entry(config_class: Any) -> dict[str, Any]:
    reader = ConfigReader(config_class)
    reader.config_classes[CONFIG] = None
    reader.run_method("__post_init__", **{"**": KWARGS})
    derived = dict(derived_settings(reader))
    for name in dir(config_class):
        if (
            name.startswith("validate_")
            and defining_class(config_class, name).__module__ == config_class.__module__
        ):
            reader.or_unknown(reader.run_method, name)
    entry = {
        "type": config_class.model_type,
        "fields": own_fields(config_class),
        "aliases": dict(config_class.attribute_map),
        "derived": {name: Quoted(formula) for name, formula in derived.items()},
        "refused": refusals(reader),
    }
    extras = as_formula(reader.config.attributes.get(EXTRAS, KWARGS))
    if extras != KWARGS:
        entry["extras"] = Quoted(extras)
    return written_entry({key: value for key, value in entry.items() if value})


def common_config_entry() -> dict[str, Any]:
    """The fields that every config has, and the checks that every config passes once it is resolved."""
    reader = Reader(None)
    reader.call_function(PreTrainedConfig.validate_layer_type, [CONFIG], {})
    return written_entry({"fields": field_facts(PreTrainedConfig), "refused": refusals(reader)})


def generation_config_entry() -> dict[str, Any]:
    """The checks that generation_config.json must pass, and the defaults of the settings that they read."""
    reader = Reader(None)
    reader.call_function(GenerationConfig.validate, [CONFIG], {})
    read = {name for rule in reader.refusals for name in names_in(rule)}
    fields = {name: [default, ""] for name, default in vars(GenerationConfig()).items() if name in read}
    return written_entry({"fields": fields, "refused": refusals(reader)})


def refusals(reader: Reader) -> list[Quoted]:
    """Keeps the conditions that depend on settings, and only on those that the atlas has."""
    certain = (
        rule
        for rule in reader.refusals
        if not any(name.startswith(("?", "_", "#")) for name in names_in(rule))
    )
    return [Quoted(rule) for rule in dict.fromkeys(certain) if not is_constant(rule)]


def derived_settings(reader: ConfigReader) -> Iterator[tuple[str, Formula]]:
    config = reader.config
    properties = [
        name
        for name, found in inspect.getmembers_static(config.kind)
        if isinstance(found, property) and not hasattr(PreTrainedConfig, name)
    ]
    for name in [*config.attributes, *properties]:
        formula = as_formula(reader.or_unknown(reader.attribute, config, name))
        is_usual_label_count = name == "num_labels" and formula is usual_label_count()
        is_internal = name.startswith(("_", "<")) or name == "ignore_keys_at_rope_validation"
        if formula != Name(name) and not is_internal and not is_usual_label_count:
            yield name, formula


def usual_label_count() -> Formula:
    labels = Name("id2label")
    return call("if", call("==", labels, None), call("get", KWARGS, "num_labels", 2), call("len", labels))


def own_fields(config_class: Any) -> dict[str, Any]:
    common = field_facts(PreTrainedConfig)
    return {name: facts for name, facts in field_facts(config_class).items() if common.get(name) != facts}


def field_facts(config_class: Any) -> dict[str, list[Any]]:
    """For each field, its default and the kinds of JSON value that transformers accepts, if it checks them."""
    checked = getattr(config_class, "__validators__", {})
    facts = {}
    for field in dataclasses.fields(config_class):
        default = None if field.default is dataclasses.MISSING else field.default
        if field.default_factory is not dataclasses.MISSING:
            default = field.default_factory()
        kinds = json_kinds(field.type) if field.name in checked else None
        facts[field.name] = [as_json(default), "|".join(sorted(kinds or ()))]
    return facts


def json_kinds(annotation: Any) -> set[str] | None:
    """None if any value may be accepted."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        parts = list(map(json_kinds, arguments))
        return None if None in parts else set[str]().union(*(part or set() for part in parts))
    if origin is typing.Literal:
        return {JSON_KINDS[type(argument)] for argument in arguments}
    kind = list if (origin or annotation) is tuple else origin or annotation
    return {JSON_KINDS[kind]} if kind in JSON_KINDS else None


def as_json(value: Any) -> Any:
    """With infinity as transformers writes it."""
    text = json.dumps(value, default=lambda _: None)
    return json.loads(text, parse_constant=lambda name: {"__float__": name})
