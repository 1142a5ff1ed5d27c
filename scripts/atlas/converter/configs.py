"""The configs that the converter is run on: a usual one for each model class, and many variations of it."""

import copy
import functools
import inspect
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from transformers.core_model_loading import revert_weight_conversion

from .formulas import Settings, member
from .running import PREPROCESSOR, Shapes
from .starts import STARTS

Path = tuple[str, ...]
Change = dict[Path, Any]
Choices = dict[Path, list[Any]]

DEPTH = re.compile(r"(num_(hidden_|decoder_)?layers|n_layers?|(en|de)coder_layers|depth)$")
EXPERTS = re.compile(r"(moe_)?(num|n)_(local_|routed_)?experts$")
# Deep enough for each kind of layer to occur.
TEXT_DEPTH = 8
TOWER_DEPTH = 3
MOST_EXPERTS = 4
NOT_VARIED = re.compile(
    r"token_(id|index)|dropout|pdrop|^initializer_|^_|^(id2label|label2id|model_type|dtype)$"
)
# These say which layers are of which kind. In a shallow model, a larger value would leave only one kind.
PLACES_LAYERS = re.compile(r"first_k|_layers?$|interval|period|offset|freq$|_step$|start_index|pattern")
WORDS = {"act": ["silu", "gelu", "relu"], "func|fn": ["sigmoid", "softmax"]}

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 96}
ROPES: dict[str, Settings] = {
    "default": {"rope_type": "default"},
    "linear": {"rope_type": "linear", "factor": 3.0},
    "dynamic": {"rope_type": "dynamic", "factor": 3.0},
    "yarn": YARN,
    "tuned yarn": YARN | {"beta_fast": 24.0, "beta_slow": 2.0, "attention_factor": 1.25, "truncate": False},
    "scaled yarn": YARN | {"mscale": 0.7, "mscale_all_dim": 0.8, "truncate": True},
    "untruncated yarn": YARN | {"truncate": False},
    "llama3": YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "longrope": YARN | {"rope_type": "longrope"},
}


@dataclass
class Sample:
    """A config as `to_dict` gives it, and the settings in which it differs from the usual one."""

    config: Settings
    changed: list[str] = field(default_factory=list)
    is_held_out: bool = False

    @functools.cached_property
    def settings(self) -> Settings:
        """What formulas read."""
        text = self.config.get("thinker_config", self.config).get("text_config") or {}
        extra = {"preprocessor": PREPROCESSOR, "model_class": self.config["architectures"][0]}
        return self.config | text | extra

    def with_change(self, change: Change, is_held_out: bool = False) -> "Sample":
        config = copy.deepcopy(self.config)
        for (*outer, name), value in change.items():
            functools.reduce(dict.__getitem__, outer, config)[name] = value
        return Sample(config, list(map(name_of, change)), is_held_out)


def name_of(path: Path) -> str:
    """What formulas call a setting."""
    return functools.reduce(member, path, "")


def usual_configs(model_type: str, model_class: str) -> Iterator[Settings]:
    """The default config with few layers and experts, and then with its own layers, in case those are needed."""
    kind = transformers.CONFIG_MAPPING[model_type]
    start = STARTS.get(model_type, {})
    default = kind(**copy.deepcopy(start))
    for is_shallow in (True, False):
        config = default.to_dict() | {"architectures": [model_class]}
        shrink(config, TEXT_DEPTH if is_shallow else None)
        yield config


def shrink(config: Settings, depth: int | None) -> None:
    layers = config.get("num_hidden_layers")
    for name, value in config.items():
        if depth and name == "per_layer_config" and value:
            config[name] = {layer: own for layer, own in value.items() if int(layer) < depth - 1}
            config[name][str(depth - 1)] = value[max(value, key=int)]
        elif isinstance(value, dict):
            shrink(
                value,
                depth and (depth if name in ("text_config", "thinker_config") else min(depth, TOWER_DEPTH)),
            )
        elif type(value) is int and EXPERTS.match(name):
            config[name] = min(value, MOST_EXPERTS)
        elif type(value) is int and re.search("experts_per_tok|n_group$|topk_group", name):
            config[name] = min(value, 2)
        elif depth and type(value) is int and DEPTH.match(name):
            config[name] = min(value, depth)
        elif depth and isinstance(value, list) and len(value) == layers and len(value) > depth:
            config[name] = value[: depth - 1] + value[-1:]


@dataclass
class Built:
    config: Settings
    # The tensors as `save_pretrained` names them, and as the model itself does.
    saved: Shapes
    native: Shapes


def build(config: Settings) -> Built:
    model_class = getattr(transformers, config["architectures"][0])
    loaded = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(copy.deepcopy(config))
    resolved = loaded.to_dict()
    with torch.device("meta"):
        model = model_class(loaded)
    native = {
        name: tensor for name, tensor in model.state_dict().items() if name not in model.all_tied_weights_keys
    }
    saved = revert_weight_conversion(model, dict(native))
    shapes = ({name: list(tensor.shape) for name, tensor in tensors.items()} for tensors in (saved, native))
    return Built(resolved, *shapes)


