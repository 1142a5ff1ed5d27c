"""Works out an entry of the atlas for one config, as `src/atlas` does, so that it can be held to the probes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .operations import CONFIG_CLASS, OPERATIONS

type Entry = dict[str, Any]


class Unknown:
    """The value of what the atlas does not know. Any use of it fails."""

    def __bool__(self) -> bool:
        raise ValueError

    def __eq__(self, other: object) -> bool:
        raise ValueError


UNKNOWN = Unknown()


@dataclass
class Atlas:
    common: Entry
    types: dict[str, str]  # The config class of each `model_type`.
    configs: dict[str, Entry] = field(default_factory=dict)
    models: dict[str, Entry] = field(default_factory=dict)


@dataclass
class Expected:
    """A tensor that a model should have, and the node that says so."""

    name: str
    node: Entry
    is_certain: bool
    shape: list[Any] | None


@dataclass
class Expansion:
    tensors: list[Expected] = field(default_factory=list)
    # Each model in the whole, with its prefix and its config.
    models: list[tuple[str, Entry, dict[str, Any]]] = field(default_factory=list)
    # Prefixes under which any tensor may stand.
    opaque: list[str] = field(default_factory=list)
    refusals: list[tuple[Entry, Any]] = field(default_factory=list)
    # A pattern for the start of the name of each tensor that is tied to another.
    tied: list[str] = field(default_factory=list)


class Evaluator:
    def __init__(self, atlas: Atlas, entry: Entry, config: dict[str, Any], variables: dict[str, Any]) -> None:
        self.atlas, self.entry, self.config = atlas, entry, config
        self.variables = {"config": config, "$activations": atlas.common["activations"]} | variables
        for name, formula in entry.get("let", {}).items():
            self.variables[name] = self.value(formula)

    def value(self, formula: Any) -> Any:
        if isinstance(formula, str):
            if formula.startswith("'"):
                return formula[1:-1]
            return self.variables.get(formula, self.config.get(formula, UNKNOWN))
        if not isinstance(formula, list):
            return formula
        try:
            return self.call(formula[0], formula[1:])
        except Exception:  # noqa: BLE001 Whatever Python would raise, the value is unknown.
            return UNKNOWN

    def truth(self, formula: Any) -> bool | None:
        value = self.value(formula)
        return None if value is UNKNOWN else bool(value)

    def call(self, operation: str, arguments: list[Any]) -> Any:
        if operation == "if":
            return self.value(arguments[1] if self.value(arguments[0]) else arguments[2])
        if operation in ("and", "or"):
            first = self.value(arguments[0])
            return self.value(arguments[1]) if bool(first) == (operation == "and") else first
        if operation == "for":
            return [self.value(arguments[2]) for _ in self.rounds(arguments[0], arguments[1], [])]
        if operation == "fold":
            list(self.rounds(arguments[0], arguments[1], arguments[3:]))
            return self.value(arguments[2])
        return self.apply(operation, [self.value(argument) for argument in arguments])

    def apply(self, operation: str, values: list[Any]) -> Any:
        match operation, values:
            case "list", _:
                return values
            case "dict", _:
                return dict(zip(values[::2], values[1::2]))
            case "get", [dict(holder), str(key) | int(key), *default]:
                return holder.get(str(key), default[0] if default else UNKNOWN)
            case "get", [list(holder), int(key), *_]:
                return holder[key]
            case "with", [dict(holder), str(key) | int(key), item]:
                return holder | {str(key): item}
            case "with", [list(holder), int(key), item]:
                return [item if place == key % len(holder) else old for place, old in enumerate(holder)]
            case "config", [str(name), dict(written)]:
                return resolve(self.atlas, self.atlas.types.get(name, name), written)
        return UNKNOWN if any(value is UNKNOWN for value in values) else OPERATIONS[operation](*values)

    def rounds(self, index: str, count: Any, carried: list[Any]) -> Iterator[None]:
        """Sets the variables of a loop for each of its rounds."""
        names, total = carried[::3], self.value(count)
        self.variables |= dict(zip(names, map(self.value, carried[1::3])))
        for number in range(total):
            self.variables[index] = number
            yield
            self.variables |= dict(zip(names, [self.value(following) for following in carried[2::3]]))

    def refusals(self) -> list[tuple[Entry, Any]]:
        return [(self.entry, rule) for rule in self.entry.get("refused", []) if self.truth(rule)]

    def expand(self, nodes: list[Entry], prefix: str, is_certain: bool, out: Expansion) -> None:
        for node in nodes:
            is_there = self.truth(node.get("when", True))
            if is_there is not False:
                self.expand_node(node, prefix, is_certain and bool(is_there), out)

    def expand_node(self, node: Entry, prefix: str, is_certain: bool, out: Expansion) -> None:
        name = joined(prefix, node["name"])
        if "shape" in node:
            out.tensors.append(Expected(name, node, is_certain, self.shape(node["shape"])))
        elif "items" in node:
            if self.expand_items(node["items"], name, 0, is_certain, out) is None:
                out.opaque.append(name)
        elif (model := self.model_of(node)) and is_certain:
            arguments = {key: self.value(formula) for key, formula in node.get("arguments", {}).items()}
            expand_model(self.atlas, model, self.value(node.get("config", "config")), arguments, name, out)
        else:
            out.opaque.append(name)

    def model_of(self, node: Entry) -> Entry | None:
        config = self.value(node.get("config", "config"))
        if not isinstance(config, dict):
            return None
        chosen = (
            self.atlas.configs.get(config.get(CONFIG_CLASS, ""), {}).get("auto", {}).get(node.get("auto"))
        )
        return self.atlas.models.get(node.get("model", chosen))

    def expand_items(
        self, items: list[Entry], prefix: str, number: int, is_certain: bool, out: Expansion
    ) -> int | None:
        """Returns the number of the next item, or None once that is not known."""
        for item in items:
            is_there = self.truth(item.get("when", True))
            if is_there is False:
                continue
            if "nodes" in item:
                key = self.value(item["key"]) if "key" in item else str(number)
                if is_there is None or not isinstance(key, str):
                    return None
                self.expand(item["nodes"], joined(prefix, key), is_certain, out)
                number += 1
                continue
            if is_there is None or type(self.value(item["count"])) is not int:
                return None
            for _ in self.rounds(item["index"], item["count"], item.get("carried", [])):
                following = self.expand_items(item["items"], prefix, number, is_certain, out)
                if following is None:
                    return None
                number = following
        return number

    def shape(self, formulas: list[Any] | None) -> list[Any] | None:
        if formulas is None:
            return None
        values = [self.value(formula) for formula in formulas]
        return [length for value in values for length in (value if isinstance(value, list) else [value])]


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def given_settings(atlas: Atlas, class_name: str, written: dict[str, Any]) -> Evaluator:
    entry = atlas.configs[class_name]
    fields = atlas.common["config"]["fields"] | entry.get("fields", {})
    given = {name: written.get(name, default) for name, (default, _) in fields.items()}
    return Evaluator(atlas, entry, given, {"$kwargs": {k: v for k, v in written.items() if k not in fields}})


def resolve(atlas: Atlas, class_name: str, written: dict[str, Any]) -> dict[str, Any]:
    """The settings that transformers makes of a config.json."""
    evaluator = given_settings(atlas, class_name, written)
    entry, extras = evaluator.entry, evaluator.value(evaluator.entry.get("extras", "$kwargs"))
    labels = evaluator.config["id2label"]
    config = {"num_labels": written.get("num_labels", 2) if labels is None else len(labels)}
    config = (evaluator.variables["$kwargs"] if extras is UNKNOWN else extras) | config | evaluator.config
    config |= {name: evaluator.value(formula) for name, formula in entry.get("derived", {}).items()}
    config |= {alias: config[name] for alias, name in entry.get("aliases", {}).items() if name in config}
    return config | {"model_type": entry.get("type", ""), CONFIG_CLASS: class_name}


def expand_model(
    atlas: Atlas, entry: Entry, config: Any, arguments: dict[str, Any], prefix: str, out: Expansion
) -> None:
    evaluator = Evaluator(atlas, entry, config, entry.get("arguments", {}) | arguments)
    out.models.append((prefix, entry, config))
    out.refusals += evaluator.refusals()
    if evaluator.truth(["get", "config", "'tie_word_embeddings'", False]) is not False:
        ties = (tie for tie in entry.get("ties", ()) if evaluator.truth(tie.get("when", True)) is not False)
        out.tied += [joined(prefix, tie["tie"]) for tie in ties]
    evaluator.expand(entry["nodes"], prefix, True, out)
