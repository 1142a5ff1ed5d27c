"""What transformers really makes of some random configs. The atlas is held to these, and learns nothing from them."""

import contextlib
import copy
import dataclasses
import json
import random
import re
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict

import torch
from transformers import PreTrainedConfig
from transformers.initialization import no_init_weights
from transformers.modeling_utils import local_torch_dtype

from .library import Package

PROBES_PER_CONFIG = 12
ATTEMPTS_PER_PROBE = 5
SECONDS_PER_BUILD = 20
# A shallow model is built many times faster than a deep one, and has the same kinds of tensors.
DEPTH = re.compile(r"^(num_\w*layers|n_layers?|(en|de)coder_layers|depth)$")


class Built(TypedDict):
    """A model as transformers builds it for loading in BF16."""

    shapes: dict[str, list[int]]
    in_f32: list[str]
    ties: dict[str, str]


class Probe(TypedDict):
    config_class: str
    written: dict[str, Any]  # As in config.json.
    resolved: dict[str, Any]  # The attributes of the config once it is loaded.
    models: dict[str, Built]  # By the name of the class.


def probes_of(package: Package, cache: Path) -> list[Probe]:
    path = cache / f"{package.name}.json"
    if not path.exists():
        probes = [probe for config_class in package.configs for probe in probe_config(config_class, package)]
        path.write_text(json.dumps(probes, default=str))
    return list(json.loads(path.read_text()))


def probe_config(config_class: Any, package: Package) -> Iterator[Probe]:
    rng = random.Random(config_class.__name__)
    models = [model for model in package.models if model.config_class is config_class]
    for number in range(PROBES_PER_CONFIG):
        # The task classes wrap the same base, so after the first probe they take turns.
        in_turn = models if number == 0 else models[:1] + models[number % 4 :: 4]
        for attempt in range(ATTEMPTS_PER_PROBE):
            # Many changes make a config that is refused, so each attempt makes fewer.
            change_rate = 0.5 / 2**attempt if number else 0.0
            probe = attempt_probe(config_class, in_turn, rng, change_rate, is_shallow=attempt != 3)
            if probe:
                yield probe
                break


def attempt_probe(
    config_class: Any, models: list[Any], rng: random.Random, change_rate: float, is_shallow: bool
) -> Probe | None:
    try:
        written = varied_settings(config_class(), rng, change_rate, is_shallow)
        config = config_class.from_dict(copy.deepcopy(written))
    except Exception:  # noqa: BLE001 transformers refuses a config with errors of many kinds.
        return None
    built = {}
    for model in models:
        with contextlib.suppress(Exception), time_limit(SECONDS_PER_BUILD):
            built[model.__name__] = build(model, copy.deepcopy(config))
    if models and not built:
        return None
    return Probe(
        config_class=config_class.__name__, written=written, resolved=attributes_of(config), models=built
    )


def attributes_of(config: Any) -> dict[str, Any]:
    """Unlike `to_dict`, which some classes override to undo what they derived."""
    own = vars(config).items()
    return {
        name: attributes_of(value) if isinstance(value, PreTrainedConfig) else value for name, value in own
    }


def build(model_class: Any, config: Any) -> Built:
    with local_torch_dtype(torch.bfloat16), torch.device("meta"), no_init_weights():
        model = model_class(config)
    tensors = model.state_dict()
    return Built(
        shapes={name: list(tensor.shape) for name, tensor in tensors.items()},
        in_f32=[name for name, tensor in tensors.items() if tensor.dtype == torch.float32],
        ties=dict(model.all_tied_weights_keys),
    )


def varied_settings(default: Any, rng: random.Random, change_rate: float, is_shallow: bool) -> dict[str, Any]:
    """A config.json that gives only what differs from `default`, so that the defaults are tried too."""
    written: dict[str, Any] = {"model_type": default.model_type}
    for setting in dataclasses.fields(default):
        name, value = setting.name, vars(default).get(setting.name)
        if isinstance(value, PreTrainedConfig):
            nested = json.loads(value.to_json_string(use_diff=True))
            fresh = varied_settings(value, rng, change_rate, is_shallow)
            # Lists that follow from the depth are left to be derived again.
            kept = {key: old for key, old in nested.items() if not key.endswith("_types")}
            written[name] = kept | fresh
        elif name in PreTrainedConfig.__dataclass_fields__:
            continue
        elif is_shallow and DEPTH.match(name) and type(value) is int and value > 4:
            written[name] = rng.choice((3, 4))
        elif rng.random() < change_rate:
            choices = other_values(value, str(setting.type))
            if choices:
                written[name] = rng.choice(choices)
    return in_other_spellings(written, default, rng) if rng.random() < change_rate else written


def in_other_spellings(written: dict[str, Any], default: Any, rng: random.Random) -> dict[str, Any]:
    """As an older version, or a person, may have written it."""
    aliases = {name: alias for alias, name in default.attribute_map.items()}
    respelled = {aliases.get(name, name): value for name, value in written.items()}
    if hasattr(default, "rope_parameters") and not written.get("rope_parameters"):
        respelled["rope_theta"] = rng.choice((5e4, 2e6))
        respelled["rope_scaling"] = rng.choice((None, {"type": "linear", "factor": 2.0}))
    return respelled | {"num_labels": 5}


def other_values(value: Any, annotation: str) -> list[Any]:
    choices: list[Any] = [None] if value is not None and "None" in annotation else []
    if isinstance(value, bool):
        choices += [not value] * 3
    elif isinstance(value, int):
        choices += [value * 2, value * 2, value * 3 or 1, value // 2 or 2]
    elif isinstance(value, float) and value >= 0.25:
        choices += [value / 2] * 3
    elif isinstance(value, list | tuple) and value and all(type(item) is int for item in value):
        choices += [[item * 2 for item in value]] * 3
    elif isinstance(value, str) and "Literal" in annotation:
        choices += re.findall(r"'([^']*)'", annotation)
    elif value is None and annotation in ("int | None", "bool | None"):
        choices.append(8 if "int" in annotation else True)
    return choices


@contextlib.contextmanager
def time_limit(seconds: int) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