def settings_in(config: Settings, outer: Path = ()) -> Iterator[tuple[Path, Any, bool]]:
    """The path and the value of each setting, and whether it may be null."""
    kind = transformers.CONFIG_MAPPING[config["model_type"]] if is_known(config) else None
    fields = getattr(kind, "__dataclass_fields__", {})
    for name, value in config.items():
        is_about_saving = name in transformers.PreTrainedConfig.__dataclass_fields__
        if not isinstance(name, str) or NOT_VARIED.search(name) or is_about_saving:
            continue
        if isinstance(value, dict):
            yield from settings_in(value, (*outer, name))
        elif value is not None:
            yield (*outer, name), value, "None" in str(fields[name].type) if name in fields else bool(fields)
        elif name in fields and re.fullmatch(r"((bool|int|float) \| )+None", str(fields[name].type)):
            yield (*outer, name), None, True


def is_known(config: Settings) -> bool:
    return bool(config.get("model_type")) and config["model_type"] in transformers.CONFIG_MAPPING


def text_path(config: Settings) -> Path:
    outer = ("thinker_config",) if "thinker_config" in config else ()
    return (*outer, "text_config") if config.get("thinker_config", config).get("text_config") else ()


def sizes(config: Settings) -> Choices:
    """For each number, some others that it might be."""
    choices: Choices = {}
    for path, value, _ in settings_in(config):
        if type(value) is int and value > 0 and not DEPTH.match(path[-1]):
            choices[path] = [value * 2, value * 3, value * 2, value * 5, value * 4]
        elif type(value) is float:
            choices[path] = [value * 0.5 or 0.3, value * 0.75 or 0.6]
        elif isinstance(value, list) and value and all(type(item) is float for item in value):
            choices[path] = [[item * 0.9 ** (1 + place) for place, item in enumerate(value)]]
        elif path[-1] == "mrope_section":
            choices[path] = [[item + 1 for item in value], None]
    text = functools.reduce(dict.__getitem__, text_path(config), config)
    # Many models read it though their configs have no field for it.
    if "num_attention_heads" in text and not text.get("head_dim"):
        choices[(*text_path(config), "head_dim")] = [48, 80]
    return choices


def depths(config: Settings) -> Choices:
    return {
        path: [value - 1]
        for path, value, _ in settings_in(config)
        if type(value) is int and DEPTH.match(path[-1])
    }


def flags(config: Settings) -> Choices:
    return {path: [not value] for path, value, _ in settings_in(config) if isinstance(value, bool)}


def switches(config: Settings) -> Choices:
    """For each setting, the values that may turn something on or off, or choose another kind of it."""
    choices = flags(config)
    for path, value, may_be_null in settings_in(config):
        others = choices.setdefault(path, [])
        if value is None:
            others += [True, False] if re.search("^(use|is)_|bias$", path[-1]) else [2]
        elif isinstance(value, str):
            others += [word for part, words in WORDS.items() if re.search(part, path[-1]) for word in words]
        elif isinstance(value, list) and value and path[-1].endswith(("types", "type", "layers")):
            others += [value[::-1], value[1:] + value[:1], [value[0]] * len(value)]
            others += [["dense", *value[1:]], ["dense", "dense", *value[2:]]] * ("sparse" in value)
            # In a few configs the list is all that gives the number of layers.
            others += [value + value[:1]] * (
                "num_hidden_layers" not in functools.reduce(dict.__getitem__, path[:-1], config)
            )
            if set(value) == {"full_attention"}:
                others += [["sliding_attention", *value[1:]], [*value[1:], "sliding_attention"]]
        elif path[-1].endswith("indexes"):
            others.append(value[:-1])
        elif type(value) in (int, float) and (may_be_null or value < 4) and not DEPTH.match(path[-1]):
            others.append(0 if value else 2)
        if may_be_null and value is not None and not isinstance(value, list):
            others.append(None)
    choices[(*text_path(config), "is_causal")] = [False, True]
    return {path: others for path, others in choices.items() if others}


def ropes(sample: Sample) -> dict[str, Sample]:
    """The model with each kind of rope scaling."""
    path, usual = (*text_path(sample.config), "rope_parameters"), sample.settings.get("rope_parameters") or {}
    if "full_attention" in usual:
        path, usual = (*path, "full_attention"), usual["full_attention"]
    if not usual or "rope_theta" not in usual:
        return {}
    head = (
        sample.settings.get("head_dim")
        or sample.settings["hidden_size"] // sample.settings["num_attention_heads"]
    )
    factors = [1.5] * int(head * (usual.get("partial_rotary_factor") or 1) // 2)
    of_scaling = {name for rope in ROPES.values() for name in rope} | {"type"}
    unscaled = {name: value for name, value in usual.items() if name not in of_scaling}
    samples = {usual.get("rope_type", "default"): sample}
    for kind, rope in ROPES.items():
        lists = {"long_factor": factors, "short_factor": factors} if kind == "longrope" else {}
        config = sample.with_change({path: unscaled | rope | lists}).config
        samples[kind] = Sample(config, [name_of((*path, "rope_type"))])
    if "mrope" in inspect.getsource(inspect.getmodule(getattr(transformers, sample.settings["model_class"]))):  # type: ignore[arg-type]
        for sections in ([7, 5, 3], [9, 8, 6]):
            samples[f"sections {sections}"] = sample.with_change({(*path, "mrope_section"): sections})
    return samples


def one_at_a_time(choices: Choices) -> Iterator[Change]:
    return ({path: value} for path, values in choices.items() for value in values)


def at_random(choices: Choices, share: float, rng: random.Random) -> Change:
    return {path: rng.choice(values) for path, values in choices.items() if rng.random() < share}
