"""What attributes and calls mean to the reader: modules, configs, Auto classes and the library's own functions."""

import ast
import dataclasses
import functools
import inspect
import types
from dataclasses import dataclass
from typing import Any

from torch import nn
from transformers import CONFIG_MAPPING, AutoConfig, PreTrainedConfig, PreTrainedModel
from transformers.activations import ACT2CLS, ACT2FN
from transformers.models.auto.auto_factory import _BaseAutoModelClass

from .formula import Call, Formula, Name, call, is_literal, unknown
from .functions import FUNCTIONS, apply, pure_method
from .interpreter import RESULT, Frame, InnerFunction, Interpreter
from .source import defining_class, function_tree
from .tensors import CONTAINERS, as_saved, call_torch, fill_container, keyed, tensor_method
from .values import UNSET, AutoModel, Instance, Items, Method, Tensor, as_formula, is_formula, path_since

DEEPEST_PATH = 60
# Methods that fill tensors with values or register hooks, and make none.
SKIPPED_METHODS = ("post_init", "reset_parameters", "_reset_parameters", "_init_weights", "init_weights")
CONFIG_METHODS = ("get_text_config", "to_dict", "is_custom_code")
# The keys of config.json that no field of the class takes, as far as they are still unclaimed.
EXTRAS = "<extras>"
# A formula's name for the library's table of activations.
ACTIVATIONS = Name("$activations")


@dataclass(eq=False)
class Super:
    owner: Instance
    after: Any


@dataclass(eq=False)
class Defined:
    """A method with the class that defines it."""

    function: Any
    owner_class: Any


@dataclass(eq=False)
class ConfigMaker:
    """The config class that a `model_type` names, which may depend on the settings."""

    model_type: Formula


@dataclass(eq=False)
class LayerConfigs:
    config: Formula


class Reader(Interpreter):
    def construct(self, kind: Any, arguments: Items, named: dict[str, Any]) -> Instance:
        instance = Instance(kind, self.path)
        self.constructed.add(kind)
        # A constructor may replace the class's ties under some settings only.
        if isinstance(ties := getattr(kind, "_tied_weights_keys", None), dict | None):
            instance.attributes["_tied_weights_keys"] = ties or {}
        earlier_refusals = len(self.refusals)
        is_inner_model = len(self.constructed) > 1 and issubclass(kind, PreTrainedModel)
        self.call_method(instance, self.attribute(instance, "__init__").function, arguments, named)
        # Its own entry has them.
        if is_inner_model:
            del self.refusals[earlier_refusals:]
        return instance

    # Attributes

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Super):
            return self.class_attribute(owner.owner, name, owner.after)
        if isinstance(owner, Instance):
            return self.instance_attribute(owner, name)
        if isinstance(owner, AutoModel):
            return owner.config if name == "config" else unknown()
        if isinstance(owner, Tensor):
            return {"shape": owner.shape or unknown(), "data": owner}.get(name, Method(owner, name))
        if isinstance(owner, ConfigMaker):
            return owner
        if isinstance(owner, Call | Name):
            return self.formula_attribute(owner, name)
        if is_formula(owner) or isinstance(owner, Items | dict):
            return Method(owner, name)
        return getattr(owner, name)

    def instance_attribute(self, instance: Instance, name: str) -> Any:
        if name == "__class__":
            return instance.kind
        name = getattr(instance.kind, "attribute_map", {}).get(name, name)
        if name in instance.attributes:
            return instance.attributes[name]
        if EXTRAS in instance.attributes and not hasattr(instance.kind, name):
            return apply("get", instance.attributes[EXTRAS], name)
        return self.class_attribute(instance, name)

    def class_attribute(self, instance: Instance, name: str, after: Any = None) -> Any:
        owner_class = defining_class(instance.kind, name, after)
        found = vars(owner_class)[name]
        if isinstance(found, property):
            return self.call_function(found.fget, [instance], {}, owner_class)
        if isinstance(found, types.FunctionType | types.WrapperDescriptorType):
            return Method(instance, Defined(found, owner_class))
        return getattr(owner_class, name)

    def formula_attribute(self, owner: Formula, name: str) -> Any:
        if name == "per_layer_config":
            return LayerConfigs(owner)
        if name in CONFIG_METHODS or any(hasattr(kind, name) for kind in (dict, list, str)):
            return Method(owner, name)
        config_class = self.config_class_of(owner)
        found = inspect.getattr_static(config_class, name, None) if config_class else None
        if isinstance(found, types.FunctionType):
            return functools.partial(found, owner)
        if found is not None and name != "model_type" and not is_setting(config_class, name):
            return apply("get", owner, name, found) if is_formula(found) else found
        return call("get", owner, name)

    def has_attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Instance):
            name = getattr(owner.kind, "attribute_map", {}).get(name, name)
            if name in owner.attributes or hasattr(owner.kind, name):
                return True
            return EXTRAS in owner.attributes and apply("in", name, owner.attributes[EXTRAS])
        if isinstance(owner, Call | Name):
            return is_setting(self.config_class_of(owner), name) or call("in", name, owner)
        return unknown() if isinstance(owner, AutoModel | Tensor) else hasattr(owner, name)

    def attribute_or(self, owner: Any, name: Any, *default: Any) -> Any:
        if isinstance(owner, Call | Name) and not isinstance(name, str):
            return apply("get", owner, name, *default)
        has_it = self.has_attribute(owner, name) if default else True
        if isinstance(owner, Call | Name) and has_it is not True and is_formula(default):
            return apply("get", owner, name, *default)
        return self.either(has_it, lambda: self.attribute(owner, name), lambda: default[0])

    def set_attribute(self, owner: Any, name: Any, value: Any) -> Any:
        if isinstance(owner, Call | Name):
            return self.config_with(owner, name, value)
        self.for_each_choice(owner, lambda side: self.set_on_instance(side, name, value))
        return owner

    def set_on_instance(self, instance: Any, name: Any, value: Any) -> None:
        if not isinstance(instance, Instance):
            return
        if not isinstance(name, str):
            instance.children.append(keyed(name, value), self.path)
            return
        name = getattr(instance.kind, "attribute_map", {}).get(name, name)
        found = inspect.getattr_static(instance.kind, name, None)
        if isinstance(found, property) and name not in instance.attributes:
            self.call_function(found.fset, [instance, value], {}, defining_class(instance.kind, name))
        else:
            self.store(instance.attributes, name, value, path_since(instance.made_on, self.path))

    def config_with(self, config: Formula, name: str, value: Any) -> Formula:
        """`config` with a setting changed under each of its spellings."""
        if name.startswith("_"):
            return config
        aliases = getattr(self.config_class_of(config), "attribute_map", {})
        own = aliases.get(name, name)
        for spelling in (own, *(alias for alias in aliases if aliases[alias] == own)):
            config = apply("with", config, spelling, value)
        return config

    def look_up(self, table: Any, key: Any) -> Any:
        if table is CONFIG_MAPPING:
            return ConfigMaker(as_formula(key))
        if isinstance(table, LayerConfigs):
            return apply("layer", table.config, key)
        if table is ACT2CLS and is_literal(key) and isinstance(table[key], type):
            return table[key]
        # The few activations that have tensors are left to the probes.
        if table is ACT2FN or table is ACT2CLS:
            self.refuse_if(call("not", apply("in", key, ACTIVATIONS)))
            return Instance(nn.Identity, self.path) if table is ACT2FN else nn.Identity
        if is_literal(key):
            return table[key]
        return self.chosen_from(list(table.items()), key)

    def chosen_from(self, entries: list[tuple[Any, Any]], key: Any) -> Any:
        (first_key, first), others = entries[0], entries[1:]
        # The implementations of attention have the same tensors.
        if not others or first_key == "eager":
            return first
        return self.either(apply("==", key, first_key), lambda: first, lambda: self.chosen_from(others, key))

    # Calls

    def call_value(self, callee: Any, arguments: Items, named: dict[str, Any], frame: Frame) -> Any:
        if len(self.path) > DEEPEST_PATH:
            raise RecursionError
        if isinstance(callee, functools.partial):
            return self.call_value(
                callee.func, self.new_list(*callee.args, *arguments.items), callee.keywords | named, frame
            )
        if isinstance(callee, Method):
            return self.call_method(callee.owner, callee.function, arguments, named)
        if isinstance(callee, type) and issubclass(callee, nn.Module):
            return self.construct(callee, arguments, named)
        if not arguments.is_fixed():
            return self.call_with_spread(callee, arguments, named)
        given = arguments.items
        if isinstance(callee, InnerFunction):
            return self.run_function(
                callee.node, given, named, Frame({}, callee.frame.module_variables, self.path, callee.frame)
            )
        if callee is super:
            return Super(self.evaluate(ast.Name("self"), frame), given[0] if given else frame.owner_class)
        if made := self.make_config_or_model(callee, given, named):
            return made
        return self.call_library(callee, given, named)

    def call_with_spread(self, callee: Any, arguments: Items, named: dict[str, Any]) -> Any:
        """A call such as `torch.zeros(1, *sizes)`."""
        if getattr(callee, "__module__", "") != "torch":
            raise NotImplementedError(callee)
        return call_torch(self, callee, [as_formula(arguments)], named)

    def call_library(self, callee: Any, given: list[Any], named: dict[str, Any]) -> Any:
        on_objects: dict[Any, Any] = {
            hasattr: self.has_attribute,
            getattr: self.attribute_or,
            setattr: self.set_attribute,
        }
        if callee in on_objects:
            return self.for_each_choice(given[0], lambda owner: on_objects[callee](owner, *given[1:]))
        if callee in FUNCTIONS:
            return FUNCTIONS[callee](self, *given, **named)
        module = getattr(callee, "__module__", None) or ""
        # A base's constructor is sometimes called by the name of its class, and not through `super()`.
        if getattr(callee, "__name__", "") in ("__init__", "__post_init__"):
            method = Defined(callee, inspect.unwrap(callee).__globals__[callee.__qualname__.split(".")[0]])
            return self.call_defined(given[0], method, self.new_list(*given[1:]), named)
        if module.startswith("torch"):
            return call_torch(self, callee, given, named)
        if module.startswith("transformers.utils.import_utils"):
            return callee(*given) if callee.__name__.startswith("is_") else None
        if module.startswith("transformers") and isinstance(inspect.unwrap(callee), types.FunctionType):
            return self.call_function(callee, given, named)
        raise NotImplementedError(callee)

    def make_config_or_model(self, callee: Any, given: list[Any], named: dict[str, Any]) -> Any:
        kind = getattr(callee, "__self__", callee)
        if isinstance(kind, ConfigMaker):
            return call("config", kind.model_type, written_settings(given, named))
        if not isinstance(kind, type):
            return None
        if kind is AutoConfig and callee.__name__ == "for_model":
            written = written_settings([], named)
            return call(
                "config", as_formula(given[0]) if given else call("get", written, "model_type"), written
            )
        if issubclass(kind, PreTrainedConfig):
            config = call("config", kind.__name__, written_settings(given, named))
            self.config_classes[config] = kind
            return config
        config = given[0] if given else named.get("config")
        more = {
            name: value
            for name, value in named.items()
            if name not in ("config", "**", "attn_implementation")
        }
        if issubclass(kind, _BaseAutoModelClass) and callee.__name__ == "from_config":
            return AutoModel(kind.__name__, as_formula(config), more)
        if issubclass(kind, PreTrainedModel) and callee.__name__ == "_from_config":
            return self.construct(kind, self.new_list(config), more)
        return None

    def call_method(self, owner: Any, method: Any, arguments: Items, named: dict[str, Any]) -> Any:
        given = arguments.items
        if isinstance(method, Defined):
            return self.call_defined(owner, method, arguments, named)
        if isinstance(owner, Tensor):
            return tensor_method(self, owner, method, given)
        if isinstance(owner, Items) and method in ("append", "extend"):
            return self.extend(owner, given if method == "append" else given[0])
        if method == "is_custom_code":
            return False
        if method == "get_text_config":
            return self.text_config(owner)
        return pure_method(self, owner, method, given)

    def text_config(self, config: Formula) -> Formula:
        config_class = self.config_class_of(config)
        text = config
        for name in ("text_config", "decoder"):
            if not config_class or is_setting(config_class, name):
                text = call("get", config, name) if config_class else call("get", config, name, text)
        return text

    def call_defined(
        self, instance: Instance, method: Defined, arguments: Items, named: dict[str, Any]
    ) -> Any:
        name, owner_class, given = method.function.__name__, method.owner_class, arguments.items
        if name in SKIPPED_METHODS or owner_class is object or issubclass(owner_class, nn.Dropout.__base__):
            return None
        if owner_class in CONTAINERS:
            return self.call_container(instance, name, arguments, named)
        if owner_class is nn.Module:
            return self.call_module(instance, name, given, named)
        if owner_class is PreTrainedModel:
            return (
                self.set_attribute(instance, "config", named.get("config") or given[0])
                if name == "__init__"
                else unknown()
            )
        return self.call_function(method.function, [instance, *given], named, owner_class)

    def call_container(self, container: Instance, name: str, arguments: Items, named: dict[str, Any]) -> None:
        if name == "append" or name == "__init__" and issubclass(container.kind, nn.Sequential):
            fill_container(self, container, arguments)
        elif name in ("__init__", "extend", "update"):
            for contents in (*arguments.items, *named.values()):
                fill_container(self, container, contents)

    def call_module(self, module: Instance, name: str, given: list[Any], named: dict[str, Any]) -> Any:
        if name == "register_buffer":
            self.set_attribute(
                module, given[0], as_saved(self, given[1], False, named.get("persistent", True))
            )
        elif name in ("register_parameter", "add_module"):
            self.set_attribute(module, *given)
        return module

    def call_function(
        self, function: Any, given: list[Any], named: dict[str, Any], owner_class: Any = None
    ) -> Any:
        function = inspect.unwrap(function)
        frame = Frame({}, function.__globals__, self.path, None, owner_class)
        return self.run_function(function_tree(function), given, named, frame)

    def run_function(
        self, node: ast.FunctionDef | ast.Lambda, given: list[Any], named: dict[str, Any], frame: Frame
    ) -> Any:
        self.bind(node.args, given, dict(named), frame)
        if isinstance(node, ast.Lambda):
            return self.evaluate(node.body, frame)
        if node.name == "__init__" and not given[0].arguments:
            given[0].arguments = dict(list(frame.variables.items())[1:])
        self.run_block(node.body, frame)
        return frame.variables.get(RESULT)

    def bind(self, parameters: ast.arguments, given: list[Any], named: dict[str, Any], frame: Frame) -> None:
        positional = parameters.posonlyargs + parameters.args
        padding: list[ast.expr | None] = [None] * (len(positional) - len(parameters.defaults))
        defaults = padding + list(parameters.defaults) + parameters.kw_defaults
        for place, (parameter, default) in enumerate(zip(positional + parameters.kwonlyargs, defaults)):
            if place < min(len(given), len(positional)):
                value = given[place]
            else:
                value = named.pop(parameter.arg, UNSET)
            if value is UNSET:
                value = self.evaluate(default, frame) if default else unknown()
            frame.variables[parameter.arg] = value
        if parameters.vararg:
            frame.variables[parameters.vararg.arg] = tuple(given[len(positional) :])
        if parameters.kwarg:
            frame.variables[parameters.kwarg.arg] = written_settings([], named) if "**" in named else named


def written_settings(given: list[Any], named: dict[str, Any]) -> Formula:
    """The dict that a config is made of, by `Config.from_dict(settings)` or `Config(**settings, more=…)`."""
    fixed = {name: value for name, value in named.items() if name != "**"}
    whole = given[0] if given else named.get("**")
    if whole is None:
        return as_formula(fixed)
    return apply("update", whole, fixed) if fixed else as_formula(whole)


@functools.cache
def is_setting(config_class: Any, name: str) -> bool:
    """Whether every config of this class has `name`."""
    if config_class is None:
        return False
    aliases = config_class.attribute_map
    name = aliases.get(name, name)
    is_field = any(aliases.get(field.name, field.name) == name for field in dataclasses.fields(config_class))
    return is_field or isinstance(inspect.getattr_static(config_class, name, None), property)
